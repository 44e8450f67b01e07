import { type Agent, Cause, ComputerState } from '../../shared/api.js';
import { CasuloError, hasReason } from '../../shared/errors.js';
import { FactKind, type Report } from '../../shared/node-protocol.js';
import { sizeNamed } from '../../shared/sizes.js';
import type { Agents } from '../agents/agents.js';
import { termsOf } from '../agents/edit.js';
import type { Context } from '../context.js';
import type { Node, NodeLink } from '../nodes/node.js';
import type { Nodes } from '../nodes/nodes.js';
import { place, placeStopped } from '../placement/place.js';
import type { Placer } from '../placement/placer.js';
import { type ComputerRow, type Copy, goneAt } from '../store/rows.js';
import { Change } from './change.js';
import type { Computer } from './computer.js';
import { applyReport } from './facts.js';
import { discardedError, type Registry } from './registry.js';

/** A discard waits no longer than this for the node's count of the computer's time. */
const LAST_TOTALS_MS = 1000;
/** Commands that are killed with their turn get its cause if it is one of these, and REQUESTED otherwise. */
const TURN_CAUSES = new Set([Cause.CANCELLED, Cause.NO_SIGNAL, Cause.SUPERSEDED, Cause.EXPIRED, Cause.NODE_LOST]);

export interface Fleet {
  context: Context;
  nodes: Nodes;
  registry: Registry;
  placer: Placer;
  agents: Agents;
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

/** The only writer of a computer and its turns. `Workers` lends it to one job at a time, so to have it is to hold the lock. */
export class Worker {
  constructor(
    private readonly fleet: Fleet,
    readonly computer: Computer,
    /** False once the job has had one move for room. */
    private readonly mayMove = true,
  ) {}

  get nodeAnswers(): boolean {
    return this.fleet.nodes.answering(this.computer.node);
  }

  /** Commits what the steps do to a draft, with its events, if they do anything. */
  async change<T>(steps: (change: Change) => T): Promise<T> {
    const { computer } = this;
    const before = computer.current;
    const openTurns = [...computer.turns.values()].map((turn) => turn.row);
    const change = new Change(before, openTurns, this.fleet.context.clock.now(), (id) => computer.peakDuring(id));
    const result = steps(change);
    if (change.computer !== before || change.turnStates.length > 0) await this.fleet.registry.commit(computer, change);
    return result;
  }

  /** Commits what its node has said, on its stream or in answer to a call. */
  async applyReport(report: Report): Promise<void> {
    const { computer } = this;
    // The computer may have moved while the report waited.
    if (computer.discarded || report.copyId !== computer.copyId) return;
    await this.change((change) => applyReport(change, report, this.fleet.context.timers.idleTimeoutMs));
    const pausing = report.facts.filter((fact) => fact.kind === FactKind.PAUSE_ASKED).map((fact) => fact.turnId);
    for (const turnId of [...report.workingTurnIds, ...pausing])
      if (!computer.turns.has(turnId)) computer.unreleasedTurns.stray.add(turnId);
  }

  /** Asks the node now. One that it no longer has is discarded. */
  async refresh(): Promise<void> {
    if (this.computer.discarded) return;
    if (!(await this.call(({ node }, computerId) => node.inspect({ computerId }))))
      await this.change((change) => change.discarded(Cause.CRASHED));
  }

  /** Counts it among its node's busy computers, to run at this size. Returns the function that undoes that. */
  async claim(size?: string): Promise<() => void> {
    const { computer } = this;
    this.awaitMove();
    await this.fleet.nodes.reach(computer.node);
    try {
      if (!computer.busy) this.fleet.placer.requireRenewalRoom(computer.node);
    } catch (error) {
      if (computer.row.state !== ComputerState.STOPPED) throw error;
      await this.moveForRoom(error, size);
    }
    return computer.hold('claims');
  }

