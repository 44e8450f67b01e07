import { ComputerState } from '../../shared/api.js';
import type { Timers } from '../timers.js';

export interface Standing {
  state: ComputerState;
  /** It has a busy turn or an open call. */
  held: boolean;
  hasOpenTurn: boolean;
  hasUnreleasedTurn: boolean;
  /** It speaks of a turn that is not open. It can do so without end, so that must not put off its other chores. */
  hasStrayTurn: boolean;
  /** Its node does not have the start command that it should. */
  appOutdated: boolean;
  /** A move left a copy, on a node that answers. */
  hasSpare: boolean;
  /** Its node is draining, and can start another move. */
  mustLeave: boolean;
  unusedMs: number;
}

export type Chore =
  'erase' | 'release turns' | 'set app' | 'drop spares' | 'move' | 'wake' | 'expire' | 'stop' | 'inspect';

/** What a computer needs that no caller will ask for. */
export function choreFor(
  standing: Standing,
  timers: Pick<Timers, 'stopAfterMs' | 'discardAfterMs'>,
): Chore | undefined {
  const { state, held, hasOpenTurn, hasUnreleasedTurn, hasStrayTurn, appOutdated, hasSpare, mustLeave, unusedMs } =
    standing;
  if (state === ComputerState.DISCARDED) return 'erase';
  if (hasUnreleasedTurn) return 'release turns';
  if (appOutdated && state === ComputerState.RUNNING) return 'set app';
  if (held && state === ComputerState.HIBERNATED) return 'wake';
  if (hasSpare) return 'drop spares';
  if (hasStrayTurn && (held || !mustLeave)) return 'release turns';
  if (held) return undefined;
  // The call that was starting it died with an earlier coordinator.
  if (state === ComputerState.STARTING) return 'inspect';
  if (state !== ComputerState.RUNNING && unusedMs >= timers.discardAfterMs && !hasOpenTurn) return 'expire';
  if (mustLeave) return 'move';
  return unusedMs >= timers.stopAfterMs && state === ComputerState.HIBERNATED ? 'stop' : undefined;
}
