// The node's memory: who has been promised how much, and who is stopped to make room.
import { Mutex } from 'async-mutex';
import type { Size } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { formatMemory } from '../../shared/units.js';
import type { ComputerRecord } from './record.js';
import type { Prospects } from './sizing.js';
import { settled } from './state.js';

export interface Share {
  id: string;
  reservedBytes: number;
  /** Hibernated, and holding no work. */
  evictable: boolean;
  /** Most of its memory is in swap, so stopping it gains little. */
  swapped?: boolean;
  usedAt: number;
}

type RoomPlan = { evict: string[] } | { shortBytes: number };

/** Whom to stop so that `neededBytes` more fit: the least recently used, those in swap last, and nobody unless that is enough. */
export function planRoom(memoryBytes: number, shares: Share[], neededBytes: number): RoomPlan {
  let shortBytes = shares.reduce((sum, share) => sum + share.reservedBytes, neededBytes - memoryBytes);
  const evict: string[] = [];
  const order = (a: Share, b: Share): number => Number(!!a.swapped) - Number(!!b.swapped) || a.usedAt - b.usedAt;
  for (const share of shares.filter((each) => each.evictable).sort(order)) {
    if (shortBytes <= 0) break;
    evict.push(share.id);
    shortBytes -= share.reservedBytes;
  }
  return shortBytes > 0 ? { shortBytes } : { evict };
}

export interface Occupant extends Pick<Share, 'reservedBytes' | 'evictable'> {
  readonly record: Readonly<ComputerRecord>;
  /** The coordinator has said that no work is under way on it. */
  readonly idle: boolean;
  /** Growth that it may be about to give back. */
  readonly contestedBytes: number;
  /** Its work is being killed for lack of room, after which it may give memory back. */
  readonly yielding: boolean;
  /** What it is about to ask for, having outrun its samples. */
  wantedBytes(): number;
  grant(totalBytes: number): void;
  evict(): Promise<void>;
}

export class Room {
  /** The sizes whose images the node had when last asked. */
  sizes: readonly Size[] = [];
  private readonly requests = new Mutex();

  constructor(
    readonly memoryBytes: number,
    private readonly occupants: () => Iterable<Occupant>,
  ) {}

  /** Promised to nobody. */
  freeBytes(): number {
    let freeBytes = this.memoryBytes;
    for (const each of this.occupants()) freeBytes -= each.reservedBytes;
    return freeBytes;
  }

  /** What this computer could grow into. */
  prospectsOf(asker: Occupant): Prospects {
    const prospects = { sizes: this.sizes, grantableBytes: this.memoryBytes, contestedBytes: 0, anotherYields: false };
    for (const each of this.occupants()) {
      if (!(each.evictable && each.idle)) prospects.grantableBytes -= each.reservedBytes;
      if (each === asker) continue;
      prospects.contestedBytes += each.contestedBytes;
      prospects.anotherYields ||= each.yielding && !asker.yielding;
    }
    return prospects;
  }

  /** Resolves once no room is being made. Until then, a computer that is being evicted counts as nobody's to take. */
  settled(): Promise<void> {
    return this.requests.waitForUnlock();
  }

  /**
   * Promises it this much in all, after stopping hibernated computers if need be, or throws. `heldIds` must not be
   * stopped. If the coordinator has not named them, only idle ones may be.
   */
  reserve(by: Occupant, totalBytes: number, heldIds?: string[]): Promise<void> {
    // Those that run and are about to grow come before one that is starting.
    const starting = settled(by.record.state).is !== 'running';
    return this.requests.runExclusive(async () => {
      const occupants = [...this.occupants()];
      const shares = occupants.map((each) => ({
        id: each.record.id,
        usedAt: each.record.usedAt,
        swapped: each.record.state.is === 'hibernated' && each.record.state.heldBytes !== undefined,
        reservedBytes: Math.max(each.reservedBytes, starting ? each.wantedBytes() : 0),
        evictable: each.evictable && (heldIds ? !heldIds.includes(each.record.id) : each.idle),
      }));
      const plan = planRoom(this.memoryBytes, shares, totalBytes - by.reservedBytes);
      if ('shortBytes' in plan) {
        throw new CasuloError(
          'NO_CAPACITY',
          `Memory is short: the computer needs ${formatMemory(totalBytes)}, and its node, which has ` +
            `${formatMemory(this.memoryBytes)} for computers, lacks ${formatMemory(plan.shortBytes)} of that. ` +
            'Try again when others have hibernated, or choose a smaller size.',
        );
      }
      // Each has an empty queue, so none can be waiting for this request in turn.
      await Promise.all(occupants.filter(({ record }) => plan.evict.includes(record.id)).map((each) => each.evict()));
      by.grant(totalBytes);
    });
  }
}
