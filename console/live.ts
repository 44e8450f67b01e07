import { useEffect, useState } from 'preact/hooks';

const EVERY_MS = 2000;

export interface Live<T> {
  /** The last that came. It stays through an error. */
  value?: T;
  error?: Error;
}

/** Loads now, and again and again while the tab is shown. `everyMs` 0: only once. */
export function useLive<T>(load: (before?: T) => Promise<T>, keys: unknown[], everyMs = EVERY_MS): Live<T> {
  const [live, setLive] = useState<Live<T>>({});
  useEffect(() => {
    let [over, timer, value] = [false, 0, undefined as T | undefined];
    const refresh = async (): Promise<void> => {
      if (!document.hidden || value === undefined) {
        const error = await load(value).then(
          (loaded) => void (value = loaded),
          (failure: Error) => failure,
        );
        if (!over) setLive({ value, error });
      }
      if (!over && everyMs > 0) timer = window.setTimeout(() => void refresh(), everyMs);
    };
    void refresh();
    return () => {
      over = true;
      clearTimeout(timer);
    };
  }, keys);
  return live;
}
