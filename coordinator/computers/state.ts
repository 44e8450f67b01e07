// Everything that a computer can be doing, as the coordinator sees it. Its node knows finer states.
import { ComputerState } from '../../shared/api.js';

/** `moving`: mover.ts is taking it to another node, and a job that needs it to run waits. */
export type State = 'starting' | 'running' | 'hibernated' | 'stopped' | 'archived' | 'moving' | 'discarded';

export function stateOf(stored: ComputerState, moving: boolean): State {
  return moving ? 'moving' : (STATES[stored] ?? 'starting');
}

const STATES: Partial<Record<ComputerState, State>> = {
  [ComputerState.RUNNING]: 'running',
  [ComputerState.HIBERNATED]: 'hibernated',
  [ComputerState.STOPPED]: 'stopped',
  [ComputerState.ARCHIVED]: 'archived',
  [ComputerState.DISCARDED]: 'discarded',
};
