import { Admission, Cause, ComputerState } from '../shared/api.js';
import type { Agents } from './agents/agents.js';
import { type Chore, choreFor } from './computers/chores.js';
import type { Computer } from './computers/computer.js';
import type { Drain } from './computers/drain.js';
import type { Lifecycle } from './computers/lifecycle.js';
import type { Mover } from './computers/mover.js';
import type { Registry } from './computers/registry.js';
import type { Reports } from './computers/reports.js';
import type { Context } from './context.js';
import type { Node } from './nodes/node.js';
import type { Nodes } from './nodes/nodes.js';
import { renewIfDue } from './renewal/round.js';
import { heartbeatMs, tickMs } from './timers.js';
import type { OpenTurn } from './turns/open-turn.js';

const CHORES_PER_NODE = 8;
const RETRY_MS = 1000;
/** A tick this late means that the coordinator itself was stalled. */
const STALL_MS = 500;

/** The coordinator's one timer: renewals, lost nodes, dead turns, drains, and stopping and discarding. */
export class Upkeep {
  private lastTickAt: number;
  private readonly underWay = new Map<Computer | Node | OpenTurn, Promise<void>>();
  private readonly stopTimer: () => void;

  constructor(
    private readonly context: Context,
    private readonly nodes: Nodes,
    private readonly registry: Registry,
    private readonly reports: Reports,
    private readonly lifecycle: Lifecycle,
    private readonly mover: Mover,
    private readonly drain: Drain,
    private readonly agents: Agents,
  ) {
    this.lastTickAt = context.clock.monotonic();
    this.stopTimer = context.clock.every(tickMs(context.timers), () => this.tick());
  }

  async stop(): Promise<void> {
    this.stopTimer();
    for (const node of this.nodes.all()) this.nodes.disconnect(node);
    await Promise.all(this.underWay.values());
  }

  private tick(): void {
    const { clock, timers } = this.context;
    const now = clock.monotonic();
    // Nobody is judged for a silence that the coordinator could not have heard.
    const elapsedMs = now - this.lastTickAt;
    const stalled = elapsedMs > tickMs(timers) + STALL_MS;
    this.lastTickAt = now;
    this.drain.tick();
    for (const node of this.nodes.all()) {
      if (stalled) node.heardAt = Math.min(now, node.heardAt + elapsedMs);
      if (this.nodes.overdue(node)) this.run(node, () => this.nodes.loseIfOverdue(node));
      if (this.drained(node))
        this.run(node, () => this.nodes.setAdmission(node, Admission.DRAINED, Admission.DRAINING));
      renewIfDue(node, now, timers);
      if (now >= node.beatAt) {
        node.beatAt = now + heartbeatMs(timers);
        node.session?.beat();
      }
      const audible = !stalled && this.nodes.audible(node, now);
      // A node is found inaudible only after some silence, which its turns are let off too.
      const deafMs = audible ? 0 : Math.max(elapsedMs, now - Math.max(node.heardAt, node.excusedAt));
      if (!audible) node.excusedAt = now;
      for (const computer of node.computers) {
        for (const turn of computer.turns.values()) {
          turn.excuse(deafMs || (computer.row.state === ComputerState.RUNNING ? 0 : elapsedMs), now);
          if (this.deathOf(computer, turn)) this.run(turn, () => this.endIfDead(computer, turn));
        }
        if (audible && node.admission === Admission.DRAINING) this.drain.watch(computer);
        // A crash cut its node's removal short.
        if (node.row.removed)
          this.run(computer, () => this.registry.locked(computer, () => this.lifecycle.abandon(computer)));
        if (audible && now >= computer.choreAt && node.chores < CHORES_PER_NODE && this.choreOf(computer)) {
          this.run(computer, () => this.doChore(computer));
        }
      }
    }
  }

  private drained(node: Node): boolean {
    if (node.admission !== Admission.DRAINING || !node.listed || node.computers.size + node.arrivals > 0) return false;
    for (const { row } of this.registry.all()) if (row.spares?.some(({ nodeId }) => nodeId === node.id)) return false;
    return true;
  }

  private deathOf(computer: Computer, turn: OpenTurn): Cause | undefined {
    const { clock, timers } = this.context;
    if (computer.node.row.lost) return Cause.NODE_LOST;
    if (turn.silentForMs(clock.monotonic()) >= timers.signalTimeoutMs) return Cause.NO_SIGNAL;
    return clock.now() - (turn.row.waitingSince ?? Infinity) >= timers.waitTimeoutMs ? Cause.EXPIRED : undefined;
  }

  private endIfDead(computer: Computer, turn: OpenTurn): Promise<void> {
    return this.registry.locked(computer, async () => {
      const cause = computer.turns.has(turn.row.id) && this.deathOf(computer, turn);
      if (cause) await this.registry.change(computer, (change) => change.endTurn(turn.row, { cause }));
    });
  }

  private choreOf(computer: Computer): Chore | undefined {
    const { row, held, turns, unreleasedTurnIds, strayTurnIds, usedAt, appRevision } = computer;
    const hasSpare = !!row.spares?.length && this.mover.droppable(computer).length > 0;
    const mustLeave = this.drain.isDue(computer);
    const appOutdated = row.state === ComputerState.RUNNING && this.agents.appOf(row).revision !== appRevision;
    const unusedMs = this.context.clock.now() - usedAt;
    // Made for every computer at every tick, where a spread would cost more than all the rest.
    const standing = {
      state: row.state,
      held,
      hasOpenTurn: turns.size > 0,
      hasUnreleasedTurn: unreleasedTurnIds.size > 0,
      hasStrayTurn: strayTurnIds.size > 0,
      appOutdated,
      hasSpare,
      mustLeave,
      unusedMs,
    };
    return choreFor(standing, this.context.timers);
  }

  private async doChore(computer: Computer): Promise<void> {
    const { lifecycle } = this;
    const { node } = computer;
    const steps: Record<Chore, () => Promise<void>> = {
      erase: () => lifecycle.erase(computer),
      'release turns': () => lifecycle.releaseTurns(computer),
      'set app': () => lifecycle.setApp(computer, this.agents.appOf(computer.row)),
      'drop spares': () => this.mover.dropSpares(computer),
      move: () => this.drain.evacuate(computer),
      wake: () => lifecycle.start(computer),
      expire: () => lifecycle.discard(computer, Cause.EXPIRED),
      stop: () => lifecycle.stopIdle(computer),
      inspect: () => this.reports.refresh(computer),
    };
    node.chores++;
    try {
      await this.registry.locked(computer, async () => {
        // Things may have changed during the wait for the lock.
        const chore = this.choreOf(computer);
        if (chore) await steps[chore]();
      });
    } catch (error) {
      computer.choreAt = this.context.clock.monotonic() + RETRY_MS;
      throw error;
    } finally {
      node.chores--;
    }
  }

  private run(subject: Computer | Node | OpenTurn, step: () => Promise<void>): void {
    if (this.underWay.has(subject)) return;
    const done = step()
      .catch((error: unknown) => this.context.log.warn({ subjectId: subject.row.id, err: error }, 'upkeep failed'))
      .finally(() => this.underWay.delete(subject));
    this.underWay.set(subject, done);
  }
}
