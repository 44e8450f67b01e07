// Where a file's bytes are. A file may have terabytes of holes, so they are found without being read.
import { BLOCK_BYTES } from '../../pool/layout.js';
import { damaged, type Disk, type Inode } from './disk.js';

const MAP = { start: 0x28, bytes: 60 };
const USES_EXTENTS = 0x80000;
const EXTENT_MAGIC = 0xf30a;
/** A node's header is as long as each of its records. */
const RECORD_BYTES = 12;
const DEEPEST_TREE = 5;
/** A length above this marks an extent that is allocated and not written. */
const LONGEST_EXTENT = 32768;
const DIRECT_BLOCKS = 12;
const POINTERS_PER_BLOCK = BLOCK_BYTES / 4;

/** So many bytes, one after another. With no position, they are a hole. */
export interface Run {
  length: number;
  position?: number;
}

export interface Contents {
  /** The image's file that has them. Otherwise positions are in the disk. */
  imageFile?: string;
  /** For an offset inside the file. It has at least one byte, and ends with the file at the latest. */
  runAt(offset: number): Promise<Run>;
  read(position: number, length: number): Promise<Buffer>;
}

interface Blocks {
  count: number;
  first?: number;
}

export function contentsOf(disk: Disk, inode: Inode): Contents {
  return {
    async runAt(offset) {
      const within = offset % BLOCK_BYTES;
      const { count, first } = await blocksAt(disk, inode, (offset - within) / BLOCK_BYTES);
      const length = Math.min(count * BLOCK_BYTES - within, inode.size - offset);
      return first === undefined ? { length } : { length, position: first * BLOCK_BYTES + within };
    },
    read: (position, length) => disk.read(position, length),
  };
}

/** The start of a run, with a hole as zeros. */
export async function bytesOf(contents: Contents, { position }: Run, length: number): Promise<Buffer> {
  return position === undefined ? Buffer.alloc(length) : contents.read(position, length);
}

export async function targetOf(disk: Disk, link: Inode): Promise<string> {
  if (link.size < MAP.bytes) return link.bytes.toString('latin1', MAP.start, MAP.start + link.size);
  const { first } = await blocksAt(disk, link, 0);
  if (first === undefined || link.size >= BLOCK_BYTES) throw damaged(`the link in inode ${link.number} has no target`);
  return (await disk.block(first)).toString('latin1', 0, link.size);
}

/** The run of blocks from this one of the file on. */
export function blocksAt(disk: Disk, inode: Inode, index: number): Promise<Blocks> {
  const map = inode.bytes.subarray(MAP.start, MAP.start + MAP.bytes);
  return inode.bytes.readUInt32LE(0x20) & USES_EXTENTS ? inExtents(disk, map, index) : inPointers(disk, map, index);
}

async function inExtents(disk: Disk, root: Buffer, index: number): Promise<Blocks> {
  let next = Infinity;
  for (let node = root, level = 0; level <= DEEPEST_TREE; level++) {
    const end = (node.readUInt16LE(2) + 1) * RECORD_BYTES;
    if (node.readUInt16LE(0) !== EXTENT_MAGIC || end > node.length) break;
    let at = 0;
    while (at + RECORD_BYTES < end && node.readUInt32LE(at + RECORD_BYTES) <= index) at += RECORD_BYTES;
    if (at + RECORD_BYTES < end) next = Math.min(next, node.readUInt32LE(at + RECORD_BYTES));
    if (at === 0) return { count: next - index };
    if (node.readUInt16LE(6) > 0) {
      node = await disk.block(node.readUIntLE(at + 4, 6));
      continue;
    }
    const [skipped, length] = [index - node.readUInt32LE(at), node.readUInt16LE(at + 4)];
    if (length > LONGEST_EXTENT || skipped >= length) return { count: next - index };
    return {
      count: length - skipped,
      first: node.readUInt16LE(at + 6) * 2 ** 32 + node.readUInt32LE(at + 8) + skipped,
    };
  }
  throw damaged("a file's tree of extents is broken");
}

/** The map that ext3 used. A file's owner can go back to it with `chattr -e`. */
async function inPointers(disk: Disk, map: Buffer, index: number): Promise<Blocks> {
  let [rest, span, slot] = [index, 1, 0];
  while (rest >= span) {
    rest -= span;
    if (++slot >= DIRECT_BLOCKS) span *= POINTERS_PER_BLOCK;
    if (slot * 4 >= MAP.bytes) return { count: Infinity };
  }
  let pointer = map.readUInt32LE(slot * 4);
  while (pointer && span > 1) {
    span /= POINTERS_PER_BLOCK;
    pointer = (await disk.block(pointer)).readUInt32LE(Math.floor(rest / span) * 4);
    rest %= span;
  }
  return pointer ? { count: 1, first: pointer } : { count: span - rest };
}
