// All that the node keeps of a computer, and how that is stored.
import { Cause, type CheckpointRef, ComputerState, type Size } from '../../shared/api.js';
import { DISK_BYTES } from '../../shared/limits.js';
import type { Notes, Settings } from '../journal.js';
import type { DiskRef } from '../snapshots/snapshots.js';
import { hasProcesses, reported, settled, type Settled, type State } from './state.js';

export interface ComputerRecord extends Settings, Notes {
  state: State;
  /** The size to return to at its next stop, once it has grown by itself. */
  baseSize?: Size;
  /** Written before the engine is asked, so that a restart in between finishes the resize. */
  resizingTo?: Size;
  /** Written once its checkpoint is staged, so that a restart in between finishes the restore. */
  restoring?: { id: string; cause: Cause; checkpoint?: CheckpointRef; image: string };
  lastRestoreId?: string;
  /** The environment that its disk is to be, or was, a copy of. */
  environment?: DiskRef;
  /** The CPUs and bytes that the engine was last seen to take. */
  limits?: string;
  /** The network whose rules are in force in this boot, between commas. */
  firewall?: string;
  /** The container's first process in this boot. */
  pid: number;
  /** Its guest crashed or hung in its last boot. */
  crashed?: boolean;
  /** Where files went so that it could start, until the coordinator is told. */
  setAside?: string;
  /** Of one that version 0.1 made, until it has a disk: the host's folder with its changes to its image. */
  layer?: string;
  /** Set if a move brought it. */
  copyId?: string;
  /** The time of day, for choosing whom to evict. */
  usedAt: number;
  /** The number of its last fact, and those that the coordinator has yet to acknowledge, as proto3 JSON. */
  sequence: number;
  facts: { sequence: number }[];
  /** Time spent running, up to `runningSince`, which is on the monotonic clock and set while it runs. */
  runningMs: number;
  runningSince?: number;
  earlierCpuSeconds: number;
}

export function newRecord(id: string, size: Size): ComputerRecord {
  // Until the coordinator starts it.
  const terms = { network: ['none'], diskBytes: DISK_BYTES.usual, maxSize: '' };
  const totals = { boot: 0, usedAt: 0, sequence: 0, facts: [], runningMs: 0, earlierCpuSeconds: 0 };
  return { id, state: { is: 'new' }, size, terms, pid: 0, ...totals, ...NEW_BOOT };
}

export const NEW_BOOT = { bootCpuSeconds: 0, warnedPercent: 0, guestKills: 0 };

/** Version 0.1 made it, and it has yet to get a disk. */
export function filesInContainer({ image, state }: ComputerRecord): boolean {
  return !image && (hasProcesses(state) || settled(state).is === 'stopped');
}

/** The memory that it is promised. That lasts for as long as its container may be using it. */
export function reservedBytes(record: ComputerRecord): number {
  const { state } = record;
  const known = settled(state);
  if (known.is === 'hibernated' && known.heldBytes !== undefined) return known.heldBytes;
  const mayStillRun = hasProcesses(state) || state.is === 'booting' || (state.is === 'abandoned' && state.mayStillRun);
  return mayStillRun ? neededBytes(record) : 0;
}

/** The memory that it needs to run. That covers a pending resize, which the engine may already have applied. */
export function neededBytes({ size, resizingTo }: ComputerRecord): number {
  return Math.max(size.memoryBytes, resizingTo?.memoryBytes ?? 0);
}

export interface StoredRecord extends Omit<ComputerRecord, 'state' | 'firewall'> {
  state: ComputerState;
  /** Why it was hibernating or stopping. */
  leavingFor?: Cause;
  /** Which of the two. Version 0.1 did not store this. */
  pausing?: boolean;
  idle?: boolean;
  heldBytes?: number;
  sealed?: boolean;
  fenced?: string;
}

export function toStored({ state, firewall, ...rest }: ComputerRecord): StoredRecord {
  const { idle, heldBytes, sealed } = settled(state) as Partial<StoredRecord>;
  const leavingFor = 'cause' in state ? state.cause : undefined;
  const pausing = state.is === 'hibernating' || undefined;
  return { ...rest, state: reported(state), leavingFor, pausing, idle, heldBytes, sealed, fenced: firewall };
}

export function fromStored(stored: StoredRecord): ComputerRecord {
  const { state, leavingFor: cause, pausing, idle, heldBytes, sealed, fenced: firewall, ...rest } = stored;
  const states: Partial<Record<ComputerState, Settled>> = {
    [ComputerState.RUNNING]: { is: 'running' },
    [ComputerState.HIBERNATED]: { is: 'hibernated', idle, heldBytes },
    [ComputerState.STOPPED]: { is: 'stopped', sealed },
    [ComputerState.DISCARDED]: { is: 'discarded' },
  };
  const from = states[state] ?? { is: 'abandoned' };
  // A running computer is never stopped for being idle.
  const is = pausing || (from.is === 'running' && cause === Cause.IDLE) ? 'hibernating' : 'stopping';
  const changing = cause && hasProcesses(from) && ({ is, from, cause } as const);
  // A power cut may have taken the record of a change of limits, and another version may have set them otherwise.
  return { ...rest, state: changing || from, firewall, limits: undefined };
}
