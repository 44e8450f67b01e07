import { join } from 'node:path';
import type { Cgroup, CgroupSample, Spike, Unwritten } from './cgroup.js';
import { LinuxCgroup } from './common.js';
import { faultedBytes, field, read, write } from './files.js';

const PEAK = 'memory.max_usage_in_bytes';
const NEAR_LIMIT_BYTES = 8 * 1024 * 1024;
const NEAR_MARK_BYTES = 1024 * 1024;

export class CgroupV1 extends LinuxCgroup implements Cgroup {
  constructor(private readonly folderOf: (controller: string) => string) {
    // On v1 only a victim's own cgroup counts the kill, so the container's count is the guest's.
    super(folderOf('memory'), folderOf('memory'), {
      kills: 'memory.oom_control',
      peak: PEAK,
      tasks: 'tasks',
      usage: 'memory.usage_in_bytes',
      pidEvents: join(folderOf('pids'), 'pids.events'),
      cpus: join(folderOf('cpuset'), 'cpuset.effective_cpus'),
    });
  }

  swapOut(signal: AbortSignal): Promise<number> {
    return this.reclaim('memory.force_empty', '0', signal);
  }

  /** v1's limit is on memory and swap together. */
  stopSwapping(): void {}

  thawed(): boolean {
    return read(join(this.folderOf('freezer'), 'freezer.state')) === 'THAWED\n';
  }

  /** v1 does not say whose limit caused a kill. So the high-water mark is read, and reset once it nears the limit. */
  reached(limitBytes: number): boolean {
    const high = (this.peakBytes() ?? 0) >= limitBytes - NEAR_LIMIT_BYTES;
    if (high) write(join(this.folder, PEAK), '0');
    return high;
  }

  /**
   * A climb between the read and the reset would be lost, so a mark that has just risen, or that use is still at, is kept.
   * That also shows each mark at two readings, since its memory may not all have been freed by the first.
   */
  protected takePeak({ markBytes, bytes }: Spike, earlierMarks: number[], slot: string): boolean {
    if (markBytes === earlierMarks.at(-1) && bytes > NEAR_MARK_BYTES) write(join(this.slotFolder(slot), PEAK), '0');
    return true;
  }

  protected kernelBytes(folder: string): number {
    return Number(read(join(folder, 'memory.kmem.usage_in_bytes')));
  }

  cpuSeconds(): number {
    return Number(read(join(this.folderOf('cpuacct'), 'cpuacct.usage'))) / 1e9;
  }

  unwritten(): Unwritten {
    const stat = read(join(this.folder, 'memory.stat'));
    return { waitingBytes: field(stat, 'total_dirty'), writebackBytes: field(stat, 'total_writeback') };
  }

  sample(folder = this.folder): CgroupSample | undefined {
    const stat = read(join(folder, 'memory.stat'));
    if (!stat) return undefined;
    // v1 counts huge pages only for the whole host.
    const hugeFaults = field(read('/proc/vmstat'), 'thp_fault_alloc');
    return {
      memoryBytes: field(stat, 'total_rss') + field(stat, 'total_shmem') + field(stat, 'total_swap'),
      cacheBytes: field(stat, 'total_active_file') + field(stat, 'total_inactive_file'),
      faultedBytes: faultedBytes(field(stat, 'total_pgfault'), hugeFaults),
      hostFaultedBytes: faultedBytes(0, hugeFaults),
      majorFaults: field(stat, 'total_pgmajfault'),
      refaults: stat.includes('workingset_refault_file') ? field(stat, 'total_workingset_refault_file') : undefined,
      cpuSeconds: this.cpuSeconds(),
    };
  }
}
