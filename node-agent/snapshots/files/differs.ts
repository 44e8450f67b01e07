// Whether one path counts as modified.
import { CHUNK_BYTES } from '../../../shared/limits.js';
import type { Attributes } from './attributes.js';
import { bytesOf } from './contents.js';
import { isFile, isLink } from './disk.js';
import type { Entry, Overlay } from './overlay.js';
import { type Ranges, unchangedFrom } from './ranges.js';

const CAPABILITIES = 'security.capability';

export interface Sides {
  before: Overlay;
  after: Overlay;
  ranges: Ranges;
}

/** A folder is judged without what it holds. */
export async function differs(sides: Sides, old: Entry, young: Entry): Promise<boolean> {
  const { before, after } = sides;
  const [a, b] = [old.file, young.file];
  if (old.layer === 'image' && young.layer === 'image' && old.file.path === young.file.path) return false;
  if (a.mode !== b.mode || a.uid !== b.uid || a.gid !== b.gid || a.device !== b.device) return true;
  if (isLink(a) && (await before.target(old)) !== (await after.target(young))) return true;
  if (isFile(a) && (a.size !== b.size || (await contentsDiffer(sides, old, young)))) return true;
  return written(await before.attributes(old)) !== written(await after.attributes(young));
}

async function contentsDiffer({ before, after, ranges }: Sides, old: Entry, young: Entry): Promise<boolean> {
  const [a, b] = await Promise.all([before.contents(old), after.contents(young)]);
  if (a.imageFile && a.imageFile === b.imageFile) return false;
  for (let offset = 0; offset < old.file.size;) {
    const [runA, runB] = await Promise.all([a.runAt(offset), b.runAt(offset)]);
    const length = Math.min(runA.length, runB.length);
    let same = 0;
    if (runA.position === runB.position) {
      if (runA.position === undefined) same = length;
      else if (!a.imageFile && !b.imageFile) same = Math.min(length, unchangedFrom(ranges, runA.position));
    }
    if (same === 0) {
      same = Math.min(length, CHUNK_BYTES);
      const [bytesA, bytesB] = await Promise.all([bytesOf(a, runA, same), bytesOf(b, runB, same)]);
      if (!bytesA.equals(bytesB)) return true;
    }
    offset += same;
  }
  return false;
}

function written(attributes: Attributes): string {
  const capabilities = attributes.get(CAPABILITIES);
  // A copy may turn version 2 into version 3, which adds root's id. If that is 0, they mean the same.
  if (capabilities?.[3] === '\x03' && capabilities.slice(20) === '\0\0\0\0')
    attributes.set(CAPABILITIES, `${capabilities.slice(0, 3)}\x02${capabilities.slice(4, 20)}`);
  return JSON.stringify([...attributes].sort(([a], [b]) => (a < b ? -1 : 1)));
}
