import type { Node } from '../nodes/node.js';

const FIRST_MS = 1000;
const LONGEST_MS = 5 * 60_000;

/** When a drain may next try to move a computer, on the monotonic clock, and where it has failed to. */
export class MoveRetry {
  at = 0;
  /** The latest last. */
  failedTargets: Node[] = [];
  private failures = 0;

  postpone(now: number): void {
    this.at = Math.max(this.at, now + FIRST_MS);
  }

  failed(target: Node, now: number): void {
    this.at = now + Math.min(LONGEST_MS, FIRST_MS * 2 ** this.failures++);
    this.failedTargets = [...this.failedTargets.filter((node) => node !== target), target];
  }

  hurry(): void {
    this.at = this.failures = 0;
  }

  succeeded(): void {
    this.hurry();
    this.failedTargets = [];
  }
}
