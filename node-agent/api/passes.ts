// What a gateway may do on this node. The coordinator has a pass made for one link, and the gateway calls with it.
import { setMaxListeners } from 'node:events';
import type { Clock } from '../../shared/clock.js';
import { CasuloError } from '../../shared/errors.js';
import type { IssuePassRequest } from '../../shared/node-protocol.js';
import { bearerOf, type Guard } from '../../shared/rpc/serve.js';
import { newSecret } from '../../shared/tokens.js';

/** A gateway uses a pass for a second. A call that has begun may outlast it. */
const LIFETIME_MS = 60_000;
const MOST_PASSES = 100_000;
const VOID = new CasuloError('UNAUTHENTICATED', 'The pass has ended.');

export type Scope = IssuePassRequest;

export class Passes {
  /** Oldest first. */
  private readonly bySecret = new Map<string, { scope: Scope; endsAt: number; ended: AbortSignal }>();
  private readonly endings = new WeakMap<object, AbortController>();

  constructor(private readonly clock: Clock) {}

  issue(computer: object, scope: Scope): string {
    const now = this.clock.monotonic();
    for (const [secret, { endsAt }] of this.bySecret) {
      if (endsAt > now && this.bySecret.size < MOST_PASSES) break;
      this.bySecret.delete(secret);
    }
    const [secret, ending] = [newSecret(), this.endings.get(computer) ?? new AbortController()];
    setMaxListeners(0, ending.signal);
    this.endings.set(computer, ending);
    this.bySecret.set(secret, { scope, endsAt: now + LIFETIME_MS, ended: ending.signal });
    return secret;
  }

  end(computer: object): void {
    this.endings.get(computer)?.abort(VOID);
    this.endings.delete(computer);
  }

  readonly guard: Guard<Scope> = ({ metadata }) => {
    const pass = this.bySecret.get(bearerOf(metadata.get('authorization')[0]));
    if (!pass || pass.ended.aborted || pass.endsAt <= this.clock.monotonic()) throw VOID;
    return { caller: pass.scope, withdrawn: pass.ended };
  };
}
