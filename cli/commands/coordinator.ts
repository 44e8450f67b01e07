import { startCoordinator } from '../../coordinator/index.js';
import { checkCoordinatorSettings } from '../../coordinator/settings.js';
import { SetupError } from '../../shared/errors.js';
import { createLog } from '../../shared/log.js';
import { formatEndpoint } from '../../shared/rpc/listen.js';
import { serveUntil } from '../daemons/announce.js';
import { connectionOf, coordinatorSettings } from '../daemons/settings.js';
import type { CoordinatorFlags } from '../flags.js';
import { say } from '../output.js';
import { untilStopped } from '../signals.js';

export async function coordinator(flags: CoordinatorFlags): Promise<void> {
  const settings = coordinatorSettings(flags);
  await checkCoordinatorSettings(settings);
  if (!settings.nats)
    throw new SetupError('Give --nats-url, a NATS server with JetStream, for the events. "casulo up" starts its own.');
  const stopping = untilStopped();
  const daemon = await startCoordinator(settings, createLog(flags.logLevel));
  const connection = connectionOf(daemon, settings, flags);
  await serveUntil(stopping, flags.dataDir, connection, daemon, () => {
    const role = daemon.active ? '' : ' It stands by while another is active.';
    say(
      `The coordinator is ready at ${connection.address}, and takes nodes at ${formatEndpoint(daemon.nodeEndpoint)}.${role}`,
    );
    if (daemon.active) say(`Its first token is api-token in ${flags.dataDir}. "casulo node join-command" adds a host.`);
    if (daemon.active) say(`The console is at ${daemon.httpUrl}/console/.`);
  });
}
