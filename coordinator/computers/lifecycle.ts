import { randomBytes } from 'node:crypto';
import { Cause, ComputerState } from '../../shared/api.js';
import { CasuloError, hasReason } from '../../shared/errors.js';
import type { SetAppRequest } from '../../shared/node-protocol.js';
import { sizeNamed } from '../../shared/sizes.js';
import { sizeOf } from '../agents/edit.js';
import type { Context } from '../context.js';
import type { Node, NodeLink } from '../nodes/node.js';
import type { Nodes } from '../nodes/nodes.js';
import type { AgentRow, ComputerRow } from '../store/rows.js';
import type { Computer } from './computer.js';
import { discardedError, type Registry } from './registry.js';
import type { Reports } from './reports.js';

const PLACEMENT_ATTEMPTS = 3;

/** What the coordinator asks of a computer's node. The caller of each holds the lock of the computer's home. */
export class Lifecycle {
  constructor(
    private readonly context: Context,
    private readonly nodes: Nodes,
    private readonly registry: Registry,
    private readonly reports: Reports,
  ) {}

  /** Places and starts a new computer. It counts as busy until `unclaim` is called. */
  async create(agent: AgentRow, conversationId: string): Promise<{ computer: Computer; unclaim: () => void }> {
    await this.nodes.awaitAny();
    const createSize = sizeOf(agent.agent);
    const tried: Node[] = [];
    let node = this.nodes.choose(createSize, tried);
    for (;;) {
      const computer = this.registry.add(this.newRow(agent, conversationId, node));
      const unclaim = computer.hold('claims');
      try {
        // Stored first, so that a crash from here on leaves no container that the database does not know.
        await this.registry.change(computer, (change) => change.update({}));
        await this.start(computer, createSize);
        return { computer, unclaim };
      } catch (error) {
        unclaim();
        await this.discard(computer, Cause.CRASHED);
        // The node has the last word on its room, and another may do better.
        if (!hasReason(error, 'NO_CAPACITY', 'NODE_UNAVAILABLE') || tried.push(node) === PLACEMENT_ATTEMPTS)
          throw error;
        try {
          node = this.nodes.choose(createSize, tried);
        } catch {
          throw error;
        }
      }
    }
  }

  /** Makes it run, with a full idle timeout ahead. */
  async start(computer: Computer, createSize = ''): Promise<void> {
    await this.ask(computer, ({ node }, computerId) =>
      node.start({ computerId, createSize, heldComputerIds: computer.node.heldIds }),
    );
  }

  async hibernate(computer: Computer): Promise<void> {
    requireNotBusy(computer, 'hibernate');
    await this.ask(computer, ({ node }, computerId) => node.hibernate({ computerId }));
  }

  async stopIdle(computer: Computer): Promise<void> {
    await this.ask(computer, ({ node }, computerId) => node.stopIdle({ computerId }));
  }

  async setApp(computer: Computer, app: Omit<SetAppRequest, 'computerId'>): Promise<void> {
    await this.ask(computer, ({ node }, computerId) => node.setApp({ ...app, computerId }));
  }

  async resize(computer: Computer, size: string): Promise<void> {
    const [from, to] = [sizeNamed(computer.row.size), sizeNamed(size)];
    if (to.memoryBytes < from.memoryBytes || to.cpus < from.cpus) requireNotBusy(computer, 'shrink');
    await this.ask(computer, ({ node }, computerId) =>
      node.resize({ computerId, size, heldComputerIds: computer.node.heldIds }),
    );
  }

  /** Holds even if the node is away, which then deletes the files on its return. */
  async discard(computer: Computer, cause: Cause): Promise<void> {
    if (!computer.discarded) await this.registry.change(computer, (change) => change.discarded(cause));
    if (computer.node.ready) await this.orLater(computer, this.erase(computer));
  }

  async erase(computer: Computer): Promise<void> {
    const { id: computerId, explanation, erasedAt } = computer.row;
    if (erasedAt !== undefined) return;
    const { node } = await this.nodes.reach(computer.node);
    await this.reports.apply(computer, await node.erase({ computerId, cause: explanation?.cause }));
    await this.registry.change(computer, (change) => change.update({ erasedAt: change.at }));
  }

  /** Has the node kill what is left of the turns that have ended. */
  async releaseTurns(computer: Computer, known?: { id: string; cause: Cause }): Promise<void> {
    for (const turnId of [...computer.unreleasedTurnIds]) {
      if (computer.discarded) return;
      const ended = turnId === known?.id ? known : (await this.context.store.turn(turnId))?.explanation;
      const cause = ended && TURN_CAUSES.has(ended.cause) ? ended.cause : Cause.REQUESTED;
      await this.ask(computer, ({ node }, computerId) => node.releaseTurn({ computerId, turnId, cause }));
      computer.unreleasedTurnIds.delete(turnId);
    }
  }

  /** For a step that upkeep repeats until it succeeds. */
  async orLater(computer: Computer, step: Promise<void>): Promise<void> {
    await step.catch((error: unknown) => {
      this.context.log.warn(
        { computerId: computer.row.id, err: error },
        'a step on a node failed, and will be repeated',
      );
    });
  }

  private async ask(
    computer: Computer,
    call: (link: NodeLink, computerId: string) => Promise<Parameters<Reports['apply']>[1]>,
  ): Promise<void> {
    if (computer.discarded) throw discardedError(computer.row);
    try {
      await this.reports.apply(computer, await call(await this.nodes.reach(computer.node), computer.row.id));
    } catch (error) {
      if (hasReason(error, 'COMPUTER_DISCARDED')) await this.reports.refresh(computer);
      throw error;
    }
  }

  private newRow({ agent, revision, sizeRevision }: AgentRow, conversationId: string, node: Node): ComputerRow {
    const now = this.context.clock.now();
    return {
      id: `c${randomBytes(8).toString('hex')}`,
      position: this.context.store.nextPosition(),
      agentId: agent.id,
      conversationId,
      nodeId: node.id,
      size: sizeOf(agent),
      state: ComputerState.STARTING,
      boot: 0,
      factSequence: 0,
      eventSequence: 0,
      agentRevision: revision,
      sizeRevision,
      locale: agent.locale,
      hadTurn: false,
      createdAt: now,
      usedAt: now,
      runningSeconds: 0,
      cpuSeconds: 0,
    };
  }
}

/** The ends of a turn that are as true of the commands killed with it. The others are told REQUESTED. */
const TURN_CAUSES = new Set([Cause.CANCELLED, Cause.NO_SIGNAL, Cause.SUPERSEDED, Cause.EXPIRED, Cause.NODE_LOST]);

function requireNotBusy(computer: Computer, verb: string): void {
  if (!computer.busy) return;
  throw new CasuloError(
    'TURN_IN_PROGRESS',
    `The computer cannot ${verb} while a turn is busy on it. End the turn first.`,
  );
}
