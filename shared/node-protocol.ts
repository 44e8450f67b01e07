// The private protocol between coordinator, node agents and gateways, under one import.
import { sha256 } from './tokens.js';

export * from './generated/casulo/node/v1/node.js';
export * from './generated/casulo/node/v1/report.js';
export * from './generated/casulo/node/v1/uplink.js';
export * from './generated/casulo/node/v1/gateway.js';
export * from './generated/casulo/node/v1/inside.js';
export * from './generated/casulo/node/v1/join.js';
export * from './generated/casulo/node/v1/kernel.js';
export * from './generated/casulo/node/v1/move.js';
export * from './generated/casulo/node/v1/history.js';
export * from './generated/casulo/node/v1/save.js';

/** A coordinator serves node agents of its own protocol and older ones, so coordinators are upgraded first. */
export const PROTOCOL = 2;

/** A container's label cannot change, so a warm computer has its id from the start. No node can choose another's. */
export function warmId(nodeId: string, seed: string): string {
  return `c${sha256(`${nodeId} ${seed}`).slice(0, 16)}`;
}
