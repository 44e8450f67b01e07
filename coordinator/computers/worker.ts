import { type Agent, Cause, ComputerState } from '../../shared/api.js';
import { CasuloError, hasReason } from '../../shared/errors.js';
import { FactKind, type Report, type StartRequest, type Terms } from '../../shared/node-protocol.js';
import { sizeNamed } from '../../shared/sizes.js';
import { termsFor } from '../agents/edit.js';
import type { Node, NodeLink } from '../nodes/node.js';
import { place, placeStopped } from '../placement/place.js';
import { leftoverSweeps } from '../saves/object-store.js';
import { coveredOf, progressOf } from '../saves/progress.js';
import type { Move } from '../store/rows.js';
import { isAbove } from '../tenants/rules.js';
import { planReturn, type Want } from './absence.js';
import { Change } from './change.js';
import type { Computer } from './computer.js';
import { Disposal } from './disposal.js';
import { applyReport } from './facts.js';
import { type Fleet, type Holders, MustMove } from './fleet.js';
import { HistoryCalls } from './history-calls.js';
import { needsProxy } from './permits.js';
import type { Run as Admitted } from './quota-share.js';
import { discardedError } from './registry.js';
import { withOwnNetwork } from './settings.js';

/** Commands that are killed with their turn get its cause if it is one of these, and REQUESTED otherwise. */
const TURN_CAUSES = new Set([Cause.CANCELLED, Cause.NO_SIGNAL, Cause.SUPERSEDED, Cause.EXPIRED, Cause.NODE_LOST]);

/** A turn must end even if its node hangs. */
const COLLECT_MS = 2000;

/** The only writer of a computer and its turns. `Workers` lends it to one job at a time, so to have it is to hold the lock. */
export class Worker {
  constructor(
    private readonly fleet: Fleet,
    readonly computer: Computer,
    private readonly holders: Holders,
    /** False once the job has had one move for room. */
    private readonly mayMove = true,
  ) {}

  get nodeAnswers(): boolean {
    return this.fleet.nodes.answering(this.computer.node);
  }

  /** Commits what the steps do to a draft, with its events, if they do anything. */
  async change<T>(steps: (change: Change) => T): Promise<T> {
    const { computer } = this;
    if (computer.forgotten) throw new CasuloError('UNAVAILABLE', 'The computer has just been archived. Try again.');
    const before = computer.current;
    const openTurns = [...computer.turns.values()].map((turn) => turn.row);
    const seenOf = computer.seenDuring.bind(computer);
    const change = new Change(before, openTurns, this.fleet.context.clock.now(), seenOf, computer.checkpoints.values());
    const result = steps(change);
    const { objects } = this.fleet;
    // A save that was cut short may have left objects.
    if (objects && !computer.discarded && change.computer.state === ComputerState.DISCARDED)
      change.uses = { added: [], dropped: [], sweeps: leftoverSweeps(objects.layout.computer(before.id), change.at) };
    if (change.computer !== before || change.turnStates.length + change.checkpointStates.length > 0)
      await this.fleet.registry.commit(computer, change);
    return result;
  }

  /** Commits what its node has said, on its stream or in answer to a call. */
  async applyReport(report: Report): Promise<void> {
    const { computer } = this;
    // The computer may have moved while the report waited.
    if (computer.discarded || report.copyId !== computer.copyId) return;
    await this.change((change) => applyReport(change, report, this.fleet.context.timers));
    const pausing = report.facts.filter((fact) => fact.kind === FactKind.PAUSE_ASKED).map((fact) => fact.turnId);
    for (const turnId of [...report.workingTurnIds, ...pausing])
      if (!computer.turns.has(turnId)) computer.unreleasedTurns.stray.add(turnId);
    if (computer.unreleasedTurns.stray.size > 0) computer.stir();
  }

  /** Asks the node now. One that it no longer has is archived if it was ever saved, and otherwise discarded. */
  async refresh(): Promise<void> {
    if (this.computer.discarded || this.computer.row.state === ComputerState.ARCHIVED) return;
    if (!(await this.call(({ node }, computerId) => node.inspect({ computerId }))))
      await this.change((change) => change.vanished());
  }

