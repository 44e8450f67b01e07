// The node's memory and its bridge's ports: who has been promised how much, and who is stopped to make room.
import { Mutex } from 'async-mutex';
import type { Size } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import { formatMemory } from '../../shared/units.js';
import type { ComputerRecord } from './record.js';
import type { Prospects } from './sizing.js';
import { hasProcesses, settled } from './state.js';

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

/** Whom to stop so that one more may boot: the least recently used. Undefined if too few can be stopped. */
function planPort(booted: Share[]): string[] | undefined {
  const surplus = Math.max(0, booted.length + 1 - LIMITS.bootedPerNode.taken);
  const evictable = surplus > 0 ? booted.filter((each) => each.evictable).sort((a, b) => a.usedAt - b.usedAt) : [];
  return evictable.length < surplus ? undefined : evictable.slice(0, surplus).map(({ id }) => id);
}

const hasPort = ({ reservedBytes, record }: Occupant): boolean => reservedBytes > 0 || hasProcesses(record.state);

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

  /** How many warm computers the bridge has ports for. */
  freePorts(): number {
    return Math.max(0, LIMITS.bootedPerNode.withWarm - [...this.occupants()].filter(hasPort).length);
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
      const occupants = [...this.occupants()].filter(hasPort);
      const shares = occupants.map((each) => ({
        id: each.record.id,
        usedAt: each.record.usedAt,
        swapped: each.record.state.is === 'hibernated' && each.record.state.heldBytes !== undefined,
        reservedBytes: Math.max(each.reservedBytes, starting ? each.wantedBytes() : 0),
        evictable: each.evictable && (heldIds ? !heldIds.includes(each.record.id) : each.idle),
      }));
      const forPort = hasPort(by) ? [] : planPort(shares);
      if (!forPort) {
        const why = `Its node has ${LIMITS.bootedPerNode.taken} computers at work, which is the most that one can have.`;
        throw new CasuloError(
          'NO_CAPACITY',
          `The computer cannot start. ${why} Try again when others have hibernated.`,
        );
      }
      const staying = shares.filter(({ id }) => !forPort.includes(id));
      const plan = planRoom(this.memoryBytes, staying, totalBytes - by.reservedBytes);
      if ('shortBytes' in plan) {
        throw new CasuloError(
          'NO_CAPACITY',
          `Memory is short: the computer needs ${formatMemory(totalBytes)}, and its node, which has ` +
            `${formatMemory(this.memoryBytes)} for computers, lacks ${formatMemory(plan.shortBytes)} of that. ` +
            'Try again when others have hibernated, or choose a smaller size.',
        );
      }
      // Each has an empty queue, so none can be waiting for this request in turn.
      const leaving = new Set([...forPort, ...plan.evict]);
      await Promise.all(occupants.filter(({ record }) => leaving.has(record.id)).map((each) => each.evict()));
      by.grant(totalBytes);
    });
  }
}
