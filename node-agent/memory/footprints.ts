// What happened between two samples. The kernel keeps a high-water mark for each command, but counts file cache in it.
// So the cache is taken off the mark, and the rest is believed only as far as page faults account for it.
import { MIB } from '../../shared/units.js';
import type { Cgroup, CgroupSample, SlotSample, Spike } from '../cgroups/cgroup.js';
import type { ProcessRecord } from '../processes/table.js';
import { limitsOf } from './programs.js';
import { ownLimits } from './runtimes.js';

const LOOK_AFTER_BYTES = 24 * MIB;
const LOOK_AT = { newest: 64, largest: 3 };

/** Turns samples, and the spikes between them, into peaks. */
export class Peaks {
  private lastBytes = 0;
  private lastMostBytes = 0;

  /** `faultedBytes`: the most that page faults can have brought in since the last sample. */
  next(bytes: number, spikeBytes: number, faultedBytes: number): number {
    const mostBytes = this.lastBytes + faultedBytes;
    // Memory that is being freed leaves the sample before it leaves the kernel's total, so its spike shows one sample late.
    const believedBytes = Math.max(mostBytes, this.lastMostBytes);
    this.lastBytes = bytes;
    this.lastMostBytes = mostBytes;
    return Math.max(bytes, Math.min(bytes + spikeBytes, believedBytes));
  }
}

/**
 * Turns one command's marks into peaks, from its own counts alone. Present use plays no part, since it is anywhere
 * between all and nothing while a dead process is being freed. Nor do the computer's faults, which the kernel may add up late.
 */
export class CommandPeaks {
  private readonly peaks = new Peaks();

  /** `faultedBytes`: the slot's count before anything that is to be believed. */
  constructor(private faultedBytes: number) {}

  next(markBytes: number, { memoryBytes, cacheBytes, kernelBytes, faultedBytes }: SlotSample): number {
    const newlyFaultedBytes = faultedBytes - this.faultedBytes;
    this.faultedBytes = faultedBytes;
    return this.peaks.next(memoryBytes, markBytes - cacheBytes - kernelBytes - memoryBytes, newlyFaultedBytes);
  }
}

/** Follows how much memory each of one boot's commands has held, and which limits its programs have of their own. */
export class Footprints {
  private readonly spikes = new Map<ProcessRecord, Spike>();
  private readonly seen = new WeakMap<ProcessRecord, { peaks: CommandPeaks; lookedAtBytes: number }>();
  private readonly peaks = new Peaks();
  private before?: CgroupSample;
  private looking = false;

  constructor(private readonly cgroup: Cgroup) {}

  /** Call it before the sample, so that memory freed in between is not counted twice. False: too small to matter. */
  collect(process: ProcessRecord): boolean {
    const spike = this.cgroup.spike(process.slot);
    if (!spike) return false;
    const { markBytes, bytes } = this.spikes.get(process) ?? spike;
    this.spikes.set(process, { markBytes: Math.max(markBytes, spike.markBytes), bytes: Math.max(bytes, spike.bytes) });
    return true;
  }

  /** The computer's peak since the sample before this one. */
  peakUpTo(sample: CgroupSample): number {
    const { before } = this;
    const faultedBytes = sample.faultedBytes - (before?.faultedBytes ?? 0);
    const spikeBytes = Math.max(0, ...[...this.spikes.values()].map(({ bytes }) => bytes));
    for (const [process, { markBytes }] of this.spikes) if (!process.exit) this.follow(process, markBytes);
    this.spikes.clear();
    this.before = sample;
    // After a restart of the node agent, a mark may be from any earlier turn.
    return this.peaks.next(sample.memoryBytes, spikeBytes, before ? faultedBytes : 0);
  }

  private follow(process: ProcessRecord, markBytes: number): void {
    const sample = this.cgroup.slotSample(process.slot);
    if (!sample) return;
    const bytes = sample.memoryBytes;
    // All of a slot's own faults count at first, but not those from before a restart of the node agent.
    const { peaks, lookedAtBytes } = this.seen.get(process) ?? {
      peaks: new CommandPeaks(this.before ? (this.before.hostFaultedBytes ?? 0) : sample.faultedBytes),
      lookedAtBytes: 0,
    };
    process.peakBytes = Math.max(process.peakBytes ?? 0, peaks.next(markBytes, sample));
    const look = !this.looking && bytes > lookedAtBytes + LOOK_AFTER_BYTES;
    this.seen.set(process, { peaks, lookedAtBytes: look ? bytes : Math.min(bytes, lookedAtBytes) });
    if (!look) return;
    const pids = this.cgroup
      .largestFirst(this.cgroup.pidsOf(process.slot).slice(-LOOK_AT.newest))
      .slice(0, LOOK_AT.largest);
    this.looking = true;
    void this.noteLimits(process, pids).finally(() => (this.looking = false));
  }

  private async noteLimits(process: ProcessRecord, pids: number[]): Promise<void> {
    for (const pid of pids) {
      const found = await limitsOf(pid);
      process.ownLimits = ownLimits([...(process.ownLimits ?? []), ...found], process.heapSize?.memoryBytes);
    }
  }
}
