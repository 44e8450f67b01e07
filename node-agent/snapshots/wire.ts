// A computer's snapshots on the wire, after its disk. Files are numbered: the disk is 0, and the first snapshot 1. A block
// that an earlier file has too is named rather than sent, and the receiver shares it in the same way.
//
// A message is a byte for its kind, then numbers of eight bytes each, then any data:
//
//   START   the disk's size, the count of snapshots
//   FILE    its size. Its DATA and SHARED follow by offset, and what they leave out is zeros.
//   DATA    offset, then the bytes there
//   SHARED  offset, length, the earlier file, the offset in that
//   CLOSE   ends a file
//   DIGEST  the SHA-256 of all the messages before it
import { createHash, type Hash } from 'node:crypto';
import { type FileHandle, open, rm, statfs } from 'node:fs/promises';
import { dirname } from 'node:path';
import { CasuloError } from '../../shared/errors.js';
import { CHUNK_BYTES } from '../../shared/limits.js';
import { diskBytesFor } from '../disks/ext4.js';
import { flush } from '../system/files.js';
import { type Bytes, run } from '../system/tools.js';
import { type Extent, extentsOf } from '../system/extents.js';
import { BlockIndex, forEachGently, type Piece, piecesOf } from './ranges.js';

const KIND = { start: 0, file: 1, data: 2, shared: 3, close: 4, digest: 5 } as const;
const NUMBER_BYTES = 8;
const DATA_HEADER_BYTES = 1 + NUMBER_BYTES;
const ZEROS = Buffer.alloc(CHUNK_BYTES);
const COMMANDS_AT_ONCE = 1000;

interface OpenFile {
  handle: FileHandle;
  size: number;
  blockBytes: number;
  /** For a tool. It needs no quoting, and still leads there once the file is deleted. */
  path: string;
}

/** The disk must not change meanwhile. A snapshot may be deleted once the first message has been read. */
export async function* sendSnapshots(disk: string, snapshots: string[], signal: AbortSignal): Bytes {
  const files: OpenFile[] = [];
  try {
    for (const path of [disk, ...snapshots]) files.push(await openFile(path, 'r'));
    const hash = createHash('sha256');
    for await (const part of messagesFor(files, signal)) {
      signal.throwIfAborted();
      addTo(hash, part);
      yield part;
    }
    yield Buffer.concat([message(KIND.digest), hash.digest()]);
  } finally {
    await closeAll(files);
  }
}

/**
 * Into new files, which are on disk when it returns, and deleted if it throws. `disk` has the same contents as the
 * sender's. The messages are not trusted.
 */
export async function receiveSnapshots(
  disk: string,
  snapshots: string[],
  messages: Bytes,
  paced: (bytes: Bytes) => Bytes,
  signal: AbortSignal,
): Promise<void> {
  const inbox = new Inbox(messages[Symbol.asyncIterator](), signal);
  const files: OpenFile[] = [];
  const made: string[] = [];
  try {
    files.push(await openFile(disk, 'r'));
    const [diskBytes, count] = numbersOf(await inbox.next(), KIND.start, 2);
    if (diskBytes !== files[0]?.size) throw refused('belong to another disk');
    if (count !== snapshots.length) throw refused(`are ${count}, and ${snapshots.length} were expected`);
    for (const path of snapshots) {
      const [size = 0] = numbersOf(await inbox.next(), KIND.file, 1);
      if (size > diskBytesFor(Infinity)) throw refused('are larger than any disk');
      const file = { ...(await openFile(path, 'wx')), size };
      files.push(file);
      made.push(path);
      // Shared blocks take room too, for their records, so each file waits for room anew.
      await fill(file, files.slice(0, -1), paced(inbox.untilClose()), signal);
    }
    await inbox.finish();
    for (const folder of new Set(snapshots.map((path) => dirname(path)))) await flush(folder);
  } catch (error) {
    await Promise.allSettled(made.map((path) => rm(path)));
    throw error;
  } finally {
    await closeAll(files);
    await inbox.close();
  }
}

async function* messagesFor(files: OpenFile[], signal: AbortSignal): Bytes {
  yield message(KIND.start, [files[0]?.size ?? 0, files.length - 1]);
  if (files.length === 1) return;
  const index = new BlockIndex();
  let previous: Extent[] = [];
  for (const [number, file] of files.entries()) {
    const extents = within(file.size, await extentsOf(file.path, signal));
    if (number === 0) await forEachGently(extents, (extent) => index.add(extent, number));
    else {
      yield message(KIND.file, [file.size]);
      for (const piece of await piecesOf(extents, previous, number, index)) {
        const { offset, length, source } = piece;
        // A file shares blocks with itself only if the operator has deduplicated the pool.
        if (source && source.file < number) yield message(KIND.shared, [offset, length, source.file, source.offset]);
        else yield* dataOf(file, piece);
      }
      yield message(KIND.close);
    }
    previous = extents;
  }
}

/** A file's last block may reach past its end. */
function within(size: number, extents: Extent[]): Extent[] {
  for (const extent of extents) extent.length = Math.min(extent.length, size - extent.offset);
  return extents.filter(({ length }) => length > 0);
}

