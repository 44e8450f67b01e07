import type { Duration } from './generated/google/protobuf/duration.js';

export interface Clock {
  /** The time of day, for what is stored or shown. */
  now(): number;
  /** For deadlines. It never jumps, and reads the same in every process until the host reboots. */
  monotonic(): number;
  /** Resolves after the time, or as soon as the signal aborts. */
  sleep(ms: number, signal?: AbortSignal): Promise<void>;
  /** Returns the function that stops it. */
  every(ms: number, tick: () => void): () => void;
}

export const systemClock: Clock = {
  now: () => Date.now(),
  monotonic: () => Number(process.hrtime.bigint()) / 1e6,
  // Node's own makes an error at each abort, whose stack costs more than the rest of a wait.
  sleep: (ms, signal) =>
    new Promise((resolve) => {
      if (signal?.aborted) return resolve();
      const wake = (): void => {
        clearTimeout(timer);
        signal?.removeEventListener('abort', wake);
        resolve();
      };
      const timer = setTimeout(wake, ms);
      signal?.addEventListener('abort', wake);
    }),
  every(ms, tick) {
    const timer = setInterval(tick, ms);
    return () => clearInterval(timer);
  },
};

/** Waits for the work, but no longer than the time or the signal. */
export async function atMost(clock: Clock, ms: number, work: Promise<unknown>, signal?: AbortSignal): Promise<void> {
  const done = new AbortController();
  const stop = (): void => done.abort('over');
  signal?.addEventListener('abort', stop);
  if (signal?.aborted) stop();
  try {
    await Promise.race([work, clock.sleep(ms, done.signal)]);
  } finally {
    signal?.removeEventListener('abort', stop);
    stop();
  }
}

/** The work's result, or an error once the time has passed. */
export async function within<T>(clock: Clock, ms: number, work: Promise<T>): Promise<T> {
  let result: [T] | undefined;
  const finished = work.then((value) => (result = [value]));
  await atMost(clock, ms, finished);
  if (!result) throw new Error(`no answer in ${ms / 1000} s`);
  return result[0];
}

export function toDuration(ms: number): Duration {
  return { seconds: Math.trunc(ms / 1000), nanos: Math.trunc((ms % 1000) * 1e6) };
}

export function toMs(duration: Duration): number {
  return duration.seconds * 1000 + duration.nanos / 1e6;
}

export const toDate = (ms: number | undefined): Date | undefined => (ms === undefined ? undefined : new Date(ms));
