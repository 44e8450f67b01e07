// The events of the audit trail that change no row: a link that was given out, and a call from the console.
import { randomBytes } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import type { CheckpointRef, EventData, Link } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import type { EventType } from '../../shared/events.js';
import { LIMITS } from '../../shared/limits.js';
import type { Service } from '../../shared/rpc/definition.js';
import { sha256 } from '../../shared/tokens.js';
import { DEFAULT_AGENT } from '../agents/agents.js';
import type { Core } from '../core.js';
import { announce } from '../events/envelope.js';
import type { ComputerRow } from '../store/rows.js';
import { type Caller, checked, type Served } from './gate.js';

/** A page repeats these by itself, or at each key. */
const REPEATED = /^(Get|List|Watch|Stat|ResizeTerminal$|WriteInput$)/;
const REPEAT_MS = 60_000;
const REMEMBERED = 100_000;

/** The fields by which a request may lead to a computer. */
type Request = Partial<Record<'computerId' | 'turnId' | 'agentId' | 'conversationId' | 'path', string>> & {
  checkpoint?: CheckpointRef;
};

export class Audit {
  private readonly told = new LRUCache<string, { at: number; committed: Promise<void> }>({ max: REMEMBERED });

  constructor(private readonly core: Core) {}

  /** The same link is given out again and again for a while, and is one event for each token. */
  link(caller: Caller, row: ComputerRow, link: Link): Promise<void> {
    return this.once([link, row.linkEpoch], Infinity, 'link.created', caller, row, { link });
  }

  /** Each call that leads to a computer is on record before it goes ahead. */
  console<S extends Service>(service: S, handlers: Served<S>): Served<S> {
    return checked(service, handlers, async (request: Request, caller, { name: method }) => {
      const access = { method, path: request.path?.slice(0, LIMITS.pathBytes) ?? '' };
      for (const row of await this.computersOf(request, caller.tenant))
        await this.once(access, REPEATED.test(method) ? REPEAT_MS : 0, 'console.accessed', caller, row, { access });
    });
  }

  /** An id that leads nowhere is for the handler to refuse. */
  private async computersOf(request: Request, tenant: string): Promise<ComputerRow[]> {
    const { registry, finder } = this.core;
    const { computerId, turnId, checkpoint, agentId, conversationId } = request;
    if (
      [computerId, turnId, agentId, conversationId, ...Object.values({ ...checkpoint })].some((id) =>
        id?.includes('\0'),
      )
    )
      return [];
    const home = conversationId && registry.recallAt({ tenant, agentId: agentId || DEFAULT_AGENT }, conversationId);
    const ids = [
      computerId,
      turnId && registry.turn(tenant, turnId).then((turn) => turn.computerId),
      checkpoint && finder.find(tenant, checkpoint).then((found) => found.computerId),
      home && home.then((computer) => computer?.row.id),
    ];
    const rows = await Promise.all(
      ids.map((id) =>
        Promise.resolve(id)
          .then((found) => (found ? registry.row(found) : undefined))
          .catch((error: unknown) =>
            error instanceof CasuloError && !error.retryable ? undefined : Promise.reject(error as Error),
          ),
      ),
    );
    return [...new Map(rows.flatMap((row) => (row?.tenant === tenant ? [[row.id, row] as const] : []))).values()];
  }

  private once(
    what: unknown,
    withinMs: number,
    type: EventType,
    caller: Caller,
    row: ComputerRow,
    details: Partial<EventData>,
  ): Promise<void> {
    const { context, registry } = this.core;
    const [key, at] = [sha256(JSON.stringify([caller.token.id, row.id, what])), context.clock.monotonic()];
    const earlier = this.told.get(key);
    if (earlier && at - earlier.at < withinMs) return earlier.committed;
    // It has a subject of its own, since the computer's are numbered by its worker, which may be busy.
    const subject = { id: `u${randomBytes(8).toString('hex')}`, tenant: row.tenant };
    const data = { ...details, computer: registry.view(row), actor: caller.actor, sequence: 1 };
    const committed = announce(context, type, subject, data);
    this.told.set(key, { at, committed });
    committed.catch(() => this.told.delete(key));
    return committed;
  }
}
