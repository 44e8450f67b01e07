// What happens next to a computer: from what is wanted, recorded and observed, to one step. Pure. worker.ts takes that
// step and asks again, until there is none.
import { isDeepStrictEqual } from 'node:util';
import { Cause, type CheckpointRef, type ComputerState, type Size } from '../../shared/api.js';
import type { Beginning, LoadJob, Permits, Snapshot, Terms } from '../../shared/node-protocol.js';
import type { Container } from '../engine/engine.js';
import type { Job } from '../saves/saves.js';
import type { DiskRef } from '../snapshots/snapshots.js';
import type { Bytes } from '../system/tools.js';
import { type ComputerRecord, filesInContainer, neededBytes } from './record.js';
import { type Memory, planSize, type SizeStep } from './sizing.js';
import { hasProcesses, reported, settled } from './state.js';

/** `heldIds`: the computers that must not be evicted to make room. */
export type Wish =
  /** A turn begins or resumes. `terms` are its agent's network and limits. `size` is for a computer that has never run. */
  | { to: 'run'; heldIds: string[]; terms?: Terms; permits?: Permits; size?: Size; beginning?: Beginning }
  /** They hold at once, even in a hibernated computer, which is not woken for that. */
  | { to: 'permit'; permits: Permits }
  /** The turns up to this number have ended. */
  | { to: 'end turn'; upTo: number }
  | { to: 'pin'; pin: string }
  | { to: 'drop'; pins: string[]; automatic: boolean }
  | Restore
  /** Stop for good, and make the disk an environment. */
  | { to: 'finish'; secrets: Record<string, string> }
  /** A command or a transfer needs it to run. */
  | { to: 'wake' }
  /** The worker's own wish, several times a second while the computer runs: see to its size and its deadline. */
  | { to: 'tick' }
  | { to: 'warm up' }
  | { to: 'hibernate'; cause?: Cause }
  | { to: 'resize'; heldIds: string[]; size: Size }
  | { to: 'stop'; cause: Cause; onlyIf: 'hibernated' | 'running without a disk' }
  | { to: 'erase'; cause: Cause }
  /** Compare the record with Docker. `unless` is the state that an event told of: if the record has it, do nothing. */
  | { to: 'check'; unless?: ComputerState }
  /** For a computer that version 0.1 made, whose files are still in its container. */
  | { to: 'ensure disk'; mayStop: boolean; signal?: AbortSignal }
  /** A move seals the computer on its source, and it arrives on its target. */
  | { to: 'seal' }
  | { to: 'arrive'; by: Arrival };

/** `find` throws if the checkpoint is gone. */
type Restore = { to: 'restore'; id: string; cause: Cause; checkpoint?: CheckpointRef; find: () => Promise<DiskRef> };

/**
 * A move makes a place for the disk, writes its blocks and its snapshots', and last checks their digest. A fork, or a
 * holder of named checkpoints, is made from another computer in one step, and so is a copy from the object store. The
 * computer is then stopped.
 */
export type Arrival = Transfer | Copying;
type Transfer =
  { do: 'expect disk'; imageKey: string } | { do: 'receive disk' | 'accept disk'; data: Bytes; signal: AbortSignal };
type Copying =
  | { do: 'receive snapshots'; data: Bytes; signal: AbortSignal }
  | { do: 'load snapshots'; request: LoadJob; job: Job }
  | { do: 'copy disk'; from: DiskRef }
  | { do: 'share snapshots'; computerId: string; snapshots: Snapshot[] };

export type HistoryStep =
  /** These two only ask for a checkpoint, and do not wait for it. */
  | { do: 'begin turn'; beginning: Beginning }
  | { do: 'end turn'; upTo: number }
  | { do: 'pin'; pin: string }
  | { do: 'drop'; pins: string[]; automatic: boolean }
  | { do: 'stage restore'; wish: Restore }
  | { do: 'finish restore' }
  | { do: 'scrub'; secrets: Record<string, string> }
  | Copying;

/** Inspect its container. */
export type Look = { do: 'look' };

