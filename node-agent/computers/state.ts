// Everything that a computer can be doing on its node. plan.ts says what happens next.
//
//   new, stopped  → booting → running        new → booting → warm → running, or new again if it dies
//   running       → hibernating → hibernated → running
//   running, hibernated → stopping → stopped
//   arriving      → stopped                  new, warm, arriving → abandoned, if that fails
//   any state     → discarded
//
// A change of size is no state of its own: it can happen in `running`, `hibernated` and `stopped`.
import { type Cause, ComputerState } from '../../shared/api.js';

/** No call to Docker is pending. */
export type Settled =
  /** It has a record, and has never run. */
  | { is: 'new' }
  /** It has booted ahead of need, and belongs to nobody yet. */
  | { is: 'warm' }
  /** A move is bringing its disk from another node. */
  | { is: 'arriving' }
  /** Its first start or its arrival failed, so it is to be erased. `mayStillRun`: its container could not be removed. */
  | { is: 'abandoned'; mayStillRun?: boolean }
  /** Its processes run, until its deadline. deadline.ts says who renews that. */
  | { is: 'running' }
  /**
   * Its processes are frozen. `idle`: the coordinator has said that no work waits on it, so it may be swapped out or
   * evicted. `heldBytes`: what it still holds of the host's memory, once the rest is in swap.
   */
  | { is: 'hibernated'; idle?: boolean; heldBytes?: number }
  /** It has its files, and no processes. `sealed`: a move may be copying them, so only the coordinator starts it. */
  | { is: 'stopped'; sealed?: boolean }
  /** Its files are gone. */
  | { is: 'discarded' };

/**
 * Docker has been asked for a change. If its answer is lost, the computer stays in this state until the worker has
 * inspected its container. It may then turn out to be where it was.
 */
export type Changing =
  | { is: 'booting'; from: Settled }
  | { is: 'hibernating'; from: Settled; cause: Cause }
  | { is: 'stopping'; from: Settled; cause: Cause };

export type State = Settled | Changing;

/** The last state that it is known to have been in. */
export function settled(state: State): Settled {
  return 'from' in state ? state.from : state;
}

/** It is running or hibernated. A warm one has only its guest, which does not count. */
export function hasProcesses(state: State): boolean {
  const { is } = settled(state);
  return is === 'running' || is === 'hibernated';
}

/** What the coordinator is told. To it, a computer is starting until it has first run or its move has arrived. */
export function reported(state: State): ComputerState {
  return REPORTED[settled(state).is];
}

const REPORTED: Record<Settled['is'], ComputerState> = {
  new: ComputerState.STARTING,
  warm: ComputerState.STARTING,
  arriving: ComputerState.STARTING,
  abandoned: ComputerState.STARTING,
  running: ComputerState.RUNNING,
  hibernated: ComputerState.HIBERNATED,
  stopped: ComputerState.STOPPED,
  discarded: ComputerState.DISCARDED,
};
