import { systemClock as clock } from '../shared/clock.js';
import { CasuloError } from '../shared/errors.js';

const FIRST_DELAY_MS = 50;
const LONGEST_DELAY_MS = 1000;

/** Patience with one outage. */
export class Patience {
  private giveUpAt?: number;
  private delayMs = FIRST_DELAY_MS;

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
    this.giveUpAt ??= clock.monotonic() + this.forMs;
    if (!(error instanceof CasuloError && error.retryable) || clock.monotonic() >= this.giveUpAt) throw error;
    await clock.sleep(this.delayMs * (0.5 + Math.random() / 2), this.signal);
    this.delayMs = Math.min(LONGEST_DELAY_MS, this.delayMs * 2);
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
