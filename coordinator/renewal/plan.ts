// Who is renewed in a round, and how many busy computers a node can therefore take.
import type { Renewal } from '../../shared/node-protocol.js';

export interface RenewalTimers {
  idleTimeoutMs: number;
  renewalIntervalMs: number;
}

/** A running computer. Times are on the monotonic clock. */
export interface Candidate {
  computerId: string;
  tenant: string;
  deadline: number;
  /** It has a BUSY turn. */
  busy: boolean;
  /** When it was last used outside any turn. */
  touchedAt: number;
}

/** Of those that have used half their time: busy ones first, then touched ones, each by nearest deadline. Tenants take turns among the touched. */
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
  return [...busy, ...inTurns(touched)].slice(0, capacity).map((each) => ({
    computerId: each.computerId,
    hibernateInMs: Math.ceil((each.busy ? now : each.touchedAt) + idleTimeoutMs - now),
  }));
}

/** Should all fall due at once, the rounds in the second half of the timeout serve them, with one round to spare. */
export function busyLimit(capacity: number, { idleTimeoutMs, renewalIntervalMs }: RenewalTimers): number {
  return capacity * (Math.floor(idleTimeoutMs / 2 / renewalIntervalMs) - 1);
}

/** For each four busy computers that a tenant has on a node, it must leave one place free for the others. */
export function busyLimitFor(limit: number, tenantsBusy: number): number {
  return limit - Math.ceil(tenantsBusy / 4);
}

function inTurns(candidates: Candidate[]): Candidate[] {
  const counts = new Map<string, number>();
  const ranked = candidates.map((each) => {
    counts.set(each.tenant, (counts.get(each.tenant) ?? 0) + 1);
    return { each, rank: counts.get(each.tenant) ?? 0 };
  });
  return ranked.sort((a, b) => a.rank - b.rank).map(({ each }) => each);
}
