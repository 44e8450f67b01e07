import { execFile } from 'node:child_process';
import { accessSync, constants, existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { imagesAreCurrent } from '../../images/build.js';
import { connectEngine } from '../../node-agent/engine/connect.js';
import { enrolNode } from '../../node-agent/index.js';
import { messageOf, SetupError } from '../../shared/errors.js';
import { packagePath } from '../../shared/package-root.js';
import { formatEndpoint } from '../../shared/rpc/listen.js';
import { MIB } from '../../shared/units.js';
import { enrolmentOf } from '../daemons/enrolment.js';
import { prepareHost } from '../daemons/host.js';
import { nodeAgentUnit } from '../daemons/unit.js';
import type { NodeAgentFlags } from '../flags.js';
import { say } from '../output.js';
import { shellQuote } from '../shell-quote.js';
import { checkHost, showFindings } from './doctor.js';
import { buildWithProgress, imagesOn, pullWithProgress, unpackImages } from './images.js';

const UNIT = 'casulo-node-agent.service';
const SYSTEM_UNITS = '/etc/systemd/system';

export interface InstallFlags extends NodeAgentFlags {
  pull?: string;
  base?: string;
  unitDir?: string;
}

/** Safe to run again: for an upgrade, for other flags, or with a new token after the node was revoked. */
export async function install(flags: InstallFlags): Promise<void> {
  const { dataDir, unitDir = SYSTEM_UNITS } = flags;
  const coordinators = enrolmentOf(flags);
  const { docker, dockerHost } = await connectEngine();
  try {
    mkdirSync(unitDir, { recursive: true });
    accessSync(unitDir, constants.W_OK);
  } catch {
    throw new SetupError(`Cannot write a unit in ${unitDir}. Run this as root.`);
  }
  const managed = unitDir === SYSTEM_UNITS && existsSync('/run/systemd/system');
  const unitPath = join(unitDir, UNIT);

  // Joining comes first, since a wrong token shows in a moment and the images take minutes.
  const wasRunning =
    managed &&
    (await systemctl('is-active', UNIT).then(
      () => true,
      () => false,
    ));
  if (wasRunning) await systemctl('stop', UNIT);
  const nodeId = await enrolNode(dataDir, coordinators).finally(() => wasRunning && systemctl('start', UNIT));
  say(`This host is node ${nodeId}.`);

  await prepareHost(docker);
  if (flags.pull) await pullWithProgress(docker, flags.pull);
  else if (!(await imagesAreCurrent(docker, await imagesOn(docker, flags), flags.base)))
    await buildWithProgress(docker, flags);
  await unpackImages(docker, flags);
  if (!showFindings(await checkHost(flags)))
    throw new SetupError('This host cannot run computers yet. Fix what failed, and run the line again.');

  const command = [
    process.execPath,
    packagePath('dist/cli/main.js'),
    'node-agent',
    ...lastingFlags(flags, coordinators.addresses),
  ];
  writeFileSync(unitPath, nodeAgentUnit({ command, env: { DOCKER_HOST: dockerHost } }));
  if (managed) {
    for (const step of [['daemon-reload'], ['enable', UNIT], ['restart', UNIT]]) await systemctl(...step);
    say(`It runs with: ${command.slice(3).map(shellQuote).join(' ')}`);
    say(`Started ${UNIT}. "casulo node ls" shows it from the coordinator, and "journalctl -u ${UNIT}" has its log.`);
  } else {
    say(`Wrote ${unitPath}, which no running systemd reads. To run the node agent yourself:\n`);
    say(`  DOCKER_HOST=${[dockerHost, ...command].map(shellQuote).join(' ')}`);
  }
}

/** The join token is not among them: the certificate has taken its place. */
function lastingFlags(flags: InstallFlags, addresses: string[]): string[] {
  return Object.entries({
    '--data-dir': flags.dataDir,
    '--coordinator': addresses.join(','),
    '--listen': flags.listen && formatEndpoint(flags.listen),
    '--advertise': flags.advertise,
    '--renewal-capacity': String(flags.renewalCapacity),
    '--node-memory': flags.nodeMemory && `${Math.floor(flags.nodeMemory / MIB)}mb`,
    '--warm': String(flags.warm),
    '--disk-reserve': `${Math.floor(flags.diskReserve / MIB)}mb`,
    '--pool-size': flags.poolSize && `${Math.floor(flags.poolSize / MIB)}mb`,
    '--pool-dir': flags.poolDir,
    '--image-dir': flags.imageDir,
    '--guest-timeout': `${flags.guestTimeout}ms`,
    '--cgroup-parent': flags.cgroupParent,
    '--log-level': flags.logLevel,
  }).flatMap(([flag, value]) => (value ? [flag, value] : []));
}

async function systemctl(...words: string[]): Promise<void> {
  await promisify(execFile)('systemctl', words).catch((error: unknown) => {
    throw new SetupError(messageOf(error).trim());
  });
}
