// Lists what differs between two snapshots, a page at a time, without mounting either.
import { resolve } from 'node:path';
import type { PathChange } from '../../../shared/api.js';
import { cancelled } from '../../../shared/rpc/status.js';
import { MIB } from '../../../shared/units.js';
import { fromApi } from './folders.js';
import { type Layers, Overlay } from './overlay.js';
import { changedRanges, type Ranges } from './ranges.js';
import { touchedInodes } from './touched.js';
import { type Candidates, Walk } from './walk.js';

const PAGE_BYTES = 2 * MIB;
const KEPT = { comparisons: 4, ms: 60_000 };

/** What one page leaves for the next. It holds no file open, so a deleted snapshot's blocks are freed at once. */
interface Prepared {
  ranges: Ranges;
  touched?: Set<number>;
  trail: Map<string, Candidates>;
}

const kept = new Map<string, { prepared: Prepared; expiry: NodeJS.Timeout }>();

/** `afterPath` is empty, or the last path of the page before. */
export async function compare(
  before: Layers,
  after: Layers,
  page: { folder: string; afterPath: string; limit: number },
  signal: AbortSignal,
): Promise<{ changes: PathChange[]; more: boolean }> {
  const opening = [Overlay.open(before, signal), Overlay.open(after, signal)] as const;
  try {
    const [old, young] = await Promise.all(opening);
    const key = JSON.stringify([old, young].map(({ disk, root }) => [identityOf(disk.stats), root.lower?.path]));
    const prepared = kept.get(key)?.prepared ?? (await prepare(old, young));
    const walk = new Walk({ before: old, after: young, ranges: prepared.ranges }, prepared.touched, prepared.trail);
    const changes: PathChange[] = [];
    let [bytes, more] = [0, false];
    await walk.run(namesOf(page.folder), page.afterPath ? namesOf(page.afterPath) : undefined, (change) => {
      more = changes.length >= page.limit || bytes >= PAGE_BYTES;
      if (!more) changes.push(change);
      bytes += Buffer.byteLength(change.path);
      return !more;
    });
    forget(key);
    if (more) keep(key, { ...prepared, trail: walk.trail() });
    return { changes, more };
  } catch (error) {
    throw signal.aborted ? cancelled() : error;
  } finally {
    await Promise.allSettled(opening.map(async (overlay) => (await overlay).close()));
  }
}

async function prepare({ disk: before }: Overlay, { disk: after }: Overlay): Promise<Prepared> {
  const ranges = await changedRanges(before, after);
  return { ranges, touched: await touchedInodes(before, after, ranges), trail: new Map() };
}

const identityOf = ({ dev, ino, ctimeMs }: Overlay['disk']['stats']): number[] => [dev, ino, ctimeMs];
const namesOf = (path: string): string[] => fromApi(resolve('/', path)).split('/').filter(Boolean);

function keep(key: string, prepared: Prepared): void {
  kept.set(key, { prepared, expiry: setTimeout(forget, KEPT.ms, key).unref() });
  const [oldest = key] = kept.keys();
  if (kept.size > KEPT.comparisons) forget(oldest);
}

function forget(key: string): void {
  clearTimeout(kept.get(key)?.expiry);
  kept.delete(key);
}
