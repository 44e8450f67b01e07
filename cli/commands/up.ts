import { connectEngine } from '../../node-agent/engine/connect.js';
import { defaultDataDir } from '../../shared/connection.js';
import { formatMemory } from '../../shared/units.js';
import { serveUntil } from '../daemons/announce.js';
import { prepareHost } from '../daemons/host.js';
import { checkInstallation, startInstallation } from '../daemons/installation.js';
import type { UpFlags } from '../flags.js';
import { say } from '../output.js';
import { shellQuote } from '../shell-quote.js';
import { untilStopped } from '../signals.js';
import { ensureImages } from './images.js';

export async function up(flags: UpFlags): Promise<void> {
  await checkInstallation(flags);
  const engine = await connectEngine();
  await prepareHost(engine.docker);
  await ensureImages(engine.docker, flags, 1);
  const stopping = untilStopped();
  const installation = await startInstallation(flags, engine, !flags.natsUrl);
  const { connection, node } = installation;
  const where = flags.dataDir === defaultDataDir() ? '' : `--data-dir ${shellQuote(flags.dataDir)} `;
  // Only a terminal is shown the token, since anything else may be a log.
  await serveUntil(stopping, flags.dataDir, connection, installation, () => {
    say(`Casulo is ready.

  Console ${connection.httpUrl}/console/${process.stdout.isTTY ? `#token=${connection.token}` : ''}
  API     ${connection.address}
  Events  ${connection.natsUrl.replace(/\/\/.*@/, '//')}
  Engine  ${connection.dockerHost}, with ${formatMemory(node.memoryBytes)} of memory for computers
  Data    ${flags.dataDir} (the tokens are in connection.json)

Try it in another terminal:

  casulo exec ${where}hello -- uname -a

Ctrl-C stops Casulo and keeps its computers. "casulo down" discards them.`);
  });
}
