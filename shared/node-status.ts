// How far a node's figures can be believed, for the command and the console.
import { Admission, type Node, NodeState } from './api.js';

/** If false, the node's figures for memory, disk and running computers are stale or missing. */
export function isReporting({ state, memoryBytes }: Node): boolean {
  return state === NodeState.READY && memoryBytes > 0;
}

/** If false, no new computer is placed on the node, whatever its renewal headroom. */
export function takesComputers(node: Node): boolean {
  return isReporting(node) && node.admission === Admission.OPEN && !node.lowOnDisk;
}
