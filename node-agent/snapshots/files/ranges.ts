// Where two disks' files may differ. Everywhere else they have the same blocks of the pool, or both have a hole.
import { extentsOf } from '../../system/extents.js';
import { compare } from '../ranges.js';
import type { Disk } from './disk.js';

/** In order, and apart. */
export type Ranges = { start: number; end: number }[];

export async function changedRanges(before: Disk, after: Disk): Promise<Ranges> {
  if (before.stats.dev !== after.stats.dev) return [{ start: 0, end: Infinity }];
  const [old, young] = await Promise.all([extentsOf(before.path, before.signal), extentsOf(after.path, after.signal)]);
  const ranges: Ranges = [];
  for (const { kind, offset: start, length } of compare(young, old)) {
    const last = ranges.at(-1);
    if (kind === 'same') continue;
    if (last?.end === start) last.end += length;
    else ranges.push({ start, end: start + length });
  }
  return ranges;
}

/** How many bytes from this position on are certainly the same. */
export function unchangedFrom(ranges: Ranges, position: number): number {
  const next = ranges[firstWhere(ranges, ({ end }) => end > position)];
  return next ? Math.max(0, next.start - position) : Infinity;
}

/** For a list in which all that pass the test come last. Its length if none does. */
export function firstWhere<T>(list: T[], test: (item: T) => boolean): number {
  let [low, high] = [0, list.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (test(list[middle] as T)) high = middle;
    else low = middle + 1;
  }
  return low;
}
