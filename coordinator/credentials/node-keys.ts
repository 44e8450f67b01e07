// A node is its key. The certificate ties that key to an id, and the node's row says whether it is still welcome.
import { type KeyObject, X509Certificate } from 'node:crypto';
import { CasuloError } from '../../shared/errors.js';
import type { Guard } from '../../shared/rpc/serve.js';
import { sha256 } from '../../shared/tokens.js';

export const NODE_ID = /^n[\da-f]{12}$/;

export const keyIdOf = (key: KeyObject): string => sha256(key.export({ type: 'spki', format: 'der' })).slice(0, 32);

/** The name in a node's certificate. It holds the key, so an older certificate of the same node does not have it. */
export function serverNameOf(keyId: string): string {
  return `${keyId}.node.casulo`;
}

/** Names the caller as "<node id> <key id>", from a certificate that TLS has checked. */
export const certificateGuard: Guard = (call) => {
  const peer = call.getAuthContext().sslPeerCertificate;
  const nodeId = String(peer?.subject.CN);
  if (!peer || !NODE_ID.test(nodeId)) {
    throw new CasuloError(
      'UNAUTHENTICATED',
      'The caller has no certificate of a node. Join with the line from "casulo node join-command".',
    );
  }
  return { caller: `${nodeId} ${keyIdOf(new X509Certificate(peer.raw).publicKey)}` };
};
