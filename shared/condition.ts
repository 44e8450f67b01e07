import { atMost, type Clock } from './clock.js';

/** A condition variable: wakes whoever waits for a change. It holds no values, so a slow waiter costs nothing and delays nobody. */
export class Condition {
  private readonly waiters = new Set<() => void>();

  notify(): void {
    for (const wake of this.waiters) wake();
  }

  /** Resolves at the next `notify`, or as soon as the signal aborts. */
  next(signal?: AbortSignal): Promise<void> {
    if (signal?.aborted) return Promise.resolve();
    return new Promise((resolve) => {
      const wake = (): void => {
        this.waiters.delete(wake);
        signal?.removeEventListener('abort', wake);
        resolve();
      };
      this.waiters.add(wake);
      signal?.addEventListener('abort', wake);
    });
  }

  /** Resolves true once the condition holds, or false if the signal aborts first. */
  async until(condition: () => boolean, signal?: AbortSignal): Promise<boolean> {
    while (!condition()) {
      if (signal?.aborted) return false;
      await this.next(signal);
    }
    return true;
  }

  /** Like `until`, but for no longer than the time. */
  async untilAtMost(clock: Clock, ms: number, condition: () => boolean, signal?: AbortSignal): Promise<boolean> {
    if (condition()) return true;
    const done = new AbortController();
    await atMost(clock, ms, this.until(condition, done.signal), signal);
    done.abort('over');
    return condition();
  }
}