  /**
   * If it is archived, or its node is lost, throws so that the job runs again once it is back from the object store.
   * One that was never saved may be discarded instead.
   */
  async bringBack(want: Want = {}): Promise<void> {
    const { computer } = this;
    this.awaitMove();
    const move = computer.away && !computer.discarded && (await planReturn(this.fleet, this, want));
    if (!move) return;
    await this.storeMove(move);
    throw new MustMove(computer, true);
  }

  /** Counts it as busy for a turn, at this size and with this agent. Returns the function that undoes that. */
  async claim(size?: string, agent?: Agent): Promise<() => void> {
    const { computer } = this;
    const run = (): Admitted => ({
      size: size ?? computer.row.size,
      growsTo: this.termsWith(agent).maxSize,
      turn: true,
    });
    // Nothing is fetched for a turn that would then be refused.
    if (computer.away) computer.quota.require(run());
    await this.bringBack({ toRun: true });
    await this.fleet.nodes.reach(computer.node);
    computer.quota.require(run());
    try {
      if (!computer.busy) this.fleet.placer.requireRenewalRoom(computer.node, computer.row.tenant);
    } catch (error) {
      if (computer.row.state !== ComputerState.STOPPED) throw error;
      await this.moveForRoom(error, size);
    }
    return computer.claim(run());
  }

  /**
   * Makes it run, with a full idle timeout ahead. A stopped or swapped one moves if only another node has room.
   * Returns its node's number for the turn that is open, or 0.
   */
  async start(
    agent?: Agent,
    extras: Partial<Pick<StartRequest, 'createSize' | 'environmentId' | 'beginning'>> = {},
  ): Promise<number> {
    const { computer, fleet } = this;
    await this.bringBack({ toRun: true });
    if (computer.discarded) throw discardedError(computer.row);
    const { row } = computer;
    const [settings, terms] = [withOwnNetwork(agent ?? fleet.agents.of(row), row), this.termsWith(agent)];
    const giveBack = computer.quota.admit({ size: row.size, growsTo: terms.maxSize });
    const start = (): Promise<Report | undefined> =>
      this.order(({ node }, request) => {
        if (!computer.node.capacity.proxies && needsProxy(settings, computer.row.credentials)) throw noProxy(computer);
        const given = { terms, permits: fleet.permits.of(computer) };
        return node.start({ ...request, ...extras, ...given, heldComputerIds: computer.node.load.heldIds });
      });
    try {
      if (terms.maxSize !== (row.growsTo ?? ''))
        await this.change((change) => change.update({ growsTo: terms.maxSize || undefined }));
      const boots = row.state === ComputerState.STARTING || row.state === ComputerState.STOPPED;
      const report = await (boots ? fleet.tenants.share('startsPerNode', row.tenant, row.nodeId, start) : start());
      return report?.openTurn ?? 0;
    } catch (error) {
      const swapped = computer.reported.heldBytes !== undefined && computer.turns.size === 0;
      if (computer.row.state !== ComputerState.STOPPED && !swapped) throw error;
      return await this.moveForRoom(error);
    } finally {
      giveBack();
    }
  }

  async hibernate(): Promise<void> {
    this.computer.requireNotBusy('hibernate');
    if (this.computer.row.state === ComputerState.ARCHIVED) return;
    await this.order(({ node }, request) => node.hibernate(request));
  }

  async stopIdle(): Promise<void> {
    await this.order(({ node }, request) => node.stopIdle(request));
  }

  /** Stops it, and keeps it stopped while a move copies its files. */
  async seal(): Promise<void> {
    await this.order(({ moves }, request) => moves.seal(request));
  }

  async setApp(): Promise<void> {
    const app = this.fleet.agents.appOf(this.computer.row);
    await this.ask(({ node }, computerId) => node.setApp({ ...app, computerId }));
  }

