// Arithmetic on extents. It takes time in proportion to their number, however many files there are.
import { setImmediate } from 'node:timers/promises';
import { MIB } from '../../shared/units.js';
import type { Extent } from '../system/extents.js';

/** A bucket holds a thousand blocks, so an insertion into its sorted list is cheap. */
const BUCKET_BYTES = 4 * MIB;
/** Of one entry in a bucket: its start and end in the pool, its file, and its offset there. */
const FIELDS = 4;
const ITEMS_AT_ONCE = 5000;

/** A part of a file. */
export interface Piece {
  offset: number;
  length: number;
  /** Unset if no earlier file has these blocks. */
  source?: { file: number; offset: number };
}

/** `same`: both files have the same blocks there. `own`: this file has other blocks. `gone`: only the other has any. */
export type Stretch = Extent & { kind: 'same' | 'own' | 'gone' };

/** Lays a file's extents beside another's, by offset. Holes that both have are left out. */
export function* compare(extents: Extent[], others: Extent[]): Generator<Stretch> {
  const beyond: Extent = { offset: Infinity, physical: 0, length: 0 };
  for (let offset = 0, at = 0, otherAt = 0; at < extents.length || otherAt < others.length;) {
    const [own, other] = [extents[at] ?? beyond, others[otherAt] ?? beyond];
    offset = Math.max(offset, Math.min(own.offset, other.offset));
    const [inOwn, inOther] = [own.offset <= offset, other.offset <= offset];
    const end = Math.min(inOwn ? endOf(own) : own.offset, inOther ? endOf(other) : other.offset);
    const same = inOther && own.physical - own.offset === other.physical - other.offset;
    const holder = inOwn ? own : other;
    const kind = inOwn ? (same ? 'same' : 'own') : 'gone';
    yield { kind, offset, physical: holder.physical + offset - holder.offset, length: end - offset };
    offset = end;
    if (endOf(own) <= offset) at++;
    if (endOf(other) <= offset) otherAt++;
  }
}

/** The pool's blocks that have been seen, each with the first file that had it. */
export class BlockIndex {
  private readonly buckets = new Map<number, number[]>();

  /** Returns the extent in pieces, by offset, each with where it was seen before. */
  add({ offset, physical, length }: Extent, file: number): Piece[] {
    const pieces: Piece[] = [];
    for (let start = physical, end; start < physical + length; start = end) {
      const key = Math.floor(start / BUCKET_BYTES);
      const bucket = this.buckets.get(key) ?? [];
      const at = firstEndingAfter(bucket, start);
      const [seenStart = Infinity, seenEnd = 0, seenFile = 0, seenOffset = 0] = bucket.slice(at, at + FIELDS);
      const seen = seenStart <= start;
      end = Math.min(physical + length, (key + 1) * BUCKET_BYTES, seen ? seenEnd : seenStart);
      const piece: Piece = { offset: offset + start - physical, length: end - start };
      if (seen) piece.source = { file: seenFile, offset: seenOffset + start - seenStart };
      else bucket.splice(at, 0, start, end, file, piece.offset);
      this.buckets.set(key, bucket);
      pieces.push(piece);
    }
    return pieces;
  }
}

/**
 * What a file is made of, by offset, with neighbouring pieces joined. It adds the file to the index, which must have
 * the files before it. Most of a snapshot is as in the one before, so that is the source of choice.
 */
export async function piecesOf(
  extents: Extent[],
  previous: Extent[],
  file: number,
  index: BlockIndex,
): Promise<Piece[]> {
  const pieces: Piece[] = [];
  let lastKind: Stretch['kind'] | undefined;
  await forEachGently(compare(extents, previous), (stretch) => {
    const { kind, offset, length } = stretch;
    const last = pieces.at(-1);
    // What lies between is a hole in both.
    if (kind === 'same' && lastKind === 'same' && last) last.length = offset + length - last.offset;
    else if (kind === 'same') pieces.push({ offset, length, source: { file: file - 1, offset } });
    else if (kind === 'own') for (const piece of index.add(stretch, file)) append(pieces, piece);
    lastKind = kind;
  });
  return pieces;
}

/** Lets the event loop turn now and then. */
export async function forEachGently<T>(items: Iterable<T>, visit: (item: T) => void): Promise<void> {
  let count = 0;
  for (const item of items) {
    if (count++ % ITEMS_AT_ONCE === 0) await setImmediate();
    visit(item);
  }
}

const endOf = ({ offset, length }: Piece): number => offset + length;

function append(pieces: Piece[], piece: Piece): void {
  const last = pieces.at(-1);
  const follows =
    last &&
    endOf(last) === piece.offset &&
    last.source?.file === piece.source?.file &&
    (!last.source || last.source.offset + last.length === piece.source?.offset);
  if (follows) last.length += piece.length;
  else pieces.push(piece);
}

function firstEndingAfter(bucket: number[], position: number): number {
  let [low, high] = [0, bucket.length / FIELDS];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if ((bucket[middle * FIELDS + 1] ?? 0) > position) high = middle;
    else low = middle + 1;
  }
  return low * FIELDS;
}
