import type { MemoryPoint } from '../../shared/console-protocol.js';
import { MIB } from '../../shared/units.js';

const POINTS = 128;
/** The newest points are never merged, so that the latest climb keeps its shape. */
const RECENT = 32;
/** What is older is cut into this many equal spans of time, each of which keeps at most four points. */
const SPANS = 22;
const [USED, LIMIT, RUN, FIELDS] = [0, 1, 2, 3];
const STEP_MS = 100;
/** A running computer is heard of every five seconds at least, so after this long its node was away. */
const SILENCE_MS = 10_000;

/** One computer's memory over time, in 1.3 KB however long that is. */
export class MemoryHistory {
  /** Tenths of a second since `startMs`. */
  private readonly steps = new Uint32Array(POINTS);
  /** MiB used, MiB allowed, and how many gaps came before. */
  private readonly values = new Uint16Array(POINTS * FIELDS);
  private count = 0;
  private run = 0;

  constructor(private readonly startMs: number) {}

  note(timeMs: number, usedBytes: number, limitBytes: number): void {
    if (timeMs - this.timeOf(this.count - 1) > SILENCE_MS) this.run++;
    const fields = [Math.round(usedBytes / MIB), Math.round(limitBytes / MIB), this.run];
    const same = (at: number): boolean => at >= 0 && fields.every((value, field) => this.read(at, field) === value);
    // A flat line needs only its ends.
    if (same(this.count - 1) && same(this.count - 2)) this.count--;
    if (this.count === POINTS) this.thin();
    this.steps[this.count] = Math.max(this.stepOf(this.count - 1), Math.round((timeMs - this.startMs) / STEP_MS));
    this.values.set(fields, this.count++ * FIELDS);
  }

  /** The computer was not running at this time. Samples from after it may have come first. */
  noteGap(timeMs: number): void {
    this.run++;
    for (let at = this.count - 1; at >= 0 && this.timeOf(at) > timeMs + STEP_MS; at--)
      this.values[at * FIELDS + RUN] = this.read(at, RUN) + 1;
  }

  points(): MemoryPoint[] {
    return Array.from({ length: this.count }, (_, at) => ({
      timeMs: this.timeOf(at),
      usedMib: this.read(at, USED),
      limitMib: this.read(at, LIMIT),
      afterGap: at > 0 && this.read(at, RUN) !== this.read(at - 1, RUN),
    }));
  }

  private read(at: number, field: number): number {
    return this.values[at * FIELDS + field] ?? 0;
  }

  private stepOf(at: number): number {
    return this.steps[at] ?? 0;
  }

  private timeOf(at: number): number {
    return this.startMs + this.stepOf(at) * STEP_MS;
  }

  /** A span keeps its lowest and highest points, the one before its first gap, and the one after its last. */
  private thin(): void {
    const older = POINTS - RECENT;
    const spanOf = (at: number): number => Math.floor((this.stepOf(at) * SPANS) / (this.stepOf(older) + 1));
    const apart = (a: number, b: number): boolean => this.read(a, RUN) !== this.read(b, RUN);
    const kept = new Set<number>();
    for (let at = 0; at < older;) {
      let [lowest, highest, ending, beginning] = [at, at, -1, -1];
      for (const span = spanOf(at); at < older && spanOf(at) === span; at++) {
        if (this.read(at, USED) < this.read(lowest, USED)) lowest = at;
        if (this.read(at, USED) >= this.read(highest, USED)) highest = at;
        if (ending < 0 && apart(at, at + 1)) ending = at;
        if (at === 0 || apart(at, at - 1)) beginning = at;
      }
      for (const each of [lowest, highest, ending, beginning]) kept.add(each);
    }
    this.count = 0;
    for (let at = 0; at < POINTS; at++) {
      if (at < older && !kept.has(at)) continue;
      this.steps[this.count] = this.stepOf(at);
      this.values.copyWithin(this.count++ * FIELDS, at * FIELDS, (at + 1) * FIELDS);
    }
  }
}
