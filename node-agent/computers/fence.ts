import { Cause } from '../../shared/api.js';
import { isSavePin } from '../history/shelf.js';
import type { Host } from '../host.js';
import type { Computers } from './computers.js';

/** The lease is this much longer, so that the pool's guard acts only if the node agent does not. */
const LEASE_FACTOR = 1.1;
const RENEWALS_PER_LEASE = 50;

/**
 * Hibernates every computer of a node that has not heard its coordinator for a while. With an object store they may
 * soon be restored on other nodes, and no App may run in two places.
 */
export class Fence {
  /** On the monotonic clock. */
  private heardAt: number;
  private freezing?: Promise<boolean>;

  constructor(
    private readonly host: Host,
    private readonly computers: Computers,
  ) {
    const leaseEnd = host.disks.leaseEnd();
    this.heardAt = leaseEnd === undefined ? host.clock.monotonic() : leaseEnd - this.fenceMs * LEASE_FACTOR;
  }

  /** The coordinator's setting. The caller saves the identity. */
  set(fenceMs: number): void {
    const before = this.fenceMs;
    // What is overdue by the old setting freezes first.
    this.tick();
    this.host.identity.fenceMs = fenceMs;
    if (before === 0) this.heardAt = this.host.clock.monotonic();
    if (fenceMs === 0) this.renew();
    else if (fenceMs !== before) void Promise.resolve(this.freezing ?? true).then((frozen) => frozen && this.renew());
    if (fenceMs === 0 && before > 0) this.dropSavePins();
  }

  heard(): void {
    if (this.overdue) void this.freeze().then((frozen) => frozen && this.renew());
    else if (this.fenceMs > 0 && this.silentMs > this.fenceMs / RENEWALS_PER_LEASE) this.renew();
  }

  tick(): void {
    if (this.overdue) void this.freeze();
  }

  private get fenceMs(): number {
    return this.host.identity.fenceMs ?? 0;
  }

  private get silentMs(): number {
    return this.host.clock.monotonic() - this.heardAt;
  }

  private get overdue(): boolean {
    return this.fenceMs > 0 && this.silentMs >= this.fenceMs;
  }

  private renew(): void {
    this.heardAt = this.host.clock.monotonic();
    this.host.disks.lease(this.fenceMs > 0 ? this.heardAt + this.fenceMs * LEASE_FACTOR : undefined);
  }

  /** False if Docker failed to pause one. Only the lease that has run out then keeps that from running. */
  private freeze(): Promise<boolean> {
    this.freezing ??= Promise.allSettled(
      [...this.computers.workers()]
        .filter((worker) => worker.running)
        .map((worker) => worker.ask({ to: 'hibernate', cause: Cause.NODE_LOST })),
    )
      .then((results) => results.every(({ status }) => status === 'fulfilled'))
      .finally(() => (this.freezing = undefined));
    return this.freezing;
  }

  /** With no store, nothing would ever release the snapshots that were kept for the next save. */
  private dropSavePins(): void {
    for (const { keeper, id, record } of this.computers.workers()) {
      if (!record.image) continue;
      keeper
        .repin(({ pins }) => pins.filter((pin) => !isSavePin(pin)))
        .catch((error: unknown) =>
          this.host.log.warn({ computerId: id, err: error }, 'a snapshot could not be dropped'),
        );
    }
  }
}
