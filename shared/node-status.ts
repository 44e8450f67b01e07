// How far a node's figures can be believed, for the command and the console.
import { Admission, type Node, NodeState } from './api.js';

/** Otherwise its memory, disk and running computers are only what it last said, or nothing. */
export function isReporting({ state, memoryBytes }: Node): boolean {
  return state === NodeState.READY && memoryBytes > 0;
}

/** Otherwise its renewal headroom is no room for anyone new. */
export function takesComputers(node: Node): boolean {
  return isReporting(node) && node.admission === Admission.OPEN && !node.lowOnDisk;
}
