// Fills a new disk with a computer's files: from a container that version 0.1 made, or from a disk that is too large.
import { chmodSync, chownSync, lstatSync, mkdirSync, mkdtempSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type Bytes, run } from '../system/tools.js';
import { whileMounted } from './ext4.js';
import { compare, mapOwners, pack, unpack } from './layer.js';

/** A folder of the host, and where the computer has it: its layer at /, or one of its image's volumes. */
export interface Source {
  folder: string;
  at: string;
}

export async function measure(sources: Source[], signal?: AbortSignal): Promise<{ bytes: number; files: number }> {
  const total = async (unit: string): Promise<number> => {
    let sum = 0;
    for (const { folder } of sources) sum += parseInt(await run(['du', '--summarize', unit, folder], { signal }), 10);
    return sum;
  };
  return { bytes: await total('--block-size=1'), files: await total('--inodes') };
}

export interface Copy {
  sources: Source[];
  /** The folder of the image's files. */
  image: string;
  /** A file whose mode was changed may still have its contents in the image, where the runtime must then look. */
  metacopy: boolean;
  /** Passes on what is to be written. */
  paced: (archive: Bytes) => Bytes;
  signal?: AbortSignal;
}

export const METACOPY = 'metacopy';

/** Onto an empty disk. Throws unless the copy agrees with its sources. */
export async function copyOnto(disk: string, { sources, image, metacopy, paced, signal }: Copy): Promise<void> {
  const places: string[] = [];
  await whileMounted(disk, async (top) => {
    for (const { folder, at } of sources) {
      const place = makePlace(join(top, 'upper'), at, image);
      places.push(place);
      await unpack(join(top, 'upper', place), paced(pack(folder, signal)), signal);
      // A later volume changes the times of the folders above it, so each is compared before the next is copied.
      if (sources.length > 1) await compare(folder, join(top, 'upper', place), signal);
    }
    if (metacopy) writeFileSync(join(top, METACOPY), '');
    await run(['sync', '--file-system', top], { signal });
  });
  // Mounted anew, so that the copy is read from the disk and not from memory.
  await whileMounted(disk, async (top) => {
    const [only, other] = sources;
    if (only && !other) await compare(only.folder, join(top, 'upper', places[0] ?? ''), signal);
    await mapOwners(join(top, 'upper'), signal);
  });
}

/** Makes the folders down to `at` as the image has them. If the computer has a link on the way, another folder serves. */
function makePlace(upper: string, at: string, image: string): string {
  let walked = '';
  for (const name of at.split('/').filter(Boolean)) {
    walked = join(walked, name);
    const [own, original] = [upper, image].map((top) => lstatSync(join(top, walked), { throwIfNoEntry: false }));
    if ((own ?? original)?.isDirectory() === false) return mkdtempSync(join(upper, 'volume-')).slice(upper.length);
    if (own) continue;
    mkdirSync(join(upper, walked));
    chownSync(join(upper, walked), original?.uid ?? 0, original?.gid ?? 0);
    chmodSync(join(upper, walked), original?.mode ?? 0o755);
  }
  return walked;
}
