// Narrows a comparison of two moments of one disk. Whatever changes a file or a folder also changes its inode, if only
// its ctime. So it is enough to visit the inodes that differ, and the folders that lead to them.
import { BLOCK_BYTES } from '../../pool/layout.js';
import { CLUSTER_BLOCKS, type Disk, type Group, Inode, INODES_PER_BLOCK, isFolder, ROOT_INODE } from './disk.js';
import { parentOf, visitNames } from './folders.js';
import { isWhiteout } from './overlay.js';
import { firstWhere, type Ranges, unchangedFrom } from './ranges.js';

/** Past this many, visiting every inode costs little more, and needs no memory. */
const MOST_CHANGED = 500_000;
/** On a cold cache, waiting for one read after another would take most of the time. */
const BLOCKS_AT_ONCE = 128;
/** A file's folder was made before it, so it is likelier to have a lower number. */
const SLICES_AT_ONCE = { below: 6, all: 8 };

interface Change {
  inode: Inode;
  isNew: boolean;
}

/** Some blocks of a table of inodes. */
interface Slice {
  firstInode: number;
  firstBlock: number;
  blocks: number;
}

/** The numbers of the later disk's inodes that are worth a visit. Undefined if all are. */
export async function touchedInodes(before: Disk, after: Disk, ranges: Ranges): Promise<Set<number> | undefined> {
  if (before.uuid !== after.uuid || before.inodesPerGroup !== after.inodesPerGroup) return undefined;
  const touched = new Set<number>();
  const folders = new Set<number>();
  /** For each file that changed in place, how many of its names are still to be found. */
  const unnamed = new Map<number, number>();
  const groups: Group[] = [];
  for (let number = 0; number < after.groups; number++) {
    const group = await after.group(number);
    groups.push(group);
    for await (const changes of changesIn(before, after, number, group, ranges)) {
      for (const { inode, isNew } of changes) {
        touched.add(inode.number);
        if (isFolder(inode)) folders.add(inode.number);
        // A new file's names are all in folders that changed. All whiteouts are links of one inode.
        else if (!isNew && !isWhiteout(inode)) unnamed.set(inode.number, inode.links);
      }
      if (touched.size > MOST_CHANGED) return undefined;
    }
  }
  await addFoldersOf(after, groups, unnamed, folders);
  for (const waiting = [...folders]; waiting.length > 0;) {
    const some = waiting.splice(-BLOCKS_AT_ONCE);
    for (const parent of await Promise.all(some.map(async (folder) => parentOf(after, await after.inode(folder))))) {
      if (!folders.has(parent)) waiting.push(parent);
      folders.add(parent);
    }
    for (const folder of some) touched.add(folder);
  }
  return touched;
}

/** A group's inodes that are in use and differ, some blocks at a time. */
async function* changesIn(
  before: Disk,
  after: Disk,
  groupNumber: number,
  { table, inodes }: Group,
  ranges: Ranges,
): AsyncGenerator<Change[]> {
  const old = inodes > 0 && groupNumber < before.groups ? await before.group(groupNumber) : undefined;
  const inBlock = async (index: number): Promise<Change[]> => {
    const [block, oldBlock] = await Promise.all([
      after.block(table + index),
      old && index * INODES_PER_BLOCK < old.inodes ? before.block(old.table + index) : undefined,
    ]);
    const changes = [];
    for (const inode of inUse(after, block, groupNumber * after.inodesPerGroup + index * INODES_PER_BLOCK + 1)) {
      const was = oldBlock && new Inode(oldBlock, inode.number);
      const isNew = !was?.links || was.generation !== inode.generation;
      if (isNew || !was.bytes.equals(inode.bytes)) changes.push({ inode, isNew });
    }
    return changes;
  };
  const suspects = [...Array(Math.ceil(inodes / INODES_PER_BLOCK)).keys()].filter(
    (index) => old?.table !== table || unchangedFrom(ranges, (table + index) * BLOCK_BYTES) < BLOCK_BYTES,
  );
  while (suspects.length > 0) yield* await Promise.all(suspects.splice(0, BLOCKS_AT_ONCE).map(inBlock));
}

/** An orphan, which was deleted while it was open, has no links. */
function inUse(disk: Disk, block: Buffer, first: number): Inode[] {
  const inodes = [];
  for (let number = first; number < first + INODES_PER_BLOCK; number++) {
    const inode = new Inode(block, number);
    if (inode.links > 0 && (number >= disk.firstInode || number === ROOT_INODE)) inodes.push(inode);
  }
  return inodes;
}

/** An inode does not know its names. They are looked for in the changed folders, and then ever further from it. */
async function addFoldersOf(
  disk: Disk,
  groups: Group[],
  unnamed: Map<number, number>,
  folders: Set<number>,
): Promise<void> {
  const searched = new Set<number>();
  const search = async (folder: Inode): Promise<void> => {
    if (unnamed.size === 0 || searched.has(folder.number)) return;
    searched.add(folder.number);
    await visitNames(disk, folder, (_name, number) => {
      const left = unnamed.get(number);
      if (left === undefined) return false;
      folders.add(folder.number);
      if (left > 1) unnamed.set(number, left - 1);
      else unnamed.delete(number);
      return unnamed.size === 0;
    });
  };
  const searchSlice = async ({ firstInode, firstBlock, blocks }: Slice): Promise<void> => {
    const found: Inode[] = [];
    for (let index = 0; index < blocks; index++)
      found.push(...inUse(disk, await disk.block(firstBlock + index), firstInode + index * INODES_PER_BLOCK));
    await Promise.all(found.filter(isFolder).map(search));
  };

  for (const folder of folders) if (unnamed.size > 0) await search(await disk.inode(folder));
  const slices = unnamed.size > 0 ? slicesWithFolders(disk, groups) : [];
  for (const number of unnamed.keys()) {
    while (unnamed.has(number) && slices.length > 0) {
      const above = firstWhere(slices, ({ firstInode }) => firstInode > number);
      await Promise.all(slices.splice(Math.max(0, above - SLICES_AT_ONCE.below), SLICES_AT_ONCE.all).map(searchSlice));
    }
  }
}

function slicesWithFolders(disk: Disk, groups: Group[]): Slice[] {
  const slices: Slice[] = [];
  for (const [number, { table, inodes, hasFolders }] of groups.entries()) {
    const blocks = hasFolders ? Math.ceil(inodes / INODES_PER_BLOCK) : 0;
    for (let index = 0; index < blocks; index += CLUSTER_BLOCKS) {
      const firstInode = number * disk.inodesPerGroup + index * INODES_PER_BLOCK + 1;
      slices.push({ firstInode, firstBlock: table + index, blocks: Math.min(CLUSTER_BLOCKS, blocks - index) });
    }
  }
  return slices;
}
