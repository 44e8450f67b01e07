import { Cause } from '../../shared/api.js';
import { MIB } from '../../shared/units.js';
import type { Host } from '../host.js';
import type { Computers } from './computers.js';
import { filesInContainer } from './record.js';
import type { Worker } from './worker.js';

const LOOK_MS = 250;
const RETRY_MS = 5 * 60_000;
/** How far the host's free space may fall under its reserve before those at work are blamed. */
const SLACK_BYTES = 32 * MIB;
/** Just after the node agent starts, every computer counts as at work, since it has not yet been seen to rest. */
const OBSERVE_MS = 10_000;

/** Sees to the computers that version 0.1 made, whose files are still in their containers, until there are none. */
export class Migrations {
  private readonly failedAt = new Map<string, number>();
  private migrating = false;
  private highestBytes = 0;

  constructor(
    private readonly host: Host,
    private readonly computers: Computers,
  ) {}

  async run(signal: AbortSignal): Promise<void> {
    const { clock, log } = this.host;
    const judgeFrom = clock.monotonic() + OBSERVE_MS;
    for (; !signal.aborted; await clock.sleep(LOOK_MS, signal)) {
      const workers = [...this.computers.workers()].filter(({ record }) => filesInContainer(record));
      if (workers.length === 0) return;
      try {
        if (clock.monotonic() >= judgeFrom) this.keepReserve(workers);
        this.migrateNext(workers, signal);
      } catch (error) {
        log.warn({ err: error }, 'the computers that have no disk yet could not be checked');
      }
    }
  }

  /** Nothing limits what these write, so those at work are stopped when the host's reserve is going. */
  private keepReserve(workers: Worker[]): void {
    const { clock, diskReserveBytes } = this.host;
    const freeBytes = this.host.engineFreeBytes();
    this.highestBytes = Math.max(this.highestBytes, freeBytes);
    if (freeBytes >= Math.min(diskReserveBytes, this.highestBytes - SLACK_BYTES)) return;
    this.highestBytes = freeBytes;
    for (const worker of workers) {
      if (worker.running && !worker.boot?.memory.resting(clock.monotonic()))
        worker.askLater({ to: 'stop', cause: Cause.HOST_DISK_FULL, onlyIf: 'running without a disk' });
    }
  }

  /** One at a time, so that a start which needs its own does not share the host's disk with many. */
  private migrateNext(workers: Worker[], signal: AbortSignal): void {
    const { clock, log } = this.host;
    const next = workers.find(
      ({ record, busy }) =>
        record.state.is === 'stopped' &&
        !busy &&
        clock.monotonic() - (this.failedAt.get(record.id) ?? -Infinity) > RETRY_MS,
    );
    if (this.migrating || !next) return;
    this.migrating = true;
    next
      .ask({ to: 'ensure disk', mayStop: false, signal })
      .catch((error: unknown) => {
        this.failedAt.set(next.record.id, clock.monotonic());
        if (!signal.aborted)
          log.warn({ computerId: next.record.id, err: error }, "a computer's files stay in its container for now");
      })
      .finally(() => (this.migrating = false));
  }
}
