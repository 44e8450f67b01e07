// A computer's saved snapshots, and the objects that they need. Pure.
import { markAfter } from '../../shared/history.js';
import { Loss, type Snapshot, type Tombstone } from '../../shared/node-protocol.js';
import type { ComputerRow, Saved, UseRow } from '../store/rows.js';
import { useId, type UseWrites } from '../store/uses.js';
import { objectsOf } from './jobs.js';
import { folderOf, leafOf } from './layout.js';

type Shelf = Saved['shelf'];

/** Oldest first, so the disk's is last. */
export const namesOf = ({ history, names }: Shelf): string[] => history.snapshots.map(({ id }) => names[id] ?? '');

export const imageKeysOf = ({ history }: Shelf): string[] => [...new Set(history.snapshots.map(({ image }) => image))];

export function hasPin(saved: Saved | undefined, pin: string): boolean {
  return !!saved?.shelf.history.snapshots.some(({ pins }) => pins.includes(pin));
}

/** With the disk, the latest checkpoint, and these named ones alone. */
export function trimmed(shelf: Shelf, pins: string[]): Shelf {
  const all = withPins(shelf, pins);
  const latest = [all.at(-1), all.findLast(({ firstMark }) => firstMark > 0)];
  return shelfOf(shelf, (each) => latest.includes(each) || each.pins.length > 0, all);
}

/** For a computer that only holds these named checkpoints. */
export function onlyNamed(shelf: Shelf, pins: string[]): Shelf {
  const all = withPins(shelf, pins).map((each) => ({ ...each, firstMark: 0, lastMark: 0, group: '', restoreId: '' }));
  return shelfOf(shelf, (each) => each.pins.length > 0, all);
}

/** The history of a computer that is archived, or comes back from the store alone. It says why the rest is gone. */
export function retrievedShelf(
  row: ComputerRow,
  { shelf, at: goneAt }: Saved,
  pins: string[],
  archived: boolean,
): Shelf {
  const kept = trimmed(shelf, pins);
  // Its node may have numbered a turn that then never began, and a snapshot has that number.
  const lastTurn = Math.max(row.lastTurn ?? 0, Math.floor(shelf.mark / 2));
  const mark = lastTurn ? markAfter(lastTurn) : 0;
  const gone: Tombstone = { firstMark: 0, lastMark: 0, restoreId: '', goneAt, loss: Loss.ARCHIVED };
  const replaced = (row.restores ?? []).map(({ id }) => ({ ...gone, restoreId: id }));
  // Without a tombstone, a checkpoint counts as lost with its host.
  const tombstones = archived ? [{ ...gone, firstMark: 1, lastMark: Math.min(mark, shelf.mark) }, ...replaced] : [];
  return { ...kept, history: { ...kept.history, tombstones }, mark };
}

export function usesOf(holderId: string, name: string, objects: string[], imageFolder: string): UseRow[] {
  const byFolder = new Map<string, string[]>([[imageFolder, []]]);
  for (const object of new Set(objects)) {
    const leaves = byFolder.get(folderOf(object)) ?? [];
    byFolder.set(folderOf(object), leaves);
    leaves.push(leafOf(object));
  }
  return Array.from(byFolder, ([folder, leaves]) => ({ holderId, name, folder, objects: leaves }));
}

/** From one set of a computer's uses to another. Its own folder is swept, and any of which it now needs less. */
export function changeOfUses(before: UseRow[], after: UseRow[], ownFolder: string, dueAt: number): UseWrites {
  const [had, has] = [new Set(before.map(useId)), new Set(after.map(useId))];
  const [objects, folders] = [objectsOf(after), new Set(after.map(({ folder }) => folder))];
  const dropped = before.filter((use) => !has.has(useId(use)));
  const emptier = dropped.filter(
    (use) => !folders.has(use.folder) || use.objects.some((object) => !objects.has(`${use.folder}/${object}`)),
  );
  const sweeps = [...new Set([ownFolder, ...emptier.map(({ folder }) => folder)])].map((folder) => ({ folder, dueAt }));
  return { added: after.filter((use) => !had.has(useId(use))), dropped, sweeps };
}

function withPins({ history }: Shelf, pins: string[]): Snapshot[] {
  return history.snapshots.map((each) => ({ ...each, pins: each.pins.filter((pin) => pins.includes(pin)) }));
}

function shelfOf(shelf: Shelf, keeps: (snapshot: Snapshot) => boolean, all: Snapshot[]): Shelf {
  const snapshots = all.filter(keeps);
  const names = Object.fromEntries(snapshots.map(({ id }) => [id, shelf.names[id] ?? '']));
  return { ...shelf, names, history: { ...shelf.history, snapshots, tombstones: [] } };
}
