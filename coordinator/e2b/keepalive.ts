import type { HandlerContext } from '@connectrpc/connect';

const SECONDS = { least: 1, usual: 50, most: 300 };

/** Adds `keepalive` to a stream whenever that has been silent for as long as its caller asked. */
export async function* withKeepalive<T>(
  { requestHeader }: Pick<HandlerContext, 'requestHeader'>,
  messages: AsyncIterable<T>,
  keepalive: T,
): AsyncGenerator<T> {
  const asked = Number(requestHeader.get('keepalive-ping-interval')) || SECONDS.usual;
  const iterator = messages[Symbol.asyncIterator]();
  let onSilence = (): void => undefined;
  const timer = setInterval(() => onSilence(), 1000 * Math.min(SECONDS.most, Math.max(SECONDS.least, asked)));
  try {
    for (let next = iterator.next(); ;) {
      const result = await new Promise<IteratorResult<T> | undefined>((resolve, reject) => {
        onSilence = () => resolve(undefined);
        next.then(resolve, reject);
      });
      if (result?.done) return;
      yield result ? result.value : keepalive;
      if (result) next = iterator.next();
      timer.refresh();
    }
  } finally {
    clearInterval(timer);
    // It may be waiting for its next message, until the call's signal aborts.
    iterator.return?.().catch(() => undefined);
  }
}
