import { existsSync, mkdirSync } from 'node:fs';
import { constants } from 'node:os';
import { join } from 'node:path';
import type { Cgroup, CgroupSample, Spike, Unwritten } from './cgroup.js';
import { LinuxCgroup } from './common.js';
import { faultedBytes, field, move, pidsIn, read, unlessGone, write } from './files.js';

/** A cgroup with children can hold no process, so the guest moves into this child. */
export const GUEST_CHILD = 'guest';

export class CgroupV2 extends LinuxCgroup implements Cgroup {
  private shortages = 0;

  constructor(folder: string) {
    const files = { kills: 'memory.events', peak: 'memory.peak', tasks: 'cgroup.threads', usage: 'memory.current' };
    super(folder, join(folder, GUEST_CHILD), {
      ...files,
      pidEvents: join(folder, 'pids.events'),
      cpus: join(folder, 'cpuset.cpus.effective'),
    });
  }

  async swapOut(signal: AbortSignal): Promise<number | undefined> {
    if (!existsSync(join(this.folder, 'memory.reclaim'))) return undefined;
    write(join(this.folder, 'memory.swap.max'), 'max');
    return this.reclaim('memory.reclaim', read(join(this.folder, 'memory.current')).trim(), signal);
  }

  stopSwapping(): void {
    write(join(this.folder, 'memory.swap.max'), '0');
  }

  thawed(): boolean {
    return read(join(this.folder, 'cgroup.freeze')) === '0\n';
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
    write(join(this.folder, 'cgroup.subtree_control'), '+memory');
    await super.prepare();
  }

  cpuSeconds(): number {
    return field(read(join(this.folder, 'cpu.stat')), 'usage_usec') / 1e6;
  }

  unwritten(): Unwritten {
    const stat = read(join(this.folder, 'memory.stat'));
    return { waitingBytes: field(stat, 'file_dirty'), writebackBytes: field(stat, 'file_writeback') };
  }

  sample(folder = this.folder): CgroupSample | undefined {
    const stat = read(join(folder, 'memory.stat'));
    if (!stat) return undefined;
    const swapped = Number(read(join(folder, 'memory.swap.current'))) - field(stat, 'swapcached');
    return {
      memoryBytes: field(stat, 'anon') + field(stat, 'shmem') + Math.max(0, swapped),
      cacheBytes: field(stat, 'active_file') + field(stat, 'inactive_file'),
      faultedBytes: faultedBytes(field(stat, 'pgfault'), field(stat, 'thp_fault_alloc')),
      majorFaults: field(stat, 'pgmajfault'),
      refaults: stat.includes('workingset_refault_file') ? field(stat, 'workingset_refault_file') : undefined,
      cpuSeconds: this.cpuSeconds(),
    };
  }

  /** Before Linux 6.12 the mark cannot be reset, but each command starts with one of its own. */
  protected takePeak({ markBytes }: Spike, earlierMarks: number[]): boolean {
    // A record counts at two readings, since its memory may not all have been freed by the first.
    return markBytes > (earlierMarks.at(-2) ?? 0);
  }

  protected kernelBytes(folder: string): number {
    const stat = read(join(folder, 'memory.stat'));
    // The sum is there from Linux 5.18.
    return field(stat, 'kernel') || field(stat, 'slab');
  }

  override signal(slot: string, signal: number): number {
    const count = super.signal(slot, signal);
    // This also catches what forked meanwhile. Linux has it since 5.14.
    if (signal === constants.signals.SIGKILL) {
      write(join(this.slotFolder(slot), 'cgroup.kill'), '1');
    }
    return count;
  }
}
