import { hasReason } from '../../shared/errors.js';

const PINGS_PER_TIMEOUT = 2;
/** The most that one tick counts for, so that neither hibernation nor this process's own stall is held against a guest. */
const LONGEST_TICK_MS = 400;
const BROKEN_ANSWERS = 5;

/** Decides when a guest is as good as dead: a call goes unanswered for too long, or calls keep failing. */
export class Watchdog {
  private nowMs = 0;
  private lastTickAt?: number;
  private pingedMs = 0;
  private broken = 0;
  /** Oldest first. */
  private readonly unanswered = new Set<{ sinceMs: number }>();

  constructor(
    private readonly timeoutMs: number,
    private readonly ping: () => Promise<unknown>,
  ) {}

  get givenUp(): boolean {
    const [oldest] = this.unanswered;
    return this.broken >= BROKEN_ANSWERS || this.nowMs - (oldest?.sinceMs ?? this.nowMs) > this.timeoutMs;
  }

  tick(monotonic: number): void {
    this.nowMs += Math.min(LONGEST_TICK_MS, monotonic - (this.lastTickAt ?? monotonic));
    this.lastTickAt = monotonic;
    if (this.nowMs - this.pingedMs < this.timeoutMs / PINGS_PER_TIMEOUT) return;
    this.pingedMs = this.nowMs;
    const before = this.broken;
    // An answer to a ping does not make up for broken answers to real calls.
    this.expect(this.ping()).then(
      () => (this.broken = before),
      () => undefined,
    );
  }

  /** For a call that a healthy guest answers at once. */
  async expect<T>(answer: Promise<T>): Promise<T> {
    const call = { sinceMs: this.nowMs };
    this.unanswered.add(call);
    try {
      const value = await answer;
      this.broken = 0;
      return value;
    } catch (error) {
      if (hasReason(error, 'UNAVAILABLE')) this.broken++;
      throw error;
    } finally {
      this.unanswered.delete(call);
    }
  }
}
