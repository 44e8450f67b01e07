import { Cause } from '../../shared/api.js';
import type { SetAppRequest } from '../../shared/node-protocol.js';
import type { Boots } from '../boot/boot.js';
import type { Commands } from '../boot/commands.js';
import type { Host } from '../host.js';
import type { Journal } from '../journal.js';
import type { ProcessTable } from '../processes/table.js';
import { SIGKILL } from '../boot/supervisor.js';

const FIRST_DELAY_MS = 250;
/** A start command often fails until the agent has written the app, and should work soon after it has. */
const LONGEST_DELAY_MS = 5000;
const STABLE_MS = 30_000;

/** Keeps an App's start command running while its computer runs. Times are on the computer's own clock. */
export class App {
  private wanted?: SetAppRequest;
  private launching = false;
  private launchedAt = -Infinity;
  private delayMs = 0;
  private launchedInBoot = 0;

  constructor(
    private readonly host: Host,
    private readonly journal: Journal,
    private readonly processes: ProcessTable,
    private readonly commands: Commands,
    private readonly boots: Boots,
  ) {}

  get revision(): number {
    return this.wanted?.revision ?? 0;
  }

  set(wanted: SetAppRequest): void {
    if (wanted.revision !== this.revision) this.launchedAt = -Infinity;
    this.wanted = wanted;
  }

  tick(): void {
    const { wanted, journal } = this;
    if (!wanted || this.launching) return;
    const running = this.processes.service('app');
    if (running) {
      const outdated = running.appRevision !== wanted.revision && !running.signalsSent[SIGKILL];
      if (outdated) this.boots.boot?.supervisor.signal(running, SIGKILL, Cause.REQUESTED);
      return;
    }
    const now = journal.runningMs;
    // Its failures in an earlier boot say nothing of this one.
    if (this.launchedInBoot !== journal.record.boot) this.launchedAt = -Infinity;
    if (!wanted.command || now < this.launchedAt + this.delayMs) return;
    this.delayMs = now - this.launchedAt > STABLE_MS ? FIRST_DELAY_MS : Math.min(LONGEST_DELAY_MS, 2 * this.delayMs);
    this.launchedAt = now;
    this.launchedInBoot = journal.record.boot;
    this.launching = true;
    this.commands
      .startService({ service: 'app', appRevision: wanted.revision }, wanted.command, wanted.env)
      .catch((error: unknown) =>
        this.host.log.warn({ computerId: wanted.computerId, err: error }, 'an App did not start'),
      )
      .finally(() => (this.launching = false));
  }
}
