// The next step that keeps a running computer's size, and the engine's limits on it, where they belong. Pure.
import type { Size } from '../../shared/api.js';
import { ceilingFor, grownSize, largestFor, shrunkSize } from '../memory/growth.js';
import type { ComputerRecord } from './record.js';

export type SizeStep =
  | { do: 'kill excess' | 'set limits' }
  | { do: 'shrink' | 'grow'; size: Size }
  | { do: 'set ceiling'; ceiling: Size | undefined };

/** What the node could give a computer that grows. */
export interface Prospects {
  sizes: readonly Size[];
  /** Free, or held by idle hibernated computers. */
  grantableBytes: number;
  /** What other computers may be about to give back. */
  contestedBytes: number;
  /** Another's work is being killed for lack of room. */
  anotherYields: boolean;
}

export interface Memory extends Prospects {
  usedBytes: number;
  /** Its work has just died because the node had no room for it to grow. */
  starved: boolean;
}

type Sized = Pick<ComputerRecord, 'size' | 'baseSize' | 'ceiling' | 'terms' | 'limits'>;

export const limitsOf = ({ size, ceiling = size }: Pick<Sized, 'size' | 'ceiling'>): Size => ({
  ...size,
  memoryBytes: ceiling.memoryBytes,
});
export const limitsKey = ({ cpus, memoryBytes }: Size): string => `${cpus} ${memoryBytes}`;

/** Most computers cannot grow, and need no look at their node's memory. */
export function sizeIsFixed(record: Sized): boolean {
  return !record.terms.maxSize && !record.ceiling && record.limits === limitsKey(record.size);
}

/** In the order to take them. Each changes what the next should be, so take one and ask again. */
export function planSize(record: Sized, memory: Memory): SizeStep[] {
  const overdrawn = overdrawnAt(record, memory);
  // One at a time, since what the first gives back may be enough for the next.
  if (overdrawn && memory.anotherYields) return [];
  const steps: SizeStep[] = overdrawn ? [{ do: 'kill excess' }] : [];
  // Growth that served work which has just died for lack of room is of more use to others.
  const smaller =
    record.baseSize && memory.starved && shrunkSize(record.baseSize, record.size, memory.sizes, memory.usedBytes);
  if (smaller) steps.push({ do: 'shrink', size: smaller });
  // Without what others may give back, two that climb side by side would share the room, and both be killed where one fits.
  const ceiling = grantable(record, memory, memory.contestedBytes);
  if (ceiling?.name !== record.ceiling?.name) steps.push({ do: 'set ceiling', ceiling });
  // cgroup v1 refuses a limit below what is in use.
  if (overdrawn) return steps;
  const larger = growthOf(record, memory);
  if (larger) steps.push({ do: 'grow', size: larger });
  if (record.limits !== limitsKey(limitsOf(record))) steps.push({ do: 'set limits' });
  return steps;
}

export function growthOf(record: Sized, memory: Memory): Size | undefined {
  return grownSize(record.size, grantable(record, memory), memory.sizes, memory.usedBytes);
}

/** The most that the node can grant it, if it has outrun that. */
export function overdrawnAt(record: Sized, memory: Memory): Size | undefined {
  const most = grantable(record, memory) ?? record.size;
  return memory.usedBytes > most.memoryBytes && largestFor(most, record.terms.maxSize) !== most ? most : undefined;
}

/** What it has grown by, unless it has reached its largest size: needing more, it would lose its work and give that back. */
export function growthAtStake({ size, baseSize, terms }: Sized): number {
  return baseSize && largestFor(size, terms.maxSize) !== size ? size.memoryBytes - baseSize.memoryBytes : 0;
}

function grantable({ size, terms }: Sized, { sizes, grantableBytes }: Memory, moreBytes = 0): Size | undefined {
  return terms.maxSize ? ceilingFor(size, terms.maxSize, sizes, grantableBytes + moreBytes) : undefined;
}