export type Step =
  | Look
  /** Record what a look found. If that is a computer that someone has unpaused, it is renewed. */
  | { do: 'adopt'; as: 'running' | 'hibernated' }
  | { do: 'remove container' | 'record files lost' }
  /** Try to reach its guest again. */
  | { do: 'connect' }
  | { do: 'take terms'; terms: Terms; size: Size; largerDisk: boolean }
  /** The worker keeps them for every boot. `apply permits` gives them to the present one. */
  | { do: 'take permits'; permits: Permits }
  | { do: 'apply permits' }
  /** Have the node promise it memory, evicting others if need be. With no room, the wish fails as NO_CAPACITY. */
  | { do: 'reserve'; bytes: number; heldIds?: string[] }
  | { do: 'make disk'; signal?: AbortSignal }
  | { do: 'boot'; as: 'running' | 'warm' }
  /** `assign` gives a warm one to its conversation. Both leave it running. */
  | { do: 'assign' | 'unpause' }
  | { do: 'set firewall' | 'enlarge disk' | 'renew' }
  | { do: 'pause' | 'erase'; cause: Cause }
  /** No cause means that it has died, and the worker works out why. */
  | { do: 'stop'; cause?: Cause; diskBytes?: number }
  | { do: 'begin resize'; size: Size }
  /** `keep growth`: a caller asks for the size that it has grown to, so it will not go back. */
  | { do: 'finish resize' | 'keep growth' }
  | { do: 'seal'; sealed: boolean }
  | { do: 'refuse'; because: 'discarded' | 'moving' | 'given up' | 'no disk' }
  | Transfer
  | HistoryStep
  | SizeStep;

export interface Observed {
  /** The steps taken for this wish so far. */
  taken: readonly Step[];
  /** What the last step found, if that was a look. */
  look?: { container?: Container; hasDisk: boolean };
  /** `none`: it has no processes, or the node agent has not connected to them since it started. */
  guest: 'none' | 'lost' | 'connected';
  deadlinePassed: boolean;
  /** Its present boot lacks its latest permits, or does not yet trust their authorities. */
  permitsDue?: boolean;
  /** Nothing listens for its lookups: its listener was killed, or it has run since before there were any. */
  proxyLost?: boolean;
  reservedBytes: number;
  /** Set only when a check of its size is due. */
  memory?: Memory;
  /** The kernel would not enlarge its mounted disk. `full`: it is nearly full, and only background commands run. */
  diskRefused?: 'roomy' | 'full';
}

export function plan(wish: Wish, record: ComputerRecord, seen: Observed): Step | undefined {
  const { state } = record;
  if (wish.to === 'erase') return once(seen, { do: 'erase', cause: wish.cause });
  if (wish.to === 'arrive') {
    if (seen.taken.length > 0) return undefined;
    return state.is === 'arriving' ? wish.by : { do: 'refuse', because: 'given up' };
  }
  if (state.is === 'discarded' || state.is === 'arriving' || state.is === 'abandoned') {
    const needsIt = ['run', 'wake', 'resize', 'ensure disk', 'pin', 'restore', 'finish'].includes(wish.to);
    const because = ({ discarded: 'discarded', arriving: 'moving', abandoned: 'given up' } as const)[state.is];
    return needsIt ? { do: 'refuse', because } : undefined;
  }
  // A withdrawal waits neither for Docker nor for a guest.
  if (wish.to === 'permit' && seen.guest !== 'none') return toward(wish, record, seen);
  if (seen.taken.length === 0) {
    if (wish.to === 'check' && wish.unless === reported(state)) return undefined;
    const mustKnow =
      wish.to === 'check' || wish.to === 'seal' || wish.to === 'finish' || (wish.to === 'resize' && record.resizingTo);
    if (mustKnow || inDoubt(record, seen)) return { do: 'look' };
  }
  return repair(record, seen) ?? finishRestore(record) ?? toward(wish, record, seen);
}

/** Once a restore is recorded, it comes before every wish. */
function finishRestore({ restoring, state }: ComputerRecord): Step | undefined {
  return restoring && (hasProcesses(state) ? { do: 'stop', cause: restoring.cause } : { do: 'finish restore' });
}

/** A call to Docker may have taken effect though its answer was lost, or the node agent has just started. */
function inDoubt({ state }: ComputerRecord, { guest }: Observed): boolean {
  if ('from' in state) return true;
  return state.is === 'warm' ? guest !== 'connected' : hasProcesses(state) && guest === 'none';
}

