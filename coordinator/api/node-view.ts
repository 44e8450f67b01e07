import { ComputerState, type Node as NodeView, NodeState, Recovery } from '../../shared/api.js';
import { toDuration } from '../../shared/clock.js';
import type { Core } from '../core.js';
import { busyLimit } from '../renewal/plan.js';
import type { Node } from '../nodes/node.js';

/** A node as the API and the metrics show it. */
export function nodeView({ context, nodes, registry, workers }: Core, node: Node): NodeView {
  const { id, hostname = '', address = '', version = '', revokedAt, lost } = node.row;
  const { admission, problem, capacity } = node;
  const load = node.load.total;
  const now = context.clock.monotonic();
  let [computers, runningComputers, usedBytes, nearestMs] = [0, 0, 0, Infinity];
  let [checkpoints, unsavedComputers] = [0, 0];
  for (const { row, discarded, meter, busy, reported, checkpoints: named, unsavedSince } of registry.on(node)) {
    const { deadline, heldBytes } = reported;
    const running = row.state === ComputerState.RUNNING;
    computers += Number(!discarded && !row.purpose);
    runningComputers += Number(running && !row.purpose);
    checkpoints += named.size;
    unsavedComputers += Number(!!workers.saver && unsavedSince !== undefined);
    if (running || row.state === ComputerState.HIBERNATED) usedBytes += heldBytes ?? meter.usage?.memoryBytes ?? 0;
    // A deadline is unknown until the node has reported to this coordinator.
    if (busy && deadline > 0) nearestMs = Math.min(nearestMs, running ? Math.max(0, deadline - now) : 0);
  }
  const connected = nodes.answering(node) ? NodeState.READY : NodeState.SILENT;
  return {
    ...{ id, hostname, address, version, admission, problem, computers, runningComputers, usedBytes, checkpoints },
    state: revokedAt !== undefined ? NodeState.REVOKED : lost ? NodeState.LOST : connected,
    memoryBytes: capacity.memoryBytes,
    runningBytes: load.runningBytes,
    hibernatedBytes: load.evictableBytes,
    busyComputers: load.busy,
    busyLimit: busyLimit(capacity.renewalCapacity, context.timers),
    nearestBusyDeadline: nearestMs === Infinity ? undefined : toDuration(Math.round(nearestMs)),
    sizes: capacity.sizes,
    warmComputers: node.warm.size,
    diskFreeBytes: capacity.diskFreeBytes,
    lowOnDisk: capacity.lowOnDisk,
    orphans: capacity.orphans,
    recovery: workers.saver ? nodes.recoveryOf(node) : Recovery.UNSPECIFIED,
    unsavedComputers,
  };
}
