import type { Permits } from '../../shared/node-protocol.js';
import type { Counts } from '../../shared/traffic.js';
import type { Notice, Peer } from './proxy-protocol.js';

/** Traffic since the last time. */
export interface Collected {
  /** What went through the proxy. */
  byName: Counts[];
  /** What the kernel let through or refused. `host` is the name that gave the address, if one did. */
  byAddress: (Counts & { address: string })[];
}

/** The proxy refuses nothing until this resolves, or for a moment. */
export type OnNotice = (notice: Notice) => Promise<void>;

/** One boot's proxy and firewall, as the node agent needs them. The engine's `setFirewall` starts the proxy. */
export interface Proxy {
  /** Those in force, which outlast the node agent. Undefined until it is given any. */
  readonly permits: Permits | undefined;
  /** What its computer must trust for its credentials, in PEM. */
  readonly authorities: string[];
  /** Its container runs, and nothing listens for it, so no name can be reached. */
  readonly lost: boolean;
  /** Resolves once they hold for every new connection and request. */
  setPermits(permits: Permits): Promise<void>;
  /** The kernel may have refused something since the last `collect`. It is cheap to ask. */
  mayHaveRefused(): boolean;
  /** Never rejects. */
  collect(): Promise<Collected>;
  /** The first of these processes that has the socket open. */
  holderOf(peer: Peer, pids: number[]): Promise<number | undefined>;
  /** The proxy runs on. With `forGood`, its boot is over, and its secrets are deleted. */
  close(forGood: boolean): void;
}