  async sendPermits(needed = this.fleet.permits.outdatedIn(this.computer)): Promise<void> {
    const { computer, fleet } = this;
    if (!needed || computer.discarded || computer.move?.copyId) return;
    await this.order(({ node }, request) => node.setPermits({ ...request, permits: fleet.permits.of(computer) }));
  }

  /** Leaves it to upkeep if the node is away. `surely`: also if an earlier call may have left that with others. */
  async sendPermitsSoon(surely = false): Promise<void> {
    const { computer, fleet } = this;
    const needed = (surely && computer.runs && computer.node.capacity.proxies) || fleet.permits.outdatedIn(computer);
    if (this.nodeAnswers) await this.orLater(this.sendPermits(needed));
  }

  /** Has its node say what its open turns have reached and used up to now. `anyway`: even if it has none. */
  async measure(anyway = false): Promise<void> {
    const { runs, row, node, turns } = this.computer;
    const hasProxy = runs || row.state === ComputerState.HIBERNATED;
    if ((turns.size === 0 && !anyway) || !hasProxy || !node.capacity.proxies || !this.nodeAnswers) return;
    await this.call((link, computerId) => link.node.measure({ computerId }, { timeoutMs: COLLECT_MS })).catch(
      (err: unknown) => this.fleet.context.log.warn({ nodeId: node.id, err }, 'the end of a turn was not measured'),
    );
  }

  /** Charges all that it is known to have used. */
  async meter(): Promise<void> {
    const { computer } = this;
    computer.meter.chargedAt = this.fleet.context.clock.monotonic();
    if (!computer.discarded && !computer.forgotten)
      await this.change((change) => (change.update({}), change.meterTurns()));
  }

  async answerPause(pauseId: string, payload: Uint8Array): Promise<void> {
    const { node } = await this.fleet.nodes.reach(this.computer.node);
    await node.answerPause({ computerId: this.computer.row.id, pauseId, payload });
  }

  async resize(size: string): Promise<void> {
    const { computer } = this;
    const [from, to] = [sizeNamed(computer.row.size), sizeNamed(size)];
    if (to.memoryBytes < from.memoryBytes || to.cpus < from.cpus) computer.requireNotBusy('shrink');
    if (to !== from) computer.tenant.requireSize(size);
    await this.bringBack();
    const giveBack = computer.quota.awake && !computer.claimed && computer.quota.admit({ ...computer.row, size });
    try {
      await this.order(({ node }, request) =>
        node.resize({ ...request, size, heldComputerIds: computer.node.load.heldIds }),
      );
    } catch (error) {
      // A move would cut off the work that is under way.
      if (computer.busy || computer.hasOpenCall) throw error;
      const staysStopped = computer.row.state === ComputerState.STOPPED && !computer.claimed;
      await this.moveForRoom(error, size, staysStopped ? placeStopped : place);
    } finally {
      if (giveBack) giveBack();
    }
  }

  /** Has the node kill what is left of the turns that have ended, and then take the last one's checkpoint. */
  async releaseTurns(known?: { id: string; cause: Cause }): Promise<void> {
    const { computer } = this;
    const { ended, stray } = computer.unreleasedTurns;
    const turnIds = [...new Set([...ended, ...stray])];
    if (turnIds.length === 0 && computer.checkpointDue) turnIds.push('');
    // Its node wakes it for the kill.
    if (turnIds.length > 0) await this.sendPermits();
    for (const turnId of turnIds) {
      // A move takes the turns' commands along, so they are released where it arrives.
      if (computer.discarded || computer.move?.copyId) return;
      const last = turnId === turnIds.at(-1) && computer.turns.size === 0;
      const endedTurn = last ? Math.max(computer.row.lastTurn ?? 0, computer.reported.openTurn) : 0;
      const end =
        turnId === known?.id ? known : (await this.fleet.context.store.turn(computer.row.tenant, turnId))?.explanation;
      const cause = end && TURN_CAUSES.has(end.cause) ? end.cause : Cause.REQUESTED;
      // Only the end of a real turn renews the computer. Otherwise it could keep itself awake with made-up turns.
      const keepDeadline = !ended.has(turnId);
      await this.ask(({ node }, computerId) =>
        node.releaseTurn({ computerId, turnId, cause, keepDeadline, endedTurn }),
      );
      ended.delete(turnId);
      stray.delete(turnId);
    }
    if (turnIds.length > 0 && this.fleet.objects) await this.change((change) => change.turnsFinished());
  }

