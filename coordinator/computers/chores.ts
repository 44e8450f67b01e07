import { ComputerState } from '../../shared/api.js';
import type { Timers } from '../timers.js';

export interface Standing {
  state: ComputerState;
  /** It has a busy turn or an open call. */
  held: boolean;
  hasOpenTurn: boolean;
  hasUnreleasedTurn: boolean;
  /** Its node does not have the start command that it should. */
  appOutdated: boolean;
  unusedMs: number;
}

export type Chore = 'erase' | 'release turns' | 'set app' | 'wake' | 'expire' | 'stop' | 'inspect';

/** What a computer needs that no caller will ask for. */
export function choreFor(
  standing: Standing,
  timers: Pick<Timers, 'stopAfterMs' | 'discardAfterMs'>,
): Chore | undefined {
  const { state, held, hasOpenTurn, hasUnreleasedTurn, appOutdated, unusedMs } = standing;
  if (state === ComputerState.DISCARDED) return 'erase';
  if (hasUnreleasedTurn) return 'release turns';
  if (appOutdated && state === ComputerState.RUNNING) return 'set app';
  if (held) return state === ComputerState.HIBERNATED ? 'wake' : undefined;
  // The call that was starting it died with an earlier coordinator.
  if (state === ComputerState.STARTING) return 'inspect';
  if (state === ComputerState.RUNNING) return undefined;
  if (unusedMs >= timers.discardAfterMs && !hasOpenTurn) return 'expire';
  return unusedMs >= timers.stopAfterMs && state === ComputerState.HIBERNATED ? 'stop' : undefined;
}
