import { randomBytes } from 'node:crypto';
import { Cause, type Size } from '../../shared/api.js';
import { DISK_BYTES } from '../../shared/limits.js';
import { INTERNET } from '../../shared/network.js';
import { warmId } from '../../shared/node-protocol.js';
import { DEFAULT_SIZE } from '../../shared/sizes.js';
import { MIB } from '../../shared/units.js';
import type { Host } from '../host.js';
import type { Computer } from './computer.js';
import { type ComputerRecord, newRecord } from './record.js';

/** One holds some 20 MB, and is kept only while this much of the node's memory is promised to nobody. */
const ROOM_EACH_BYTES = 512 * MIB;
/** So that a refill does not compete with the first command of the computer that was just taken. */
const REFILL_AFTER_MS = 200;
const RETRY_MS = 5000;

interface Warm {
  seed: string;
  computer: Computer;
  ready: boolean;
  leaving?: Promise<void>;
}

/**
 * Computers that have booted and belong to nobody. They have the default size and network, so most claims change
 * nothing. A node agent that restarts deletes them.
 */
export class WarmPool {
  /** The allowance that was last asked for. A mounted disk cannot change its size, so new ones get this. */
  diskBytes: number = DISK_BYTES.usual;
  private readonly byId = new Map<string, Warm>();
  private refillAt = 0;
  private images?: string;

  constructor(
    private readonly host: Host,
    private readonly make: (record: ComputerRecord) => Computer,
  ) {}

  get seeds(): string[] {
    return [...this.byId.values()].flatMap(({ seed, ready }) => (ready ? seed : []));
  }

  has(id: string): boolean {
    return this.byId.has(id);
  }

  /** It is ready, and has a disk of the allowance that was last asked for. */
  fits(id: string): boolean {
    const warm = this.byId.get(id);
    return !!warm?.ready && warm.computer.worker.record.diskBytes === this.diskBytes;
  }

  /** It is then no longer the pool's. */
  take(id: string): Computer | undefined {
    const warm = this.byId.get(id);
    if (!warm?.ready) return undefined;
    this.byId.delete(id);
    this.refillAt = this.host.clock.monotonic() + REFILL_AFTER_MS;
    return warm.computer;
  }

  drop(id: string): Promise<void> {
    const warm = this.byId.get(id);
    if (!warm) return Promise.resolve();
    warm.ready = false;
    this.host.unsent.noteCapacity();
    return (warm.leaving ??= warm.computer.worker
      .ask({ to: 'erase', cause: Cause.EVICTED })
      .then(() => void this.byId.delete(id))
      .finally(() => (warm.leaving = undefined)));
  }

  async dropAll(): Promise<void> {
    await Promise.allSettled([...this.byId.keys()].map((id) => this.drop(id)));
  }

  async whileEmpty(work: () => Promise<void>): Promise<void> {
    this.refillAt = Infinity;
    await this.dropAll()
      .then(work)
      .finally(() => (this.refillAt = 0));
  }

  /** `images` changes when the engine's images do, which the warm computers would otherwise outlive. */
  noteImages(images: string): void {
    if (this.images !== undefined && this.images !== images) void this.dropAll();
    this.images = images;
  }

  tick(freeBytes: number, sizes: readonly Size[]): void {
    const { clock, log, disks, warmCount } = this.host;
    const all = [...this.byId.values()];
    if (warmCount === 0 || clock.monotonic() < this.refillAt || all.some(({ computer }) => computer.worker.busy))
      return;
    const size = sizes.find(({ name }) => name === DEFAULT_SIZE) ?? sizes[0];
    const wanted =
      size && !disks.room().low ? Math.min(warmCount, Math.floor(Math.max(0, freeBytes) / ROOM_EACH_BYTES)) : 0;
    const unwanted = all.find(({ ready, computer }) => !ready || !computer.worker.boot?.connection) ?? all[wanted];
    const step = unwanted ? this.drop(unwanted.computer.id) : size && all.length < wanted && this.add(size);
    if (!step) return;
    step.catch((error: unknown) => {
      this.refillAt = clock.monotonic() + RETRY_MS;
      log.warn({ err: error }, 'a warm computer could not be made or deleted');
    });
  }

  private async add(size: Size): Promise<void> {
    const seed = randomBytes(8).toString('hex');
    const record = newRecord(warmId(this.host.identity.nodeId, seed), size);
    const computer = this.make({
      ...record,
      terms: { ...record.terms, network: [INTERNET], diskBytes: this.diskBytes },
    });
    const warm: Warm = { seed, computer, ready: false };
    this.byId.set(record.id, warm);
    await computer.worker.ask({ to: 'warm up' });
    warm.ready = !warm.leaving;
    this.host.unsent.noteCapacity();
  }
}
