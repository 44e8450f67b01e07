import { randomBytes } from 'node:crypto';
import { Cause, ComputerState } from '../../shared/api.js';
import { CasuloError, hasReason } from '../../shared/errors.js';
import type { Report } from '../../shared/node-protocol.js';
import { sizeOf } from '../agents/edit.js';
import { Locks } from '../locks.js';
import type { Node } from '../nodes/node.js';
import type { AgentRow, ComputerRow } from '../store/rows.js';
import { type Computer, homeOf } from './computer.js';
import { Mover } from './mover.js';
import { type Fleet, MustMove, Worker } from './worker.js';

const PLACEMENT_ATTEMPTS = 3;
/** A job may have to wait for another job's move, then a move for a drain, then a move for room. */
const MOST_MOVES = 4;

/** It counts as busy until `unclaim` is called. */
export interface Claimed {
  worker: Worker;
  unclaim: () => void;
}

/** The place of a conversation's computer, or of a shared one. */
export interface Home {
  existing?: Worker;
  /** Places and starts a new computer there, once any that existed is discarded. It needs no turn. */
  create: () => Promise<Claimed>;
}

/**
 * Runs the jobs on each computer one at a time. A job that meets a move waits outside the queue, and then runs anew from
 * its beginning. So what it does before a worker's `claim`, `start` or `resize` must be safe to repeat.
 */
export class Workers {
  readonly mover: Mover;
  private readonly queues = new Locks();

  constructor(private readonly fleet: Fleet) {
    this.mover = new Mover(fleet, (computer, job) => this.run(computer, job));
  }

  run<T>(computer: Computer, job: (worker: Worker) => Promise<T>): Promise<T> {
    return this.inQueue(homeOf(computer.row), (mayMove) => job(new Worker(this.fleet, computer, mayMove)));
  }

  /** `conversationId` is empty for a shared computer. */
  runAt<T>(agent: AgentRow, conversationId: string, job: (home: Home) => Promise<T>): Promise<T> {
    const home = homeOf({ agentId: agent.agent.id, conversationId });
    return this.inQueue(home, (mayMove) => {
      const computer = this.fleet.registry.atHome(home);
      const existing = computer && new Worker(this.fleet, computer, mayMove);
      return job({ existing, create: () => this.create(agent, conversationId) });
    });
  }

  /** The deadline in a report counts from now, however long its queue is. */
  receive(computer: Computer, report: Report): Promise<void> {
    computer.hear(report);
    return this.run(computer, (worker) => worker.applyReport(report));
  }

  private async inQueue<T>(home: string, job: (mayMove: boolean) => Promise<T>): Promise<T> {
    for (let moves = 0, mayMove = true; ; moves++) {
      try {
        return await this.queues.exclusive(home, () => job(mayMove));
      } catch (error) {
        if (!(error instanceof MustMove) || moves === MOST_MOVES) throw error;
        const failure = await this.mover.finish(error.computer);
        if (failure && error.forRoom) throw failure;
        mayMove &&= !error.forRoom;
      }
    }
  }

  private async create(agentRow: AgentRow, conversationId: string): Promise<Claimed> {
    const { placer, registry } = this.fleet;
    const { agent } = agentRow;
    const size = sizeOf(agent);
    await placer.awaitRoom(size);
    const tried: Node[] = [];
    let node = placer.choose(size, tried);
    for (;;) {
      if (agent.maxComputers && registry.countOf(agent.id) >= agent.maxComputers) {
        throw new CasuloError(
          'LIMIT_EXCEEDED',
          `The agent has reached its max_computers of ${agent.maxComputers}. Discard a computer ("casulo rm"), or raise that (--max-computers).`,
        );
      }
      const worker = new Worker(this.fleet, registry.add(this.newRow(agentRow, conversationId, node)), false);
      const unclaim = worker.computer.hold('claims');
      try {
        // Stored first, so that a crash from here on leaves no container that the database does not know.
        await worker.change((change) => change.update({}));
        await worker.start(agent, size);
        return { worker, unclaim };
      } catch (error) {
        unclaim();
        await worker.discard(Cause.CRASHED);
        // A node may refuse although it seemed to have room, so another one is tried.
        if (!hasReason(error, 'NO_CAPACITY', 'NODE_UNAVAILABLE') || tried.push(node) === PLACEMENT_ATTEMPTS)
          throw error;
        try {
          node = placer.choose(size, tried);
        } catch {
          throw error;
        }
      }
    }
  }

  private newRow({ agent, revision, sizeRevision }: AgentRow, conversationId: string, node: Node): ComputerRow {
    const { context, registry } = this.fleet;
    const now = context.clock.now();
    return {
      id: node.takeWarmId((id) => !!registry.find(id)) ?? `c${randomBytes(8).toString('hex')}`,
      position: context.store.nextPosition(),
      ...{ agentId: agent.id, conversationId, nodeId: node.id, size: sizeOf(agent), locale: agent.locale },
      ...{ agentRevision: revision, sizeRevision, state: ComputerState.STARTING, createdAt: now, usedAt: now },
      ...{ boot: 0, factSequence: 0, eventSequence: 0, hadTurn: false, runningSeconds: 0, cpuSeconds: 0 },
    };
  }
}
