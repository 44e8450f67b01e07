// Where two disks' files may differ. Everywhere else they have the same blocks of the pool, or both have a hole.
import { type Extent, extentsOf } from '../extents.js';
import type { Disk } from './disk.js';

/** In order, and apart. */
export type Ranges = { start: number; end: number }[];

export async function changedRanges(before: Disk, after: Disk): Promise<Ranges> {
  if (before.stats.dev !== after.stats.dev) return [{ start: 0, end: Infinity }];
  const [old, young] = await Promise.all([extentsOf(before.path, before.signal), extentsOf(after.path, after.signal)]);
  const ranges: Ranges = [];
  for (let start = 0, oldAt = 0, youngAt = 0; start < Infinity;) {
    const [a, b] = [placeOf(old[oldAt], start), placeOf(young[youngAt], start)];
    const end = Math.min(a.end, b.end);
    if (a.shift !== b.shift) {
      const last = ranges.at(-1);
      if (last?.end === start) last.end = end;
      else ranges.push({ start, end });
    }
    if (a.end === end && a.shift !== undefined) oldAt++;
    if (b.end === end && b.shift !== undefined) youngAt++;
    start = end;
  }
  return ranges;
}

/** `extent` is the first that ends after the offset. A hole has no shift. */
function placeOf(extent: Extent | undefined, offset: number): { end: number; shift?: number } {
  if (!extent || offset < extent.offset) return { end: extent?.offset ?? Infinity };
  return { end: extent.offset + extent.length, shift: extent.physical - extent.offset };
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
