// Which blocks of a file may differ from another's, from where the two lie in the pool. It reads no data.
import type { Extent } from '../system/extents.js';
import { BLOCK_BYTES, BLOCKS_PER_PAGE } from './format.js';

export interface PageChange {
  number: number;
  /** The numbers of its blocks. */
  blocks: Set<number>;
}

type Extents = AsyncIterable<Extent> | Iterable<Extent>;

const BEYOND: Extent = { offset: Infinity, physical: 0, length: 0 };

/** In order. With no `others`, they are the blocks that hold data. */
export async function* changedPages(extents: Extents, others: Extents): AsyncGenerator<PageChange> {
  let page: PageChange | undefined;
  for await (const [start, end] of differences(extents, others))
    for (let block = Math.floor(start / BLOCK_BYTES.disk); block * BLOCK_BYTES.disk < end; block++) {
      const number = Math.floor(block / BLOCKS_PER_PAGE);
      if (page?.number !== number) {
        if (page) yield page;
        page = { number, blocks: new Set() };
      }
      page.blocks.add(block);
    }
  if (page) yield page;
}

/** Adds these pages, with no changed blocks, where they are missing. */
export async function* withPages(
  changes: AsyncIterable<PageChange> | PageChange[],
  numbers: Iterable<number>,
): AsyncGenerator<PageChange> {
  const left = [...new Set(numbers)].sort((a, b) => b - a);
  for await (const change of changes) {
    for (let number = left.at(-1); number !== undefined && number <= change.number; number = left.at(-1)) {
      left.pop();
      if (number < change.number) yield { number, blocks: new Set() };
    }
    yield change;
  }
  for (const number of left.reverse()) yield { number, blocks: new Set() };
}

/** It holds one extent of each file at a time. */
async function* differences(extents: Extents, others: Extents): AsyncGenerator<[start: number, end: number]> {
  const [owns, theirs] = [each(extents), each(others)];
  const next = async (from: AsyncGenerator<Extent, void>): Promise<Extent> => (await from.next()).value ?? BEYOND;
  try {
    let [own, other] = await Promise.all([next(owns), next(theirs)]);
    for (let offset = 0; own !== BEYOND || other !== BEYOND;) {
      offset = Math.max(offset, Math.min(own.offset, other.offset));
      const [inOwn, inOther] = [own.offset <= offset, other.offset <= offset];
      const end = Math.min(inOwn ? endOf(own) : own.offset, inOther ? endOf(other) : other.offset);
      if (!inOwn || !inOther || own.physical - own.offset !== other.physical - other.offset) yield [offset, end];
      offset = end;
      if (endOf(own) <= offset) own = await next(owns);
      if (endOf(other) <= offset) other = await next(theirs);
    }
  } finally {
    await Promise.all([owns.return(), theirs.return()]);
  }
}

async function* each(extents: Extents): AsyncGenerator<Extent, void> {
  yield* extents;
}

const endOf = ({ offset, length }: Extent): number => offset + length;
