import { execFile } from 'node:child_process';
import { accessSync, constants, existsSync, statfsSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import type Docker from 'dockerode';
import { mem } from 'systeminformation/linux';
import { imagesAreCurrent } from '../../images/build.js';
import { checkCgroups, checkFirewall, defaultNodeMemory } from '../../node-agent/checks.js';
import { findOrphans } from '../../node-agent/engine/orphans.js';
import { BTRFS, checkKernel, checkTools, checkVolume, EXT4, XFS } from '../../node-agent/pool/checks.js';
import { OWNER } from '../../node-agent/pool/layout.js';
import { LEVELS } from '../../node-agent/pool/plan.js';
import { poolFileIn } from '../../node-agent/pool/pool.js';
import { ABOVE_RESERVE_BYTES, growableBytes, MARGIN_BYTES } from '../../node-agent/pool/space.js';
import { planRegistration } from '../../node-agent/runtime/register.js';
import { freeBytesAt } from '../../node-agent/system/files.js';
import { TokenRole } from '../../shared/api.js';
import { readConnection } from '../../shared/connection.js';
import { hasReason, messageOf } from '../../shared/errors.js';
import { SIZES } from '../../shared/sizes.js';
import { formatMemory } from '../../shared/units.js';
import { withClient } from '../connect.js';
import { NATS_ENV, NO_NATS_SERVER } from '../daemons/nats-server.js';
import { bucketSettings } from '../daemons/settings.js';
import type { DataFlags, PoolFlags, StoreFlags } from '../flags.js';
import { counted, say, sayJson } from '../output.js';
import { checkFromFleet, checkFromHere } from '../store-checks.js';
import { engineFor, imagesOn } from './images.js';

/** Those that can set room aside for a file, and map the ids of an image's files. */
const FIT_FILE_SYSTEMS = [EXT4, XFS, BTRFS];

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

export async function doctor(flags: DataFlags & PoolFlags & StoreFlags & { json?: boolean }): Promise<void> {
  const findings = [
    ...(await checkHost(flags)),
    await examine('nats-server', checkNats),
    await examine('installation', () => checkInstallation(flags)),
    await examine('object store', () => checkStore(flags)),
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
export async function checkHost(flags: DataFlags & PoolFlags): Promise<Finding[]> {
  const findings: Finding[] = [];
  const check = async (...what: Parameters<typeof examine>): Promise<unknown> => findings.push(await examine(...what));

  await check('system', () =>
    process.platform === 'linux'
      ? ['ok', `Linux, Node ${process.versions.node}`]
      : ['fail', 'The daemons run only on Linux.'],
  );
  await check('kernel', () => ['ok', `${checkKernel()}, with loop devices and user namespaces`]);
  await check('disk tools', () => checkTools().then((): Verdict => ['ok', 'xfsprogs, e2fsprogs, util-linux and Perl']));
  await check('cgroups', () => ['ok', `${checkCgroups()}, with the memory controller`]);
  await check('firewall', () =>
    checkFirewall().then((): Verdict => [
      'ok',
      "nftables takes a computer's rules, with the NAT and tproxy that its proxy needs",
    ]),
  );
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
    await check('runtime', () => checkRuntime(docker));
    await check('images', () => checkImages(docker, flags));
    await check('orphans', () => checkOrphans(docker));
  }
  await check('disk', () => checkDisk(flags));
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

async function checkStore(flags: DataFlags & StoreFlags): Promise<Verdict> {
  const given = bucketSettings(flags);
  const found = given ? [await checkFromHere(given)] : [];
  const connection = readConnection(flags.dataDir);
  // The installation's own check has told of a coordinator that does not answer.
  const caller = connection && (await withClient(flags, (casulo) => casulo.caller()).catch(() => undefined));
  if (caller?.token.role === TokenRole.ADMIN)
    found.push(
      (await withClient(flags, checkFromFleet)) ??
        "the installation has none, so a computer's files are only on its host",
    );
  return [
    'ok',
    found.join('; ') || "not checked; that needs an active coordinator and an admin's token, or --object-store",
  ];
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

async function checkRuntime(docker: Docker): Promise<Verdict> {
  const config = (await planRegistration(docker))?.config;
  return config
    ? ['warn', `Docker lacks Casulo's runtime. Starting "casulo up" or the node agent adds it to ${config}.`]
    : ['ok', "Docker has Casulo's runtime"];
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

async function checkDisk({ dataDir, poolDir, imageDir, diskReserve }: DataFlags & PoolFlags): Promise<Verdict> {
  if (poolDir) await checkVolume(poolDir);
  const folder = nearestTo(poolDir ?? dataDir);
  const hasPool = existsSync(poolDir ? join(poolDir, OWNER) : poolFileIn(dataDir));
  const poolBytes = poolDir ? 0 : (statSync(poolFileIn(dataDir), { throwIfNoEntry: false })?.size ?? 0);
  const freeBytes = freeBytesAt(folder);
  const detail = `${formatMemory(freeBytes)} free in ${folder}${poolBytes ? `, beside a pool of ${formatMemory(poolBytes)}` : ''}`;
  const neededBytes =
    (hasPool ? 0 : LEVELS.least * MARGIN_BYTES) + (poolDir ? 0 : diskReserve + (hasPool ? 0 : ABOVE_RESERVE_BYTES));
  // A full host that has computers must still be able to upgrade.
  if (freeBytes < neededBytes)
    return [
      hasPool ? 'warn' : 'fail',
      `Only ${detail}, and new computers need ${formatMemory(neededBytes)}. Free some, lower --disk-reserve, or give --pool-dir.`,
    ];
  const pool = poolDir ? { folder: poolDir } : { folder: join(dataDir, 'pool'), file: poolFileIn(dataDir) };
  if (
    existsSync(join(pool.folder, OWNER)) &&
    freeBytesAt(pool.folder) + growableBytes(pool) < LEVELS.eased * MARGIN_BYTES
  )
    return [
      'warn',
      `The pool is full, so this host takes no new computers. Raise --pool-size, or discard some. There is ${detail}.`,
    ];
  for (const [flag, path] of [
    ['--pool-dir', folder],
    ['--image-dir', nearestTo(imageDir)],
  ] as const) {
    if (!FIT_FILE_SYSTEMS.includes(statfsSync(path).type >>> 0))
      return ['warn', `${path} is not on ext4, XFS or Btrfs, which disks need. Give another ${flag}.`];
  }
  return ['ok', detail];
}

async function checkImages(docker: Docker, flags: PoolFlags): Promise<Verdict> {
  const images = await imagesOn(docker, flags);
  const { length } = images;
  const fix = 'Run "casulo images build".';
  if (length < SIZES.length)
    return [length > 0 ? 'warn' : 'fail', `The host has ${length} of the ${SIZES.length} images. ${fix}`];
  return (await imagesAreCurrent(docker, images))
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

function nearestTo(folder: string): string {
  return existsSync(folder) ? folder : nearestTo(dirname(folder));
}

function checkDataFolder(dataDir: string): Verdict {
  const nearest = nearestTo(dataDir);
  try {
    accessSync(`${nearest}/`, constants.W_OK);
    return ['ok', dataDir];
  } catch {
    return ['fail', `${nearest} is not a folder that this user can write to. Give another --data-dir.`];
  }
}