  /** Call it before a caller is told that something was done outside any turn, which a host's loss must not then hide. */
  async noteChange(): Promise<void> {
    if (isChangeUnnoted(this.fleet, this.computer)) await this.change((change) => change.changedOutsideTurns());
  }

  /** Works even if the node is away. The node then deletes the files when it returns. */
  async discard(cause: Cause): Promise<void> {
    await this.measure();
    await this.disposal.discard(cause);
  }

  dropSpares(): Promise<void> {
    return this.disposal.dropSpares();
  }

  get history(): HistoryCalls {
    return new HistoryCalls(this);
  }

  get disposal(): Disposal {
    return new Disposal(this.fleet, this, this.holders);
  }

  /** Stores a move, which the mover then carries out. `runSize`: it is to run on arrival. */
  beginMove(target: Node, runSize?: string): Promise<void> {
    return this.storeMove({ nodeId: target.id, runSize, forTurn: this.computer.claimed });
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

  /** Calls its node, and applies the report in the answer, if there is one. */
  async call(call: (link: NodeLink, computerId: string) => Answer): Promise<Report | undefined> {
    const { computer } = this;
    const { report } = await call(await this.fleet.nodes.reach(computer.node), computer.row.id);
    if (!report) return undefined;
    computer.hear(report);
    await this.applyReport(report);
    return report;
  }

  /** A call that changes its state is numbered, so that its node can tell one that comes late. */
  order(call: (link: NodeLink, request: { computerId: string; order: number }) => Answer): Promise<Report | undefined> {
    return this.ask((link, computerId) => call(link, { computerId, order: this.fleet.nodes.nextOrder() }));
  }

  /** A turn that is under way keeps the room to grow that it was let in with. */
  private termsWith(agent: Agent | undefined): Terms {
    const { tenant, row, busy } = this.computer;
    const terms = termsFor(tenant.row, withOwnNetwork(agent ?? this.fleet.agents.of(row), row));
    const keeps = busy && tenant.row.quotas.memoryBytes > 0 && isAbove(terms.maxSize, row.growsTo ?? row.size);
    return keeps ? { ...terms, maxSize: row.growsTo ?? '' } : terms;
  }

  private async storeMove(move: Move): Promise<void> {
    const { computer } = this;
    computer.proposeMove(move);
    await this.change((change) => change.update({ move })).finally(() => computer.proposeMove(undefined));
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

  private async ask(call: (link: NodeLink, computerId: string) => Answer): Promise<Report | undefined> {
    if (this.computer.discarded) throw discardedError(this.computer.row);
    try {
      return await this.call(call);
    } catch (error) {
      if (!hasReason(error, 'COMPUTER_DISCARDED')) throw error;
      await this.refresh();
      if (this.computer.row.state !== ComputerState.ARCHIVED) throw error;
      throw new CasuloError(
        'UNAVAILABLE',
        "The computer's node has lost its files. Try again, to go on from what is saved.",
      );
    }
  }
}

function noProxy({ node }: Computer): CasuloError {
  return new CasuloError(
    'UNSUPPORTED',
    `The node ${node.id} runs a node agent from before computers had names, questions and credentials. Upgrade it.`,
  );
}

type Answer = Promise<{ report?: Report | undefined }>;

/** No change is on record that a save has yet to begin for. */
export function isChangeUnnoted({ objects }: Pick<Fleet, 'objects'>, { row, saves, discarded }: Computer): boolean {
  if (discarded || !(objects ?? row.saved)) return false;
  return progressOf(row).changes <= Math.max(coveredOf(row).changes, saves.covers?.changes ?? 0);
}

/** Runs a job with a computer's worker, once the jobs before it are done. */
export type Run = <T>(computer: Computer, job: (worker: Worker) => Promise<T>) => Promise<T>;
