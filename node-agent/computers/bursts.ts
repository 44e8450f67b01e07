import { LIMITS } from '../../shared/limits.js';

const { least, most, seconds, minutes } = LIMITS.warmBurst;

/** The most new computers that were lately asked for together. */
export class Bursts {
  private latest: number[] = [];
  /** When there was last a burst of each size. */
  private readonly seenAt = new Map<number, number>();

  note(now: number): void {
    this.latest = [...this.latest.filter((at) => now - at < seconds * 1000), now].slice(-most);
    if (this.latest.length >= least) this.seenAt.set(this.latest.length, now);
  }

  /** 0 if there was none. */
  largest(now: number): number {
    for (const [size, at] of this.seenAt) if (now - at >= minutes * 60_000) this.seenAt.delete(size);
    return Math.max(0, ...this.seenAt.keys());
  }
}
