import { Cause } from '../../shared/api.js';
import { IMAGE_EVENT } from '../engine/engine.js';
import type { Host } from '../host.js';
import type { Computers } from './computers.js';
import type { Fence } from './fence.js';
import { Migrations } from './migrations.js';

/** While this many computers are booting, a warm one would only take CPU from them. */
const CROWD = 4;
const TICK_MS = 50;
const AUDIT_MS = 15_000;
const RECONNECT_MS = 500;
const SWAP_MS = 500;

/** Keeps deadlines and samples going, and the records true to the engine, with or without a coordinator. */
export class Upkeep {
  constructor(
    private readonly host: Host,
    private readonly computers: Computers,
    private readonly fence: Fence,
    private readonly stopping: AbortController,
  ) {}

  /** Resolves once the computers from before a restart have been adopted. */
  async start(): Promise<void> {
    const { clock } = this.host;
    for (const worker of [...this.computers.workers()]) {
      // One that is to be erased too, since nothing could thaw its disk afterwards.
      await worker.recover();
      if (worker.record.state.is === 'abandoned') await this.computers.erase(worker.id, Cause.CRASHED);
    }
    await this.audit();
    const timers = [clock.every(TICK_MS, () => this.tick()), clock.every(AUDIT_MS, () => this.auditInBackground())];
    this.stopping.signal.addEventListener('abort', () => timers.forEach((stop) => stop()));
    void this.followEvents();
    void this.keepSwappingOut();
    void new Migrations(this.host, this.computers).run(this.stopping.signal);
  }

  /** Lets go of the computers, and leaves them as they are. */
  async stop(): Promise<void> {
    this.stopping.abort();
    await this.computers.warm.dropAll();
    for (const worker of this.computers.workers()) await worker.letGo();
  }

  /** One at a time, so that the swap device stays free for those that wake. */
  private async keepSwappingOut(): Promise<void> {
    const { signal } = this.stopping;
    const { clock, log } = this.host;
    for (; !signal.aborted; await clock.sleep(SWAP_MS, signal)) {
      for (const worker of this.computers.workers()) {
        const { state, id } = worker.record;
        if (state.is !== 'hibernated' || !state.idle || state.heldBytes !== undefined || signal.aborted) continue;
        if (this.host.swapFreeBytes() <= (worker.boot?.memory.usage?.memoryBytes ?? 0)) continue;
        await worker
          .swapOut()
          .catch((error: unknown) => log.warn({ computerId: id, err: error }, 'swapping out failed'));
      }
    }
  }

  private tick(): void {
    const now = this.host.clock.monotonic();
    this.fence.tick();
    const { warm, room } = this.computers;
    const booting = [...this.computers.workers()].filter(({ record }) => record.state.is === 'booting');
    try {
      if (booting.length < CROWD) warm.tick(room);
    } catch (error) {
      this.host.log.error({ err: error }, 'the warm computers could not be checked');
    }
    for (const computer of this.computers.all()) {
      try {
        computer.tick(now);
      } catch (error) {
        this.host.log.error({ computerId: computer.id, err: error }, 'sampling failed');
      }
    }
  }

  /** Events make it prompt. Docker may drop them, so the audit makes it sure. */
  private async followEvents(): Promise<void> {
    const { signal } = this.stopping;
    let complained = false;
    while (!signal.aborted) {
      try {
        const events = await this.host.engine.events(signal);
        complained = false;
        this.auditInBackground();
        for await (const { computerId, action } of events) {
          if (action === IMAGE_EVENT) this.auditInBackground();
          else this.computers.find(computerId)?.worker.onEngineEvent(action);
        }
      } catch (error) {
        if (!signal.aborted && !complained) this.host.log.warn({ err: error }, 'lost the Docker engine');
        complained = true;
      }
      await this.host.clock.sleep(RECONNECT_MS, signal);
    }
  }

  private auditInBackground(): void {
    this.audit().catch((error: unknown) => {
      if (!this.stopping.signal.aborted) this.host.log.warn({ err: error }, 'audit failed');
    });
  }

  private async audit(): Promise<void> {
    const { engine, disks, log } = this.host;
    const [{ sizes, version }, containers] = await Promise.all([disks.sizes(), engine.list()]);
    if (this.stopping.signal.aborted) return;
    this.computers.room.sizes = sizes;
    this.computers.warm.noteImages(version);
    const checks = [...this.computers.workers()].map(async (worker) => {
      const { id, state } = worker.record;
      if (state.is === 'abandoned') await this.computers.erase(id, Cause.CRASHED);
      else await worker.audit(containers.get(id)?.state);
    });
    for (const result of await Promise.allSettled(checks)) {
      if (result.status === 'rejected') log.warn({ err: result.reason }, 'a computer could not be audited');
    }
    for (const [id, { disposable }] of containers) {
      // Such as a creation that Docker finished after the node agent had given it up.
      if (disposable && !this.computers.find(id) && !this.computers.warm.has(id)) await engine.remove(id);
    }
    disks.collectImages().catch((error: unknown) => log.warn({ err: error }, 'an unused image could not be deleted'));
  }
}
