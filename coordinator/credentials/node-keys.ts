// A node is its key. The certificate ties that key to an id, and the node's row says whether it is still welcome.
import { createPublicKey, type KeyObject, X509Certificate } from 'node:crypto';
import { CasuloError } from '../../shared/errors.js';
import type { Guard } from '../../shared/rpc/serve.js';
import { sha256 } from '../../shared/tokens.js';
import { invalid } from '../checks.js';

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

export function readKey(der: Uint8Array): KeyObject {
  try {
    const key = createPublicKey({ key: Buffer.from(der), type: 'spki', format: 'der' });
    if (key.asymmetricKeyDetails?.namedCurve === 'prime256v1') return key;
  } catch {
    // Refused below, like a key of another kind.
  }
  throw invalid('public_key must be an ECDSA P-256 key, as DER.');
}
