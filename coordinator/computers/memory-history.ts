import type { MemoryPoint } from '../../shared/console-protocol.js';
import { MIB } from '../../shared/units.js';

const POINTS = 128;
/** The newest points are never merged, so that the latest climb keeps its shape. */
const RECENT = 32;
/** What is older is cut into this many equal spans of time, each of which keeps its lowest and highest point. */
const SPANS = 32;
const [TIME, USED, LIMIT, FIELDS] = [0, 1, 2, 3];
const STEP_MS = 100;

/** One computer's memory over time, in 1.5 KB however long that is. */
export class MemoryHistory {
  /** Tenths of a second since `startMs`, MiB used and MiB allowed. */
  private readonly values = new Uint32Array(POINTS * FIELDS);
  private count = 0;

  constructor(private readonly startMs: number) {}

  note(timeMs: number, usedBytes: number, limitBytes: number): void {
    const [used, limit] = [Math.round(usedBytes / MIB), Math.round(limitBytes / MIB)];
    const same = (at: number): boolean => at >= 0 && this.read(at, USED) === used && this.read(at, LIMIT) === limit;
    // A flat line needs only its ends.
    if (same(this.count - 1) && same(this.count - 2)) this.count--;
    if (this.count === POINTS) this.thin();
    const step = Math.max(this.read(this.count - 1, TIME), Math.round((timeMs - this.startMs) / STEP_MS));
    this.values.set([step, used, limit], this.count++ * FIELDS);
  }

  points(): MemoryPoint[] {
    return Array.from({ length: this.count }, (_, at) => ({
      timeMs: this.startMs + this.read(at, TIME) * STEP_MS,
      usedMib: this.read(at, USED),
      limitMib: this.read(at, LIMIT),
    }));
  }

  private read(at: number, field: number): number {
    return this.values[at * FIELDS + field] ?? 0;
  }

  private thin(): void {
    const older = POINTS - RECENT;
    const spanOf = (at: number): number => Math.floor((this.read(at, TIME) * SPANS) / (this.read(older, TIME) + 1));
    let kept = 0;
    const keep = (at: number): void => void this.values.copyWithin(kept++ * FIELDS, at * FIELDS, (at + 1) * FIELDS);
    for (let at = 0; at < older;) {
      let [lowest, highest] = [at, at];
      for (const span = spanOf(at); at < older && spanOf(at) === span; at++) {
        if (this.read(at, USED) < this.read(lowest, USED)) lowest = at;
        if (this.read(at, USED) >= this.read(highest, USED)) highest = at;
      }
      keep(Math.min(lowest, highest));
      if (lowest !== highest) keep(Math.max(lowest, highest));
    }
    for (let at = older; at < POINTS; at++) keep(at);
    this.count = kept;
  }
}
