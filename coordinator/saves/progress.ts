// What of a computer's work is saved, when it is to be saved next, and what its host's loss would cost. Pure.
import { ComputerState, type Explanation, type LostWork } from '../../shared/api.js';
import { explain } from '../explanations/explain.js';
import type { ComputerRow, Progress, Saved, TurnRow } from '../store/rows.js';
import { savePace, type Timers } from '../timers.js';

export const NO_PROGRESS: Progress = { ended: 0, finished: 0, changes: 0, edits: 0 };

type Row = Pick<ComputerRow, 'progress' | 'saved' | 'hadTurn' | 'usedAt' | 'factSequence' | 'state' | 'lostTurns'>;

export function progressOf({ progress, hadTurn, usedAt }: Row): Progress {
  return progress ?? { ...NO_PROGRESS, ended: Number(hadTurn), finished: Number(hadTurn), since: usedAt };
}

export const coveredOf = ({ saved }: Row): Saved['covers'] => saved?.covers ?? NO_PROGRESS;

/** What a save that begins now will have. */
export function coversOf(row: Row): Saved['covers'] {
  return { ...progressOf(row), sequence: row.state === ComputerState.RUNNING ? undefined : row.factSequence };
}

/** It has not run since it was saved. */
export const isUnchanged = (row: Row): boolean => coveredOf(row).sequence === row.factSequence;

/** It has nothing that the store lacks. */
export function isSaved(row: Row): boolean {
  return isUnchanged(row) && progressOf(row).changes <= coveredOf(row).changes;
}

/** A caller was told that work was done, and that work may be on its node alone. */
export function hasUnsavedWork(row: Row): boolean {
  const [progress, covered] = [progressOf(row), coveredOf(row)];
  return progress.changes > covered.changes || (progress.finished > covered.ended && !isUnchanged(row));
}

export function unsavedSince(row: Row): number | undefined {
  return hasUnsavedWork(row) ? (progressOf(row).since ?? row.usedAt) : undefined;
}

/** For a computer none of whose turns is open. */
export function lostWorkOf(row: Row): LostWork {
  const [progress, covered] = [progressOf(row), coveredOf(row)];
  const ran = !isUnchanged(row);
  const unrecorded = (progress.unrecorded ?? 0) > covered.changes;
  return {
    saveTime: row.saved && new Date(row.saved.at),
    savedTurnId: (ran ? covered : progress).lastTurnId ?? '',
    finishedTurns: ran ? Math.max(0, progress.finished - covered.ended) : 0,
    outsideChanges: progress.changes > covered.changes + Number(unrecorded),
    runningTurn: ran && progress.ended > Math.max(progress.finished, covered.ended),
    backgroundChanges: ran,
    unrecorded,
    partlySaved: ran && !!row.saved?.midTurn && progress.ended > covered.ended,
  };
}

export function bothLosses(earlier: LostWork, later: LostWork): LostWork {
  return {
    ...later,
    finishedTurns: earlier.finishedTurns + later.finishedTurns,
    outsideChanges: earlier.outsideChanges || later.outsideChanges,
    runningTurn: earlier.runningTurn || later.runningTurn,
    backgroundChanges: earlier.backgroundChanges || later.backgroundChanges,
    unrecorded: earlier.unrecorded || later.unrecorded,
    partlySaved: earlier.partlySaved || later.partlySaved,
  };
}

export const lostAnything = (lost: LostWork): boolean =>
  lost.backgroundChanges || lost.outsideChanges || lost.unrecorded;

export function fateOf(row: Row, { ordinal = 0 }: TurnRow): 'saved' | 'unsaved' | 'lost' {
  if (row.lostTurns?.some(([first, last]) => first <= ordinal && ordinal <= last)) return 'lost';
  return row.saved && ordinal <= row.saved.covers.ended ? 'saved' : 'unsaved';
}

/** How long after it was first seen to need that, and after its last save, it is to be saved. Undefined: not at all. */
export function saveWait(row: Row, timers: Timers): { delayMs: number; gapMs: number } | undefined {
  const [progress, covered] = [progressOf(row), coveredOf(row)];
  const running = row.state === ComputerState.RUNNING;
  const behind = progress.ended > covered.ended || progress.changes > covered.changes || progress.edits > covered.edits;
  if (behind || (!running && !isUnchanged(row))) return savePace(timers);
  return running ? { delayMs: timers.saveIntervalMs, gapMs: timers.saveIntervalMs } : undefined;
}

/** A loss, together with an earlier one that no turn has been told of. */
export function withUntold(loss: Explanation, { locale, replaced }: ComputerRow): Explanation {
  if (!loss.lostWork || !replaced?.lostWork) return loss;
  return explain(locale, 'stopped', { ...loss, lostWork: bothLosses(replaced.lostWork, loss.lostWork) });
}
