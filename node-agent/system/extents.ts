// Where a file's blocks are in the pool. Two files share a block if both have it at the same place there.
import { createInterface } from 'node:readline';
import { Readable } from 'node:stream';
import { readFrom } from './tools.js';

const SECTOR_BYTES = 512;
/** Allocated and never written, so it reads as zeros. */
const UNWRITTEN = 0x800;
const SHARED = 0x2000;

/** In bytes: `length` of them from `offset` in the file, which are at `physical` in the pool. */
export interface Extent {
  offset: number;
  physical: number;
  length: number;
}

/** The parts that hold data, by offset. */
export async function extentsOf(path: string, signal?: AbortSignal): Promise<Extent[]> {
  const extents: Extent[] = [];
  await forEachExtent(path, signal, (extent, flags) => flags & UNWRITTEN || extents.push(extent));
  return extents;
}

/** What a file has in common with others. It takes time in proportion to the file's extents. */
export async function sharedBytesOf(path: string, signal: AbortSignal): Promise<number> {
  let bytes = 0;
  await forEachExtent(path, signal, ({ length }, flags) => flags & SHARED && (bytes += length));
  return bytes;
}

/** Node has no FIEMAP. */
async function forEachExtent(
  path: string,
  signal: AbortSignal | undefined,
  visit: (extent: Extent, flags: number) => unknown,
): Promise<void> {
  const input = Readable.from(readFrom(['xfs_io', '-r', '-c', 'fiemap -v', path], { signal, silent: true }));
  const bytes = (sectors = ''): number => Number(sectors) * SECTOR_BYTES;
  for await (const line of createInterface({ input })) {
    const [, offset, physical, length, flags] = /\[(\d+)\.\.\d+\]: +(\d+)\.\.\d+ +(\d+) +(0x\w+)$/.exec(line) ?? [];
    if (flags) visit({ offset: bytes(offset), physical: bytes(physical), length: bytes(length) }, Number(flags));
  }
}
