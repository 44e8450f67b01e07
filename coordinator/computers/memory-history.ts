import type { MemoryPoint } from '../../shared/console-protocol.js';
import { MIB } from '../../shared/sizes.js';

const POINTS = 128;
const FIELDS = 3;
const STEP_MS = 100;

/** One computer's memory over time, in 1.5 KB however long that is. Older points are merged, and keep their peaks. */
export class MemoryHistory {
  /** Tenths of a second since `startMs`, MiB used and MiB allowed. */
  private readonly values = new Uint32Array(POINTS * FIELDS);
  private count = 0;

  constructor(private readonly startMs: number) {}

  note(timeMs: number, usedBytes: number, limitBytes: number): void {
    if (this.count === POINTS) this.thin();
    const step = Math.max(0, Math.round((timeMs - this.startMs) / STEP_MS));
    this.values.set([step, Math.round(usedBytes / MIB), Math.round(limitBytes / MIB)], this.count++ * FIELDS);
  }

  points(): MemoryPoint[] {
    const all = Array.from({ length: this.count }, (_, at) => {
      const [step = 0, usedMib = 0, limitMib = 0] = this.values.subarray(at * FIELDS);
      return { timeMs: this.startMs + step * STEP_MS, usedMib, limitMib };
    });
    return all.sort((a, b) => a.timeMs - b.timeMs);
  }

  /** Of each pair in the older three quarters, the higher stays. */
  private thin(): void {
    let kept = 0;
    for (let at = 0; at < POINTS; at++) {
      const paired = at < POINTS * 0.75;
      const from =
        paired && (this.values[(at + 1) * FIELDS + 1] ?? 0) > (this.values[at * FIELDS + 1] ?? 0) ? at + 1 : at;
      this.values.copyWithin(kept++ * FIELDS, from * FIELDS, (from + 1) * FIELDS);
      if (paired) at++;
    }
    this.count = kept;
  }
}
