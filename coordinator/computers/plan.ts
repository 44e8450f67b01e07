// Which background step a computer needs next. Pure.
import { ComputerState } from '../../shared/api.js';
import type { Timers } from '../timers.js';

const { STARTING, RUNNING, HIBERNATED, DISCARDED } = ComputerState;

interface Observed {
  state: ComputerState;
  /** mover.ts is taking it to another node. */
  moving: boolean;
  /** It has a busy turn or an open call. */
  held: boolean;
  hasOpenTurn: boolean;
  hasUnreleasedTurn: boolean;
  /** It reports work for a turn that is not open. It can do that forever, so this must not delay its other steps. */
  hasStrayTurn: boolean;
  /** Its node does not have the start command that it should. */
  appOutdated: boolean;
  /** A move left a copy, on a node that answers. */
  hasSpare: boolean;
  /** Its node is draining, and can start another move. */
  mustLeave: boolean;
  unusedMs: number;
}

export type Step =
  'erase' | 'release turns' | 'set app' | 'drop spares' | 'move' | 'wake' | 'expire' | 'stop' | 'inspect';

export function plan(seen: Observed, timers: Pick<Timers, 'stopAfterMs' | 'discardAfterMs'>): Step | undefined {
  const { state, held, mustLeave, unusedMs } = seen;
  if (seen.moving) return undefined;
  if (state === DISCARDED) return 'erase';
  if (seen.hasUnreleasedTurn) return 'release turns';
  if (seen.appOutdated && state === RUNNING) return 'set app';
  if (held && state === HIBERNATED) return 'wake';
  if (seen.hasSpare) return 'drop spares';
  if (seen.hasStrayTurn && (held || !mustLeave)) return 'release turns';
  if (held) return undefined;
  // The call that was starting it died with an earlier coordinator.
  if (state === STARTING) return 'inspect';
  if (state !== RUNNING && unusedMs >= timers.discardAfterMs && !seen.hasOpenTurn) return 'expire';
  if (mustLeave) return 'move';
  return unusedMs >= timers.stopAfterMs && state === HIBERNATED ? 'stop' : undefined;
}
