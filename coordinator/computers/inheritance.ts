import { CasuloError } from '../../shared/errors.js';
import { NO_PROGRESS } from '../saves/progress.js';
import { namesOf } from '../saves/shelf.js';
import type { Saved } from '../store/rows.js';
import type { Change } from './change.js';
import type { Computer } from './computer.js';
import type { Fleet } from './fleet.js';

export type Choice = (shelf: Saved['shelf']) => Saved['shelf'];

/** Lets the work give a new, hidden computer some of another's saved snapshots, in a change of its own. */
export async function withInheritance<T>(
  { objects, context }: Fleet,
  source: Computer,
  choose: Choice,
  work: (inherit: (change: Change) => void) => Promise<T>,
): Promise<T> {
  const { id, saved } = source.row;
  const { uses, release } = (await objects?.borrow(id)) ?? { uses: await context.store.uses.of(id) };
  try {
    const shelf = saved && choose(saved.shelf);
    const names = shelf ? namesOf(shelf) : [];
    if (!names.every((name) => uses.some((use) => use.name === name)))
      throw new CasuloError('UNAVAILABLE', 'What was saved has just changed. Try again.');
    return await work((change) => {
      if (!shelf || names.length === 0) return;
      const holderId = change.computer.id;
      const added = uses.filter(({ name }) => names.includes(name)).map((use) => ({ ...use, holderId }));
      // It has no fact yet if it has never been on a node, and its record is still to be written.
      change.update({ saved: { shelf, covers: { ...NO_PROGRESS, edits: -1, sequence: 0 }, at: saved.at, record: 0 } });
      change.uses = { added, dropped: [], sweeps: [] };
    });
  } finally {
    release?.();
  }
}
