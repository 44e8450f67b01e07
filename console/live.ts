import { useEffect, useState } from 'preact/hooks';
import { Disconnected } from './connection.js';

const EVERY_MS = 2000;
/** A coordinator can keep its heartbeat up while its database does not answer. */
const OVERDUE_MS = 10_000;
const OVERDUE = new Error('The coordinator is slow to answer, so what is shown here may be out of date.');

export interface Live<T> {
  /** The last that came. It stays through an error. */
  value?: T;
  error?: Error;
}

/** Loads now, and again and again while the tab is shown. `everyMs` 0: only until the coordinator has answered. */
export function useLive<T>(
  load: (before: T | undefined, signal: AbortSignal) => Promise<T>,
  keys: unknown[],
  everyMs = EVERY_MS,
): Live<T> {
  const [live, setLive] = useState<Live<T>>({});
  useEffect(() => {
    const over = new AbortController();
    let [timer, value] = [0, undefined as T | undefined];
    const refresh = async (): Promise<void> => {
      let error: Error | undefined;
      if (!document.hidden || value === undefined) {
        if (everyMs > 0) timer = window.setTimeout(() => setLive({ value, error: OVERDUE }), OVERDUE_MS);
        error = await load(value, over.signal).then(
          (loaded) => void (value = loaded),
          (failure: Error) => failure,
        );
        clearTimeout(timer);
        if (over.signal.aborted) return;
        // The whole page says when the coordinator is away.
        setLive({ value, error: error instanceof Disconnected ? undefined : error });
      }
      const waitMs = error instanceof Disconnected ? EVERY_MS : everyMs;
      if (waitMs > 0) timer = window.setTimeout(() => void refresh(), waitMs);
    };
    void refresh();
    return () => {
      over.abort();
      clearTimeout(timer);
    };
  }, keys);
  return live;
}

/** Draws the component again whenever one of these fires on the window. */
export function useEvents(...types: string[]): void {
  const [, setChanges] = useState(0);
  useEffect(() => {
    const over = new AbortController();
    const changed = (): void => setChanges((count) => count + 1);
    for (const type of types) addEventListener(type, changed, { signal: over.signal });
    // One may have fired since it was drawn.
    changed();
    return () => over.abort();
  }, types);
}
