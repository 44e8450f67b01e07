import { randomBytes } from 'node:crypto';
import { type Agent, Cause, ComputerState } from '../../shared/api.js';
import { CasuloError, hasReason } from '../../shared/errors.js';
import type { SetAppRequest } from '../../shared/node-protocol.js';
import { sizeNamed } from '../../shared/sizes.js';
import { sizeOf, termsOf } from '../agents/edit.js';
import type { Context } from '../context.js';
import type { Node, NodeLink } from '../nodes/node.js';
import type { Nodes } from '../nodes/nodes.js';
import { place, placeStopped } from '../placement/place.js';
import type { Placer } from '../placement/placer.js';
import { type AgentRow, type ComputerRow, goneAt } from '../store/rows.js';
import type { Computer } from './computer.js';
import type { Mover } from './mover.js';
import { discardedError, type Registry } from './registry.js';
import type { Reports } from './reports.js';

const PLACEMENT_ATTEMPTS = 3;
/** A discard waits no longer than this for the node's count of the computer's time. */
const LAST_TOTALS_MS = 1000;

/** What the coordinator asks of a computer's node. The caller of each holds the lock of the computer's home. */
export class Lifecycle {
  constructor(
    private readonly context: Context,
    private readonly nodes: Nodes,
    private readonly registry: Registry,
    private readonly reports: Reports,
    private readonly placer: Placer,
    private readonly mover: Mover,
    /** The settings that a computer last took. */
    private readonly agentOf: (row: ComputerRow) => Agent,
  ) {}

  /** Places and starts a new computer. It counts as busy until `unclaim` is called. */
  async create(agent: AgentRow, conversationId: string): Promise<{ computer: Computer; unclaim: () => void }> {
    const createSize = sizeOf(agent.agent);
    await this.placer.awaitRoom(createSize);
    const tried: Node[] = [];
    let node = this.placer.choose(createSize, tried);
    for (;;) {
      this.requireBelowCap(agent.agent);
      const computer = this.registry.add(this.newRow(agent, conversationId, node));
      const unclaim = computer.hold('claims');
      try {
        // Stored first, so that a crash from here on leaves no container that the database does not know.
        await this.registry.change(computer, (change) => change.update({}));
        await this.startHere(computer, agent.agent, createSize);
        return { computer, unclaim };
      } catch (error) {
        unclaim();
        await this.discard(computer, Cause.CRASHED);
        // The node has the last word on its room, and another may do better.
        if (!hasReason(error, 'NO_CAPACITY', 'NODE_UNAVAILABLE') || tried.push(node) === PLACEMENT_ATTEMPTS)
          throw error;
        try {
          node = this.placer.choose(createSize, tried);
        } catch {
          throw error;
        }
      }
    }
  }

  /** Makes it run, with a full idle timeout ahead. A stopped or swapped one moves if only another node has room. */
  async start(computer: Computer, agent?: Agent): Promise<void> {
    try {
      await this.startHere(computer, agent);
    } catch (error) {
      const swapped = computer.heldBytes !== undefined && computer.turns.size === 0;
      if (computer.row.state !== ComputerState.STOPPED && !swapped) throw error;
      await this.moveForRoom(computer, error);
      await this.startHere(computer, agent);
    }
  }

  /** Throws the refusal again, unless it was for lack of room and another node has some. */
  async moveForRoom(computer: Computer, refusal: unknown, size = computer.row.size, rule = place): Promise<void> {
    if (!hasReason(refusal, 'NO_CAPACITY')) throw refusal;
    let target: Node;
    try {
      target = this.placer.chooseTarget(computer, size, rule);
    } catch {
      throw refusal;
    }
    await this.mover.move(computer, target, size);
  }

  async hibernate(computer: Computer): Promise<void> {
    requireNotBusy(computer, 'hibernate');
    await this.ask(computer, ({ node }, computerId) => node.hibernate({ computerId, order: this.nodes.nextOrder() }));
  }

  async stopIdle(computer: Computer): Promise<void> {
    await this.ask(computer, ({ node }, computerId) => node.stopIdle({ computerId, order: this.nodes.nextOrder() }));
  }

  async setApp(computer: Computer, app: Omit<SetAppRequest, 'computerId'>): Promise<void> {
    await this.ask(computer, ({ node }, computerId) => node.setApp({ ...app, computerId }));
  }

