// Which background step a computer needs next. Pure.
import type { Timers } from '../timers.js';
import type { State } from './state.js';

interface Observed {
  state: State;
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
  if (state === 'moving') return undefined;
  if (state === 'discarded') return 'erase';
  if (seen.hasUnreleasedTurn) return 'release turns';
  if (seen.appOutdated && state === 'running') return 'set app';
  if (held && state === 'hibernated') return 'wake';
  if (seen.hasSpare) return 'drop spares';
  if (seen.hasStrayTurn && (held || !mustLeave)) return 'release turns';
  if (held) return undefined;
  // The call that was starting it died with an earlier coordinator.
  if (state === 'starting') return 'inspect';
  if (state !== 'running' && unusedMs >= timers.discardAfterMs && !seen.hasOpenTurn) return 'expire';
  if (mustLeave) return 'move';
  return unusedMs >= timers.stopAfterMs && state === 'hibernated' ? 'stop' : undefined;
}
