import { checkCoordinatorSettings, startCoordinator } from '../../coordinator/index.js';
import { SetupError } from '../../shared/errors.js';
import { createLog } from '../../shared/log.js';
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
    say(
      `The coordinator is ready at ${connection.address}. Its tokens are api-token and node-token in ${flags.dataDir}.`,
    );
  });
}
