// An image's archive, in the same blocks and packs as a disk.
import type { Saved } from '../../shared/node-protocol.js';
import type { Bytes } from '../system/tools.js';
import { type Encrypted, encryptBlock } from './encryption.js';
import { type Block, BLOCK_BYTES, BLOCKS_PER_PAGE, damaged, emptyRoot, manifestOf } from './format.js';
import { inOrder } from './in-order.js';
import type { Objects } from './objects.js';
import { readBlocks, readPage, readRoot } from './reader.js';
import type { Written } from './saves.js';
import { Writer } from './writer.js';

const BLOCK = BLOCK_BYTES.image;
/** One of Node's four threads is left for other work. */
const BLOCKS_AT_ONCE = 3;

export async function saveArchive(objects: Objects, archive: Bytes, to: Saved): Promise<Written> {
  const root = emptyRoot('image');
  const writer = new Writer(objects, to, root);
  const spareBuffers: Buffer[] = [];
  const encrypt = (block: Buffer): Promise<Encrypted> => encryptBlock(block).finally(() => spareBuffers.push(block));
  async function* cut(): AsyncGenerator<Buffer> {
    let block: Buffer = Buffer.allocUnsafe(BLOCK);
    for await (const data of archive)
      for (let rest = data; rest.length > 0;) {
        const part = rest.subarray(0, BLOCK - (root.size % BLOCK));
        block.set(part, root.size % BLOCK);
        rest = rest.subarray(part.length);
        if ((root.size += part.length) % BLOCK > 0) continue;
        yield block;
        block = spareBuffers.pop() ?? Buffer.allocUnsafe(BLOCK);
      }
    if (root.size % BLOCK > 0) yield block.fill(0, root.size % BLOCK);
  }

  const blocks: Block[] = [];
  let number = 0;
  for await (const encrypted of inOrder(cut(), BLOCKS_AT_ONCE, encrypt)) {
    blocks.push({ ...(await writer.add(encrypted)), number, hash: '' });
    objects.advance(BLOCK);
    if (++number % BLOCKS_PER_PAGE === 0) await writer.setPage(number / BLOCKS_PER_PAGE - 1, blocks.splice(0));
  }
  await writer.setPage(Math.floor(number / BLOCKS_PER_PAGE), blocks);
  return writer.finish();
}

export async function* loadArchive(objects: Objects, from: Saved): Bytes {
  const root = await readRoot(objects, from, 'image');
  objects.totalBytes = root.size;
  const pages = inOrder(root.pages.keys(), 2, (number) => readPage(objects, root, number));
  let offset = 0;
  for await (const { number, data } of readBlocks(objects, 'image', pages)) {
    if (number * BLOCK !== offset) break;
    const part = data.subarray(0, root.size - offset);
    objects.advance(part.length);
    offset += part.length;
    yield part;
  }
  if (offset < root.size) throw damaged(manifestOf(from.name), 'leaves out a part of the image');
}