/** Brings the record in line with the host, which is the truth about what runs. */
function repair(record: ComputerRecord, { look, guest, taken }: Observed): Step | undefined {
  const { state, pid } = record;
  if (look) {
    const { container, hasDisk } = look;
    const known = settled(state).is;
    // One that has never run is looked at only after a failure, and holds nothing worth keeping.
    if (known === 'new' || known === 'warm') return { do: 'remove container' };
    if (filesInContainer(record) ? !container : !hasDisk) return { do: 'record files lost' };
    const up = container && container.state !== 'exited';
    // Someone else started it, or a start was cut short.
    const leftOver = state.is === 'booting' || (filesInContainer(record) ? up : container);
    if (known === 'stopped') return leftOver ? { do: 'remove container' } : undefined;
    // Unless the worker was stopping it, it has died.
    if (!up || container.pid !== pid) return { do: 'stop', cause: state.is === 'stopping' ? state.cause : undefined };
    const as = container.state === 'paused' ? 'hibernated' : 'running';
    if (state.is !== as || guest === 'none') return { do: 'adopt', as };
  }
  // Connect again once. If that fails, the computer is dead, whatever its container says.
  if (state.is !== 'running' || guest !== 'lost') return undefined;
  return taken.at(-1)?.do === 'connect' ? { do: 'stop' } : { do: 'connect' };
}

function toward(
  wish: Exclude<Wish, { to: 'erase' | 'arrive' }>,
  record: ComputerRecord,
  seen: Observed,
): Step | undefined {
  const { state, resizingTo } = record;
  const stopForCopy: Step = { do: 'stop', cause: Cause.EVICTED };
  switch (wish.to) {
    case 'run':
      return (
        takePermits(wish, seen) ??
        takeTerms(wish, record) ??
        towardRunning(record, seen, wish.heldIds) ??
        readyForTurn(wish, record, seen)
      );
    case 'permit':
      return takePermits(wish, seen) ?? applyPermits(seen);
    case 'end turn':
      return once(seen, { do: 'end turn', upTo: wish.upTo });
    case 'pin':
      if (hasOwnDisk(record)) return once(seen, { do: 'pin', pin: wish.pin });
      return state.is === 'stopped' ? { do: 'make disk' } : { do: 'refuse', because: 'no disk' };
    case 'drop':
      return once(seen, { do: 'drop', pins: wish.pins, automatic: wish.automatic });
    case 'restore':
      if (record.lastRestoreId === wish.id) return undefined;
      if (hasOwnDisk(record)) return { do: 'stage restore', wish };
      return hasProcesses(state) ? stopForCopy : { do: 'make disk' };
    case 'finish':
      return toward({ to: 'seal' }, record, seen) ?? once(seen, { do: 'scrub', secrets: wish.secrets });
    case 'wake':
      return towardRunning(record, seen);
    case 'tick':
      if (state.is !== 'running') return undefined;
      return (
        adjustSize(record, seen) ??
        (seen.deadlinePassed ? { do: 'pause', cause: Cause.IDLE } : (mendProxy(seen) ?? applyPermits(seen)))
      );
    case 'warm up':
      if (state.is !== 'new') return undefined;
      return hasOwnDisk(record) ? { do: 'boot', as: 'warm' } : { do: 'make disk' };
    case 'hibernate':
      return state.is === 'running' ? { do: 'pause', cause: wish.cause ?? Cause.REQUESTED } : undefined;
    case 'stop': {
      // The wish may have waited behind the start that gave it a disk.
      const is = state.is === 'running' && !hasOwnDisk(record) ? 'running without a disk' : state.is;
      return is === wish.onlyIf ? { do: 'stop', cause: wish.cause } : undefined;
    }
    case 'resize':
      return resizingTo ? { do: 'finish resize' } : towardSize(wish, record, seen);
    case 'check':
      return resizingTo && { do: 'finish resize' };
    case 'ensure disk':
      if (hasOwnDisk(record)) return undefined;
      return hasProcesses(state) ? (wish.mayStop ? stopForCopy : undefined) : { do: 'make disk', signal: wish.signal };
    case 'seal':
      if (resizingTo) return { do: 'finish resize' };
      if (hasProcesses(state)) return stopForCopy;
      return state.is === 'stopped' && !state.sealed ? { do: 'seal', sealed: true } : undefined;
  }
}

function takePermits({ permits }: { permits?: Permits }, seen: Observed): Step | undefined {
  return permits && once(seen, { do: 'take permits', permits });
}

/** A wish may need it again after a boot or a wake. */
function applyPermits({ permitsDue, taken }: Observed): Step | undefined {
  return permitsDue && taken.at(-1)?.do !== 'apply permits' ? { do: 'apply permits' } : undefined;
}

