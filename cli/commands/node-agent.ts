import { connectEngine } from '../../node-agent/engine/connect.js';
import { startNodeAgent } from '../../node-agent/index.js';
import { DEFAULT_ADDRESS, readConnection } from '../../shared/connection.js';
import { SetupError } from '../../shared/errors.js';
import { createLog } from '../../shared/log.js';
import { parseEndpoint, requireSecurity } from '../../shared/rpc/listen.js';
import { formatMemory } from '../../shared/sizes.js';
import { readToken } from '../../shared/tokens.js';
import { authorityOf, securityOf } from '../daemons/settings.js';
import type { NodeAgentFlags } from '../flags.js';
import { note, say } from '../output.js';
import { aborted, untilStopped } from '../signals.js';

export async function nodeAgent(flags: NodeAgentFlags): Promise<void> {
  const { dataDir, insecure = false } = flags;
  const security = securityOf(flags);
  const address = flags.coordinator ?? readConnection(dataDir)?.address ?? DEFAULT_ADDRESS;
  const tls = flags.tls || flags.tlsCa ? { ca: authorityOf(flags) } : undefined;
  const target = parseEndpoint(address);
  if (target && !tls) requireSecurity('--coordinator', target, { insecure }, '--tls');
  const engine = await connectEngine();
  const token = flags.nodeToken ?? readToken(dataDir, 'node-token');
  if (!token)
    throw new SetupError(
      "Give --node-token, or CASULO_NODE_TOKEN: the text of node-token in the coordinator's data folder.",
    );

  const stopped = aborted(untilStopped());
  const settings = {
    dataDir,
    coordinator: { address, token, tls },
    listen: flags.listen,
    advertiseHost: flags.advertise,
    security,
    renewalCapacity: flags.renewalCapacity,
    memoryBytes: flags.nodeMemory,
  };
  const daemon = await startNodeAgent(settings, engine, createLog(flags.logLevel));
  try {
    if (daemon.sizes.length === 0)
      note('this host has no images yet, so it takes no computers. Run "casulo images build".');
    const ready = daemon.joined.then(() => {
      say(
        `The node agent is ready: node ${daemon.nodeId} has joined ${address}, with ${formatMemory(daemon.memoryBytes)} for computers.`,
      );
    });
    await Promise.race([ready.then(() => stopped), stopped]);
  } finally {
    await daemon.stop();
  }
}
