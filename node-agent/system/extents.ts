// Where a file's blocks are in the pool. Two files share a block if both have it at the same place there.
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
  for await (const batch of listExtents(path, signal))
    for (const [extent, flags] of batch) if (!(flags & UNWRITTEN)) extents.push(extent);
  return extents;
}

/** The same, for a reader that does not keep them. */
export async function* eachExtent(path: string, signal: AbortSignal): AsyncGenerator<Extent> {
  for await (const batch of listExtents(path, signal))
    for (const [extent, flags] of batch) if (!(flags & UNWRITTEN)) yield extent;
}

/** What a file has in common with others. It takes time in proportion to the file's extents. */
export async function sharedBytesOf(path: string, signal: AbortSignal): Promise<number> {
  let bytes = 0;
  for await (const batch of listExtents(path, signal))
    for (const [{ length }, flags] of batch) if (flags & SHARED) bytes += length;
  return bytes;
}

/** Node has no FIEMAP. */
async function* listExtents(path: string, signal?: AbortSignal): AsyncGenerator<[Extent, flags: number][]> {
  const bytes = (sectors = ''): number => Number(sectors) * SECTOR_BYTES;
  let rest = '';
  for await (const data of readFrom(['xfs_io', '-r', '-c', 'fiemap -v', path], { signal, silent: true })) {
    const lines = (rest + Buffer.from(data).toString()).split('\n');
    rest = lines.pop() ?? '';
    yield lines.flatMap((line): [Extent, number][] => {
      const [, offset, physical, length, flags] = /\[(\d+)\.\.\d+\]: +(\d+)\.\.\d+ +(\d+) +(0x\w+)$/.exec(line) ?? [];
      if (!flags) return [];
      return [[{ offset: bytes(offset), physical: bytes(physical), length: bytes(length) }, Number(flags)]];
    });
  }
}
