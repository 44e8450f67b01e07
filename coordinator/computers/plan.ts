// What a computer can be doing as the coordinator sees it, and what it needs next that no caller will ask for. Pure.
import { ComputerState } from '../../shared/api.js';
import type { Timers } from '../timers.js';

/** Its node knows finer states. `moving`: mover.ts is taking it to another node, and whatever needs it to run waits. */
export type State = 'starting' | 'running' | 'hibernated' | 'stopped' | 'moving' | 'discarded';

export function stateOf(recorded: ComputerState, moving: boolean): State {
  return moving ? 'moving' : (STATES[recorded] ?? 'starting');
}

const STATES: Partial<Record<ComputerState, State>> = {
  [ComputerState.RUNNING]: 'running',
  [ComputerState.HIBERNATED]: 'hibernated',
  [ComputerState.STOPPED]: 'stopped',
  [ComputerState.DISCARDED]: 'discarded',
};

export interface Observed {
  /** It has a busy turn or an open call. */
  held: boolean;
  hasOpenTurn: boolean;
  hasUnreleasedTurn: boolean;
  /** It speaks of a turn that is not open. It can do so without end, so that must not put off its other steps. */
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

export function plan(
  state: State,
  seen: Observed,
  timers: Pick<Timers, 'stopAfterMs' | 'discardAfterMs'>,
): Step | undefined {
  const { held, mustLeave, unusedMs } = seen;
  if (state === 'discarded') return 'erase';
  if (state === 'moving') return undefined;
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
