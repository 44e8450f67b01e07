import type { Tokens } from './credentials/tokens.js';
import type { Context } from './context.js';

/** Small enough that a deletion delays no commit by much. */
const ROWS_AT_ONCE = 1000;
const LONGEST_INTERVAL_MS = 60_000;

export interface Retention {
  /** For ended turns, erased computers, deleted checkpoints, dead tokens, finished erasures and the exact times of usage. */
  historyMs: number;
  /** For events that NATS never took. It would have dropped them by now too. */
  eventsMs: number;
}

/** Deletes what is past its time, until the signal aborts. */
export async function keepPruning(
  { clock, log, store }: Context,
  tokens: Tokens,
  retention: Retention,
  signal: AbortSignal,
): Promise<void> {
  const { historyMs, eventsMs } = retention;
  const prune = async (table: Parameters<typeof store.prune>[0], keptMs: number): Promise<number> => {
    for (let total = 0; ; await clock.sleep(0)) {
      const count = await store.prune(table, clock.now() - keptMs, ROWS_AT_ONCE);
      total += count;
      if (count < ROWS_AT_ONCE || signal.aborted) return total;
    }
  };
  for (;;) {
    await clock.sleep(Math.min(LONGEST_INTERVAL_MS, historyMs / 2, eventsMs / 2), signal);
    if (signal.aborted) return;
    try {
      await prune('turns', historyMs);
      await prune('computers', historyMs);
      await prune('checkpoints', historyMs);
      await tokens.prune(clock.now() - historyMs);
      await store.erasable.prune(clock.now() - historyMs);
      while (!signal.aborted && (await store.usage.fold(clock.now() - historyMs)) > 0) await clock.sleep(0);
      const dropped = await prune('outbox', eventsMs);
      if (dropped > 0) log.warn({ dropped }, 'dropped events that NATS did not take within --event-retention');
    } catch (error) {
      log.warn({ err: error }, 'old rows could not be deleted');
    }
  }
}
