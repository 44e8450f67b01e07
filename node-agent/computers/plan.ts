// What happens next to a computer: from what is wanted, recorded and observed, to one step. Pure. worker.ts takes that
// step and asks again, until there is none.
import { isDeepStrictEqual } from 'node:util';
import { Cause, type ComputerState, type Size } from '../../shared/api.js';
import type { Terms } from '../../shared/node-protocol.js';
import type { Container } from '../engine/engine.js';
import type { Bytes } from '../system/tools.js';
import { type ComputerRecord, filesInContainer } from './record.js';
import { type Memory, planSize, type SizeStep } from './sizing.js';
import { hasProcesses, reported, settled } from './state.js';

/** `heldIds`: the computers that must not be evicted to make room. */
export type Wish =
  /** For a turn. `size` is for one that has never run. */
  | { to: 'run'; heldIds: string[]; terms?: Terms; size?: Size }
  | { to: 'resize'; heldIds: string[]; size: Size }
  /** `wake` is for a command or a transfer. `carry on` is what holds while nobody asks for anything. */
  | { to: 'wake' | 'carry on' | 'warm up' | 'hibernate' }
  | { to: 'stop'; cause: Cause; onlyIf: 'running' | 'hibernated' }
  | { to: 'erase'; cause: Cause }
  /** Compare the record with Docker, unless it has the state that one of Docker's events implies. */
  | { to: 'check'; unless?: ComputerState }
  | { to: 'have a disk'; mayStop: boolean; signal?: AbortSignal }
  /** The two sides of a move. */
  | { to: 'seal' }
  | { to: 'arrive'; by: Arrival };

type Arrival =
  { do: 'expect disk'; imageKey: string } | { do: 'receive disk' | 'accept disk'; data: Bytes; signal: AbortSignal };

export type Look = { do: 'look' };

export type Step =
  | Look
  | { do: 'remove container' | 'lose files' | 'connect' | 'set firewall' | 'unpause' | 'claim' | 'renew' }
  | { do: 'enlarge disk' | 'finish resize' | 'keep size' }
  | { do: 'adopt'; as: 'running' | 'hibernated' }
  | { do: 'take terms'; terms: Terms; size: Size; largerDisk: boolean }
  | { do: 'reserve'; bytes: number; heldIds?: string[] }
  | { do: 'make disk'; signal?: AbortSignal }
  | { do: 'boot'; as: 'running' | 'warm' }
  | { do: 'pause' | 'erase'; cause: Cause }
  /** With no cause, it has died, and the evidence says why. */
  | { do: 'stop'; cause?: Cause; diskBytes?: number }
  | { do: 'begin resize'; size: Size }
  | { do: 'seal'; sealed: boolean }
  | { do: 'refuse'; because: 'discarded' | 'moving' | 'given up' }
  | Arrival
  | SizeStep;

export interface Observed {
  /** The steps taken for this wish so far. */
  taken: readonly Step[];
  /** What the last step found, if that was a look. */
  look?: { container?: Container; hasDisk: boolean };
  /** `none`: this node agent has not met its processes yet, if it has any. */
  guest: 'none' | 'lost' | 'connected';
  deadlinePassed: boolean;
  reservedBytes: number;
  /** Unset if there is no need to see to its size now. */
  memory?: Memory;
  /** The kernel would not enlarge its disk while in use. `full`: and a restart is the smaller harm. */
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
    const needsIt = ['run', 'wake', 'resize', 'have a disk'].includes(wish.to);
    const because = ({ discarded: 'discarded', arriving: 'moving', abandoned: 'given up' } as const)[state.is];
    return needsIt ? { do: 'refuse', because } : undefined;
  }
  if (seen.taken.length === 0) {
    if (wish.to === 'check' && wish.unless === reported(state)) return undefined;
    const mustKnow = wish.to === 'check' || wish.to === 'seal' || (wish.to === 'resize' && record.resizingTo);
    if (mustKnow || inDoubt(record, seen)) return { do: 'look' };
  }
  return repair(record, seen) ?? toward(wish, record, seen);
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
    if (known === 'new' || known === 'warm') return { do: 'remove container' };
    if (filesInContainer(record) ? !container : !hasDisk) return { do: 'lose files' };
    const up = container && container.state !== 'exited';
    // Someone else started it, or a start was cut short.
    const leftOver = state.is === 'booting' || (filesInContainer(record) ? up : container);
    if (known === 'stopped') return leftOver ? { do: 'remove container' } : undefined;
    if (!up || container.pid !== pid) return { do: 'stop', cause: 'cause' in state ? state.cause : undefined };
    const as = container.state === 'paused' ? 'hibernated' : 'running';
    if (state.is !== as || guest === 'none') return { do: 'adopt', as };
  }
  // A running computer whose guest cannot be reached is dead, whatever its container says.
  if (state.is !== 'running' || guest !== 'lost') return undefined;
  return taken.at(-1)?.do === 'connect' ? { do: 'stop' } : { do: 'connect' };
}

