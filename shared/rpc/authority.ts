// How a node agent or a gateway comes to trust a coordinator, before it shows its token.
import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { connect, type DetailedPeerCertificate } from 'node:tls';
import { fingerprintOf } from '../certificates.js';
import { CasuloError, errnoOf, messageOf } from '../errors.js';
import { parseEndpoint } from './listen.js';

const TIMEOUT_MS = 10_000;

/** The certificate of the authority with this fingerprint, as PEM. Only the active coordinator answers. */
export async function fetchAuthority(address: string, fingerprint: string, who: 'node' | 'gateway'): Promise<string> {
  // Nothing is sent on this connection. The next is checked against the authority that it finds.
  const socket = connect({ ...parseEndpoint(address), ALPNProtocols: ['h2'], rejectUnauthorized: false });
  try {
    await once(socket, 'secureConnect', { signal: AbortSignal.timeout(TIMEOUT_MS) });
    const { raw } = (socket.getPeerCertificate(true).issuerCertificate ?? {}) as Partial<DetailedPeerCertificate>;
    if (raw && fingerprintOf(raw) === fingerprint) return new X509Certificate(raw).toString();
  } catch (error) {
    const why = errnoOf(error) === 'ABORT_ERR' ? 'no answer in time' : (errnoOf(error) ?? messageOf(error));
    throw new CasuloError(
      'UNAVAILABLE',
      `No active coordinator takes ${who}s at ${address} (${why}). Give the --node-listen of every coordinator, since a standby takes none.`,
    );
  } finally {
    socket.destroy();
  }
  throw new CasuloError(
    'UNAUTHENTICATED',
    `The server at ${address} does not have the authority in --ca-fingerprint, so the ${who === 'node' ? 'join ' : ''}token was not sent. ` +
      `Check both against "casulo ${who} join-command".`,
  );
}
