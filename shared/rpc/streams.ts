import { getDefaultHighWaterMark, setDefaultHighWaterMark, type Writable } from 'node:stream';

/** grpc-js has no setting for how far a stream reads ahead, so it takes Node's default of 16 messages of any size. */
export function withOneMessageAhead<T>(makeStream: () => T): T {
  const usual = getDefaultHighWaterMark(true);
  setDefaultHighWaterMark(true, 1);
  try {
    return makeStream();
  } finally {
    setDefaultHighWaterMark(true, usual);
  }
}

/**
 * Writes each message once the transport has taken the one before, since grpc-js counts a stream's buffer in
 * messages rather than bytes. Stops when the signal aborts, after which grpc-js calls no callback.
 */
export async function writeAll(
  messages: AsyncIterable<unknown> | Iterable<unknown>,
  stream: Writable,
  signal: AbortSignal,
): Promise<void> {
  let wake = (): void => undefined;
  const onAbort = (): void => wake();
  signal.addEventListener('abort', onAbort);
  try {
    for await (const message of messages) {
      if (signal.aborted) return;
      await new Promise<void>((resolve) => {
        wake = resolve;
        stream.write(message, () => resolve());
      });
    }
  } finally {
    signal.removeEventListener('abort', onAbort);
  }
}

/** Splits off a stream's first message, which says where the rest go. */
export async function firstAndRest<T>(messages: AsyncIterable<T>): Promise<[T | undefined, AsyncIterable<T>]> {
  const iterator = messages[Symbol.asyncIterator]();
  const first = await iterator.next();
  return [first.done ? undefined : first.value, { [Symbol.asyncIterator]: () => iterator }];
}

export async function* prepend<T>(first: T, rest: AsyncIterable<T>): AsyncGenerator<T> {
  yield first;
  yield* rest;
}
