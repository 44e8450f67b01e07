// What the jobs on computers have in common.
import { CasuloError } from '../../shared/errors.js';
import type { Key } from '../../shared/history.js';
import type { Agents } from '../agents/agents.js';
import type { Context } from '../context.js';
import type { Node } from '../nodes/node.js';
import type { Nodes } from '../nodes/nodes.js';
import type { Placer } from '../placement/placer.js';
import type { ObjectStore } from '../saves/object-store.js';
import type { ComputerRow, Copy } from '../store/rows.js';
import type { Tenants } from '../tenants/tenants.js';
import type { Change } from './change.js';
import type { Computer } from './computer.js';
import type { Permitter } from './permits.js';
import type { Registry } from './registry.js';

export interface Fleet {
  context: Context;
  nodes: Nodes;
  registry: Registry;
  placer: Placer;
  agents: Agents;
  tenants: Tenants;
  permits: Permitter;
  objects?: ObjectStore;
}

/** A computer's checkpoint or, with no key, the disk of a sealed one. */
export interface Origin {
  computer: Computer;
  key?: Key;
  /** What its disk held, if that is known. */
  bytes?: number;
  /** Set for a stranded copy, which is not on the computer's own node. */
  node?: Node;
}

/** The part of a computer's worker that commits. */
export interface Writer {
  readonly computer: Computer;
  change<T>(steps: (change: Change) => T): Promise<T>;
}

/** What takes a second, hidden computer, and so only `Workers` can do. */
export interface Holders {
  /** Gives a discarded computer's named checkpoints a holder: on its node, or for those that are saved, in the store. */
  rehouse(computer: Computer): Promise<Computer>;
  rehouseSaved(computer: Computer): Promise<Computer | undefined>;
  /** Keeps what a stranded copy had not saved as a named checkpoint. */
  rescue(computer: Computer, copy: Copy): Promise<void>;
}

/** `Workers` runs the job again once its computer has moved. `forRoom`: the job fails if the move does. */
export class MustMove extends CasuloError {
  constructor(
    readonly computer: Computer,
    readonly forRoom = false,
  ) {
    super('UNAVAILABLE', 'The computer is moving to another node. Try again.');
  }
}

/** The spare copies that can be dealt with now. */
export function droppableSpares({ spares = [] }: ComputerRow, nodes: Nodes): Copy[] {
  return spares.filter(({ nodeId }) => nodes.answering(nodes.get(nodeId)) || nodes.get(nodeId).row.removed);
}
