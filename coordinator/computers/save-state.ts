import type { Saved } from '../store/rows.js';

const FIRST_RETRY_MS = 1000;
const LONGEST_RETRY_MS = 20_000;

/** What only this coordinator's memory knows of a computer's saves. Times are on the monotonic clock. */
export class SaveState {
  /** What the save that is under way will have. */
  covers?: Saved['covers'];
  /** Why the last try failed. `ofStore`: the object store was at fault. */
  problem?: { message: string; ofStore: boolean };
  /** The highest number that one of its records has been given. */
  lastRecord = 0;
  private lastAt = -Infinity;
  /** When it was first seen to need a save, with that save's delay. */
  private wanted?: { at: number; delayMs: number };
  private retryAt = 0;
  private failures = 0;

  /** Undefined if it needs none. */
  dueAt(wait: { delayMs: number; gapMs: number } | undefined, now: number): number | undefined {
    if (!wait) return (this.wanted = this.problem = undefined);
    if (this.wanted?.delayMs !== wait.delayMs) this.wanted = { at: now, delayMs: wait.delayMs };
    return Math.max(this.wanted.at + wait.delayMs, this.lastAt + wait.gapMs, this.retryAt);
  }

  mayTry(now: number): boolean {
    return now >= this.retryAt;
  }

  succeeded(beganAt: number): void {
    this.lastAt = beganAt;
    this.problem = this.wanted = undefined;
    this.retryAt = this.failures = 0;
  }

  failed(problem: SaveState['problem'], now: number, intervalMs: number): void {
    this.problem = problem;
    this.retryAt = now + Math.min(LONGEST_RETRY_MS, intervalMs, FIRST_RETRY_MS * 2 ** this.failures++);
  }
}
