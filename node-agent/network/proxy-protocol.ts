// What a node agent and its computers' proxies agree on. A proxy runs on through an upgrade, so this only ever grows.
import type { HostTraffic, Refusal } from '../../shared/api.js';
import type { Permits } from '../../shared/node-protocol.js';
import type { Range } from '../../shared/ranges.js';

/** Inside a computer, a name that the proxy serves has an address in this range. It is reserved, so no server has one. */
export const PROXY_RANGE = '240.67.0.0/16';
/** Where the proxy listens, and the computer's resolver. */
export const PROXY_ADDRESS = '240.67.0.1';
/** The user and group that proxies run as. It is above the ids of computers, and nothing else gives it out. */
export const PROXY_ID = 0x7fff0000;

export interface ProxyPorts {
  udpLookups: number;
  tcpLookups: number;
  connections: number;
}

/** Each boot has a folder in memory with these. The proxy can only read them, and looks for a change at each decision. */
export interface ProxyFiles {
  network: { entries: readonly string[]; local: Range[] };
  /** `pinned`: Docker's own settings name them. Otherwise they are the host's, whatever those are at the time. */
  resolvers: { pinned?: string[] };
  permits: { permits: Permits; certificates: Record<string, HostCertificate> };
}

/** In the same folder. The node agent listens on it, and each line is a message in JSON. */
export const AGENT_SOCKET = 'agent.sock';

/** For one host of a credential, in PEM. The authority has signed only this, and its key no longer exists. */
export interface HostCertificate {
  authority: string;
  cert: string;
  key: string;
}

/** The computer's own end of a connection or lookup, by which its command is found. */
export interface Peer {
  protocol: 'tcp' | 'udp';
  port: number;
}

/** A connection or lookup that is about to be refused or, with `question`, is being held. */
export interface Notice {
  refusal: Refusal;
  peer: Peer;
  question?: string;
}

export interface Counted {
  traffic: HostTraffic[];
  /** The addresses that lookups have given, each with its name. The kernel counts their traffic. */
  names: [address: string, name: string][];
}

/** The node agent answers a notice with its number, once it has found the command. */
export type FromProxy = { notice: Notice; number: number } | { counted: Counted; number?: number };
/** The proxy answers `collect` with what it has counted since the last time, under that number. */
export type ToProxy = { heard: number } | { collect: number };
