// Reads a save's root, pages and blocks.
import type { Saved } from '../../shared/node-protocol.js';
import { KIB, MIB } from '../../shared/units.js';
import { decryptBlock, decryptManifest, decryptPage } from './encryption.js';
import { type Block, BLOCK_BYTES, decodePage, decodeRoot, manifestOf, MOST_BYTES } from './format.js';
import type { Kind, Root } from './format.js';
import { inOrder } from './in-order.js';
import type { Objects } from './objects.js';

export const PAGES_AT_ONCE = 4;
const RANGES = { atOnce: 6, mostBytes: 4 * MIB };
/** It is quicker to read this much for nothing than to ask again. */
const GAP_BYTES = 256 * KIB;
const BLOCKS_AT_ONCE = 8;

/** Of a block. */
export interface Contents {
  number: number;
  data: Buffer;
}

interface Range {
  pack: string;
  offset: number;
  length: number;
  blocks: Block[];
}

export async function readRoot(objects: Objects, saved: Saved, kind: Kind): Promise<Root> {
  const stored = await objects.get(manifestOf(saved.name), { mostBytes: MOST_BYTES.manifest });
  return decodeRoot(await decryptManifest(stored, saved), kind, manifestOf(saved.name));
}

/** Its blocks, in order. None if the root has no such page. */
export async function readPage(objects: Objects, root: Root, number: number): Promise<Block[]> {
  const page = root.pages.get(number);
  if (!page) return [];
  const stored = await objects.get(page.pack, { offset: page.offset, length: page.length });
  return decodePage(await decryptPage(stored, page), page, root);
}

/** In the order given. Those that follow each other in a pack are read together. */
export async function* readBlocks(
  objects: Objects,
  kind: Kind,
  lists: AsyncIterable<Block[]>,
): AsyncGenerator<Contents> {
  const spareBuffers: Buffer[] = [];
  const read = async (range: Range): Promise<{ range: Range; room: Buffer; data: Buffer }> => {
    const room = spareBuffers.pop() ?? Buffer.allocUnsafe(RANGES.mostBytes);
    return { range, room, data: await objects.get(range.pack, { ...range, room }) };
  };
  for await (const { range, room, data } of inOrder(rangesOf(lists), RANGES.atOnce, read)) {
    yield* inOrder(range.blocks, BLOCKS_AT_ONCE, async (block) => {
      const stored = data.subarray(block.offset - range.offset).subarray(0, block.length);
      return { number: block.number, data: await decryptBlock(stored, block, BLOCK_BYTES[kind]) };
    });
    spareBuffers.push(room);
  }
}

async function* rangesOf(lists: AsyncIterable<Block[]>): AsyncGenerator<Range> {
  for await (const blocks of lists) {
    const ranges: Range[] = [];
    for (const block of blocks) {
      const { pack, offset, length } = block;
      const last = ranges.at(-1);
      const gap = last?.pack === pack ? offset - last.offset - last.length : -1;
      if (last && gap >= 0 && gap <= GAP_BYTES && last.length + gap + length <= RANGES.mostBytes) {
        last.length += gap + length;
        last.blocks.push(block);
      } else ranges.push({ pack, offset, length, blocks: [block] });
    }
    yield* ranges;
  }
}
