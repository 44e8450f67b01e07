import { Cause, type Size } from '../../shared/api.js';
import { hasReason } from '../../shared/errors.js';
import { FactKind } from '../../shared/node-protocol.js';
import type { Host } from '../host.js';
import { ceilingFor, grownSize, largestFor, shrunkSize } from '../memory/growth.js';
import type { Computer } from './computer.js';

/** What a computer asks of the node's ledger by itself. */
export interface Room {
  sizes: readonly Size[];
  all(): Iterable<Computer>;
  /** What is free, or held by idle hibernated computers. */
  grantableBytes(): number;
  /** Resolves once no room is being made. Until then, a computer that is being evicted counts as nobody's to take. */
  settled(): Promise<void>;
  /** Reserves this much for it in all, stopping only idle hibernated computers, or throws. */
  admit(computer: Computer, totalBytes: number): Promise<void>;
}

const RETRY_MS = 500;
/** A computer whose use rose this recently may be about to need more. */
const RISING_MS = 10_000;
/** How long a killed process may take to free its memory. */
const DYING = { mostMs: 5000, lookMs: 10 };

export const limitsKey = ({ cpus, memoryBytes }: Size): string => `${cpus} ${memoryBytes}`;

/** Keeps one computer's size, and the engine's limits on it, where they belong. Its callers hold the computer's queue. */
export class Sizing {
  private retryAt = 0;
  /** Its work is being killed for lack of room, after which it may give memory back. */
  private yielding = false;

  constructor(
    private readonly host: Host,
    private readonly computer: Computer,
    private readonly room: Room,
  ) {}

  /** `adjust` has something to do. */
  get due(): boolean {
    const { terms, ceiling, limits } = this.computer.record;
    if ((!terms.maxSize && !ceiling && limits === limitsKey(this.limits)) || this.host.clock.monotonic() < this.retryAt)
      return false;
    const changes = this.bestGrowth() ?? this.overdrawnAt() ?? this.bestReturn();
    return !!changes || this.bestCeiling()?.name !== ceiling?.name || limits !== limitsKey(this.limits);
  }

  /** For one that has its processes. */
  async adjust(): Promise<void> {
    const { journal, record, boot } = this.computer;
    if (this.overdrawnAt()) {
      // One at a time, since what the first gives back may be enough for the next.
      if ([...this.room.all()].some(({ sizing }) => sizing.yielding)) return;
      this.yielding = true;
    }
    this.retryAt = this.host.clock.monotonic() + RETRY_MS;
    try {
      if (this.yielding) await this.killExcess();
      this.returnGrowth();
    } finally {
      this.yielding = false;
    }
    const ceiling = this.bestCeiling();
    if (ceiling?.name !== record.ceiling?.name) {
      // A kill is judged by the recorded limit, so a higher one is recorded only once the kernel has it.
      boot?.memory.sample();
      const limits = { ...record.size, memoryBytes: (ceiling ?? record.size).memoryBytes };
      if (limits.memoryBytes > this.limits.memoryBytes) await this.setLimits(limits);
      journal.update({ ceiling });
    }
    await this.grow();
    // cgroup v1 refuses a limit below what is in use.
    if (!this.overdrawnAt()) await this.applyLimits();
    this.retryAt = 0;
  }

  /** At a caller's wish. */
  async take(size: Size): Promise<void> {
    const { journal, record } = this.computer;
    const ceiling = (record.ceiling?.memoryBytes ?? 0) > size.memoryBytes ? record.ceiling : undefined;
    const limits = { ...size, memoryBytes: (ceiling ?? size).memoryBytes };
    await this.setLimits(limits);
    journal.tell({ kind: FactKind.RESIZED }, { size, ceiling, resizingTo: undefined, baseSize: undefined });
    this.computer.boot?.memory.hurry();
    await this.computer.boot?.showSize();
  }

  /** It has stopped. */
  giveBack(): void {
    const { journal, record } = this.computer;
    journal.update({ ceiling: undefined });
    if (!record.baseSize) return;
    const explanation = { cause: Cause.IDLE, message: '', memoryKill: undefined };
    journal.tell({ kind: FactKind.RESIZED, explanation }, { size: record.baseSize, baseSize: undefined });
  }

  async applyLimits(): Promise<void> {
    if (this.computer.record.limits !== limitsKey(this.limits)) await this.setLimits(this.limits);
  }

  /** What it is about to ask for, having outrun its samples. Nobody else is let into that. */
  wantedBytes(): number {
    if (this.computer.record.ceiling) this.computer.boot?.memory.sample();
    return this.bestGrowth()?.memoryBytes ?? 0;
  }

