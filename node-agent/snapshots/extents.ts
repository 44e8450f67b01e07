// Where a file's blocks are in the pool. Two files share a block if both have it at the same place there.
import { createInterface } from 'node:readline';
import { Readable } from 'node:stream';
import { readFrom } from '../system/tools.js';

const SECTOR_BYTES = 512;
/** Allocated and never written, so it reads as zeros. */
const UNWRITTEN = 0x800;

/** In bytes: `length` of them from `offset` in the file, which are at `physical` in the pool. */
export interface Extent {
  offset: number;
  physical: number;
  length: number;
}

/** The parts that hold data, by offset. Node has no FIEMAP. */
export async function extentsOf(path: string, signal?: AbortSignal): Promise<Extent[]> {
  const input = Readable.from(readFrom(['xfs_io', '-r', '-c', 'fiemap -v', path], { signal, silent: true }));
  const extents: Extent[] = [];
  for await (const line of createInterface({ input })) {
    const [, first, physical, sectors, flags] = /\[(\d+)\.\.\d+\]: +(\d+)\.\.\d+ +(\d+) +(0x\w+)$/.exec(line) ?? [];
    if (!flags || Number(flags) & UNWRITTEN) continue;
    const [offset, at, length] = [first, physical, sectors].map((count) => Number(count) * SECTOR_BYTES);
    extents.push({ offset: offset ?? 0, physical: at ?? 0, length: length ?? 0 });
  }
  return extents;
}
