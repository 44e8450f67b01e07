import { TurnState } from '../../shared/api.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import { lostBeforeSaving } from '../nodes/refusals.js';
import { fateOf, isSaved, progressOf } from '../saves/progress.js';
import type { TurnRow } from '../store/rows.js';
import type { Computer } from './computer.js';
import { discardedError } from './registry.js';
import type { Saver } from './saver.js';
import type { Workers } from './workers.js';

/** Resolves once the turn is saved or, with none, the computer's files as they are now. A try that fails ends the wait. */
export async function awaitSaved(workers: Workers, saver: Saver, computer: Computer, turn?: TurnRow): Promise<void> {
  if (turn && turn.state !== TurnState.ENDED)
    throw new CasuloError('TURN_IN_PROGRESS', `The turn ${quoted(turn.id)} has not ended yet. End it first.`);
  const { row: before } = computer;
  const wanted = progressOf(before);
  // What its programs have written is not counted anywhere, so only a save that begins now is sure to have it.
  let fresh = !!turn || isSaved(before);
  const saveNow = async (): Promise<void> => {
    await saver.saveNow(computer);
    fresh = !computer.away;
  };
  if (!fresh && !computer.away) await saveNow();
  const done = (): boolean => {
    const { row } = computer;
    if (computer.discarded) throw discardedError(row);
    const loss = row.stopExplanation === before.stopExplanation ? undefined : row.stopExplanation;
    if (!turn && loss?.lostWork && !isSaved(before)) throw new CasuloError('WORK_LOST', loss.message);
    if (!fresh && !isSaved(row)) return false;
    if (!turn)
      return !!row.saved && row.saved.covers.ended >= wanted.ended && row.saved.covers.changes >= wanted.changes;
    if (fateOf(row, turn) !== 'lost') return fateOf(row, turn) === 'saved';
    throw new CasuloError('WORK_LOST', `The turn ${quoted(turn.id)} was not saved when its computer's host was lost.`);
  };
  while (!done()) {
    await workers.mover.finish(computer);
    if (done()) return;
    if (computer.away) throw lostBeforeSaving(computer.node.id);
    await (fresh ? saver.save(computer, done) : saveNow());
  }
}