  /** Makes it run, with a full idle timeout ahead. A stopped or swapped one moves if only another node has room. */
  async start(agent?: Agent, createSize = ''): Promise<void> {
    const { computer } = this;
    this.awaitMove();
    try {
      await this.order(({ node }, request) =>
        node.start({
          ...request,
          createSize,
          terms: termsOf(agent ?? this.fleet.agents.of(computer.row)),
          heldComputerIds: computer.node.load.heldIds,
        }),
      );
    } catch (error) {
      const swapped = computer.reported.heldBytes !== undefined && computer.turns.size === 0;
      if (computer.row.state !== ComputerState.STOPPED && !swapped) throw error;
      await this.moveForRoom(error);
    }
  }

  async hibernate(): Promise<void> {
    this.requireNotBusy('hibernate');
    await this.order(({ node }, request) => node.hibernate(request));
  }

  stopIdle(): Promise<void> {
    return this.order(({ node }, request) => node.stopIdle(request));
  }

  /** Stops it, and keeps it stopped while a move copies its files. */
  seal(): Promise<void> {
    return this.order(({ moves }, request) => moves.seal(request));
  }

  setApp(): Promise<void> {
    const app = this.fleet.agents.appOf(this.computer.row);
    return this.ask(({ node }, computerId) => node.setApp({ ...app, computerId }));
  }

  async answerPause(pauseId: string, payload: Uint8Array): Promise<void> {
    const { node } = await this.fleet.nodes.reach(this.computer.node);
    await node.answerPause({ computerId: this.computer.row.id, pauseId, payload });
  }

  async resize(size: string): Promise<void> {
    const { computer } = this;
    const [from, to] = [sizeNamed(computer.row.size), sizeNamed(size)];
    if (to.memoryBytes < from.memoryBytes || to.cpus < from.cpus) this.requireNotBusy('shrink');
    this.awaitMove();
    try {
      await this.order(({ node }, request) =>
        node.resize({ ...request, size, heldComputerIds: computer.node.load.heldIds }),
      );
    } catch (error) {
      // A move would cut off the work that is under way.
      if (computer.busy || computer.hasOpenCall) throw error;
      const staysStopped = computer.row.state === ComputerState.STOPPED && !computer.claimed;
      await this.moveForRoom(error, size, staysStopped ? placeStopped : place);
    }
  }

  /** Has the node kill what is left of the turns that have ended. */
  async releaseTurns(known?: { id: string; cause: Cause }): Promise<void> {
    const { ended, stray } = this.computer.unreleasedTurns;
    for (const turnId of new Set([...ended, ...stray])) {
      // A move takes the turns' commands along, so they are released where it arrives.
      if (this.computer.discarded || this.computer.move?.copyId) return;
      const end = turnId === known?.id ? known : (await this.fleet.context.store.turn(turnId))?.explanation;
      const cause = end && TURN_CAUSES.has(end.cause) ? end.cause : Cause.REQUESTED;
      // Only the end of a real turn renews the computer. Otherwise it could keep itself awake with made-up turns.
      const keepDeadline = !ended.has(turnId);
      await this.ask(({ node }, computerId) => node.releaseTurn({ computerId, turnId, cause, keepDeadline }));
      ended.delete(turnId);
      stray.delete(turnId);
    }
  }

  /** Works even if the node is away. The node then deletes the files when it returns. */
  async discard(cause: Cause): Promise<void> {
    if (!this.computer.discarded) {
      await this.updateTotals();
      await this.change((change) => change.discarded(cause));
    }
    if (this.nodeAnswers) await this.orLater(this.erase());
  }

  async erase(): Promise<void> {
    const { row } = this.computer;
    if (goneAt(row) !== undefined) return;
    await this.call(({ node }, computerId) => node.erase({ computerId, cause: row.explanation?.cause }));
    // A spare on a node that is away is deleted when that reports it.
    await this.dropSpares();
    await this.change((change) => change.update({ erasedAt: change.at }));
  }

  /** For a computer whose node was removed. */
  async abandon(): Promise<void> {
    if (goneAt(this.computer.row) !== undefined) return;
    await this.change((change) => change.moveCutShort());
    await this.orLater(this.dropSpares());
    await this.change((change) => {
      if (!this.computer.discarded) change.discarded(Cause.NODE_LOST);
      change.update({ abandonedAt: change.at });
    });
  }

