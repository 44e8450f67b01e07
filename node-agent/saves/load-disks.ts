// Builds saved disks as files in the pool. Each is a reflink copy of the one before, with the blocks that differ.
import { type FileHandle, open, rm } from 'node:fs/promises';
import { dirname } from 'node:path';
import type { Saved } from '../../shared/node-protocol.js';
import { MIB } from '../../shared/units.js';
import { clone } from '../disks/ext4.js';
import { flush } from '../system/files.js';
import { type Bytes, run } from '../system/tools.js';
import { type Block, BLOCK_BYTES, emptyRoot, type Root } from './format.js';
import { inOrder } from './in-order.js';
import type { Objects } from './objects.js';
import { type Contents, PAGES_AT_ONCE, readBlocks, readPage, readRoot } from './reader.js';

const BLOCK = BLOCK_BYTES.disk;
/** Neighbouring blocks are written together, while the next are decrypted. */
const WRITES = { atOnce: 2, mostBlocks: 16 };
/** The disk then writes while the network reads, and little is left for the end. */
const SYNC_EVERY_BYTES = 32 * MIB;

type Paced = (bytes: Bytes) => Bytes;

interface Run {
  first: number;
  parts: Buffer[];
}

/** The files are on disk when it returns, and deleted if it throws. */
export async function loadDisks(
  objects: Objects,
  disks: { path: string; saved: Saved }[],
  paced: Paced,
): Promise<void> {
  const steps: { path: string; root: Root; previous: Root }[] = [];
  const withRoot = async ({ path, saved }: (typeof disks)[number]): Promise<[string, Root]> => [
    path,
    await readRoot(objects, saved, 'disk'),
  ];
  for await (const [path, root] of inOrder(disks, PAGES_AT_ONCE, withRoot)) {
    const previous = steps.at(-1)?.root ?? emptyRoot('disk');
    steps.push({ path, root, previous });
    for (const number of differingPages(root, previous))
      objects.totalBytes += (root.pages.get(number)?.blockCount ?? 0) * BLOCK;
  }
  try {
    for (const [at, { path, root, previous }] of steps.entries()) {
      await rm(path, { force: true });
      const source = steps[at - 1]?.path;
      // Shared blocks take room too, for their records, so each file waits for room anew.
      await drain(paced(onceAllowed(async () => source && clone(source, path))));
      const file = await open(path, source ? 'r+' : 'wx');
      try {
        await file.truncate(root.size);
        const blocks = readBlocks(objects, 'disk', differingBlocks(objects, path, root, previous));
        await drain(paced(write(objects, file, root.size, blocks)));
      } finally {
        await file.close();
      }
    }
    for (const folder of new Set(disks.map(({ path }) => dirname(path)))) await flush(folder);
  } catch (error) {
    await Promise.allSettled(disks.map(({ path }) => rm(path)));
    throw error;
  }
}

/** Each page has a key of its own. */
function differingPages({ pages }: Root, previous: Root): number[] {
  return [...new Set([...pages.keys(), ...previous.pages.keys()])]
    .filter((number) => pages.get(number)?.key !== previous.pages.get(number)?.key)
    .sort((a, b) => a - b);
}

/** Gives each page's blocks that are to be fetched, as they lie in their packs, and punches out those that are gone. */
async function* differingBlocks(objects: Objects, path: string, root: Root, previous: Root): AsyncGenerator<Block[]> {
  const read = (number: number): Promise<[Block[], Block[]]> =>
    Promise.all([readPage(objects, root, number), readPage(objects, previous, number)]);
  for await (const [blocks, earlier] of inOrder(differingPages(root, previous), PAGES_AT_ONCE, read)) {
    const hashes = new Map(earlier.map(({ number, hash }) => [number, hash]));
    const wanted = blocks.filter(({ number, hash }) => hashes.get(number) !== hash);
    for (const { number } of blocks) hashes.delete(number);
    await punch(path, [...hashes.keys()], objects.signal);
    objects.advance((blocks.length - wanted.length) * BLOCK);
    yield wanted.sort((a, b) => (a.pack === b.pack ? a.offset - b.offset : a.pack < b.pack ? -1 : 1));
  }
}

/** Node has no fallocate. */
async function punch(path: string, numbers: number[], signal: AbortSignal): Promise<void> {
  const holes: { offset: number; length: number }[] = [];
  for (const number of numbers) {
    const last = holes.at(-1);
    if (last && last.offset + last.length === number * BLOCK) last.length += BLOCK;
    else holes.push({ offset: number * BLOCK, length: BLOCK });
  }
  const commands = holes.flatMap(({ offset, length }) => ['-c', `fpunch ${offset} ${length}`]);
  if (holes.length > 0) await run(['xfs_io', ...commands, path], { signal, silent: true });
}

/** Yields what it has written, so that its reader sets the pace. */
async function* write(objects: Objects, file: FileHandle, size: number, blocks: AsyncIterable<Contents>): Bytes {
  const writeRun = async ({ first, parts }: Run): Promise<Buffer[]> => {
    const { bytesWritten } = await file.writev(parts, first * BLOCK);
    if (bytesWritten < Math.min(parts.length * BLOCK, size - first * BLOCK))
      throw new Error('A saved disk could not be written in full.');
    return parts;
  };
  let [unsynced, syncing] = [0, Promise.resolve()];
  for await (const parts of inOrder(runsOf(blocks, size), WRITES.atOnce, writeRun)) {
    objects.advance(parts.length * BLOCK);
    yield* parts;
    if ((unsynced += parts.length * BLOCK) < SYNC_EVERY_BYTES) continue;
    await syncing;
    [unsynced, syncing] = [0, file.datasync()];
    // It is thrown in its turn.
    syncing.catch(() => undefined);
  }
  await syncing;
  await file.sync();
}

async function* runsOf(blocks: AsyncIterable<Contents>, size: number): AsyncGenerator<Run> {
  let run: Run | undefined;
  for await (const { number, data } of blocks) {
    if (!run || number !== run.first + run.parts.length || run.parts.length === WRITES.mostBlocks) {
      if (run) yield run;
      run = { first: number, parts: [] };
    }
    run.parts.push(data.subarray(0, size - number * BLOCK));
  }
  if (run) yield run;
}

async function* onceAllowed(work: () => Promise<unknown>): Bytes {
  yield Buffer.alloc(0);
  await work();
}

async function drain(bytes: Bytes): Promise<void> {
  const parts = bytes[Symbol.asyncIterator]();
  while (!(await parts.next()).done);
}
