import { ComputerState } from '../../shared/api.js';
import type { Clock } from '../../shared/clock.js';
import type { NodeLink } from '../nodes/node.js';
import type { Nodes } from '../nodes/nodes.js';
import type { OpenTurn } from '../turns/open-turn.js';
import type { Computer } from './computer.js';
import type { Lifecycle } from './lifecycle.js';
import { discardedError, type Registry } from './registry.js';

/** Lets commands and transfers into a computer: wakes it, and counts them while they last. */
export class Access {
  constructor(
    private readonly clock: Clock,
    private readonly nodes: Nodes,
    private readonly registry: Registry,
    private readonly lifecycle: Lifecycle,
  ) {}

  async wake(computer: Computer): Promise<NodeLink> {
    const asleep = (): boolean => computer.row.state !== ComputerState.RUNNING;
    if (asleep() || computer.moving)
      await this.registry.locked(computer, async () => asleep() && this.lifecycle.start(computer));
    const link = await this.nodes.reach(computer.node);
    if (computer.discarded) throw discardedError(computer.row);
    return link;
  }

  /** Work within a turn signals that turn, and work outside any touches the computer, until the returned function is called. */
  hold(computer: Computer, turn?: OpenTurn): () => void {
    if (turn) {
      turn.streams++;
      return once(() => {
        turn.streams--;
        turn.signal(this.clock.monotonic());
      });
    }
    const release = computer.hold('openCalls');
    return once(() => {
      this.noteUse(computer);
      release();
    });
  }

  /** A keystroke, or a message on a socket: a use that is over at once, and that nobody waits on. */
  touch(computer: Computer): void {
    this.noteUse(computer);
    if (computer.row.state === ComputerState.RUNNING || computer.openCalls > 0) return;
    // The next touch tries again.
    this.call(computer.row.id, () => Promise.resolve()).catch(() => undefined);
  }

  private noteUse(computer: Computer): void {
    computer.touchedAt = this.clock.monotonic();
    computer.usedAt = this.clock.now();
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

function once(step: () => void): () => void {
  let done = false;
  return () => {
    if (!done) step();
    done = true;
  };
}
