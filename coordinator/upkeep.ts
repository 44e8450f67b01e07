import { Admission, Cause, ComputerState } from '../shared/api.js';
import type { Agenda } from './agenda.js';
import type { Agents } from './agents/agents.js';
import type { Computer } from './computers/computer.js';
import type { Drain } from './computers/drain.js';
import { Sleepers, warn } from './computers/expiry.js';
import { type Need, plan, type Step } from './computers/plan.js';
import type { Directory } from './computers/registry.js';
import { stateOf } from './computers/state.js';
import { droppableSpares } from './computers/fleet.js';
import type { Worker } from './computers/worker.js';
import type { Workers } from './computers/workers.js';
import type { Context } from './context.js';
import type { Environments } from './environments/environments.js';
import type { Node } from './nodes/node.js';
import type { Nodes } from './nodes/nodes.js';
import type { Candidate } from './renewal/plan.js';
import { renewIfDue } from './renewal/round.js';
import { heartbeatMs, restMs, tickMs } from './timers.js';
import type { OpenTurn } from './computers/open-turn.js';
import { isOverdue, timeOut } from './computers/sandbox.js';
import type { Tenant } from './tenants/tenant.js';

const STEPS_PER_NODE = 8;
const RETRY_MS = 1000;
/** A tick this late means that the coordinator itself was stalled. */
const STALL_MS = 500;
const JUMP_MS = 1000;

interface Look {
  now: number;
  /** Since the last tick. */
  elapsedMs: number;
  stalled: boolean;
  audible: boolean;
  /** How much of its node's silence its turns have yet to be excused. */
  outageMs: number;
}

/** The coordinator's one timer: renewals, lost nodes, turns and sandboxes that time out, drains, and stopping and discarding. */
export class Upkeep {
  private lastTickAt: number;
  private readonly startedAt: number;
  private readonly underWay = new Map<Computer | Node | OpenTurn | Tenant, Promise<unknown>>();
  /** After a step has failed, on the monotonic clock. */
  private readonly retryAt = new WeakMap<Computer, number>();
  private readonly stopTimer: () => void;
  private readonly stopping = new AbortController();
  private readonly sleepers: Sleepers;
  private readonly agenda: Agenda<Computer, Node>;
  private readonly renewals: Agenda<Computer, Node>;
  /** The time of day less the monotonic clock, when rests were last worked out anew. */
  private clockOffset = 0;
  private tending?: Promise<unknown>;

  constructor(
    private readonly context: Context,
    private readonly nodes: Nodes,
    private readonly registry: Directory,
    private readonly workers: Workers,
    private readonly drain: Drain,
    private readonly agents: Agents,
    private readonly environments: Environments,
  ) {
    this.startedAt = this.lastTickAt = context.clock.monotonic();
    [this.agenda, this.renewals] = [registry.newAgenda(), registry.newAgenda()];
    this.sleepers = new Sleepers(context, nodes, registry, workers);
    this.stopTimer = context.clock.every(tickMs(context.timers), () => this.tick());
  }

  async stop(): Promise<void> {
    this.stopTimer();
    this.stopping.abort();
    for (const node of this.nodes.all()) this.nodes.disconnect(node);
    await Promise.all([...this.underWay.values(), this.tending]);
  }

  private tick(): void {
    const { clock, timers } = this.context;
    const now = clock.monotonic();
    // Time during which the coordinator itself was stalled counts against no node's or turn's timeout.
    const elapsedMs = now - this.lastTickAt;
    const stalled = elapsedMs > tickMs(timers) + STALL_MS;
    this.lastTickAt = now;
    this.noticeJump(clock.now() - now);
    this.drain.tick();
    this.tending ??= this.sleepers
      .tend(this.stopping.signal)
      .catch((error: unknown) => this.context.log.warn({ err: error }, 'archived computers could not be seen to'))
      .finally(() => (this.tending = undefined));
    for (const node of this.nodes.all()) {
      if (stalled) node.heardAt = Math.min(now, node.heardAt + elapsedMs);
      if (this.nodes.overdue(node)) this.run(node, () => this.nodes.loseIfOverdue(node));
      if (this.workers.saver && this.nodes.newlyFenced(node)) this.run(node, () => this.nodes.noteFenced(node));
      if (this.drained(node))
        this.run(node, () => this.nodes.setAdmission(node, Admission.DRAINED, { from: Admission.DRAINING }));
      renewIfDue(node, () => this.candidatesOn(node, now), now, timers);
      if (now >= node.beatAt) {
        node.beatAt = now + heartbeatMs(timers);
        node.session?.beat();
      }
      const audible = !stalled && this.nodes.audible(node, now);
      // It takes a few missed heartbeats to notice a silent node. That time does not count against its turns either.
      const outageMs = audible ? 0 : Math.max(elapsedMs, now - Math.max(node.heardAt, node.excusedAt));
      if (!audible) node.excusedAt = now;
      const calm = audible && node.admission !== Admission.DRAINING && !node.row.lost && !node.row.removed;
      const look = { now, elapsedMs, stalled, audible, outageMs };
      for (const computer of calm ? this.agenda.dueIn(node, now) : this.registry.on(node)) {
        const settled = this.lookAt(computer, look);
        this.agenda.rest(computer, calm && settled ? now + this.restMs(computer, now) : now);
      }
    }
  }

