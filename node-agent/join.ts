// How a node gets its certificate. It trusts a coordinator by the fingerprint that its operator gave it, before it
// shows the join token.
import { createPublicKey, generateKeyPairSync, X509Certificate } from 'node:crypto';
import { COORDINATOR_NAME, type Credentials, fingerprintOf, type JoinTicket } from '../shared/certificates.js';
import { CasuloError, hasReason, messageOf, SetupError } from '../shared/errors.js';
import { JoinServiceDefinition, type JoinResponse } from '../shared/node-protocol.js';
import { fetchAuthority } from '../shared/rpc/authority.js';
import { Channel } from '../shared/rpc/channel.js';
import { sha256 } from '../shared/tokens.js';
import type { Identity, NodeStore } from './store.js';

const TIMEOUT_MS = 10_000;

export interface Enrolment {
  addresses: string[];
  /** As the operator gave it. One that was used before is not used again, so it may expire. */
  ticket?: JoinTicket;
  /** For a node that has never joined, and has a coordinator beside it. */
  askForTicket?: () => Promise<JoinTicket>;
  /** Of that coordinator's authority, which is new after a restore that dropped the secrets. */
  caFingerprint?: string;
}

/** Joins unless it has, and returns the node's credentials. */
export async function ensureJoined(store: NodeStore, identity: Identity, enrolment: Enrolment): Promise<Credentials> {
  const { credentials, joinedWith } = identity;
  const trusted = credentials && fingerprintOf(credentials.ca);
  const current = trusted && (enrolment.caFingerprint ?? trusted) === trusted;
  const ticket = enrolment.ticket ?? (current ? undefined : await enrolment.askForTicket?.());
  if (credentials && (!ticket || sha256(ticket.joinToken) === joinedWith)) return credentials;
  if (!ticket)
    throw new SetupError(
      'This host has not joined an installation. Run the line that "casulo node join-command" prints.',
    );
  const { address, ca } = await findCoordinator(enrolment.addresses, ticket.caFingerprint);
  // An authority is named after its installation.
  if (credentials && new X509Certificate(credentials.ca).subject !== new X509Certificate(ca).subject) {
    throw new SetupError(
      `This data folder belongs to installation ${identity.installationId}, whose authority is not the one in ` +
        '--ca-fingerprint. Use a line from its own coordinator, or give a new --data-dir.',
    );
  }
  const ask = (key: string): Promise<JoinResponse> =>
    requestCertificate(address, ca, ticket.joinToken, identity.nodeId, key);
  const makeKey = (): string => {
    // On disk first: the coordinator may tie the node to it, and its answer be lost.
    identity.newKey = generateKeyPairSync('ec', { namedCurve: 'P-256' })
      .privateKey.export({ type: 'pkcs8', format: 'pem' })
      .toString();
    store.saveIdentity(identity);
    return identity.newKey;
  };
  let key = identity.newKey ?? credentials?.key ?? makeKey();
  const { certificate: cert, installationId } = await ask(key).catch((error: unknown) => {
    if (!hasReason(error, 'NODE_REVOKED')) throw error;
    return ask((key = makeKey()));
  });
  const joined = { ca, cert, key };
  Object.assign(identity, {
    installationId,
    credentials: joined,
    newKey: undefined,
    joinedWith: sha256(ticket.joinToken),
  });
  store.saveIdentity(identity);
  return joined;
}

/** Only the active coordinator answers on this port. */
async function findCoordinator(addresses: string[], fingerprint: string): Promise<{ address: string; ca: string }> {
  const attempts = addresses.map(async (address) => ({
    address,
    ca: await fetchAuthority(address, fingerprint, 'node'),
  }));
  return Promise.any(attempts).catch(({ errors }: AggregateError) => {
    throw new SetupError(errors.map(messageOf).join(' '));
  });
}

async function requestCertificate(
  address: string,
  ca: string,
  token: string,
  nodeId: string,
  key: string,
): Promise<JoinResponse> {
  const channel = new Channel({
    address,
    token,
    tls: { ca, serverName: COORDINATOR_NAME },
    timeoutMs: TIMEOUT_MS,
    unreachable: (details) =>
      new CasuloError('UNAVAILABLE', `The coordinator at ${address} is not answering (${details}).`),
  });
  const publicKey = createPublicKey(key).export({ type: 'spki', format: 'der' });
  return channel
    .stub(JoinServiceDefinition)
    .join({ nodeId, publicKey })
    .finally(() => channel.close());
}
