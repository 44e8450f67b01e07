import { execFile } from 'node:child_process';
import { accessSync, constants, existsSync, statfsSync } from 'node:fs';
import { dirname } from 'node:path';
import { promisify } from 'node:util';
import type Docker from 'dockerode';
import { mem } from 'systeminformation/linux';
import { imagesAreCurrent } from '../../images/build.js';
import { listSizeImages } from '../../images/labels.js';
import { CGROUP_ROOT } from '../../node-agent/cgroups/linux.js';
import { checkCgroups, checkFirewall, defaultNodeMemory } from '../../node-agent/checks.js';
import { findOrphans } from '../../node-agent/engine/orphans.js';
import { readConnection } from '../../shared/connection.js';
import { hasReason, messageOf, SetupError } from '../../shared/errors.js';
import { SIZES } from '../../shared/sizes.js';
import { formatMemory, GIB } from '../../shared/units.js';
import { withClient } from '../connect.js';
import { NATS_ENV, NO_NATS_SERVER } from '../daemons/nats-server.js';
import type { DataFlags } from '../flags.js';
import { counted, say, sayJson } from '../output.js';
import { engineFor } from './images.js';

const LEAST_DISK_BYTES = 5 * GIB;

type Verdict = [status: 'ok' | 'warn' | 'fail', detail: string];

interface Finding {
  check: string;
  status: Verdict[0];
  detail: string;
}

async function examine(name: string, look: () => Verdict | Promise<Verdict>): Promise<Finding> {
  const [status, detail] = await Promise.resolve()
    .then(look)
    .catch((error: unknown): Verdict => ['fail', messageOf(error)]);
  return { check: name, status, detail };
}

export async function doctor(flags: DataFlags & { json?: boolean }): Promise<void> {
  const findings = [
    ...(await checkHost(flags)),
    await examine('nats-server', checkNats),
    await examine('installation', () => checkInstallation(flags)),
  ];
  if (!showFindings(findings, flags.json)) process.exitCode = 1;
}

/** Returns false if any failed. */
export function showFindings(findings: Finding[], json = false): boolean {
  if (json) sayJson(findings);
  else for (const { check, status, detail } of findings) say(`${status.padEnd(4)}  ${check.padEnd(12)}  ${detail}`);
  return findings.every(({ status }) => status !== 'fail');
}

/** What a node agent needs. */
export async function checkHost(flags: DataFlags): Promise<Finding[]> {
  const findings: Finding[] = [];
  const check = async (...what: Parameters<typeof examine>): Promise<unknown> => findings.push(await examine(...what));

  await check('system', () =>
    process.platform === 'linux'
      ? ['ok', `Linux, Node ${process.versions.node}`]
      : ['fail', 'The daemons run only on Linux.'],
  );
  await check('cgroups', () => ['ok', `${checkCgroups()}, with the memory controller`]);
  await check('firewall', () => checkFirewall().then((): Verdict => ['ok', "nftables sets each computer's rules"]));
  await check('memory', checkMemory);
  await check('swap', checkSwap);
  const found: { docker?: Docker } = {};
  await check('engine', async () => {
    const { docker, dockerHost } = await engineFor(flags);
    found.docker = docker;
    return ['ok', `Docker ${(await docker.version()).Version} at ${dockerHost}`];
  });
  const { docker } = found;
  if (docker) {
    await check('limits', () => checkLimits(docker));
    await check('seccomp', () => checkSeccomp(docker));
    await check('restarts', () => checkLiveRestore(docker));
    await check('storage', () => checkStorage(docker));
    await check('disk', () => checkDisk(docker));
    await check('images', () => checkImages(docker));
    await check('orphans', () => checkOrphans(docker));
  }
  await check('data folder', () => checkDataFolder(flags.dataDir));
  return findings;
}

async function checkInstallation(flags: DataFlags): Promise<Verdict> {
  const connection = readConnection(flags.dataDir);
  if (!connection) return ['ok', 'not running; "casulo up" starts it'];
  return withClient(flags, () => Promise.resolve<Verdict>(['ok', `answers at ${connection.address}`])).catch(
    (error: unknown): Verdict =>
      hasReason(error, 'STANDBY')
        ? ['ok', `stands by at ${connection.address}`]
        : ['warn', `${messageOf(error)} Start it again with "casulo up".`],
  );
}

async function checkSeccomp(docker: Docker): Promise<Verdict> {
  const { SecurityOptions: options } = (await docker.info()) as { SecurityOptions?: string[] };
  return options?.some((option) => /^name=seccomp,profile=(?!unconfined)/.test(option))
    ? ['ok', "the engine filters computers' system calls"]
    : ['warn', 'The engine has no seccomp profile, so computers reach more of the kernel. Use its default one.'];
}

