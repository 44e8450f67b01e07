// A disk on the wire. Each message is a position in eight bytes, then the bytes there. The first has only the disk's
// size. Parts that are all zeros are left out, so the messages depend on the contents alone, and their hash is its digest.
import { open } from 'node:fs/promises';
import { createInterface } from 'node:readline';
import { Readable } from 'node:stream';
import { CasuloError } from '../../shared/errors.js';
import { firstAndRest } from '../../shared/rpc/streams.js';
import { type Bytes, readFrom, sha256Of } from '../system/tools.js';

const HEADER_BYTES = 8;
const PART_BYTES = 128 * 1024;
const ZEROS = Buffer.alloc(PART_BYTES);

export async function* readBlocks(path: string, signal: AbortSignal): Bytes {
  const file = await open(path);
  try {
    const { size } = await file.stat();
    yield message(size, 0);
    let position = 0;
    for await (const [start, end] of dataRanges(path, signal)) {
      for (position = Math.max(position, start - (start % PART_BYTES)); position < end; position += PART_BYTES) {
        signal.throwIfAborted();
        const length = Math.min(PART_BYTES, size - position);
        const part = message(position, length);
        await file.read(part, HEADER_BYTES, length, position);
        if (ZEROS.compare(part, HEADER_BYTES, part.length, 0, length) !== 0) yield part;
      }
    }
  } finally {
    await file.close();
  }
}

export function digestOf(path: string, signal: AbortSignal): Promise<Buffer> {
  return sha256Of(readBlocks(path, signal));
}

/** Into a new file. They are on disk when it returns. */
export async function writeBlocks(path: string, messages: Bytes, mostBytes: number): Promise<void> {
  const file = await open(path, 'wx');
  try {
    const [first, parts] = await firstAndRest(messages);
    const size = positionOf(first, mostBytes);
    await file.truncate(size);
    for await (const part of parts) {
      const data = part.subarray(HEADER_BYTES);
      await file.write(data, 0, data.length, positionOf(part, size - data.length));
    }
    await file.sync();
  } finally {
    await file.close();
  }
}

function message(position: number, length: number): Buffer {
  const part = Buffer.alloc(HEADER_BYTES + length);
  part.writeBigUInt64BE(BigInt(position));
  return part;
}

function positionOf(part: Uint8Array | undefined, most: number): number {
  const whole = part && part.length >= HEADER_BYTES;
  const position = whole ? Number(new DataView(part.buffer, part.byteOffset).getBigUint64(0)) : Infinity;
  if (position <= most) return position;
  throw new CasuloError('MOVE_FAILED', 'A part of the disk that arrived lies outside it.');
}

/** Node has no SEEK_DATA. A disk is mounted with `discard`, so its holes are its unused blocks. */
async function* dataRanges(path: string, signal: AbortSignal): AsyncGenerator<[number, number]> {
  const input = Readable.from(readFrom(['xfs_io', '-r', '-c', 'seek -a -r 0', path], { signal, silent: true }));
  let start: number | undefined;
  try {
    for await (const line of createInterface({ input })) {
      const [, kind, position] = /^(DATA|HOLE)\t(\d+)$/.exec(line) ?? [];
      if (kind === 'HOLE' && start !== undefined) yield [start, Number(position)];
      start = kind === 'DATA' ? Number(position) : undefined;
    }
  } finally {
    input.destroy();
  }
}