async function* dataOf({ handle }: OpenFile, piece: Piece): Bytes {
  const end = piece.offset + piece.length;
  for (let { offset } = piece; offset < end; offset += CHUNK_BYTES) {
    const length = Math.min(CHUNK_BYTES, end - offset);
    const part = message(KIND.data, [offset], length);
    const { bytesRead } = await handle.read(part, DATA_HEADER_BYTES, length, offset);
    if (bytesRead < length) throw new CasuloError('MOVE_FAILED', 'A checkpoint could not be read to its end.');
    if (ZEROS.compare(part, DATA_HEADER_BYTES, part.length, 0, length) !== 0) yield part;
  }
}

async function fill(file: OpenFile, earlier: OpenFile[], parts: Bytes, signal: AbortSignal): Promise<void> {
  const commands: string[] = [];
  const runCommands = (): Promise<string> =>
    run(['xfs_io', ...commands.splice(0).flatMap((command) => ['-c', command]), file.path], { signal, silent: true });
  let filledTo = 0;
  const claim = (offset: number, length: number): void => {
    if (offset < filledTo) throw refused('have their parts out of order');
    filledTo = offset + length;
    if (length === 0 || filledTo > file.size) throw refused('have a part that is empty, or lies outside its file');
  };

  await file.handle.truncate(file.size);
  for await (const part of parts) {
    if (part[0] === KIND.data) {
      const [offset = 0] = numbersOf(part.subarray(0, DATA_HEADER_BYTES), KIND.data, 1);
      const data = part.subarray(DATA_HEADER_BYTES);
      claim(offset, data.length);
      const { bytesWritten } = await file.handle.write(data, 0, data.length, offset);
      if (bytesWritten < data.length) throw refused('could not be written in full');
    } else {
      const [offset = 0, length = 0, number = 0, from = 0] = numbersOf(part, KIND.shared, 4);
      const source = earlier[number];
      claim(offset, length);
      if (!source || from + length > source.size) throw refused('name blocks that no earlier file has');
      if ((offset - from) % file.blockBytes !== 0) throw refused("name blocks that do not line up with this pool's");
      commands.push(...sharingCommands(source, from, offset, length));
      if (commands.length >= COMMANDS_AT_ONCE) await runCommands();
    }
  }
  if (commands.length > 0) await runCommands();
  await file.handle.sync();
}

/** Node has no FICLONERANGE. That takes only whole blocks, and the sender's may be smaller, so the edges are copied. */
function sharingCommands({ path, blockBytes }: OpenFile, from: number, to: number, length: number): string[] {
  const head = Math.min(length, (blockBytes - (to % blockBytes)) % blockBytes);
  const tail = (length - head) % blockBytes;
  const whole = length - head - tail;
  const copy = (at: number, bytes: number): string[] =>
    bytes > 0 ? [`copy_range -s ${from + at} -d ${to + at} -l ${bytes} ${path}`] : [];
  const shared = whole > 0 ? [`reflink -q ${path} ${from + head} ${to + head} ${whole}`] : [];
  return [...copy(0, head), ...shared, ...copy(head + whole, tail)];
}

/** The messages that arrive, and their hash. */
class Inbox {
  private readonly hash = createHash('sha256');

  constructor(
    private readonly messages: AsyncIterator<Uint8Array, unknown>,
    private readonly signal: AbortSignal,
  ) {}

  async next(): Promise<Uint8Array> {
    const next = await this.messages.next();
    this.signal.throwIfAborted();
    if (next.done) throw refused('were cut short');
    if (next.value.length > DATA_HEADER_BYTES + CHUNK_BYTES) throw refused('have a message that is too long');
    addTo(this.hash, next.value);
    return next.value;
  }

  async *untilClose(): Bytes {
    for (let part = await this.next(); part[0] !== KIND.close; part = await this.next()) yield part;
  }

  async finish(): Promise<void> {
    const expected = Buffer.concat([message(KIND.digest), this.hash.copy().digest()]);
    if (!expected.equals(await this.next())) throw refused('are not the ones that were sent');
    if (!(await this.messages.next()).done) throw refused('go on after their end');
  }

  async close(): Promise<void> {
    await this.messages.return?.();
  }
}

function message(kind: number, numbers: number[] = [], dataBytes = 0): Buffer {
  const part = Buffer.alloc(1 + numbers.length * NUMBER_BYTES + dataBytes);
  part[0] = kind;
  numbers.forEach((number, at) => part.writeBigUInt64BE(BigInt(number), 1 + at * NUMBER_BYTES));
  return part;
}

function numbersOf(part: Uint8Array, kind: number, count: number): number[] {
  if (part[0] !== kind || part.length !== 1 + count * NUMBER_BYTES)
    throw refused('have a message that is not in place');
  const view = new DataView(part.buffer, part.byteOffset + 1);
  return Array.from({ length: count }, (_, at) => Number(view.getBigUint64(at * NUMBER_BYTES)));
}

/** With its length, so that the digest also covers where each message ends. */
function addTo(hash: Hash, part: Uint8Array): void {
  hash.update(`${part.length} `).update(part);
}

async function openFile(path: string, flags: 'r' | 'wx'): Promise<OpenFile> {
  const handle = await open(path, flags);
  try {
    const [{ size }, { bsize }] = await Promise.all([handle.stat(), statfs(path)]);
    return { handle, size, blockBytes: bsize, path: `/proc/${process.pid}/fd/${handle.fd}` };
  } catch (error) {
    await handle.close();
    throw error;
  }
}

async function closeAll(files: OpenFile[]): Promise<void> {
  await Promise.all(files.map(({ handle }) => handle.close()));
}

function refused(what: string): CasuloError {
  return new CasuloError('MOVE_FAILED', `The checkpoints that arrived ${what}.`);
}
