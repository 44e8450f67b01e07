import { randomUUID } from 'node:crypto';
import { Cause, type CheckpointRef, ComputerState, type RestoreCheckpointRequest } from '../../shared/api.js';
import { CasuloError, hasReason, quoted } from '../../shared/errors.js';
import { sha256 } from '../../shared/tokens.js';
import type { Agents } from '../agents/agents.js';
import type { Computer } from '../computers/computer.js';
import type { Directory } from '../computers/registry.js';
import type { Origin } from '../computers/fleet.js';
import type { Worker } from '../computers/worker.js';
import type { Own, Workers } from '../computers/workers.js';
import type { Placer } from '../placement/placer.js';
import type { AgentRef, RestoreRow } from '../store/rows.js';
import { asMoved, type Finder, type Found } from './finder.js';

type Request = Omit<RestoreCheckpointRequest, 'checkpoint'> & { tenant: string; checkpoint: CheckpointRef };

export interface Restored {
  computer: Computer;
  /** Unset if the conversation had no computer. */
  restore?: RestoreRow;
}

/**
 * Gives a conversation a checkpoint's files. Every copy is made on the node that has the checkpoint, where it takes no
 * time and no room. A move then takes it to another node, if need be.
 */
export class Restores {
  constructor(
    private readonly agents: Agents,
    private readonly registry: Directory,
    private readonly workers: Workers,
    private readonly placer: Placer,
    private readonly finder: Finder,
  ) {}

  async restore(request: Request): Promise<Restored> {
    const { found, ref, conversationId } = await this.resolve(request);
    const { checkpoint, requestId } = request;
    const computer = await this.registry.recallAt(ref, conversationId);
    if (!computer || computer.row.state === ComputerState.STARTING || isForkBy(computer, requestId))
      return { computer: await this.fork(request) };

    const id = `${computer.row.id}-${sha256(requestId || randomUUID()).slice(0, 16)}`;
    const done = (): RestoreRow | undefined => computer.row.restores?.find((each) => each.id === id);
    const rewind = (origin: Origin): Promise<void> =>
      this.workers.run(computer, async (worker) => {
        if (!done()) await worker.history.rewind(origin, id, checkpoint);
      });
    if (!done()) {
      computer.requireNotBusy('go back to a checkpoint');
      await this.workers.bringBack(computer);
      if (computer.node.ready && !computer.node.capacity.ownDisks)
        throw new CasuloError(
          'UNSUPPORTED',
          `The node ${computer.node.id} runs a node agent from before checkpoints. Upgrade it.`,
        );
      const origin = await found.locate();
      if (origin.computer.node === computer.node) await rewind(origin);
      else {
        const purpose = { purpose: 'transfer', ...ref } as const;
        await this.workers.maker.withCopyOn(computer.node, origin, purpose, (copy) =>
          rewind({ computer: copy, bytes: origin.bytes }),
        );
      }
    }
    return { computer, restore: done() };
  }

  async fork(request: Request, own?: Own): Promise<Computer> {
    const { found, ref, conversationId } = await this.resolve(request);
    const { checkpoint, requestId } = request;
    const earlier = await this.registry.recallAt(ref, conversationId);
    if (earlier && earlier.row.state !== ComputerState.STARTING) return repeatOf(earlier, requestId);
    // Before the new conversation's queue is entered, since this may wait in the source's.
    const origin = await found.locate();
    const computer = await this.agents.using(ref, (agent) => {
      if (agent.agent.sharedEnvironment) throw sharedError();
      return this.workers.runAt(agent, conversationId, async ({ existing, copy }) => {
        if (existing && existing.computer.row.state !== ComputerState.STARTING)
          return repeatOf(existing.computer, requestId);
        await existing?.discard(Cause.REQUESTED);
        const worker = await copy(origin, { ...own, fork: { checkpoint, requestId } }).catch((error: unknown) => {
          throw asMoved(error);
        });
        await this.moveIfNoRoom(worker);
        return worker.computer;
      });
    });
    // If the move fails, the fork is whole where it is, and its first turn tries again.
    await this.workers.mover.finish(computer);
    return computer;
  }

  private async resolve(request: Request): Promise<{ found: Found; ref: AgentRef; conversationId: string }> {
    const found = await this.finder.find(request.tenant, request.checkpoint);
    const ref = { tenant: request.tenant, agentId: request.agentId || found.agentId };
    const conversationId = request.conversationId || found.conversationId;
    if (this.agents.get(ref).agent.sharedEnvironment) throw sharedError();
    if (!conversationId) {
      const message = 'The checkpoint is of a shared environment, so conversation_id must say where it is to go.';
      throw new CasuloError('INVALID_ARGUMENT', message);
    }
    return { found, ref, conversationId };
  }

  private async moveIfNoRoom(worker: Worker): Promise<void> {
    const { node, row } = worker.computer;
    if (this.placer.fits(node, row.size)) return;
    try {
      await worker.beginMove(this.placer.chooseTarget(node, [], row.size));
    } catch (error) {
      if (!hasReason(error, 'NO_CAPACITY')) throw error;
    }
  }
}

function isForkBy({ row }: Computer, requestId: string): boolean {
  return !!requestId && row.fork?.requestId === requestId;
}

function repeatOf(computer: Computer, requestId: string): Computer {
  if (isForkBy(computer, requestId)) return computer;
  throw new CasuloError(
    'CONVERSATION_EXISTS',
    `The conversation ${quoted(computer.row.conversationId)} has a computer already. Choose another id, or restore the checkpoint into that one.`,
  );
}

function sharedError(): CasuloError {
  return new CasuloError(
    'SHARED_ENVIRONMENT',
    "The agent's conversations share one computer, so its files cannot be put back or forked for one of them. Start a conversation of another agent from a named checkpoint instead.",
  );
}