function toward(
  wish: Exclude<Wish, { to: 'erase' | 'arrive' }>,
  record: ComputerRecord,
  seen: Observed,
): Step | undefined {
  const { state, image, resizingTo } = record;
  const evict: Step = { do: 'stop', cause: Cause.EVICTED };
  switch (wish.to) {
    case 'run':
      return takeTerms(wish, record) ?? towardRunning(record, seen, wish.heldIds) ?? readyForTurn(record, seen);
    case 'wake':
      return towardRunning(record, seen);
    case 'carry on':
      if (state.is !== 'running') return undefined;
      return adjustSize(record, seen) ?? (seen.deadlinePassed ? { do: 'pause', cause: Cause.IDLE } : undefined);
    case 'warm up':
      if (state.is !== 'new') return undefined;
      return image ? { do: 'boot', as: 'warm' } : { do: 'make disk' };
    case 'hibernate':
      return state.is === 'running' ? { do: 'pause', cause: Cause.REQUESTED } : undefined;
    case 'stop':
      return state.is === wish.onlyIf ? { do: 'stop', cause: wish.cause } : undefined;
    case 'resize':
      return resizingTo ? { do: 'finish resize' } : towardSize(wish, record, seen);
    case 'check':
      return resizingTo && { do: 'finish resize' };
    case 'have a disk':
      if (image) return undefined;
      return hasProcesses(state) ? (wish.mayStop ? evict : undefined) : { do: 'make disk', signal: wish.signal };
    case 'seal':
      if (resizingTo) return { do: 'finish resize' };
      if (hasProcesses(state)) return evict;
      return state.is === 'stopped' && !state.sealed ? { do: 'seal', sealed: true } : undefined;
  }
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
  const { state, size, resizingTo, terms, image } = record;
  if (state.is === 'stopped' && state.sealed) return { do: 'refuse', because: 'moving' };
  // One that dies as soon as it has booted is not booted over and over.
  const died =
    state.is === 'stopped' && seen.taken.at(-2)?.do === 'connect' && seen.taken.some((step) => step.do === 'boot');
  if (died) return { do: 'refuse', because: 'given up' };
  // Before it takes any memory, since this may take minutes.
  if (state.is === 'stopped' && !image) return { do: 'make disk' };
  const firewall: Step | undefined = record.firewall === String(terms.network) ? undefined : { do: 'set firewall' };
  if (state.is === 'running') return firewall ?? adjustSize(record, seen);
  const bytes = Math.max(size.memoryBytes, resizingTo?.memoryBytes ?? 0);
  if (seen.reservedBytes < bytes) return { do: 'reserve', bytes, heldIds };
  if (state.is === 'hibernated') return firewall ?? { do: 'unpause' };
  if (state.is === 'warm') return firewall ?? { do: 'claim' };
  return image ? { do: 'boot', as: 'running' } : { do: 'make disk' };
}

function readyForTurn({ image, terms, diskBytes = 0 }: ComputerRecord, seen: Observed): Step | undefined {
  if (image && diskBytes < terms.diskBytes && !seen.diskRefused) return { do: 'enlarge disk' };
  // New terms come only with a turn that is alone on it. A full disk is of less use than what runs in the background.
  const restart = seen.diskRefused === 'full' && seen.taken.some((step) => step.do === 'take terms' && step.largerDisk);
  const stop = restart ? once(seen, { do: 'stop', cause: Cause.REQUESTED, diskBytes: terms.diskBytes }) : undefined;
  return stop ?? once(seen, { do: 'renew' });
}

function towardSize(
  { size, heldIds }: Wish & { to: 'resize' },
  record: ComputerRecord,
  seen: Observed,
): Step | undefined {
  const from = record.size;
  // A stop takes back its growth, which may leave it with this very size. The caller still hears of a resize.
  if (size.name === from.name && seen.taken.at(-1)?.do !== 'stop') return record.baseSize && { do: 'keep size' };
  if (hasProcesses(record.state)) {
    if (size.memoryBytes < from.memoryBytes || size.cpus < from.cpus) return { do: 'stop', cause: Cause.REQUESTED };
    if (seen.reservedBytes < size.memoryBytes) return { do: 'reserve', bytes: size.memoryBytes, heldIds };
  }
  return { do: 'begin resize', size };
}

/** One that had no effect is tried again at the next tick. */
function adjustSize(record: ComputerRecord, seen: Observed): Step | undefined {
  return seen.memory && planSize(record, seen.memory).find((step) => once(seen, step));
}

function once({ taken }: Observed, step: Step): Step | undefined {
  return taken.some((earlier) => earlier.do === step.do) ? undefined : step;
}