async function checkLiveRestore(docker: Docker): Promise<Verdict> {
  return ((await docker.info()) as { LiveRestoreEnabled?: boolean }).LiveRestoreEnabled
    ? ['ok', 'computers run on through a restart of the engine']
    : [
        'warn',
        'A restart of the engine stops every computer. Set "live-restore": true in its daemon.json, and reload it.',
      ];
}

async function checkStorage(docker: Docker): Promise<Verdict> {
  const { Driver: driver } = (await docker.info()) as { Driver: string };
  return /^overlay(2|fs)$/.test(driver)
    ? ['ok', driver]
    : [
        'warn',
        `The engine stores containers with ${driver}, so computers cannot move to or from this host. Use overlay2.`,
      ];
}

async function checkMemory(): Promise<Verdict> {
  const bytes = await defaultNodeMemory();
  const tooLarge = SIZES.filter((size) => size.memoryBytes > bytes).map((size) => size.name);
  const detail = `${formatMemory(bytes)} for computers`;
  if (tooLarge.length === 0) return ['ok', detail];
  const status = tooLarge.length === SIZES.length ? 'fail' : 'warn';
  return [status, `${detail}, too little for ${tooLarge.join(', ')}. Add memory, or use smaller sizes.`];
}

async function checkSwap(): Promise<Verdict> {
  const { swaptotal } = await mem();
  if (checkCgroups() === 'v2' && !existsSync(`${CGROUP_ROOT}/memory.reclaim`))
    return ['warn', 'This kernel cannot push a hibernated computer out to swap. Use Linux 5.19 or later.'];
  if (swaptotal > 0) return ['ok', `${formatMemory(swaptotal)} for hibernated computers`];
  const add = 'fallocate -l 16G /swapfile && chmod 600 /swapfile && mkswap /swapfile && swapon /swapfile';
  return [
    'warn',
    `There is none, so hibernated computers keep their memory. Add some, and list it in /etc/fstab: ${add}`,
  ];
}

async function checkLimits(docker: Docker): Promise<Verdict> {
  const info = (await docker.info()) as Record<string, unknown>;
  if (!info.MemoryLimit || !info.CpuCfsQuota) {
    return ['fail', 'The engine cannot limit memory or CPU. Use one that runs as root, with both cgroup controllers.'];
  }
  if (!info.SwapLimit)
    return ['warn', 'The engine cannot limit swap, so a computer may pass its size. Boot with swapaccount=1.'];
  return ['ok', 'the engine can limit memory, swap and CPU'];
}

async function checkDisk(docker: Docker): Promise<Verdict> {
  const { DockerRootDir: folder } = (await docker.info()) as { DockerRootDir: string };
  if (!existsSync(folder)) throw new SetupError("The engine is on another host. The node agent needs this host's own.");
  const { bavail, bsize } = statfsSync(folder);
  const detail = `${formatMemory(bavail * bsize)} free in ${folder}`;
  return bavail * bsize >= LEAST_DISK_BYTES
    ? ['ok', detail]
    : ['warn', `Only ${detail}, where computers keep their files. Free some.`];
}

async function checkImages(docker: Docker): Promise<Verdict> {
  const { length } = await listSizeImages(docker);
  const fix = 'Run "casulo images build".';
  if (length < SIZES.length)
    return [length > 0 ? 'warn' : 'fail', `The engine has ${length} of the ${SIZES.length} images. ${fix}`];
  return (await imagesAreCurrent(docker))
    ? ['ok', 'all eight sizes, current']
    : ['warn', `The images are out of date. ${fix}`];
}

function checkOrphans(docker: Docker): Promise<Verdict> {
  return findOrphans(docker).then(
    ({ length }): Verdict =>
      length === 0
        ? ['ok', "each computer's container has its record"]
        : ['warn', `No node agent knows ${counted(length, 'container')} here. See "casulo orphans ls".`],
    (error: unknown): Verdict => ['warn', `A node's records cannot be read: ${messageOf(error)}`],
  );
}

function checkNats(): Promise<Verdict> {
  return promisify(execFile)('nats-server', ['--version'], { env: NATS_ENV }).then(
    ({ stdout }): Verdict => ['ok', stdout.replace('nats-server:', '').trim()],
    (): Verdict => ['warn', NO_NATS_SERVER],
  );
}

function checkDataFolder(dataDir: string): Verdict {
  let nearest = dataDir;
  while (!existsSync(nearest)) nearest = dirname(nearest);
  try {
    accessSync(`${nearest}/`, constants.W_OK);
    return ['ok', dataDir];
  } catch {
    return ['fail', `${nearest} is not a folder that this user can write to. Give another --data-dir.`];
  }
}
