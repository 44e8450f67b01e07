import { Cause } from '../../shared/api.js';
import type { SetAppRequest } from '../../shared/node-protocol.js';
import type { Computer } from '../computers/computer.js';
import type { Host } from '../host.js';
import { SIGKILL } from '../processes/supervisor.js';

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

  constructor(
    private readonly host: Host,
    private readonly computer: Computer,
  ) {}

  get revision(): number {
    return this.wanted?.revision ?? 0;
  }

  set(wanted: SetAppRequest): void {
    if (wanted.revision !== this.revision) this.hurry();
    this.wanted = wanted;
  }

  /** Its earlier failures no longer say anything. */
  hurry(): void {
    this.launchedAt = -Infinity;
  }

  tick(): void {
    const { wanted, computer } = this;
    if (!wanted || this.launching) return;
    const running = computer.processes.service('app');
    if (running) {
      const outdated = running.appRevision !== wanted.revision && !running.signalsSent[SIGKILL];
      if (outdated) computer.boot?.supervisor.signal(running, SIGKILL, Cause.REQUESTED);
      return;
    }
    const now = computer.journal.runningMs;
    if (!wanted.command || now < this.launchedAt + this.delayMs) return;
    this.delayMs = now - this.launchedAt > STABLE_MS ? FIRST_DELAY_MS : Math.min(LONGEST_DELAY_MS, 2 * this.delayMs);
    this.launchedAt = now;
    this.launching = true;
    computer.commands
      .startService({ service: 'app', appRevision: wanted.revision }, wanted.command, wanted.env)
      .catch((error: unknown) =>
        this.host.log.warn({ computerId: wanted.computerId, err: error }, 'an App did not start'),
      )
      .finally(() => (this.launching = false));
  }
}
