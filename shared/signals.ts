/**
 * Listens to a signal that may outlive the listener's use. Node's own `signal` option of addEventListener holds its
 * remover weakly, so after a garbage collection the listener stays.
 */
export function onAbort(signal: AbortSignal | undefined, listener: () => void, until: AbortSignal): void {
  if (until.aborted) return;
  signal?.addEventListener('abort', listener);
  until.addEventListener('abort', () => signal?.removeEventListener('abort', listener));
}