  /** Rests are on the monotonic clock, but many end at a time of day. */
  private noticeJump(offset: number): void {
    if (Math.abs(offset - this.clockOffset) < JUMP_MS) return;
    this.clockOffset = offset;
    for (const computer of this.registry.all()) computer.stir();
  }

  /** Begins whatever is due. True if no step is. */
  private lookAt(computer: Computer, { now, elapsedMs, stalled, audible, outageMs }: Look): boolean {
    const { node } = computer;
    computer.noteNode();
    // One at a time, so that no more of them sleep than it takes.
    if (audible && isSurplus(computer))
      this.run(computer.tenant, () =>
        this.workers.run(computer, async (worker) => isSurplus(computer) && worker.hibernate()),
      );
    for (const turn of computer.turns.values()) {
      if (computer.row.sandbox?.turnId === turn.row.id) turn.signal(now);
      turn.excuse(outageMs || (computer.row.state === ComputerState.RUNNING ? 0 : elapsedMs), now);
      if (this.timeoutCauseOf(computer, turn)) this.run(turn, () => this.endIfTimedOut(computer, turn));
    }
    if (audible && node.admission === Admission.DRAINING) this.drain.watch(computer);
    // A crash cut its node's removal short.
    if (node.row.removed) this.run(computer, () => this.workers.run(computer, (worker) => worker.disposal.abandon()));
    if (!stalled && this.sandboxOverdue(computer))
      this.run(computer, () =>
        this.workers.run(computer, async (worker) => this.sandboxOverdue(computer) && timeOut(worker)),
      );
    // A move keeps room on its target, so it must end even if its source is away.
    if (computer.row.move) this.run(computer, () => this.workers.mover.finish(computer));
    const mayStep =
      (audible || computer.away) && node.steps < STEPS_PER_NODE && now >= (this.retryAt.get(computer) ?? 0);
    const step = mayStep && this.nextStep(computer);
    if (step) this.run(computer, () => this.takeStep(computer));
    return mayStep && !step;
  }

  /** Those that run, and have used half their time. A new deadline comes with a report, which ends a rest. */
  private candidatesOn(node: Node, now: number): Candidate[] {
    return this.renewals.dueIn(node, now).flatMap((computer) => {
      const dueAt = computer.runs ? computer.reported.deadline - this.context.timers.idleTimeoutMs / 2 : Infinity;
      this.renewals.rest(computer, dueAt);
      return dueAt <= now ? computer.renewable(now) : [];
    });
  }

  /** How long nothing will be due for it. Most computers only wait, for a turn's next signal or the time to stop. */
  private restMs(computer: Computer, now: number): number {
    const { row, usedAt, meter } = computer;
    const { clock, timers } = this.context;
    if (computer.move || row.purpose || row.spares?.length) return 0;
    const dueAt = [row.sandbox?.endAt ?? Infinity];
    for (const turn of computer.turns.values()) {
      dueAt.push((turn.row.waitingSince ?? Infinity) + timers.waitTimeoutMs);
      if (turn.busy) dueAt.push(clock.now() + timers.signalTimeoutMs - turn.silentForMs(now));
    }
    const restAs = (kind: 'idle' | 'working' | 'asleep'): number =>
      Math.min(restMs(timers, kind, row.position), dueAt.reduce((a, b) => Math.min(a, b)) - clock.now());
    if (row.state === ComputerState.RUNNING)
      return isSurplus(computer) ? 0 : restAs(computer.held ? 'working' : 'idle');
    if (row.state !== ComputerState.HIBERNATED && row.state !== ComputerState.STOPPED) return 0;
    if (computer.held || computer.borrowed) return 0;
    if (row.state === ComputerState.HIBERNATED) dueAt.push(usedAt + timers.stopAfterMs);
    if (computer.turns.size === 0) dueAt.push(this.registry.expiryOf(row, usedAt).next.at);
    return restAs(meter.isAhead(row) ? 'idle' : 'asleep');
  }

  private drained(node: Node): boolean {
    const { computers, arrivals } = node.load.total;
    if (node.admission !== Admission.DRAINING || !node.listed || computers + arrivals > 0) return false;
    for (const { row } of this.registry.all()) if (row.spares?.some(({ nodeId }) => nodeId === node.id)) return false;
    return true;
  }

  private sandboxOverdue({ row }: Computer): boolean {
    const { clock, timers } = this.context;
    return !!row.sandbox && isOverdue(row.sandbox, clock.now(), clock.monotonic() - this.startedAt, timers);
  }

