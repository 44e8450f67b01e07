// What coordinators, node agents and gateways agree on about the certificates of an installation's own authority.
import { X509Certificate } from 'node:crypto';
import { sha256 } from './tokens.js';

/** In every coordinator's certificate, whatever its address. No node's certificate has it. */
export const COORDINATOR_NAME = 'coordinator.casulo';
/** In every gateway's certificate. It opens nothing in a computer without a pass. */
export const GATEWAY_NAME = 'gateway.casulo';

/** All PEM. */
export interface Credentials {
  ca: string;
  cert: string;
  key: string;
}

export function fingerprintOf(certificate: string | Buffer): string {
  return `sha256:${sha256(new X509Certificate(certificate).raw)}`;
}

/** What lets a node join: the token that the coordinator wants, and the authority that the node should expect. */
export interface JoinTicket {
  joinToken: string;
  caFingerprint: string;
}
