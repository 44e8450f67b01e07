import { readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { createSecureContext, type SecureContext } from 'node:tls';
import { Condition } from '../../shared/condition.js';
import { parseTermsNetwork } from '../../shared/network.js';
import type { Permits } from '../../shared/node-protocol.js';
import { rangesOf } from '../../shared/ranges.js';
import { addressCheck, ownAddresses } from '../../shared/reach.js';
import { certificateNameOf, type Match, Policy } from '../network/policy.js';
import type { ProxyFiles } from '../network/proxy-protocol.js';

const FILES = ['network', 'resolvers', 'permits'] as const;
const NO_PERMITS: Permits = { revision: '', allowed: [], declined: [], asking: [], holdMs: 0, credentials: [] };
const ADDRESSES_MS = 1000;

export interface Reach {
  /** An allowed name may lead there. */
  byName: (address: string) => boolean;
  /** The kernel lets the computer through to it. */
  directly: (address: string) => boolean;
}

/** What the node agent has written in the proxy's folder. A file that is missing allows nothing. */
export class Settings {
  readonly changed = new Condition();
  private files: Partial<ProxyFiles> = {};
  private stamp = '';
  private current = new Policy(parseTermsNetwork([]), NO_PERMITS);
  private reaching?: Reach & { own: string; at: number };
  private readonly contexts = new Map<string, SecureContext>();

  constructor(private readonly folder: string) {}

  get policy(): Policy {
    this.refresh();
    return this.current;
  }

  /** Undefined: the host's own. */
  get pinnedResolvers(): string[] | undefined {
    return this.files.resolvers ? this.files.resolvers.pinned : [];
  }

  /** The host may have gained an address since the firewall was set. */
  get reach(): Reach {
    const { network } = this.policy;
    const at = performance.now();
    if (this.reaching && at - this.reaching.at < ADDRESSES_MS) return this.reaching;
    const own = ownAddresses();
    if (this.reaching?.own === String(own)) return Object.assign(this.reaching, { at });
    const local = [...(this.files.network?.local ?? []), ...rangesOf(own)];
    const [byName, directly] = [addressCheck({ ...network, internet: true }, local), addressCheck(network, local)];
    this.reaching = { byName, directly, own: String(own), at };
    return this.reaching;
  }

  contextFor({ host }: Match): SecureContext {
    const name = certificateNameOf(host);
    const { cert, key } = this.files.permits?.certificates[name] ?? {};
    const context = this.contexts.get(name) ?? createSecureContext({ cert, key });
    this.contexts.set(name, context);
    return context;
  }

  refresh(): void {
    const found = FILES.map((name) => ({ name, stats: statSync(join(this.folder, name), { throwIfNoEntry: false }) }));
    const stamp = found.map(({ stats }) => `${stats?.ino} ${stats?.ctimeMs}`).join();
    if (stamp === this.stamp) return;
    const present = found.filter(({ stats }) => stats);
    this.files = Object.fromEntries(
      present.map(({ name }) => [name, JSON.parse(readFileSync(join(this.folder, name), 'utf8'))]),
    );
    const { network, permits } = this.files;
    this.current = new Policy(parseTermsNetwork(network?.entries ?? []), permits?.permits ?? NO_PERMITS);
    this.stamp = stamp;
    this.reaching = undefined;
    this.contexts.clear();
    this.changed.notify();
  }
}
