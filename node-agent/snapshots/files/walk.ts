// Goes through two computers' files side by side, in the order of ListChanges, and only where they may differ.
import { ChangeKind, FileType, type PathChange } from '../../../shared/api.js';
import { LIMITS } from '../../../shared/limits.js';
import { differs, type Sides } from './differs.js';
import { damaged, isFile, isFolder, isLink } from './disk.js';
import { toApi } from './folders.js';
import { type Entry, IN_IMAGE, type Listing, type Overlay } from './overlay.js';
import { firstWhere } from './ranges.js';
import { holdsOnlyScratch, isScratch, isSharedFolder } from './scratch.js';

const ENTRIES_AT_ONCE = 64;
const NAMES_BETWEEN_PAUSES = 20_000;

/** A folder's two listings, and the names in them that may differ, in order. */
export interface Candidates {
  names: string[];
  old: Listing;
  young: Listing;
}

/** One path on both sides. The root's is empty. */
interface Pair {
  path: string;
  name: string;
  old?: Entry;
  young?: Entry;
}

interface OpenFolder {
  pair: Pair;
  candidates: Candidates;
  /** How many of the names have been read. `ready` has the pairs that are not yet visited, last first. */
  read: number;
  ready: Pair[];
  /** It is on the way to the path after which the walk starts. */
  resuming: boolean;
}

export class Walk {
  private readonly open: OpenFolder[] = [];
  private readonly entered = { old: new Set<number>(), young: new Set<number>() };

  /** `known` is what `trail` returned at the end of an earlier page. */
  constructor(
    private readonly sides: Sides,
    private readonly touched: Set<number> | undefined,
    private readonly known: Map<string, Candidates>,
  ) {}

  /** Paths are lists of names. Gives each change to `take`, until that returns false. */
  async run(folder: string[], after: string[] | undefined, take: (change: PathChange) => boolean): Promise<void> {
    const { before: old, after: young } = this.sides;
    let pair: Pair | undefined = { path: '', name: '', old: old.root, young: young.root };
    for (const [depth, name] of folder.entries()) {
      const mark = after?.[depth];
      if (mark !== undefined && name < mark) return;
      if (name !== mark) after = undefined;
      const path: string = `${pair.path}/${name}`;
      if (isScratch(path, name)) return;
      pair = { path, name, old: await old.find(pair.old, name), young: await young.find(pair.young, name) };
    }

    for (; pair; pair = this.open.at(-1)?.ready.pop() ?? (await this.readMore())) {
      const depth = folder.length + this.open.length;
      const parent = this.open.at(-1);
      const resuming = parent ? parent.resuming && pair.name === after?.[depth - 1] : after !== undefined;
      if (isScratch(pair.path, pair.name)) continue;
      const entry = pair.young ?? pair.old;
      if (!entry) continue;
      // No call could name what a folder this deep holds, so the folder stands for all of it.
      const tooDeep = pair.path.length > LIMITS.pathBytes;
      if (!resuming) {
        let kind = pair.young ? ChangeKind.CREATED : ChangeKind.REMOVED;
        if (pair.old && pair.young) {
          kind = ChangeKind.MODIFIED;
          const changed = (tooDeep && isFolder(entry.file)) || (await differs(this.sides, pair.old, pair.young));
          if (!changed) kind = ChangeKind.UNSPECIFIED;
        } else if (isSharedFolder(pair.path, entry)) {
          if (await holdsOnlyScratch(pair.young ? young : old, pair.path, entry)) continue;
        }
        if (kind !== ChangeKind.UNSPECIFIED && !take(changeOf(pair.path, kind, entry))) return;
      }
      if (!tooDeep && [pair.old, pair.young].some((side) => side && isFolder(side.file)))
        await this.enter(pair, resuming ? after?.[depth] : undefined);
    }
  }

  /** The folders that the walk stopped in. A large one would otherwise be listed and sorted for every page. */
  trail(): Map<string, Candidates> {
    return new Map(this.open.map(({ pair, candidates }) => [pair.path, candidates]));
  }

