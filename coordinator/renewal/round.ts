import type { Node } from '../nodes/node.js';
import { type Candidate, planRenewals, type RenewalTimers } from './plan.js';

/** Runs the node's round if it is due. The deadlines move here only once the node reports them. */
export function renewIfDue(node: Node, running: () => Candidate[], now: number, timers: RenewalTimers): void {
  if (!node.session?.synced || now < node.nextRoundAt) return;
  // A late round does not delay the next, and missed ones are not made up for.
  const onSchedule = node.nextRoundAt + timers.renewalIntervalMs;
  node.nextRoundAt = onSchedule > now ? onSchedule : now + timers.renewalIntervalMs;
  node.session.renew(planRenewals(running(), node.capacity.renewalCapacity, now, timers));
}
