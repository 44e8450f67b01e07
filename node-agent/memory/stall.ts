// The kernel kills only when it can free nothing. Just short of that, it drops and rereads the same few pages of
// programs and files for ever, and work stands still.
import { MIB } from '../../shared/units.js';
import type { CgroupSample } from '../cgroups/cgroup.js';

export const STALL_MS = 8000;
const FULL = 0.9;
const LITTLE_CACHE_BYTES = 32 * MIB;
const FAULTS_PER_SECOND = 20;
const WINDOW_MS = 1000;
/** The kernel's counts lag by a little for each CPU. */
const OVER = 1.03;

/** Says when the node agent must end work for memory, because the kernel will not. */
export class Stall {
  private window?: { at: number; sample: CgroupSample };
  private stalledMs = 0;

  /** `now` is on the computer's own clock. */
  judge(sample: CgroupSample, limitBytes: number, now: number): boolean {
    const { at, sample: before } = (this.window ??= { at: now, sample });
    if (now - at < WINDOW_MS) return false;
    this.window = { at: now, sample };
    // Pages that stayed in swap after a wake, and a limit that could not be lowered, are outside the kernel's count.
    if (Math.min(sample.memoryBytes, before.memoryBytes) > OVER * limitBytes) return this.restart();
    // Either count alone also rises in healthy work: the first after a wake, and the second when a large file is read.
    const faults = Math.min(
      sample.majorFaults - before.majorFaults,
      (sample.refaults ?? Infinity) - (before.refaults ?? 0),
    );
    const squeezed = sample.memoryBytes >= FULL * limitBytes && sample.cacheBytes <= LITTLE_CACHE_BYTES;
    this.stalledMs = squeezed && faults >= (FAULTS_PER_SECOND * (now - at)) / 1000 ? this.stalledMs + now - at : 0;
    return this.stalledMs >= STALL_MS && this.restart();
  }

  private restart(): true {
    this.window = undefined;
    this.stalledMs = 0;
    return true;
  }
}
