// Which of a computer's automatic checkpoints are kept. Pure.
import { snapshotAt } from '../../shared/history.js';
import { LIMITS } from '../../shared/limits.js';
import type { History, Loss, Snapshot, Tombstone } from '../../shared/node-protocol.js';
import { isSavePin } from './shelf.js';

/**
 * The snapshots before and after each of the last `keep` turns that wrote something. A group of turns counts as one, and
 * keeps those of its first and its last.
 */
function ofWritingTurns(history: History, keep: number): { kept: Set<Snapshot>; full: boolean } {
  const groups = new Map<string | number, [Snapshot, Snapshot]>();
  for (const after of history.snapshots.filter(({ firstMark }) => firstMark % 2 === 1)) {
    const key = after.group || after.firstMark;
    const [first = after] = groups.get(key) ?? [];
    // Set anew, so that the groups are in the order of their last turns.
    groups.delete(key);
    groups.set(key, [first, after]);
  }
  const ends = [...groups.values()].slice(-keep).flat();
  const kept = new Set(ends.flatMap((after) => [snapshotAt(history, { mark: after.firstMark - 1 }) ?? after, after]));
  return { kept, full: groups.size >= keep };
}

/**
 * Beside those of the writing turns, it keeps the latest `keep` others that a turn began or ended at, and as many that a
 * restore replaced, as long as they are no older. The newest stays too, since the next turn may find the disk unchanged.
 */
export function overCount(history: History, keep: number): Snapshot[] {
  const { snapshots } = history;
  if (keep === 0) return snapshots;
  const { kept, full } = ofWritingTurns(history, keep);
  const oldest = full ? snapshots.findIndex((snapshot) => kept.has(snapshot)) : 0;
  const others = snapshots.slice(oldest).filter((snapshot) => !kept.has(snapshot));
  const marked = others.filter(({ firstMark }) => firstMark > 0).slice(-keep);
  const replaced = others.filter(({ restoreId }) => restoreId).slice(-keep);
  for (const snapshot of [...marked, ...replaced, ...snapshots.slice(-1)]) kept.add(snapshot);
  return snapshots.filter((snapshot) => !kept.has(snapshot));
}

/** For when space is short, the last go first: the named, then the newest, and last those in the middle of a group. */
export function byWorth(history: History): Snapshot[] {
  const { kept } = ofWritingTurns(history, Infinity);
  const rank = (snapshot: Snapshot): number =>
    !snapshot.pins.every(isSavePin) ? 0 : snapshot.firstMark % 2 === 1 && !kept.has(snapshot) ? 2 : 1;
  return history.snapshots.toReversed().sort((a, b) => rank(a) - rank(b));
}

/** The history once these are no longer automatic checkpoints. One that is pinned stays, for its pins alone. */
export function without(history: History, dropped: Snapshot[], loss: Loss, goneAt: number): History {
  const ids = new Set(dropped.map(({ id }) => id));
  const tombstones = history.snapshots
    .filter(({ id, firstMark, restoreId }) => ids.has(id) && (firstMark || restoreId))
    .map(({ firstMark, lastMark, restoreId }) => ({ firstMark, lastMark, restoreId, goneAt, loss }));
  const snapshots = history.snapshots.flatMap((snapshot) => {
    if (!ids.has(snapshot.id)) return snapshot;
    return snapshot.pins.length > 0 ? { ...snapshot, firstMark: 0, lastMark: 0, group: '', restoreId: '' } : [];
  });
  return withTombstones({ ...history, snapshots }, tombstones);
}

export function withTombstones(history: History, tombstones: Tombstone[]): History {
  return { ...history, tombstones: [...history.tombstones, ...tombstones].slice(-LIMITS.rememberedTombstones) };
}