  private async enter(pair: Pair, from: string | undefined): Promise<void> {
    for (const side of ['old', 'young'] as const) {
      const entry = pair[side];
      if (entry?.layer !== 'disk' || !isFolder(entry.file)) continue;
      if (this.entered[side].has(entry.file.number)) throw damaged('a folder is in two places');
      this.entered[side].add(entry.file.number);
    }
    const candidates = this.known.get(pair.path) ?? (await this.candidatesIn(pair));
    const read = from === undefined ? 0 : firstWhere(candidates.names, (name) => name >= from);
    this.open.push({ pair, candidates, read, ready: [], resuming: from !== undefined });
  }

  /** The next pair, from the innermost folder that has any left. */
  private async readMore(): Promise<Pair | undefined> {
    for (let folder; (folder = this.open.at(-1)); this.open.pop()) {
      if (folder.ready.length === 0) {
        const { pair, candidates } = folder;
        const names = candidates.names.slice(folder.read, (folder.read += ENTRIES_AT_ONCE));
        const [old, young] = await Promise.all([
          entriesOf(this.sides.before, pair.old, candidates.old, names),
          entriesOf(this.sides.after, pair.young, candidates.young, names),
        ]);
        folder.ready = names.map((name, at) => ({
          path: `${pair.path}/${name}`,
          name,
          old: old[at],
          young: young[at],
        }));
        folder.ready.reverse();
      }
      if (folder.ready.length > 0) return folder.ready.pop();
    }
    return undefined;
  }

  private async candidatesIn(pair: Pair): Promise<Candidates> {
    const { before, after } = this.sides;
    const [old, young] = await Promise.all([before.list(pair.old), after.list(pair.young)]);
    const sameLower =
      before.root.lower?.path === after.root.lower?.path && pair.old?.lower?.path === pair.young?.lower?.path;
    const names: string[] = [];
    let steps = 0;
    for (const [name, listed] of young) {
      const untouched = listed === IN_IMAGE || this.touched?.has(listed) === false;
      if (!(untouched && sameLower && old.get(name) === listed)) names.push(name);
      if (++steps % NAMES_BETWEEN_PAUSES === 0) await after.disk.pause();
    }
    for (const name of old.keys()) {
      if (!young.has(name)) names.push(name);
      if (++steps % NAMES_BETWEEN_PAUSES === 0) await after.disk.pause();
    }
    return { names: await this.sorted(names), old, young };
  }

  /** Sorting a million names in one go would stall the node agent for a second. */
  private async sorted(names: string[]): Promise<string[]> {
    if (names.length <= NAMES_BETWEEN_PAUSES) return names.sort();
    const half = names.length >>> 1;
    const [left, right] = [await this.sorted(names.slice(0, half)), await this.sorted(names.slice(half))];
    for (let at = 0, l = 0, r = 0; at < names.length; at++) {
      if (at % NAMES_BETWEEN_PAUSES === 0) await this.sides.after.disk.pause();
      const [a, b] = [left[l], right[r]];
      names[at] = (b === undefined || (a !== undefined && a < b) ? left[l++] : right[r++]) ?? '';
    }
    return names;
  }
}

async function entriesOf(
  overlay: Overlay,
  folder: Entry | undefined,
  listing: Listing,
  names: string[],
): Promise<(Entry | undefined)[]> {
  if (!folder || listing.size === 0) return [];
  return Promise.all(
    names.map((name) => {
      const listed = listing.get(name);
      return listed === undefined ? Promise.resolve(undefined) : overlay.entry(folder, name, listed);
    }),
  );
}

function changeOf(path: string, kind: ChangeKind, { file }: Entry): PathChange {
  const other = isLink(file) ? FileType.LINK : FileType.SPECIAL;
  const type = isFile(file) ? FileType.FILE : isFolder(file) ? FileType.FOLDER : other;
  return { path: toApi(path || '/'), kind, type, sizeBytes: isFolder(file) ? 0 : file.size };
}
