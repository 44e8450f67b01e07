// Who is renewed in a round, and how many busy computers a node can therefore take.
import type { Renewal } from '../../shared/node-protocol.js';

export interface RenewalTimers {
  idleTimeoutMs: number;
  renewalIntervalMs: number;
}

/** A running computer. Times are on the monotonic clock. */
export interface Candidate {
  computerId: string;
  deadline: number;
  /** It has a BUSY turn. */
  busy: boolean;
  /** When it was last used outside any turn. */
  touchedAt: number;
}

/** Of those that have used half their time: busy ones first, then touched ones, each by nearest deadline. */
export function planRenewals(
  candidates: Candidate[],
  capacity: number,
  now: number,
  { idleTimeoutMs }: RenewalTimers,
): Renewal[] {
  const due = candidates.filter((each) => each.deadline - now <= idleTimeoutMs / 2);
  due.sort((a, b) => a.deadline - b.deadline);
  const busy = due.filter((each) => each.busy);
  // A touch that its deadline already covers has had its renewal.
  const touched = due.filter((each) => !each.busy && each.touchedAt + idleTimeoutMs > Math.max(each.deadline, now));
  return [...busy, ...touched].slice(0, capacity).map((each) => ({
    computerId: each.computerId,
    hibernateInMs: Math.ceil((each.busy ? now : each.touchedAt) + idleTimeoutMs - now),
  }));
}

/** Should all fall due at once, the rounds in the second half of the timeout serve them, with one round to spare. */
export function busyLimit(capacity: number, { idleTimeoutMs, renewalIntervalMs }: RenewalTimers): number {
  return capacity * (Math.floor(idleTimeoutMs / 2 / renewalIntervalMs) - 1);
}
