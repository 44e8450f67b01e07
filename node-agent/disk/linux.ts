import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { statfsSync, statSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { Semaphore } from 'async-mutex';
import type Docker from 'dockerode';
import { ask } from '../engine/calls.js';
import { nameOf } from '../engine/docker.js';
import type { Disk } from './disk.js';
import { setAside } from './set-aside.js';

/** A file counts as at least this much, so that empty ones cannot use up the host's inodes. */
const FILE_BYTES = 4096;
const LAST_INODES = 50_000;
const COUNTS_AT_ONCE = 4;
const TIMEOUT_MS = 10 * 60_000;
/** A computer can hold millions of descriptors, and must not delay its own count with them. */
const DESCRIPTORS_MS = 2000;

export class LinuxDisk implements Disk {
  private readonly counts = new Semaphore(COUNTS_AT_ONCE);

  private constructor(
    private readonly docker: Docker,
    private readonly root: string,
  ) {}

  static async of(docker: Docker): Promise<LinuxDisk> {
    return new LinuxDisk(docker, ((await ask(docker.info())) as { DockerRootDir: string }).DockerRootDir);
  }

  freeBytes(): number {
    const { bavail, bsize, files, ffree } = statfsSync(this.root);
    // Some file systems make inodes as they go, and count none.
    return files > 0 && ffree < LAST_INODES ? 0 : bavail * bsize;
  }

  usedBytes(layer = this.root): number {
    const { blocks, bfree, bsize, files, ffree } = statfsSync(layer);
    return (blocks - bfree) * bsize + (files - ffree) * FILE_BYTES;
  }

  measure(computerId: string, layer: string | undefined, pids: number[]): Promise<number> {
    return this.counts.runExclusive(() => this.count(computerId, layer, pids));
  }

  private async count(computerId: string, layer: string | undefined, pids: number[]): Promise<number> {
    // Without a layer only the engine can count, which is slower.
    const options = { size: !layer } as Docker.ContainerInspectOptions;
    const found = await ask(this.docker.getContainer(nameOf(computerId)).inspect(options), TIMEOUT_MS);
    const { HostsPath, HostnamePath, ResolvConfPath, Mounts, State } = found;
    const volumes = Mounts.filter(({ RW }) => RW).map(({ Source }) => Source);
    const paths = [layer ?? '', HostsPath, HostnamePath, ResolvConfPath, ...volumes].filter(Boolean);
    const [bytes, files, deleted] = await Promise.all([
      du('--block-size=1', paths),
      du('--inodes', paths),
      deletedBytes(State.Pid, pids),
    ]);
    return Math.max(bytes, files * FILE_BYTES) + deleted + ((found as { SizeRw?: number }).SizeRw ?? 0);
  }

  readonly setAside = setAside;
}

async function du(unit: string, paths: string[]): Promise<number> {
  let total = 0;
  const finished = await eachLine(
    'du',
    ['--summarize', '--one-file-system', unit, '--', ...paths],
    TIMEOUT_MS,
    (line) => (total += parseInt(line, 10)),
  );
  if (!finished) throw new Error('du did not finish');
  return total;
}

async function deletedBytes(firstPid: number, pids: number[]): Promise<number> {
  const root = statSync(`/proc/${firstPid}/root`, { throwIfNoEntry: false });
  if (!root || pids.length === 0) return 0;
  const blocks = new Map<string, number>();
  const test = [
    '-mindepth',
    '1',
    '-maxdepth',
    '1',
    '-type',
    'f',
    '-links',
    '0',
    '-size',
    '+8',
    '-printf',
    '%D %i %b\\n',
  ];
  await eachLine('find', ['-L', ...pids.map((pid) => `/proc/${pid}/fd`), ...test], DESCRIPTORS_MS, (line) => {
    const [device, inode = '', count] = line.split(' ');
    // The others are in memory, and count there.
    if (Number(device) === root.dev) blocks.set(inode, Number(count) || 0);
  });
  return [...blocks.values()].reduce((sum, count) => sum + count * 512, 0);
}

/** Files come and go as they are counted, so the tool's complaints and its exit code mean nothing. False if time ran out. */
async function eachLine(
  program: string,
  words: string[],
  timeout: number,
  hear: (line: string) => void,
): Promise<boolean> {
  const child = spawn(program, words, {
    env: { PATH: process.env.PATH },
    stdio: ['ignore', 'pipe', 'ignore'],
    timeout,
  });
  createInterface({ input: child.stdout }).on('line', hear);
  await once(child, 'close');
  return !child.signalCode;
}
