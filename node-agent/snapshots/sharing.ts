// How much of the pool a computer's snapshots hold beyond its disk.
//
// A block that a snapshot shares with the one before it in the list has been counted by then. So only the differences
// between neighbours matter. They are small, and never change, so they are kept for the next count.
import { stat } from 'node:fs/promises';
import { MIB } from '../../shared/units.js';
import { type Extent, extentsOf } from '../system/extents.js';
import { BlockIndex, compare, forEachGently } from './ranges.js';

const SECTOR_BYTES = 512;
const CACHE_BYTES = 32 * MIB;
/** About what an entry's key and objects take. */
const ENTRY_BYTES = 512;

interface Snapshot {
  path: string;
  /** An inode's number is used again, but not with the same time. */
  identity: string;
  heldBytes: number;
  extents?: Extent[];
}

/** Pairs of a place in the pool and a length. */
type Ranges = Float64Array;

/** Forgets what was used longest ago. */
class RangeCache {
  private readonly entries = new Map<string, Ranges>();
  private bytes = 0;

  async get(key: string, find: () => Promise<Ranges>): Promise<Ranges> {
    const ranges = this.entries.get(key) ?? (await find());
    if (!this.entries.delete(key)) this.bytes += ENTRY_BYTES + ranges.byteLength;
    this.entries.set(key, ranges);
    for (const [oldest, { byteLength }] of this.entries) {
      if (this.bytes <= CACHE_BYTES) break;
      this.entries.delete(oldest);
      this.bytes -= ENTRY_BYTES + byteLength;
    }
    return ranges;
  }
}

const differences = new RangeCache();

/** How many of the snapshots, from the first on, fit. Each block counts once, and not at all if the disk has it too. */
export async function countFitting(disk: string, snapshots: string[], limitBytes: number): Promise<number> {
  const files = await Promise.all(snapshots.map(describe));
  if (files.reduce((sum, { heldBytes }) => sum + heldBytes, 0) <= limitBytes) return files.length;

  const seen = new BlockIndex();
  await forEachGently(await extentsOf(disk), (extent) => seen.add(extent, 0));
  let bytes = 0;
  for (const [at, file] of files.entries()) {
    const previous = files[at - 1];
    const find = (): Promise<Ranges> => difference(file, previous);
    // All of the first is different, and keeping that would push out many others.
    const ranges = await (previous ? differences.get(`${file.identity} ${previous.identity}`, find) : find());
    if (previous) previous.extents = undefined;
    await forEachGently(unpack(ranges), (extent) => {
      for (const { source, length } of seen.add(extent, 0)) if (!source) bytes += length;
    });
    if (bytes > limitBytes) return at;
  }
  return files.length;
}

async function describe(path: string): Promise<Snapshot> {
  const { dev, ino, ctimeNs, blocks } = await stat(path, { bigint: true });
  return { path, identity: `${dev}-${ino}-${ctimeNs}`, heldBytes: Number(blocks) * SECTOR_BYTES };
}

async function difference(file: Snapshot, previous: Snapshot | undefined): Promise<Ranges> {
  file.extents = await extentsOf(file.path);
  const others = previous ? (previous.extents ?? (await extentsOf(previous.path))) : [];
  const numbers: number[] = [];
  await forEachGently(compare(file.extents, others), ({ kind, physical, length }) => {
    if (kind === 'own') numbers.push(physical, length);
  });
  return new Float64Array(numbers);
}

function* unpack(ranges: Ranges): Generator<Extent> {
  for (let at = 0; at < ranges.length; at += 2)
    yield { offset: 0, physical: ranges[at] ?? 0, length: ranges[at + 1] ?? 0 };
}
