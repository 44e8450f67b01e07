import type { Sample } from '../shared/node-protocol.js';
import { MIB } from '../shared/units.js';

/** Well within the silence that the coordinator's history of memory takes for a gap. */
const LONGEST_SILENCE_MS = 5000;
const WATCH_MS = 5000;
const LEAST = { bytes: MIB, cpus: 0.05 };

/** Picks the samples that are worth sending on one stream. Most computers wait most of the time, even in a turn. */
export class SampleFilter {
  private readonly sent = new WeakMap<object, { sample: Sample; at: number }>();
  private readonly watchedUntil = new WeakMap<object, number>();

  watch(computer: object, now: number): void {
    this.watchedUntil.set(computer, now + WATCH_MS);
  }

  /** A sample that passes counts as sent. */
  passes(computer: object, sample: Sample, now: number, urgent: boolean): boolean {
    const last = this.sent.get(computer);
    const due = !last || now - last.at >= LONGEST_SILENCE_MS || now < (this.watchedUntil.get(computer) ?? 0);
    if (!urgent && !due && !differ(last.sample, sample)) return false;
    this.sent.set(computer, { sample, at: now });
    return true;
  }
}

function differ(a: Sample, b: Sample): boolean {
  const apart = (x = 0, y = 0, least = LEAST.bytes): boolean => Math.abs(x - y) >= least;
  const sizes = ['memoryBytes', 'memoryLimitBytes', 'diskBytes', 'diskLimitBytes'] as const;
  return (
    // A spike that is over already.
    b.peakBytes - (b.usage?.memoryBytes ?? 0) >= LEAST.bytes ||
    apart(a.usage?.cpus, b.usage?.cpus, LEAST.cpus) ||
    sizes.some((name) => apart(a.usage?.[name], b.usage?.[name]))
  );
}
