import { randomBytes } from 'node:crypto';
import { Cause, type Size } from '../../shared/api.js';
import { DISK_BYTES, LIMITS } from '../../shared/limits.js';
import { INTERNET } from '../../shared/network.js';
import { type Capacity, type Terms, warmId } from '../../shared/node-protocol.js';
import { DEFAULT_SIZE } from '../../shared/sizes.js';
import { MIB } from '../../shared/units.js';
import type { Host } from '../host.js';
import type { DiskRef } from '../snapshots/snapshots.js';
import { Bursts } from './bursts.js';
import type { Computer } from './computer.js';
import { type ComputerRecord, newRecord } from './record.js';
import type { Room } from './room.js';

/** One holds some 20 MB, and is kept only while this much of the node's memory is promised to nobody. */
const ROOM_EACH_BYTES = 512 * MIB;
/** So that a refill does not compete with the first command of the computer that was just taken. */
const REFILL_AFTER_MS = 200;
/** Those beyond `--warm` are made this far apart, since the last burst's computers are at work. */
const EXTRA_EVERY_MS = 2000;
/** And only with this much memory and disk to spare, so that the next start does not delete them again. */
const EXTRA_SPARE_BYTES = 4096 * MIB;
const RETRY_MS = 5000;

/** Stands for an environment's id in a computer that has none. */
const PLAIN = '';

interface Warm {
  seed: string;
  environmentId: string;
  computer: Computer;
  ready: boolean;
  leaving?: Promise<void>;
}

/**
 * Computers that have booted and belong to nobody: some plain ones, and as many of each environment that is in use. They
 * have the default size and the usual network, so most claims change nothing. A node agent that restarts deletes them.
 */
export class WarmPool {
  /** The allowance that was last asked for. A mounted disk cannot change its size, so new ones get this. */
  private plainBytes: number = DISK_BYTES.usual;
  /** By id, the most recently used last. */
  private readonly environments = new Map<string, { terms: Terms; usedAt: number }>();
  private readonly byId = new Map<string, Warm>();
  /** By environment id. */
  private readonly bursts = new Map<string, Bursts>();
  private refillAt = 0;
  private extraAt = 0;
  private images?: string;

  constructor(
    private readonly host: Host,
    private readonly make: (record: ComputerRecord) => Computer,
    /** Undefined once the node no longer has that environment. */
    private readonly diskOf: (environmentId: string) => DiskRef | undefined,
  ) {}

  get seeds(): Pick<Capacity, 'warmSeeds' | 'environmentSeeds'> {
    const ready = [...this.byId.values()].filter((warm) => warm.ready);
    const others = ready.filter(({ environmentId }) => environmentId !== PLAIN);
    return {
      warmSeeds: ready.flatMap(({ seed, environmentId }) => (environmentId === PLAIN ? seed : [])),
      environmentSeeds: Object.fromEntries(others.map(({ seed, environmentId }) => [seed, environmentId])),
    };
  }

  /** A computer of this environment has been asked for, or soon will be. */
  noteUse(environmentId: string, terms: Terms): void {
    // The extra ones would no longer fit.
    if (terms.diskBytes !== this.termsOf(environmentId).diskBytes) this.bursts.delete(environmentId);
    if (environmentId === PLAIN) return void (this.plainBytes = terms.diskBytes);
    this.environments.delete(environmentId);
    this.environments.set(environmentId, { terms, usedAt: this.host.clock.monotonic() });
  }

  /** A new computer of this environment is asked for. */
  noteDemand(environmentId: string): void {
    if (this.host.warmCount === 0) return;
    const bursts = this.bursts.get(environmentId) ?? new Bursts();
    this.bursts.set(environmentId, bursts);
    bursts.note(this.host.clock.monotonic());
  }

  has(id: string): boolean {
    return this.byId.has(id);
  }

