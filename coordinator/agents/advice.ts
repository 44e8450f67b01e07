import { type AdviseSizeResponse, type Agent, TurnState } from '../../shared/api.js';
import { sizeNamed, SIZES } from '../../shared/sizes.js';
import type { TurnRow } from '../store/rows.js';
import { sizeOf } from './edit.js';

export const ADVISED_TURNS = 1000;
const FITS_BELOW = 0.9;

type Past = Pick<TurnRow, 'state' | 'peakBytes' | 'killedAtBytes'>;

export function adviseSize(agent: Agent, recent: Past[]): AdviseSizeResponse {
  // An open turn has yet to show what it needs, unless it has already needed more than it had.
  const turns = recent.filter(({ state, killedAtBytes }) => state === TurnState.ENDED || killedAtBytes);
  const presentSize = sizeOf(agent);
  const presentBytes = sizeNamed(presentSize).memoryBytes;
  const peakMemoryBytes = Math.max(
    0,
    ...turns.flatMap(({ peakBytes = 0, killedAtBytes = 0 }) => [peakBytes, killedAtBytes]),
  );
  const killed = turns.filter(({ killedAtBytes = 0 }) => killedAtBytes >= presentBytes);
  // What killed work needs is not known, so it is never a reason to shrink.
  const leastBytes = turns.some(({ killedAtBytes }) => killedAtBytes) ? presentBytes : 0;
  const fitting = SIZES.find(
    ({ memoryBytes }) => memoryBytes >= leastBytes && peakMemoryBytes <= FITS_BELOW * memoryBytes,
  );
  // Two sizes may differ only in their CPUs, of which memory says nothing.
  const advised = fitting?.memoryBytes === presentBytes ? presentSize : fitting?.name;
  return {
    turns: turns.length,
    presentSize,
    advisedSize: (turns.length > 0 && advised) || '',
    peakMemoryBytes,
    killedTurns: killed.length,
  };
}
