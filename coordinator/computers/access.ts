import { ComputerState } from '../../shared/api.js';
import type { Clock } from '../../shared/clock.js';
import type { NodeLink } from '../nodes/node.js';
import type { Nodes } from '../nodes/nodes.js';
import type { OpenTurn } from './open-turn.js';
import type { Computer } from './computer.js';
import { type Directory, discardedError } from './registry.js';
import type { Workers } from './workers.js';

/** Lets commands and transfers into a computer: wakes it, and counts them while they last. */
export class Access {
  constructor(
    private readonly clock: Clock,
    private readonly nodes: Nodes,
    private readonly registry: Directory,
    private readonly workers: Workers,
  ) {}

  async wake(computer: Computer): Promise<NodeLink> {
    const asleep = (): boolean => computer.row.state !== ComputerState.RUNNING;
    await this.workers.bringBack(computer, { toRun: true });
    // What this call writes must not count as the last turn's.
    if (computer.checkpointDue) await this.workers.run(computer, (worker) => worker.releaseTurns());
    if (asleep() || computer.move) {
      await this.workers.run(computer, async (worker) => (asleep() || computer.move) && worker.start());
    }
    if (computer.discarded) throw discardedError(computer.row);
    const { node } = computer;
    const link = await this.nodes.reach(node);
    // A node that has just come back from a power cut may have that turn open again.
    if (computer.checkpointDue) await this.workers.run(computer, (worker) => worker.releaseTurns());
    await this.workers.ensurePermits(computer);
    if (computer.discarded) throw discardedError(computer.row);
    // A node that has just returned must not be asked to wake a computer that is being restored elsewhere.
    return computer.move?.retrieval || computer.node !== node ? this.wake(computer) : link;
  }

  /** Work within a turn signals that turn, and work outside any touches the computer, until the returned function is called. */
  hold(computer: Computer, turn?: OpenTurn): () => void {
    const release = turn ? turn.holdOpen(() => this.clock.monotonic()) : computer.hold('calls');
    let released = false;
    return () => {
      if (!released) release();
      released = true;
    };
  }

  /** A keystroke, or a message on a socket: a use that is over at once, and that nobody waits on. */
  touch(computer: Computer): void {
    computer.touch();
    if (computer.row.state === ComputerState.RUNNING || computer.hasOpenCall) return;
    // The next touch tries again.
    this.call(computer.row.id, () => Promise.resolve()).catch(() => undefined);
  }

  /** Like `call`, for one that changes files. */
  change<T>(computerId: string, step: (link: NodeLink) => Promise<T>, turn?: OpenTurn): Promise<T> {
    const work = async (link: NodeLink, computer: Computer): Promise<T> => {
      const result = await step(link);
      // One whose turn ended meanwhile is no part of that turn.
      if (!turn?.busy) await this.workers.noteChange(computer);
      return result;
    };
    return this.call(computerId, work, turn);
  }

  /** Like `call`, for what is typed into a command. If a turn is busy, it counts as that turn's. */
  input<T>(computerId: string, step: (link: NodeLink) => Promise<T>): Promise<T> {
    return this.call(computerId, async (link, computer) => {
      const { busy } = computer;
      const result = await step(link);
      if (!busy) await this.workers.noteChange(computer);
      return result;
    });
  }

  /** Runs one call that has no stream to outlast it. */
  async call<T>(
    computerId: string,
    step: (link: NodeLink, computer: Computer) => Promise<T>,
    turn?: OpenTurn,
  ): Promise<T> {
    const computer = await this.registry.usable(computerId);
    const release = this.hold(computer, turn);
    try {
      return await step(await this.wake(computer), computer);
    } finally {
      release();
    }
  }
}