  async dropSpares(): Promise<void> {
    const { computer } = this;
    const { nodes } = this.fleet;
    if (droppableSpares(computer.row, nodes).length === 0) return;
    // After the database was restored from a backup, the spare may be the only copy that is left.
    await this.refresh();
    const vanished = computer.discarded && computer.row.explanation?.cause === Cause.CRASHED;
    for (const spare of droppableSpares(computer.row, nodes)) {
      const node = nodes.get(spare.nodeId);
      if (!node.row.removed && !vanished)
        await (await nodes.reach(node)).moves.dropCopy({ computerId: computer.row.id, copyId: spare.copyId });
      const spares = computer.row.spares?.filter(({ copyId }) => copyId !== spare.copyId);
      await this.change((change) => change.update({ spares }));
    }
  }

  /** Stores a move, which the mover then carries out. `runSize`: it is to run on arrival. */
  async beginMove(target: Node, runSize?: string): Promise<void> {
    const { computer } = this;
    const move = { nodeId: target.id, runSize, forTurn: computer.claimed };
    computer.proposeMove(move);
    await this.change((change) => change.update({ move })).finally(() => computer.proposeMove(undefined));
  }

  /** If a move is under way, throws so that the job runs again after it. */
  awaitMove(): void {
    if (this.computer.move) throw new MustMove(this.computer);
  }

  /** For a step that upkeep repeats until it succeeds. */
  async orLater(step: Promise<void>): Promise<void> {
    await step.catch((error: unknown) => {
      const fields = { computerId: this.computer.row.id, err: error };
      this.fleet.context.log.warn(fields, 'a step on a node failed, and will be repeated');
    });
  }

  /** Throws the refusal again, unless it was for lack of room and another node has some. */
  private async moveForRoom(refusal: unknown, size = this.computer.row.size, rule = place): Promise<never> {
    const { node, moveRetry } = this.computer;
    if (!hasReason(refusal, 'NO_CAPACITY') || !this.mayMove) throw refusal;
    let target: Node;
    try {
      target = this.fleet.placer.chooseTarget(node, moveRetry.failedTargets, size, rule);
    } catch {
      throw refusal;
    }
    await this.beginMove(target, size);
    throw new MustMove(this.computer, true);
  }

  /** A discard makes the totals final, and the latest sample may be seconds old. If the node is away, that one counts. */
  private async updateTotals(): Promise<void> {
    const { node, row, runs, meter } = this.computer;
    if (!runs || !this.nodeAnswers) return;
    const asking = node.link?.node.inspect({ computerId: row.id }, { timeoutMs: LAST_TOTALS_MS });
    const report = (await asking?.catch(() => undefined))?.report;
    if (report) meter.noteTotals(report);
  }

  private requireNotBusy(verb: string): void {
    if (!this.computer.busy) return;
    const message = `The computer cannot ${verb} while a turn is busy on it. End the turn first.`;
    throw new CasuloError('TURN_IN_PROGRESS', message);
  }

  /** A call that changes its state is numbered, so that its node can tell one that comes late. */
  private order(call: (link: NodeLink, request: { computerId: string; order: number }) => Answer): Promise<void> {
    return this.ask((link, computerId) => call(link, { computerId, order: this.fleet.nodes.nextOrder() }));
  }

  private async ask(call: (link: NodeLink, computerId: string) => Answer): Promise<void> {
    if (this.computer.discarded) throw discardedError(this.computer.row);
    try {
      await this.call(call);
    } catch (error) {
      if (hasReason(error, 'COMPUTER_DISCARDED')) await this.refresh();
      throw error;
    }
  }

  /** Calls its node, and applies the report in the answer. False if there is none. */
  private async call(call: (link: NodeLink, computerId: string) => Answer): Promise<boolean> {
    const { computer } = this;
    const { report } = await call(await this.fleet.nodes.reach(computer.node), computer.row.id);
    if (!report) return false;
    computer.hear(report);
    await this.applyReport(report);
    return true;
  }
}

type Answer = Promise<{ report?: Report | undefined }>;

/** The spare copies that can be dealt with now. */
export function droppableSpares({ spares = [] }: ComputerRow, nodes: Nodes): Copy[] {
  return spares.filter(({ nodeId }) => nodes.answering(nodes.get(nodeId)) || nodes.get(nodeId).row.removed);
}
