/** Works on several items at once, and gives the results in the items' order. It runs no further ahead than that. */
export async function* inOrder<T, R>(
  items: AsyncIterable<T> | Iterable<T>,
  atOnce: number,
  work: (item: T) => Promise<R>,
): AsyncGenerator<R> {
  const begun: Promise<R>[] = [];
  for await (const item of items) {
    const result = work(item);
    // It is thrown in its turn.
    result.catch(() => undefined);
    begun.push(result);
    if (begun.length >= atOnce) yield* begun.splice(0, 1);
  }
  yield* begun;
}
