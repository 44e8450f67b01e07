import type { Enrolment } from '../../node-agent/join.js';
import { toDuration } from '../../shared/clock.js';
import { DEFAULT_NODE_ADDRESS, readConnection } from '../../shared/connection.js';
import { SetupError } from '../../shared/errors.js';
import { withClient } from '../connect.js';
import type { NodeAgentFlags } from '../flags.js';

const LOCAL_JOIN_MS = 60_000;

/** A node agent that shares its data folder with a running coordinator needs no join token. */
export function enrolmentOf({ dataDir, coordinator, joinToken, caFingerprint }: NodeAgentFlags): Enrolment {
  if (!joinToken !== !caFingerprint) {
    throw new SetupError('--join-token and --ca-fingerprint go together. "casulo node join-command" prints both.');
  }
  const askForTicket: Enrolment['askForTicket'] = () =>
    withClient({ dataDir }, ({ api }) => api.fleet.createJoinToken({ lifetime: toDuration(LOCAL_JOIN_MS) }));
  return {
    addresses: coordinator ?? [DEFAULT_NODE_ADDRESS],
    ticket: joinToken && caFingerprint ? { joinToken, caFingerprint } : undefined,
    askForTicket: readConnection(dataDir) && askForTicket,
  };
}
