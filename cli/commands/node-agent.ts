import { connectEngine } from '../../node-agent/engine/connect.js';
import { startNodeAgent } from '../../node-agent/index.js';
import { createLog } from '../../shared/log.js';
import { formatMemory } from '../../shared/units.js';
import { enrolmentOf } from '../daemons/enrolment.js';
import { prepareHost } from '../daemons/host.js';
import { capacitySettings } from '../daemons/settings.js';
import type { NodeAgentFlags } from '../flags.js';
import { note, say } from '../output.js';
import { aborted, untilStopped } from '../signals.js';

export async function nodeAgent(flags: NodeAgentFlags): Promise<void> {
  const coordinators = enrolmentOf(flags);
  const engine = await connectEngine();
  await prepareHost(engine.docker);
  const stopped = aborted(untilStopped());
  const settings = {
    dataDir: flags.dataDir,
    coordinators,
    listen: flags.listen,
    advertiseHost: flags.advertise,
    ...capacitySettings(flags),
  };
  const daemon = await startNodeAgent(settings, engine, createLog(flags.logLevel));
  try {
    if (daemon.sizes.length === 0)
      note('this host has no images yet, so it takes no computers. Run "casulo images build".');
    const ready = daemon.joined.then(() => {
      const where = coordinators.addresses.join(', ');
      say(
        `The node agent is ready: node ${daemon.nodeId} has joined ${where}, with ${formatMemory(daemon.memoryBytes)} of memory for computers.`,
      );
    });
    await Promise.race([ready.then(() => stopped), stopped]);
  } finally {
    await daemon.stop();
  }
}