  private timeoutCauseOf(computer: Computer, turn: OpenTurn): Cause | undefined {
    const { clock, timers } = this.context;
    if (computer.away) return Cause.NODE_LOST;
    if (turn.silentForMs(clock.monotonic()) >= timers.signalTimeoutMs) return Cause.NO_SIGNAL;
    return clock.now() - (turn.row.waitingSince ?? Infinity) >= timers.waitTimeoutMs ? Cause.EXPIRED : undefined;
  }

  private endIfTimedOut(computer: Computer, turn: OpenTurn): Promise<void> {
    return this.workers.run(computer, async (worker) => {
      const causeNow = (): Cause | false | undefined =>
        computer.turns.has(turn.row.id) && this.timeoutCauseOf(computer, turn);
      if (causeNow()) await worker.measure();
      const cause = causeNow();
      if (cause) await worker.change((change) => change.endTurn(turn.row, { cause }));
    });
  }

  private nextStep(computer: Computer): Step | undefined {
    const { row, reported, unreleasedTurns } = computer;
    // All else waits for a lost node, whose computers do not expire either.
    if (computer.node.row.lost) return computer.discarded && row.saved ? 'release' : undefined;
    if (computer.away && computer.discarded && row.spares?.some(({ stranded }) => stranded) && !row.saved)
      return droppableSpares(row, this.nodes).length > 0 ? 'erase' : undefined;
    const now = this.context.clock.now();
    const { next } = this.registry.expiryOf(row, computer.usedAt);
    const observed = {
      state: stateOf(row.state, !!computer.move),
      held: computer.held,
      hasOpenTurn: computer.turns.size > 0,
      hasUnreleasedTurn: unreleasedTurns.ended.size > 0 || computer.checkpointDue,
      hasStrayTurn: unreleasedTurns.stray.size > 0,
      permitsOutdated: this.workers.permitsOutdated(computer),
      appOutdated:
        row.state === ComputerState.RUNNING && !row.purpose && this.agents.appOf(row).revision !== reported.appRevision,
      hasSpare: !!row.spares?.length && droppableSpares(row, this.nodes).length > 0,
      mustLeave: this.drain.isDue(computer),
      hasLoosePins: !!row.loosePins?.length,
      meterDue: computer.meter.isDue(row, this.context.clock.monotonic(), computer.tenant.row.quotas.storedBytes > 0),
      hidden: row.purpose && this.needOf(computer),
      unusedMs: now - computer.usedAt,
      expiry: now >= next.at ? next.step : undefined,
    };
    return plan(observed, this.context.timers);
  }

  private needOf(hidden: Computer): Need {
    if (hidden.borrowed) return 'borrowed';
    if (hidden.row.purpose === 'environment') return this.environments.needOf(hidden);
    return hidden.checkpoints.size > 0 ? 'wanted' : 'unwanted';
  }

  private async takeStep(computer: Computer): Promise<void> {
    const { node } = computer;
    const steps: Record<Step, (worker: Worker) => unknown> = {
      erase: (worker) => worker.disposal.erase(),
      release: (worker) => worker.disposal.release(),
      'release turns': (worker) => worker.releaseTurns(),
      'send permits': (worker) => worker.sendPermits(),
      'set app': (worker) => worker.setApp(),
      'drop spares': (worker) => worker.dropSpares(),
      'drop pins': (worker) => worker.history.dropLoosePins(),
      meter: (worker) => worker.meter(),
      move: (worker) => this.drain.evacuate(worker),
      wake: (worker) => worker.start(),
      expire: (worker) => worker.discard(Cause.EXPIRED),
      warn: (worker) => warn(this.registry, worker),
      unwarn: (worker) => worker.change((change) => change.update({ warned: undefined })),
      stop: (worker) => worker.stopIdle(),
      inspect: (worker) => worker.refresh(),
    };
    node.steps++;
    try {
      await this.workers.run(computer, async (worker) => {
        // Things may have changed during the wait for the worker.
        const step = this.nextStep(computer);
        if (step) await steps[step](worker);
      });
    } catch (error) {
      this.retryAt.set(computer, this.context.clock.monotonic() + RETRY_MS);
      throw error;
    } finally {
      node.steps--;
    }
  }

  private run(subject: Computer | Node | OpenTurn | Tenant, step: () => Promise<unknown>): void {
    if (this.underWay.has(subject)) return;
    const done = step()
      .catch((error: unknown) => this.context.log.warn({ subjectId: subject.row.id, err: error }, 'upkeep failed'))
      .finally(() => this.underWay.delete(subject));
    this.underWay.set(subject, done);
  }
}

/** It runs idle while its tenant is over its quota: that was lowered, a lost node is back, or a start's answer was lost. */
function isSurplus(computer: Computer): boolean {
  return computer.tenant.overMemory && computer.row.state === ComputerState.RUNNING && !computer.held && !computer.move;
}
