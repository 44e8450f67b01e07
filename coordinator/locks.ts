import { Semaphore } from 'async-mutex';

/** A first-come, first-served lock for each key, which exists only while it is wanted. */
export class Locks {
  private readonly byKey = new Map<string, { places: Semaphore; wanted: number }>();

  /** `width`: how many may have one key at once. */
  constructor(private readonly width = 1) {}

  async exclusive<T>(key: string, step: () => T | Promise<T>): Promise<T> {
    const lock = this.byKey.get(key) ?? { places: new Semaphore(this.width), wanted: 0 };
    this.byKey.set(key, lock);
    lock.wanted++;
    try {
      return await lock.places.runExclusive(() => step());
    } finally {
      if (--lock.wanted === 0) this.byKey.delete(key);
    }
  }
}