  /** It is ready, and has a disk of this environment and of the allowance that was last asked for. */
  fits(id: string, environmentId: string): boolean {
    const warm = this.byId.get(id);
    if (!warm?.ready || warm.environmentId !== environmentId) return false;
    return warm.computer.worker.record.diskBytes === this.termsOf(environmentId).diskBytes;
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

  tick(node: Room): void {
    const { clock, log, disks, warmCount } = this.host;
    const all = [...this.byId.values()];
    if (warmCount === 0 || clock.monotonic() < this.refillAt || all.some(({ computer }) => computer.worker.busy))
      return;
    const [{ sizes }, freeBytes] = [node, node.freeBytes()];
    const size = sizes.find(({ name }) => name === DEFAULT_SIZE) ?? sizes[0];
    const room = size && !disks.room().low ? Math.floor(Math.max(0, freeBytes) / ROOM_EACH_BYTES) : 0;
    const now = clock.monotonic();
    const { unwanted, next } = compare(
      all,
      this.wanted(now).slice(0, Math.min(room, node.freePorts(), LIMITS.warmComputers)),
    );
    if (!unwanted && all.filter(({ environmentId }) => environmentId === next).length >= warmCount) {
      const spareBytes = Math.min(freeBytes - all.length * ROOM_EACH_BYTES, disks.room().freeBytes);
      if (now < this.extraAt || spareBytes < EXTRA_SPARE_BYTES) return;
      this.extraAt = now + EXTRA_EVERY_MS;
    }
    const step = unwanted ? this.drop(unwanted.computer.id) : size && next !== undefined && this.add(size, next);
    if (!step) return;
    step.catch((error: unknown) => {
      this.refillAt = clock.monotonic() + RETRY_MS;
      log.warn({ err: error }, 'a warm computer could not be made or deleted');
    });
  }

  /** An environment's id for each computer. Each kind gets one before any gets two, in case there is not room for all. */
  private wanted(now: number): string[] {
    const { warmCount } = this.host;
    const kinds = [PLAIN, ...this.environmentsInUse()];
    for (const id of this.bursts.keys()) if (!kinds.includes(id)) this.bursts.delete(id);
    const extras = [...this.bursts].flatMap(([id, bursts]) =>
      Array.from({ length: bursts.largest(now) - warmCount }, () => id),
    );
    return [...Array.from({ length: warmCount }, () => kinds).flat(), ...extras];
  }

  /** The most recently used first. */
  private environmentsInUse(): string[] {
    const { count, minutes } = LIMITS.warmEnvironments;
    const since = this.host.clock.monotonic() - minutes * 60_000;
    for (const [id, { usedAt }] of this.environments)
      if (usedAt < since || this.environments.size > count || !this.diskOf(id)) this.environments.delete(id);
    return [...this.environments.keys()].reverse();
  }

  /** An environment's own programs start its guest, so it gets no more network than its agent has. */
  private termsOf(environmentId: string): Terms {
    return (
      this.environments.get(environmentId)?.terms ?? { network: [INTERNET], diskBytes: this.plainBytes, maxSize: '' }
    );
  }

  private async add(size: Size, environmentId: string): Promise<void> {
    const seed = randomBytes(8).toString('hex');
    const record = newRecord(warmId(this.host.identity.nodeId, seed), size);
    const computer = this.make({
      ...record,
      terms: { ...this.termsOf(environmentId), maxSize: '' },
      environment: this.diskOf(environmentId),
    });
    const warm: Warm = { seed, environmentId, computer, ready: false };
    this.byId.set(record.id, warm);
    await computer.worker.ask({ to: 'warm up' });
    warm.ready = !warm.leaving;
    this.host.unsent.noteCapacity();
  }
}

/** The first computer that is broken or not wanted, and the first kind that is missing. */
function compare(all: Warm[], wanted: string[]): { unwanted?: Warm; next?: string } {
  const missing = [...wanted];
  const unwanted = all.find(({ ready, computer, environmentId }) => {
    const at = ready && computer.worker.boot?.connection ? missing.indexOf(environmentId) : -1;
    if (at >= 0) missing.splice(at, 1);
    return at < 0;
  });
  return { unwanted, next: missing[0] };
}
