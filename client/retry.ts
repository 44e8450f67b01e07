import { systemClock as clock } from '../shared/clock.js';
import { CasuloError, hasReason } from '../shared/errors.js';

const FIRST_DELAY_MS = 50;
const LONGEST_DELAY_MS = 1000;
/** A coordinator that does not answer is given up on well within this. */
const HELD_MS = 60_000;

/** Patience with one outage. */
export class Patience {
  private giveUpAt?: number;
  private delayMs = FIRST_DELAY_MS;
  private attemptAt = clock.monotonic();

  constructor(
    private readonly forMs: number,
    private readonly signal?: AbortSignal,
  ) {}

  /** The call got through, so the next failure is a new outage. */
  reset(): void {
    this.giveUpAt = undefined;
    this.delayMs = FIRST_DELAY_MS;
  }

  /** Waits before the next attempt, or throws the error if there should be none. */
  async after(error: unknown): Promise<void> {
    // The coordinator held the call, as for a restore, and only then went away.
    if (clock.monotonic() - this.attemptAt > HELD_MS && hasReason(error, 'UNAVAILABLE', 'STANDBY')) this.reset();
    this.giveUpAt ??= clock.monotonic() + this.forMs;
    if (!(error instanceof CasuloError && error.retryable) || clock.monotonic() >= this.giveUpAt) throw error;
    await clock.sleep(this.delayMs * (0.5 + Math.random() / 2), this.signal);
    this.delayMs = Math.min(LONGEST_DELAY_MS, this.delayMs * 2);
    this.attemptAt = clock.monotonic();
  }
}

export async function retrying<T>(forMs: number, attempt: () => Promise<T>, signal?: AbortSignal): Promise<T> {
  const patience = new Patience(forMs, signal);
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      await patience.after(error);
    }
  }
}
