import { existsSync, mkdirSync, readdirSync, readFileSync, rmdirSync, writeFileSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { constants, setPriority } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { CasuloError, errnoOf } from '../../shared/errors.js';
import type { Cgroup, CgroupSample } from './cgroup.js';

export const CGROUP_ROOT = '/sys/fs/cgroup';
const SLOT_PREFIX = 'command-';
/** On v2 a cgroup with children can hold no process, so the guest moves into this child. */
const GUEST_CHILD = 'guest';
const V1_PEAK = 'memory.max_usage_in_bytes';
const NEAR_LIMIT_BYTES = 8 * 1024 * 1024;
/** A process may fork between being listed and being killed. */
const KILL_ROUNDS = 10;

/** The cgroup of the container whose first process this is. Its path depends on Docker's driver, so the kernel is asked. */
export function cgroupOf(pid: number): Cgroup {
  const paths = parseMembership(read(`/proc/${pid}/cgroup`));
  const [memory, unified] = [paths.get('memory'), paths.get('')];
  if (memory) return new CgroupV1((controller) => join(CGROUP_ROOT, controller, paths.get(controller) ?? memory));
  if (unified) return new CgroupV2(join(CGROUP_ROOT, basename(unified) === GUEST_CHILD ? dirname(unified) : unified));
  throw new CasuloError('COMPUTER_FAILED', "The node agent cannot see the computer's processes on its host.");
}

/** Controller to path, from /proc/<pid>/cgroup. v2's controller is the empty one. */
export function parseMembership(text: string): Map<string, string> {
  const lines = [...text.matchAll(/^\d+:([^:\n]*):(.*)$/gm)];
  return new Map(lines.flatMap(([, names = '', path = '']) => names.split(',').map((name) => [name, path])));
}

/** One value from a file of `name value` lines. */
export function field(text: string, name: string): number {
  const at = `\n${text}`.indexOf(`\n${name} `);
  return at < 0 ? 0 : parseInt(text.slice(at + name.length + 1, at + name.length + 22), 10);
}

abstract class LinuxCgroup implements Cgroup {
  constructor(
    protected readonly folder: string,
    private readonly guestFolder: string,
    private readonly files: { kills: string; peak: string; tasks: string; pidEvents: string },
  ) {}

  abstract reached(limitBytes: number): boolean;
  abstract sample(): CgroupSample | undefined;

  prepare(): Promise<void> {
    for (const pid of pidsIn(this.guestFolder)) {
      try {
        setPriority(pid, constants.priority.PRIORITY_HIGHEST);
      } catch {
        // It has ended, or the node agent may not do this. The guest then only answers later under load.
      }
    }
    return Promise.resolve();
  }

  refusedForks(): number {
    return field(read(this.files.pidEvents), 'max');
  }

  tasks(slot: string): number {
    return pidsIn(this.slotFolder(slot), this.files.tasks).length;
  }

  pids(): number[] {
    return [this.guestFolder, ...this.slots().map((slot) => this.slotFolder(slot))].flatMap((each) => pidsIn(each));
  }

  peakBytes(): number | undefined {
    return Number(read(join(this.folder, this.files.peak))) || undefined;
  }

  guestKills(): number {
    return field(read(join(this.guestFolder, this.files.kills)), 'oom_kill');
  }

  kills(slot: string): number {
    return field(read(join(this.slotFolder(slot), this.files.kills)), 'oom_kill');
  }

  slots(): string[] {
    const names = unlessGone(() => readdirSync(this.folder)) ?? [];
    return names.filter((name) => name.startsWith(SLOT_PREFIX)).map((name) => name.slice(SLOT_PREFIX.length));
  }

  async enter(slot: string, innerPid: number): Promise<number | undefined> {
    // Only the guest's own cgroup is searched, so a lying guest can name nothing outside its computer.
    const pid = pidsIn(this.guestFolder).findLast((candidate) => innerPidOf(candidate) === innerPid);
    if (pid === undefined) return undefined;
    unlessGone(() => mkdirSync(this.slotFolder(slot)));
    return (await move(pid, this.slotFolder(slot))) ? pid : undefined;
  }

  thrives(slot: string, first: number, child: boolean): boolean {
    const isChild = (each: number): boolean => read(`/proc/${each}/status`).includes(`\nPPid:\t${first}\n`);
    const pid = pidsIn(this.slotFolder(slot)).find((each) => (child ? isChild(each) : each === first));
    if (pid === undefined) return false;
    // A SIGKILL stays among the process's pending signals until it has been reaped.
    const pending = /^ShdPnd:\t\w*(\w{4})$/m.exec(read(`/proc/${pid}/status`))?.[1];
    return pending !== undefined && (parseInt(pending, 16) & (1 << (constants.signals.SIGKILL - 1))) === 0;
  }

  signal(slot: string, signal: number): number {
    const signalled = new Set<number>();
    for (let round = 0; round < (signal === constants.signals.SIGKILL ? KILL_ROUNDS : 1); round++) {
      const fresh = pidsIn(this.slotFolder(slot)).filter((pid) => !signalled.has(pid));
      if (fresh.length === 0) break;
      for (const pid of fresh) unlessGone(() => signalled.add(pid) && process.kill(pid, signal));
    }
    return signalled.size;
  }

  remove(slot: string): boolean {
    try {
      unlessGone(() => rmdirSync(this.slotFolder(slot)));
      return true;
    } catch (error) {
      if (errnoOf(error) === 'EBUSY') return false;
      throw error;
    }
  }

  protected slotFolder(slot: string): string {
    return join(this.folder, SLOT_PREFIX + slot);
  }
}

class CgroupV1 extends LinuxCgroup {
  private readonly cpuFolder: string;

  constructor(folderOf: (controller: string) => string) {
    // On v1 only a victim's own cgroup counts the kill, so the container's count is the guest's.
    super(folderOf('memory'), folderOf('memory'), {
      kills: 'memory.oom_control',
      peak: V1_PEAK,
      tasks: 'tasks',
      pidEvents: join(folderOf('pids'), 'pids.events'),
    });
    this.cpuFolder = folderOf('cpuacct');
  }

  /** v1 counts kills alike whoever's limit it was. So its high-water mark is read, and set back once it is high. */
  reached(limitBytes: number): boolean {
    const high = (this.peakBytes() ?? 0) >= limitBytes - NEAR_LIMIT_BYTES;
    if (high) unlessGone(() => writeFileSync(join(this.folder, V1_PEAK), '0', { flag: 'r+' }));
    return high;
  }

  sample(): CgroupSample | undefined {
    const stat = read(join(this.folder, 'memory.stat'));
    if (!stat) return undefined;
    return {
      memoryBytes: field(stat, 'total_rss') + field(stat, 'total_shmem'),
      cpuSeconds: Number(read(join(this.cpuFolder, 'cpuacct.usage'))) / 1e9,
    };
  }
}

class CgroupV2 extends LinuxCgroup {
  private shortages = 0;

  constructor(folder: string) {
    const files = { kills: 'memory.events', peak: 'memory.peak', tasks: 'cgroup.threads' };
    super(folder, join(folder, GUEST_CHILD), { ...files, pidEvents: join(folder, 'pids.events') });
  }

  reached(): boolean {
    const before = this.shortages;
    this.shortages = field(read(join(this.folder, 'memory.events')), 'oom');
    return this.shortages > before;
  }

  override async prepare(): Promise<void> {
    const guestFolder = join(this.folder, GUEST_CHILD);
    if (!existsSync(guestFolder)) unlessGone(() => mkdirSync(guestFolder));
    for (const pid of pidsIn(this.folder)) await move(pid, guestFolder);
    unlessGone(() => writeFileSync(join(this.folder, 'cgroup.subtree_control'), '+memory'));
    await super.prepare();
  }

  sample(): CgroupSample | undefined {
    const stat = read(join(this.folder, 'memory.stat'));
    if (!stat) return undefined;
    return {
      memoryBytes: field(stat, 'anon') + field(stat, 'shmem'),
      cpuSeconds: field(read(join(this.folder, 'cpu.stat')), 'usage_usec') / 1e6,
    };
  }

  override signal(slot: string, signal: number): number {
    const count = super.signal(slot, signal);
    // This also catches what forked meanwhile. Linux has it since 5.14.
    if (signal === constants.signals.SIGKILL) {
      unlessGone(() => writeFileSync(join(this.slotFolder(slot), 'cgroup.kill'), '1', { flag: 'r+' }));
    }
    return count;
  }
}

const GONE = new Set(['ENOENT', 'ENODEV', 'ESRCH']);

function unlessGone<T>(step: () => T): T | undefined {
  try {
    return step();
  } catch (error) {
    if (GONE.has(errnoOf(error) ?? '')) return undefined;
    throw error;
  }
}

function read(path: string): string {
  return unlessGone(() => readFileSync(path, 'utf8')) ?? '';
}

function pidsIn(folder: string, file = 'cgroup.procs'): number[] {
  // A process from another pid namespace is listed as 0, which to kill(2) means the caller's own group.
  return read(join(folder, file))
    .split('\n')
    .map(Number)
    .filter((pid) => pid > 0);
}

function innerPidOf(pid: number): number {
  return Number(/^NSpid:.*\t(\d+)$/m.exec(read(`/proc/${pid}/status`))?.[1]);
}

/** The kernel takes up to 10 ms over this, so it is kept off the event loop. */
async function move(pid: number, folder: string): Promise<boolean> {
  try {
    await writeFile(join(folder, 'cgroup.procs'), String(pid));
    return true;
  } catch (error) {
    if (GONE.has(errnoOf(error) ?? '')) return false;
    throw error;
  }
}
