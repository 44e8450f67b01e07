import { Mutex } from 'async-mutex';

/** A first-come, first-served lock for each key, which exists only while it is wanted. */
export class Locks {
  private readonly byKey = new Map<string, { mutex: Mutex; wanted: number }>();

  async exclusive<T>(key: string, step: () => T | Promise<T>): Promise<T> {
    const lock = this.byKey.get(key) ?? { mutex: new Mutex(), wanted: 0 };
    this.byKey.set(key, lock);
    lock.wanted++;
    try {
      return await lock.mutex.runExclusive(step);
    } finally {
      if (--lock.wanted === 0) this.byKey.delete(key);
    }
  }
}
