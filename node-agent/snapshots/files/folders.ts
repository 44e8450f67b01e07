// The names in a disk's folders. Here and in the files beside this one, a name is a string with one character for each
// byte, so that any name fits, and strings sort as their bytes do.
import { CasuloError } from '../../../shared/errors.js';
import { nameFromBytes, nameToBytes } from '../../../shared/file-names.js';
import { BLOCK_BYTES } from '../../pool/layout.js';
import { blocksAt } from './contents.js';
import { damaged, type Disk, type Inode } from './disk.js';

const HEADER_BYTES = 8;
/** They are all in memory while the folder is compared. */
const MOST_NAMES = 3_000_000;
const BLOCKS_BETWEEN_PAUSES = 64;

export const fromApi = (path: string): string => nameToBytes(path).toString('latin1');
export const toApi = (path: string): string =>
  /[\x80-\xff]/.test(path) ? nameFromBytes(Buffer.from(path, 'latin1')) : path;

/** It can only lead to something in its own folder. */
export const isName = (name: string): boolean => name !== '' && name !== '.' && name !== '..' && !/[/\0]/.test(name);

/** Stops once `visit` returns true. A hashed folder's index looks like unused entries, so it needs no reading. */
export async function visitNames(
  disk: Disk,
  folder: Inode,
  visit: (name: string, inode: number) => boolean | void,
): Promise<void> {
  const broken = (): CasuloError => damaged(`the folder in inode ${folder.number} is broken`);
  const blocks = folder.size / BLOCK_BYTES;
  if (blocks > disk.blocks) throw broken();
  for (let index = 0, read = 0; index < blocks;) {
    const { count, first } = await blocksAt(disk, folder, index);
    for (let each = 0; first !== undefined && each < Math.min(count, blocks - index); each++) {
      if (++read % BLOCKS_BETWEEN_PAUSES === 0) await disk.pause();
      const block = await disk.block(first + each);
      const text = block.toString('latin1');
      for (let at = 0, length; at < BLOCK_BYTES; at += length) {
        if (at + HEADER_BYTES > BLOCK_BYTES) throw broken();
        const [inode, nameEnd] = [block.readUInt32LE(at), at + HEADER_BYTES + block.readUInt8(at + 6)];
        length = block.readUInt16LE(at + 4);
        if (nameEnd > at + length || at + length > BLOCK_BYTES) throw broken();
        if (inode === 0) continue;
        const name = text.slice(at + HEADER_BYTES, nameEnd);
        if (name === '.' || name === '..') continue;
        if (!isName(name)) throw broken();
        if (visit(name, inode)) return;
      }
    }
    index += count;
  }
}

export async function namesIn(disk: Disk, folder: Inode): Promise<Map<string, number>> {
  const names = new Map<string, number>();
  await visitNames(disk, folder, (name, inode) => names.set(name, inode).size > MOST_NAMES);
  if (names.size > MOST_NAMES)
    throw new CasuloError('COMPUTER_FAILED', `A folder holds more than ${MOST_NAMES} names, too many to go through.`);
  return names;
}

export async function lookUp(disk: Disk, folder: Inode, wanted: string): Promise<number | undefined> {
  let found: number | undefined;
  await visitNames(disk, folder, (name, inode) => {
    if (name === wanted) found = inode;
    return name === wanted;
  });
  return found;
}

/** `..` is always the second entry. */
export async function parentOf(disk: Disk, folder: Inode): Promise<number> {
  const { first } = await blocksAt(disk, folder, 0);
  if (first === undefined) throw damaged(`the folder in inode ${folder.number} is broken`);
  return (await disk.block(first)).readUInt32LE(12);
}