  private async setLimits(limits: Size): Promise<void> {
    const { journal, record } = this.computer;
    journal.update({ limits: undefined });
    // A stopped one gets them with its next container.
    if (this.computer.hasContainer) await this.host.engine.setLimits(record.id, limits);
    journal.update({ limits: limitsKey(limits) });
  }

  get limits(): Size {
    const { size, ceiling = size } = this.computer.record;
    return { ...size, memoryBytes: ceiling.memoryBytes };
  }

  private async grow(): Promise<void> {
    const { journal, record } = this.computer;
    const size = this.bestGrowth();
    if (!size || this.overdrawnAt()) return;
    try {
      await this.room.admit(this.computer, size.memoryBytes);
    } catch (error) {
      // Another computer took the room first.
      if (hasReason(error, 'NO_CAPACITY')) return;
      throw error;
    }
    const ceiling = (record.ceiling?.memoryBytes ?? 0) > size.memoryBytes ? record.ceiling : undefined;
    const explanation = { cause: Cause.OUT_OF_MEMORY, message: '', memoryKill: undefined };
    journal.tell({ kind: FactKind.RESIZED, explanation }, { size, ceiling, baseSize: record.baseSize ?? record.size });
    await this.computer.boot?.showSize();
  }

  private async killExcess(): Promise<void> {
    const { clock } = this.host;
    await this.room.settled();
    const { boot } = this.computer;
    boot?.memory.sample();
    const size = this.overdrawnAt();
    const pid = size && boot?.supervisor.killLargest(size);
    if (!boot || !pid) return;
    const giveUpAt = clock.monotonic() + DYING.mostMs;
    while (boot.cgroup.pids().includes(pid) && clock.monotonic() < giveUpAt) await clock.sleep(DYING.lookMs);
    boot.memory.sample();
  }

  private returnGrowth(): void {
    const { journal, record } = this.computer;
    const size = this.bestReturn();
    if (!size) return;
    const explanation = { cause: Cause.HOST_OUT_OF_MEMORY, message: '', memoryKill: undefined };
    const baseSize = size.name === record.baseSize?.name ? undefined : record.baseSize;
    journal.tell({ kind: FactKind.RESIZED, explanation }, { size, baseSize, ceiling: record.ceiling ?? record.size });
    this.computer.reservedBytes = size.memoryBytes;
  }

  private get usedBytes(): number {
    return this.computer.boot?.memory.usage?.memoryBytes ?? 0;
  }

  /** What it has grown by, if it may be about to need more, and so to lose its work and give that back. */
  private get contestedBytes(): number {
    const { record, boot } = this.computer;
    const { size, baseSize, terms } = record;
    if (!baseSize || !boot || this.host.clock.monotonic() - boot.memory.roseAt > RISING_MS) return 0;
    return largestFor(size, terms.maxSize) === size ? 0 : size.memoryBytes - baseSize.memoryBytes;
  }

  /**
   * Counts on what others may give back. Otherwise two that climb side by side would share the room, and the kernel
   * would kill both where one fits.
   */
  private bestCeiling(): Size | undefined {
    let contestedBytes = 0;
    for (const { sizing } of this.room.all()) if (sizing !== this) contestedBytes += sizing.contestedBytes;
    return this.grantable(contestedBytes);
  }

  private grantable(moreBytes = 0): Size | undefined {
    const { size, terms } = this.computer.record;
    const { room } = this;
    return terms.maxSize ? ceilingFor(size, terms.maxSize, room.sizes, room.grantableBytes() + moreBytes) : undefined;
  }

  private bestGrowth(): Size | undefined {
    return grownSize(this.computer.record.size, this.grantable(), this.room.sizes, this.usedBytes);
  }

  /** The most that the node can grant it, if it has outrun that. */
  private overdrawnAt(): Size | undefined {
    const { size, terms } = this.computer.record;
    if (this.usedBytes <= size.memoryBytes) return undefined;
    const most = this.grantable() ?? size;
    return this.usedBytes > most.memoryBytes && largestFor(most, terms.maxSize) !== most ? most : undefined;
  }

  /** Growth that served work which has just died for lack of room is of more use to others. */
  private bestReturn(): Size | undefined {
    const { record, boot } = this.computer;
    if (!record.baseSize || !boot || this.host.clock.monotonic() - boot.memory.starvedAt > DYING.mostMs)
      return undefined;
    return shrunkSize(record.baseSize, record.size, this.room.sizes, this.usedBytes);
  }
}
