import { Cause } from '../../shared/api.js';
import { inBatches } from '../../shared/batches.js';
import type { Beginning, Report } from '../../shared/node-protocol.js';
import { Locks } from '../locks.js';
import { type AgentRef, type AgentRow, type ComputerRow, refOf } from '../store/rows.js';
import type { Want } from './absence.js';
import { type Computer, homeOf } from './computer.js';
import { type Claimed, type Environment, Maker } from './maker.js';
import { CheckpointHolders } from './holders.js';
import { Loader } from './loader.js';
import { Mover } from './mover.js';
import { Saver } from './saver.js';
import { type Fleet, MustMove, type Origin } from './fleet.js';
import { isChangeUnnoted, type Run, Worker } from './worker.js';

/** A job may have to wait for another job's move, then a move for a drain, then a move for room. */
const MOST_MOVES = 4;
const RECALLED_AT_ONCE = 256;

/** What a new computer has beside its agent's settings. */
export type Own = Pick<ComputerRow, 'credentials' | 'labels' | 'sandbox' | 'env' | 'fork'>;

/** The place of a conversation's computer, or of a shared one. */
export interface Home {
  existing?: Worker;
  /** Places and starts a new computer there, once any that existed is discarded. It needs no turn. */
  create: (beginning?: Beginning, environment?: Environment, own?: Own) => Promise<Claimed>;
  /** Makes a stopped one there instead, on the node that has the origin. */
  copy: (origin: Origin, own: Own) => Promise<Worker>;
}

/**
 * Runs the jobs on each computer one at a time. A job that meets a move waits outside the queue, and then runs anew from
 * its beginning. So what it does before a worker's `claim`, `start` or `resize` must be safe to repeat.
 */
export class Workers {
  readonly mover: Mover;
  readonly maker: Maker;
  /** Unset if there is no object store. */
  readonly saver?: Saver;
  private readonly holders: CheckpointHolders;
  private readonly queues = new Locks();

  constructor(private readonly fleet: Fleet) {
    const run: Run = (computer, job) => this.run(computer, job);
    const { objects } = fleet;
    const shelving = objects && { saver: new Saver(fleet, objects, run), loader: new Loader(fleet, objects, run) };
    this.saver = shelving?.saver;
    this.mover = new Mover(fleet, run, shelving);
    this.maker = new Maker(fleet, this.mover, this.queues, (computer) => this.workerOf(computer, false));
    this.holders = new CheckpointHolders(fleet, this.maker);
  }

  run<T>(computer: Computer, job: (worker: Worker) => Promise<T>): Promise<T> {
    return this.inQueue(homeOf(computer.row), (mayMove) => job(this.workerOf(computer, mayMove)));
  }

  /** `conversationId` is empty for a shared computer. */
  runAt<T>(agent: AgentRow, conversationId: string, job: (home: Home) => Promise<T>): Promise<T> {
    const home = homeOf({ ...refOf(agent), conversationId });
    return this.inQueue(home, async (mayMove) => {
      const computer = await this.fleet.registry.recallAt(refOf(agent), conversationId);
      const existing = computer && this.workerOf(computer, mayMove);
      return job({
        existing,
        create: (beginning, environment, own) =>
          this.maker.create(agent, { conversationId, ...own }, beginning, environment),
        copy: (origin, own) => this.maker.fork(agent, { conversationId, ...own }, origin),
      });
    });
  }

  /** Archived ones too. */
  async discardAll(agent: AgentRef): Promise<void> {
    const { registry, context } = this.fleet;
    while (registry.countOf(agent) > 0) {
      await inBatches(await context.store.dormant.some(agent, RECALLED_AT_ONCE), ({ id }) => registry.recall(id));
      await inBatches(registry.ofAgent(agent), (computer) =>
        this.run(computer, (worker) => worker.discard(Cause.REQUESTED)),
      );
    }
  }

  /** Resolves once it is on a node, if it was archived or may be restored. */
  async bringBack(computer: Computer, want?: Want): Promise<void> {
    if (computer.away) await this.run(computer, (worker) => worker.bringBack(want));
  }

  /** Call it after a change outside any turn, and before its caller is told. */
  async noteChange(computer: Computer): Promise<void> {
    if (isChangeUnnoted(this.fleet, computer)) await this.run(computer, (worker) => worker.noteChange());
  }

  /** Resolves once those that run, or are about to, have their latest permits. Upkeep sees to the rest. */
  async sendPermits(computers: Computer[]): Promise<void> {
    for (const computer of computers) computer.stir();
    const awake = computers.filter(({ runs, held }) => runs || held);
    await inBatches(awake, (computer) => this.run(computer, (worker) => worker.sendPermitsSoon(true)));
  }

  permitsOutdated(computer: Computer): boolean {
    return this.fleet.permits.outdatedIn(computer);
  }

  /** Call it before anything is run in the computer. If that has just stopped, its node starts it with these. */
  async ensurePermits(computer: Computer): Promise<void> {
    const differ = (): boolean => this.fleet.permits.differIn(computer);
    if (differ()) await this.run(computer, (worker) => worker.sendPermits(differ()));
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
    return new Worker(this.fleet, computer, this.holders, mayMove);
  }
}
