const AT_ONCE = 8;

/** For steps that each ask something of a node, and would swamp it all at once. Stops at a batch that fails. */
export async function inBatches<T, R>(items: readonly T[], step: (item: T) => Promise<R>): Promise<R[]> {
  const results: R[] = [];
  for (let at = 0; at < items.length; at += AT_ONCE)
    results.push(...(await Promise.all(items.slice(at, at + AT_ONCE).map(step))));
  return results;
}
