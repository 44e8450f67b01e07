import type { History, Snapshot } from '../../shared/node-protocol.js';
import type { Host } from '../host.js';
import { byWorth } from './retention.js';

const MEASURE_MS = { afterSnapshot: 500, running: 30_000 };

interface Watched {
  history(): History;
  /** Whether the disk may differ from the newest snapshot. */
  written(): Promise<boolean>;
  drop(snapshots: Snapshot[]): void;
}

/**
 * Keeps what a computer's snapshots hold within one allowance. Overwriting or deleting a file leaves its old blocks to
 * them, so that can grow at any time. Measuring can take longer than a snapshot, so nothing waits for it.
 */
export class SpaceWatch {
  private measureAt = Infinity;
  private measuring = false;
  /** The snapshots have changed since they were last measured. */
  private stale = false;

  constructor(
    private readonly host: Host,
    private readonly computerId: string,
    private readonly watched: Watched,
  ) {}

  /** Call it after each new snapshot. */
  measureSoon(): void {
    this.stale = true;
    this.measureAt = Math.min(this.measureAt, this.host.clock.monotonic() + MEASURE_MS.afterSnapshot);
  }

  tick(now: number, running: boolean): void {
    if (running) this.measureAt = Math.min(this.measureAt, now + MEASURE_MS.running);
    if (now < this.measureAt || this.measuring) return;
    this.measureAt = Infinity;
    this.measuring = true;
    this.measure()
      .catch((error: unknown) => {
        // One may have been deleted meanwhile.
        this.host.log.debug({ computerId: this.computerId, err: error }, 'snapshots not measured');
        this.stale = true;
        this.measureAt = Math.min(this.measureAt, now + MEASURE_MS.running);
      })
      .finally(() => (this.measuring = false));
  }

  private async measure(): Promise<void> {
    const { stale, watched } = this;
    this.stale = false;
    const all = byWorth(watched.history());
    if (all.every(({ pins }) => pins.length > 0) || !(stale || (await watched.written()))) return;
    const ids = all.map(({ id }) => id);
    const fitting = await this.host.snapshots.countFitting(this.computerId, ids, { urgent: false });
    const over = all.slice(fitting).filter(({ pins }) => pins.length === 0);
    if (over.length > 0) watched.drop(over);
  }
}
