import { ComputerState } from '../../shared/api.js';
import type { Node } from '../nodes/node.js';
import { planRenewals, type RenewalTimers } from './plan.js';

/** Runs the node's round if it is due. The deadlines move here only once the node reports them. */
export function renewIfDue(node: Node, now: number, timers: RenewalTimers): void {
  if (!node.session?.synced || now < node.nextRoundAt) return;
  // A late round does not delay the next, and missed ones are not made up for.
  const onSchedule = node.nextRoundAt + timers.renewalIntervalMs;
  node.nextRoundAt = onSchedule > now ? onSchedule : now + timers.renewalIntervalMs;
  const candidates = [...node.computers]
    .filter((computer) => computer.latestState === ComputerState.RUNNING)
    .map(({ row, deadline, busy, openCalls, touchedAt }) => ({
      computerId: row.id,
      deadline,
      busy,
      touchedAt: openCalls > 0 ? now : touchedAt,
    }));
  node.session.renew(planRenewals(candidates, node.capacity.renewalCapacity, now, timers));
}
