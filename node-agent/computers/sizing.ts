import { Cause, type Size } from '../../shared/api.js';
import { FactKind } from '../../shared/node-protocol.js';
import type { Host } from '../host.js';
import { ceilingFor, grownSize } from '../memory/growth.js';
import type { Computer } from './computer.js';

/** What a computer asks of the node's ledger by itself. */
export interface Room {
  sizes: readonly Size[];
  /** What is free, or held by idle hibernated computers. */
  grantableBytes(): number;
  /** Reserves this much for it in all, stopping only idle hibernated computers, or throws. */
  admit(computer: Computer, totalBytes: number): Promise<void>;
}

const RETRY_MS = 500;

export const limitsKey = ({ cpus, memoryBytes }: Size): string => `${cpus} ${memoryBytes}`;

/** Keeps one computer's size, and the engine's limits on it, where they belong. Its callers hold the computer's queue. */
export class Sizing {
  private retryAt = 0;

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
    return this.bestCeiling()?.name !== ceiling?.name || !!this.bestGrowth() || limits !== limitsKey(this.limits);
  }

  /** For one that has its processes. */
  async adjust(): Promise<void> {
    const { journal, record, boot } = this.computer;
    this.retryAt = this.host.clock.monotonic() + RETRY_MS;
    const ceiling = this.bestCeiling();
    if (ceiling?.name !== record.ceiling?.name) {
      // A kill is judged by the recorded limit, so a higher one is recorded only once the kernel has it.
      boot?.memory.sample();
      const limits = { ...record.size, memoryBytes: (ceiling ?? record.size).memoryBytes };
      if (limits.memoryBytes > this.limits.memoryBytes) await this.setLimits(limits);
      journal.update({ ceiling });
    }
    const size = this.bestGrowth();
    if (size) {
      await this.room.admit(this.computer, size.memoryBytes);
      const changes = {
        size,
        baseSize: record.baseSize ?? record.size,
        ceiling: size.name === ceiling?.name ? undefined : ceiling,
      };
      journal.tell(
        { kind: FactKind.RESIZED, explanation: { cause: Cause.OUT_OF_MEMORY, message: '', memoryKill: undefined } },
        changes,
      );
    }
    await this.applyLimits();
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
  }

  /** It has stopped. The engine hears of this before the next start. */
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
    await this.host.engine.setLimits(record.id, limits);
    journal.update({ limits: limitsKey(limits) });
  }

  private get limits(): Size {
    const { size, ceiling = size } = this.computer.record;
    return { ...size, memoryBytes: ceiling.memoryBytes };
  }

  private bestCeiling(): Size | undefined {
    const { size, terms } = this.computer.record;
    return terms.maxSize ? ceilingFor(size, terms.maxSize, this.room.sizes, this.room.grantableBytes()) : undefined;
  }

  private bestGrowth(): Size | undefined {
    const { record, boot } = this.computer;
    return grownSize(record.size, record.ceiling, this.room.sizes, boot?.memory.usage?.memoryBytes ?? 0);
  }
}
