// Which background step a computer needs next. Pure.
import type { Expiry } from '../agents/keeping.js';
import type { Timers } from '../timers.js';
import type { State } from './state.js';

/** `borrowed`: a call is using it at this moment. */
export type Need = 'borrowed' | 'wanted' | 'unwanted';

interface Observed {
  state: State;
  /** It has a busy turn or an open call. */
  held: boolean;
  hasOpenTurn: boolean;
  hasUnreleasedTurn: boolean;
  /** It reports work for a turn that is not open. It can do that forever, so this must not delay its other steps. */
  hasStrayTurn: boolean;
  /** Its node does not have its latest credentials and answers. */
  permitsOutdated: boolean;
  /** Its node does not have the start command that it should. */
  appOutdated: boolean;
  /** A move left a copy, on a node that answers. */
  hasSpare: boolean;
  /** Its node is draining, and can start another move. */
  mustLeave: boolean;
  hasLoosePins: boolean;
  /** What it has used is due to be charged. */
  meterDue?: boolean;
  /** Set for a hidden computer, which lasts for as long as it is needed, and no longer. */
  hidden?: Need;
  unusedMs: number;
  /** What is due toward the end of its keeping time. */
  expiry?: Expiry['next']['step'];
}

export type Step =
  | ('release' | 'send permits' | 'meter')
  | ('erase' | 'release turns' | 'set app' | 'drop spares' | 'drop pins' | 'move' | 'wake' | 'stop' | 'inspect')
  | Expiry['next']['step'];

export function plan(seen: Observed, timers: Pick<Timers, 'stopAfterMs'>): Step | undefined {
  const { state, held, mustLeave, unusedMs } = seen;
  if (state === 'moving') return undefined;
  if (state === 'discarded') return 'erase';
  if (seen.hidden === 'unwanted') return 'expire';
  if (seen.permitsOutdated) return 'send permits';
  if (seen.hasUnreleasedTurn) return 'release turns';
  if (seen.appOutdated && state === 'running') return 'set app';
  if (held && state === 'hibernated') return 'wake';
  if (seen.hasSpare) return 'drop spares';
  if (seen.hasStrayTurn && (held || !mustLeave)) return 'release turns';
  if (seen.hasLoosePins) return 'drop pins';
  if (seen.meterDue) return 'meter';
  if (held || seen.hidden === 'borrowed') return undefined;
  // The call that was starting it died with an earlier coordinator.
  if (state === 'starting') return 'inspect';
  if (state !== 'running' && seen.expiry && !seen.hasOpenTurn && !seen.hidden) return seen.expiry;
  if (mustLeave) return 'move';
  return unusedMs >= timers.stopAfterMs && state === 'hibernated' ? 'stop' : undefined;
}
