import { Cause, ComputerState } from '../../shared/api.js';
import type { Report } from '../../shared/node-protocol.js';
import type { Context } from '../context.js';
import type { Node } from '../nodes/node.js';
import type { Directory } from './registry.js';
import type { Workers } from './workers.js';

/** For a reported copy that is not the live computer. Deletes it only if the database says so, or if it is empty. */
export async function dropIfSpare(
  { context: { store, log }, registry, workers }: { context: Context; registry: Directory; workers: Workers },
  node: Node,
  { computerId, copyId, state }: Report,
): Promise<void> {
  // A deletion that is under way may have come before the copy did, so its outcome is awaited.
  const computer = registry.find(computerId);
  if (computer) await workers.run(computer, () => Promise.resolve());
  const live = registry.find(computerId)?.row;
  const row = live ?? (await store.computer(computerId));
  const isHere = (copy: { nodeId: string; copyId?: string }): boolean =>
    copy.nodeId === node.id && (copy.copyId ?? '') === copyId;
  const known = row && [row, ...(row.move?.copyId ? [row.move] : []), ...(row.spares ?? [])].some(isHere);
  // A move will make it the computer, or has. Otherwise upkeep deletes it.
  if (known && live) return;
  // The node in the database lost the computer, so this spare may be the only copy left.
  const last = row?.explanation?.cause === Cause.CRASHED && !isHere(row);
  // A Copy that came late has made it again on the node that it has moved from.
  const madeAgain = !copyId && !!row?.copyId && !!(row.fork ?? row.purpose);
  if (
    ((known || madeAgain) && !last) ||
    state === ComputerState.DISCARDED ||
    (state === ComputerState.STARTING && copyId)
  ) {
    // To a coordinator that was replaced, its successor's moves look like strays.
    await store.confirm();
    await node.link?.moves.dropCopy({ computerId, copyId });
  } else {
    log.warn({ nodeId: node.id, computerId }, 'the node has a computer that the database lacks');
  }
}
