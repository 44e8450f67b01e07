import type { Beginning, Report } from '../../shared/node-protocol.js';
import { Locks } from '../locks.js';
import type { AgentRow, ComputerRow } from '../store/rows.js';
import { type Computer, homeOf } from './computer.js';
import { type Claimed, type Environment, Maker } from './maker.js';
import { Mover } from './mover.js';
import { type Fleet, MustMove, type Origin, Worker } from './worker.js';

/** A job may have to wait for another job's move, then a move for a drain, then a move for room. */
const MOST_MOVES = 4;

/** The place of a conversation's computer, or of a shared one. */
export interface Home {
  existing?: Worker;
  /** Places and starts a new computer there, once any that existed is discarded. It needs no turn. */
  create: (beginning?: Beginning, environment?: Environment) => Promise<Claimed>;
  /** Makes a stopped one there instead, on the node that has the origin. */
  copy: (origin: Origin, fork: ComputerRow['fork']) => Promise<Worker>;
}

/**
 * Runs the jobs on each computer one at a time. A job that meets a move waits outside the queue, and then runs anew from
 * its beginning. So what it does before a worker's `claim`, `start` or `resize` must be safe to repeat.
 */
export class Workers {
  readonly mover: Mover;
  readonly maker: Maker;
  private readonly queues = new Locks();

  constructor(private readonly fleet: Fleet) {
    this.mover = new Mover(fleet, (computer, job) => this.run(computer, job));
    this.maker = new Maker(fleet, this.mover, this.queues, (computer) => this.workerOf(computer, false));
  }

  run<T>(computer: Computer, job: (worker: Worker) => Promise<T>): Promise<T> {
    return this.inQueue(homeOf(computer.row), (mayMove) => job(this.workerOf(computer, mayMove)));
  }

  /** `conversationId` is empty for a shared computer. */
  runAt<T>(agent: AgentRow, conversationId: string, job: (home: Home) => Promise<T>): Promise<T> {
    const home = homeOf({ agentId: agent.agent.id, conversationId });
    return this.inQueue(home, (mayMove) => {
      const computer = this.fleet.registry.atHome(home);
      const existing = computer && this.workerOf(computer, mayMove);
      return job({
        existing,
        create: (beginning, environment) => this.maker.create(agent, { conversationId }, beginning, environment),
        copy: (origin, fork) => this.maker.fork(agent, { conversationId, fork }, origin),
      });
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

  private workerOf(computer: Computer, mayMove: boolean): Worker {
    return new Worker(this.fleet, computer, (discarded) => this.rehouse(discarded), mayMove);
  }

  /** One commit gives them their new holder, so until then the discarded computer is not erased. */
  private async rehouse(computer: Computer): Promise<void> {
    const rows = [...computer.checkpoints.values()];
    const pins = rows.map(({ id }) => id);
    await this.maker.copyHidden(
      { computer },
      { purpose: 'checkpoints', agentId: computer.row.agentId },
      pins,
      (holder) =>
        holder.change((change) =>
          rows.forEach((row) => change.addCheckpoint({ ...row, holderId: change.computer.id })),
        ),
    );
  }
}
