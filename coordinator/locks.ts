import { Semaphore } from 'async-mutex';

/** The most holders that share one lock. Later ones wait their turn. */
const SHARES = 256;

/** A first-come, first-served lock for each key, which exists only while it is wanted. */
export class Locks {
  private readonly byKey = new Map<string, { semaphore: Semaphore; wanted: number }>();

  /** With one share, a lock is always exclusive. */
  constructor(private readonly shares = 1) {}

  static sharable(): Locks {
    return new Locks(SHARES);
  }

  exclusive<T>(key: string, step: () => Promise<T>): Promise<T> {
    return this.hold(key, this.shares, step);
  }

  shared<T>(key: string, step: () => Promise<T>): Promise<T> {
    return this.hold(key, 1, step);
  }

  private async hold<T>(key: string, weight: number, step: () => Promise<T>): Promise<T> {
    const lock = this.byKey.get(key) ?? { semaphore: new Semaphore(this.shares), wanted: 0 };
    this.byKey.set(key, lock);
    lock.wanted++;
    try {
      return await lock.semaphore.runExclusive(step, weight);
    } finally {
      if (--lock.wanted === 0) this.byKey.delete(key);
    }
  }
}