function mendProxy(seen: Observed): Step | undefined {
  return seen.proxyLost ? once(seen, { do: 'set firewall' }) : undefined;
}

function takeTerms(wish: Wish & { to: 'run' }, record: ComputerRecord): Step | undefined {
  const { state } = record;
  const { terms = record.terms } = wish;
  const size = ((state.is === 'warm' || state.is === 'new') && wish.size) || record.size;
  if (!isDeepStrictEqual(terms, record.terms) || size.name !== record.size.name)
    return { do: 'take terms', terms, size, largerDisk: terms.diskBytes > record.terms.diskBytes };
  return state.is === 'stopped' && state.sealed ? { do: 'seal', sealed: false } : undefined;
}

function towardRunning(record: ComputerRecord, seen: Observed, heldIds?: string[]): Step | undefined {
  const { state, terms } = record;
  if (state.is === 'stopped' && state.sealed) return { do: 'refuse', because: 'moving' };
  if (diedAfterBoot(seen)) return { do: 'refuse', because: 'given up' };
  // Copying its files to a disk may take minutes, so that comes before it reserves memory.
  if (state.is === 'stopped' && !hasOwnDisk(record)) return { do: 'make disk' };
  const firewall: Step | undefined =
    record.firewall === String(terms.network) ? mendProxy(seen) : { do: 'set firewall' };
  if (state.is === 'running') return firewall ?? applyPermits(seen) ?? adjustSize(record, seen);
  const bytes = neededBytes(record);
  // A hibernated one has kept its reservation, unless its memory went to swap.
  if (seen.reservedBytes < bytes) return { do: 'reserve', bytes, heldIds };
  if (state.is === 'hibernated') return firewall ?? applyPermits(seen) ?? { do: 'unpause' };
  if (state.is === 'warm') return firewall ?? { do: 'assign' };
  return hasOwnDisk(record) ? { do: 'boot', as: 'running' } : { do: 'make disk' };
}

/** Such a computer is not booted over and over. */
function diedAfterBoot({ taken }: Observed): boolean {
  const last = taken.at(-1);
  return last?.do === 'stop' && !last.cause && taken.some((step) => step.do === 'boot');
}

function readyForTurn(
  { beginning }: Wish & { to: 'run' },
  { image, terms, diskBytes = 0 }: ComputerRecord,
  seen: Observed,
): Step | undefined {
  if (image && diskBytes < terms.diskBytes && !seen.diskRefused) return { do: 'enlarge disk' };
  // A restart enlarges a full disk, at the cost of its background commands. No other turn is using the computer,
  // since only then does the coordinator send new terms.
  const restart = seen.diskRefused === 'full' && seen.taken.some((step) => step.do === 'take terms' && step.largerDisk);
  const stop = restart ? once(seen, { do: 'stop', cause: Cause.REQUESTED, diskBytes: terms.diskBytes }) : undefined;
  const checkpoint = image && beginning ? once(seen, { do: 'begin turn', beginning }) : undefined;
  return stop ?? checkpoint ?? once(seen, { do: 'renew' });
}

function towardSize(
  { size, heldIds }: Wish & { to: 'resize' },
  record: ComputerRecord,
  seen: Observed,
): Step | undefined {
  const from = record.size;
  // Stopping undoes growth. The resize is reported even if that has already given it the size.
  if (size.name === from.name && seen.taken.at(-1)?.do !== 'stop') return record.baseSize && { do: 'keep growth' };
  if (hasProcesses(record.state)) {
    if (size.memoryBytes < from.memoryBytes || size.cpus < from.cpus) return { do: 'stop', cause: Cause.REQUESTED };
    if (seen.reservedBytes < size.memoryBytes) return { do: 'reserve', bytes: size.memoryBytes, heldIds };
  }
  return { do: 'begin resize', size };
}

/** Each size step is tried once for a wish, and again at the next tick. */
function adjustSize(record: ComputerRecord, seen: Observed): Step | undefined {
  return seen.memory && planSize(record, seen.memory).find((step) => once(seen, step));
}

/** The image is recorded when the disk is made. */
const hasOwnDisk = ({ image }: ComputerRecord): boolean => !!image;

function once({ taken }: Observed, step: Step): Step | undefined {
  return taken.some((earlier) => earlier.do === step.do) ? undefined : step;
}
