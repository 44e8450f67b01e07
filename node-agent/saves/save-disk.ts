// Saves a disk as its differences from an earlier save.
import { createHash } from 'node:crypto';
import { type FileHandle, open } from 'node:fs/promises';
import { errnoOf } from '../../shared/errors.js';
import type { Saved } from '../../shared/node-protocol.js';
import { MIB } from '../../shared/units.js';
import { eachExtent } from '../system/extents.js';
import { changedPages, type PageChange, withPages } from './changes.js';
import { type Compaction, planCompaction, USUAL_BUDGET_BYTES } from './compaction.js';
import { type Encrypted, encryptBlock } from './encryption.js';
import { type Block, BLOCK_BYTES, byNumber, emptyRoot, type Root } from './format.js';
import { inOrder } from './in-order.js';
import type { Objects } from './objects.js';
import { PAGES_AT_ONCE, readPage, readRoot } from './reader.js';
import type { Written } from './saves.js';
import { Writer } from './writer.js';

const BLOCK = BLOCK_BYTES.disk;
const ZEROS = Buffer.alloc(BLOCK);
/** Neighbouring blocks are read together. */
const RUNS = { atOnce: 3, mostBlocks: 8 };
/** A save that leaves this much dead is no small change. It clears up after itself, since there may be no next one. */
const MUCH_DEAD_BYTES = 8 * MIB;

/** `path`: of a file with just the contents that were saved. It may be gone. */
export interface BaseFile {
  saved: Saved;
  path?: string;
}

/** A block that is not as it was. With no `encrypted`, it has become zeros. */
interface Update {
  number: number;
  hash: string;
  encrypted?: Encrypted;
}

/** Neither file may change meanwhile. Either may be deleted once it has been opened. */
export async function saveDisk(objects: Objects, path: string, to: Saved, base?: BaseFile): Promise<Written> {
  const file = await open(path);
  let baseFile: FileHandle | undefined;
  try {
    if (base?.path) baseFile = await open(base.path).catch(unlessGone);
    const before = base ? await readRoot(objects, base.saved, 'disk') : emptyRoot('disk');
    const twin = baseFile && (await baseFile.stat()).size === before.size ? baseFile : undefined;
    // Data that is only in memory has no place in the pool yet, or still seems to have its old one.
    await Promise.all([file.datasync(), twin?.datasync()]);
    const [own, others] = [file, twin].map((each) => each && eachExtent(pathOf(each), objects.signal));
    const changes = changedPages(own ?? [], others ?? []);

    const save = new DiskSave(objects, file, to, before, (await file.stat()).size);
    const compaction = planCompaction(before, to.name, USUAL_BUDGET_BYTES);
    await save.update(before, twin ? changes : withPages(changes, before.pages.keys()), compaction, !twin);
    return await save.finish();
  } finally {
    await Promise.all([file.close(), baseFile?.close()]);
  }
}

class DiskSave {
  private readonly root: Root;
  private readonly writer: Writer;
  private deadBytes = 0;
  /** New ones for each run would keep the garbage collector busy. */
  private readonly spareBuffers: Buffer[] = [];

  constructor(
    private readonly objects: Objects,
    private readonly file: FileHandle,
    private readonly to: Saved,
    { packs, pages }: Root,
    size: number,
  ) {
    this.root = { kind: 'disk', size, packs: new Map(packs), pages: new Map(pages) };
    this.writer = new Writer(objects, to, this.root);
  }

  /** `complete`: the changes name every block that holds data, so any other that was saved is gone. */
  async update(
    before: Root,
    changes: AsyncIterable<PageChange> | PageChange[],
    compaction: Compaction,
    complete: boolean,
  ): Promise<void> {
    const read = async (change: PageChange): Promise<[PageChange, Block[]]> => [
      change,
      await readPage(this.objects, before, change.number),
    ];
    for await (const [change, saved] of inOrder(withPages(changes, compaction.keys()), PAGES_AT_ONCE, read)) {
      const kept = complete ? saved.filter(({ number }) => change.blocks.has(number)) : saved;
      const blocks = new Map(kept.map((block) => [block.number, block]));
      for (const { number, length } of saved) if (!blocks.has(number)) this.deadBytes += length;
      for (const { number } of toMove(kept, compaction.get(change.number))) {
        blocks.delete(number);
        change.blocks.add(number);
      }
      const updated = await this.updateBlocks(blocks, change.blocks);
      if (updated || kept.length < saved.length || compaction.has(change.number))
        await this.writer.setPage(change.number, [...blocks.values()].sort(byNumber));
    }
  }

  async finish(): Promise<Written> {
    if (this.deadBytes >= MUCH_DEAD_BYTES) {
      await this.writer.flush();
      await this.update(this.root, [], planCompaction(this.root, this.to.name, this.deadBytes), false);
    }
    return this.writer.finish();
  }

  /** Returns whether any of these differed. */
  private async updateBlocks(blocks: Map<number, Block>, numbers: Set<number>): Promise<boolean> {
    let updated = false;
    for await (const updates of inOrder(runsOf(numbers), RUNS.atOnce, (run) => this.examine(run, blocks)))
      for (const { number, hash, encrypted } of updates) {
        updated = true;
        this.deadBytes += blocks.get(number)?.length ?? 0;
        if (encrypted) blocks.set(number, { ...(await this.writer.add(encrypted)), number, hash });
        else blocks.delete(number);
      }
    return updated;
  }

  private async examine({ first, count }: Run, blocks: Map<number, Block>): Promise<Update[]> {
    const buffer = this.spareBuffers.pop() ?? Buffer.allocUnsafe(RUNS.mostBlocks * BLOCK);
    const run = buffer.subarray(0, count * BLOCK);
    const { bytesRead } = await this.file.read(run, 0, run.length, first * BLOCK);
    if (bytesRead < Math.min(run.length, this.root.size - first * BLOCK))
      throw new Error('A checkpoint could not be read to its end.');
    run.fill(0, bytesRead);
    this.objects.advance(bytesRead);
    const updates = Array.from({ length: count }, async (_, at): Promise<Update[]> => {
      const [number, data] = [first + at, run.subarray(at * BLOCK, (at + 1) * BLOCK)];
      const hash = data.equals(ZEROS) ? '' : createHash('sha256').update(data).digest('base64');
      if (hash === (blocks.get(number)?.hash ?? '')) return [];
      return [{ number, hash, encrypted: hash ? await encryptBlock(data) : undefined }];
    });
    const found = await Promise.all(updates);
    this.spareBuffers.push(buffer);
    return found.flat();
  }
}

interface Run {
  first: number;
  count: number;
}

function runsOf(numbers: Set<number>): Run[] {
  const runs: Run[] = [];
  for (const number of [...numbers].sort((a, b) => a - b)) {
    const last = runs.at(-1);
    if (last && last.first + last.count === number && last.count < RUNS.mostBlocks) last.count++;
    else runs.push({ first: number, count: 1 });
  }
  return runs;
}

function toMove(blocks: Block[], bytesByPack?: Map<string, number>): Block[] {
  const left = new Map(bytesByPack);
  return blocks.filter(({ pack, length }) => {
    const bytes = left.get(pack) ?? 0;
    left.set(pack, bytes - length);
    return bytes > 0;
  });
}

/** For a tool. It still leads there once the file is deleted. */
const pathOf = ({ fd }: FileHandle): string => `/proc/${process.pid}/fd/${fd}`;

function unlessGone(error: unknown): undefined {
  if (errnoOf(error) !== 'ENOENT') throw error;
}
