// One computer's share of its node's memory, and how its worker carries out the steps that change that.
import { Cause, type Size } from '../../shared/api.js';
import { hasReason } from '../../shared/errors.js';
import { FactKind } from '../../shared/node-protocol.js';
import type { Boot } from '../boot/boot.js';
import type { Host } from '../host.js';
import { because, type JournalWriter } from './journal.js';
import { type ComputerRecord, reservedBytes } from './record.js';
import type { Occupant, Room } from './room.js';
import * as sizing from './sizing.js';

const RETRY_MS = 500;
/** A computer whose use rose this recently may be about to need more. */
const RISING_MS = 10_000;
/** How long a killed process may take to free its memory. */
const DYING = { mostMs: 5000, lookMs: 10 };

export class SizeSteps implements Occupant {
  readonly record: Readonly<ComputerRecord>;
  yielding = false;
  /** What the room has granted, until the record shows it. */
  private grantedBytes = 0;
  private retryAt = 0;

  constructor(
    private readonly host: Host,
    private readonly room: Room,
    private readonly writer: JournalWriter,
    private readonly worker: { readonly boot: Boot | undefined; readonly busy: boolean; readonly running: boolean },
    readonly evict: () => Promise<void>,
  ) {
    this.record = writer.record;
  }

  get reservedBytes(): number {
    return Math.max(this.grantedBytes, reservedBytes(this.record));
  }

  get evictable(): boolean {
    return this.record.state.is === 'hibernated' && !this.worker.busy;
  }

  get idle(): boolean {
    return this.record.state.is === 'hibernated' && !!this.record.state.idle;
  }

  get contestedBytes(): number {
    const roseAt = this.worker.boot?.memory.roseAt ?? -Infinity;
    return this.host.clock.monotonic() - roseAt <= RISING_MS ? sizing.growthAtStake(this.record) : 0;
  }

  wantedBytes(): number {
    if (!this.worker.running || !this.record.terms.maxSize) return 0;
    if (this.record.ceiling) this.worker.boot?.memory.sample();
    return sizing.growthOf(this.record, this.memory())?.memoryBytes ?? 0;
  }

  memoryIfDue(): sizing.Memory | undefined {
    return sizing.sizeIsFixed(this.record) || this.host.clock.monotonic() < this.retryAt ? undefined : this.memory();
  }

  reserve(totalBytes: number, heldIds?: string[]): Promise<void> {
    return this.room.reserve(this, totalBytes, heldIds);
  }

  grant(totalBytes: number): void {
    this.grantedBytes = totalBytes;
  }

  /** From here on, the record alone says what it is promised. */
  settle(): void {
    this.grantedBytes = 0;
  }

  /** It has stopped. */
  giveBack(): void {
    if (this.record.baseSize) this.resized(Cause.IDLE, { size: this.record.baseSize, baseSize: undefined });
  }

  /** A failure here is no reason to refuse a turn, and a later tick tries again. */
  adjust(step: sizing.SizeStep): Promise<void> {
    return this.take(step).catch((error: unknown) => {
      this.retryAt = this.host.clock.monotonic() + RETRY_MS;
      this.host.log.warn({ computerId: this.record.id, err: error }, "a computer's limits could not be changed");
    });
  }

  /** At a caller's wish. */
  async resize(size: Size): Promise<void> {
    const ceiling = this.ceilingAbove(size);
    await this.setLimits(sizing.limitsOf({ size, ceiling }));
    this.resized(undefined, { size, ceiling, resizingTo: undefined, baseSize: undefined });
    this.host.store.flush();
    this.worker.boot?.memory.hurry();
    await this.worker.boot?.showSize();
  }

  private async take(step: sizing.SizeStep): Promise<void> {
    const { record } = this;
    const { boot } = this.worker;
    switch (step.do) {
      case 'kill excess':
        this.yielding = true;
        return this.killExcess().finally(() => (this.yielding = false));
      case 'shrink': {
        const baseSize = step.size.name === record.baseSize?.name ? undefined : record.baseSize;
        const ceiling = record.ceiling ?? record.size;
        return this.resized(Cause.HOST_OUT_OF_MEMORY, { size: step.size, baseSize, ceiling });
      }
      case 'set ceiling': {
        // A kill is judged by the recorded limit, so a higher one is recorded only once the kernel has it.
        boot?.memory.sample();
        const limits = sizing.limitsOf({ size: record.size, ceiling: step.ceiling });
        if (limits.memoryBytes > sizing.limitsOf(record).memoryBytes) await this.setLimits(limits);
        return this.writer.write({ ceiling: step.ceiling });
      }
      case 'grow':
        try {
          await this.reserve(step.size.memoryBytes);
        } catch (error) {
          // Another computer took the room first.
          if (hasReason(error, 'NO_CAPACITY')) return;
          throw error;
        }
        this.resized(Cause.OUT_OF_MEMORY, {
          size: step.size,
          ceiling: this.ceilingAbove(step.size),
          baseSize: record.baseSize ?? record.size,
        });
        return boot?.showSize();
      case 'set limits':
        return this.setLimits(sizing.limitsOf(record));
    }
  }

  private async killExcess(): Promise<void> {
    const { clock } = this.host;
    await this.room.settled();
    const { boot } = this.worker;
    boot?.memory.sample();
    const size = sizing.overdrawnAt(this.record, this.memory());
    const pid = size && boot?.supervisor.killLargest(size);
    if (!boot || !pid) return;
    const giveUpAt = clock.monotonic() + DYING.mostMs;
    while (boot.cgroup.pids().includes(pid) && clock.monotonic() < giveUpAt) await clock.sleep(DYING.lookMs);
    boot.memory.sample();
  }

  private resized(cause: Cause | undefined, changes: Partial<ComputerRecord>): void {
    this.settle();
    this.writer.tell({ kind: FactKind.RESIZED, explanation: cause && because(cause) }, changes);
  }

  private ceilingAbove(size: Size): Size | undefined {
    const { ceiling } = this.record;
    return ceiling && ceiling.memoryBytes > size.memoryBytes ? ceiling : undefined;
  }

  async setLimits(limits: Size): Promise<void> {
    if (this.record.limits === sizing.limitsKey(limits)) return;
    this.writer.write({ limits: undefined });
    // A stopped one gets them with its next container.
    if (this.worker.boot) await this.host.engine.setLimits(this.record.id, limits);
    this.writer.write({ limits: sizing.limitsKey(limits) });
  }

  private memory(): sizing.Memory {
    const monitor = this.worker.boot?.memory;
    return {
      usedBytes: monitor?.usage?.memoryBytes ?? 0,
      starved: !!monitor && this.host.clock.monotonic() - monitor.starvedAt <= DYING.mostMs,
      ...this.room.prospectsOf(this),
    };
  }
}