  async resize(computer: Computer, size: string): Promise<void> {
    const [from, to] = [sizeNamed(computer.row.size), sizeNamed(size)];
    if (to.memoryBytes < from.memoryBytes || to.cpus < from.cpus) requireNotBusy(computer, 'shrink');
    const resizeHere = (): Promise<void> =>
      this.ask(computer, ({ node }, computerId) =>
        node.resize({ computerId, size, heldComputerIds: computer.node.heldIds, order: this.nodes.nextOrder() }),
      );
    try {
      await resizeHere();
    } catch (error) {
      // A move would cut off the work that is under way.
      if (computer.busy || computer.openCalls > 0) throw error;
      const toRun = computer.claims > 0 || computer.row.state !== ComputerState.STOPPED;
      await this.moveForRoom(computer, error, size, toRun ? place : placeStopped);
      await resizeHere();
    }
  }

  /** Holds even if the node is away, which then deletes the files on its return. */
  async discard(computer: Computer, cause: Cause): Promise<void> {
    if (!computer.discarded) {
      await this.updateTotals(computer);
      await this.registry.change(computer, (change) => change.discarded(cause));
    }
    if (this.nodes.answering(computer.node)) await this.orLater(computer, this.erase(computer));
  }

  async erase(computer: Computer): Promise<void> {
    const { id: computerId, explanation } = computer.row;
    if (goneAt(computer.row) !== undefined) return;
    const { node } = await this.nodes.reach(computer.node);
    await this.reports.apply(computer, await node.erase({ computerId, cause: explanation?.cause }));
    // A spare on a node that is away is deleted when that reports it.
    await this.mover.dropSpares(computer);
    await this.registry.change(computer, (change) => change.update({ erasedAt: change.at }));
  }

  /** For a computer whose node was removed. */
  async abandon(computer: Computer): Promise<void> {
    if (goneAt(computer.row) !== undefined) return;
    await this.orLater(computer, this.mover.dropSpares(computer));
    await this.registry.change(computer, (change) => {
      if (!computer.discarded) change.discarded(Cause.NODE_LOST);
      change.update({ abandonedAt: change.at });
    });
  }

  /** Has the node kill what is left of the turns that have ended. */
  async releaseTurns(computer: Computer, known?: { id: string; cause: Cause }): Promise<void> {
    const { unreleasedTurnIds, strayTurnIds } = computer;
    for (const turnId of new Set([...unreleasedTurnIds, ...strayTurnIds])) {
      if (computer.discarded) return;
      const ended = turnId === known?.id ? known : (await this.context.store.turn(turnId))?.explanation;
      const cause = ended && TURN_CAUSES.has(ended.cause) ? ended.cause : Cause.REQUESTED;
      // Only a real end earns an idle timeout, or a computer could keep itself awake.
      const keepDeadline = !unreleasedTurnIds.has(turnId);
      await this.ask(computer, ({ node }, computerId) => node.releaseTurn({ computerId, turnId, cause, keepDeadline }));
      unreleasedTurnIds.delete(turnId);
      strayTurnIds.delete(turnId);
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

  /** A discard makes the totals final, and the latest sample may be seconds old. If the node is away, that one counts. */
  private async updateTotals(computer: Computer): Promise<void> {
    const { node, row } = computer;
    if (computer.latestState !== ComputerState.RUNNING || !this.nodes.answering(node)) return;
    const asking = node.link?.node.inspect({ computerId: row.id }, { timeoutMs: LAST_TOTALS_MS });
    const report = (await asking?.catch(() => undefined))?.report;
    if (report) computer.noteTotals(report);
  }

  private requireBelowCap({ id, maxComputers }: Agent): void {
    if (!maxComputers || this.registry.countOf(id) < maxComputers) return;
    throw new CasuloError(
      'LIMIT_EXCEEDED',
      `The agent has reached its max_computers of ${maxComputers}. Discard a computer ("casulo rm"), or raise that (--max-computers).`,
    );
  }

  private async startHere(computer: Computer, agent?: Agent, createSize = ''): Promise<void> {
    if (computer.discarded) throw discardedError(computer.row);
    const terms = termsOf(agent ?? this.agentOf(computer.row));
    await this.ask(computer, ({ node }, computerId) =>
      node.start({
        computerId,
        createSize,
        terms,
        heldComputerIds: computer.node.heldIds,
        order: this.nodes.nextOrder(),
      }),
    );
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
      id: node.takeWarmId((id) => !!this.registry.find(id)) ?? `c${randomBytes(8).toString('hex')}`,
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
