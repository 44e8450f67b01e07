import { type Computer as ComputerView, TurnState } from '../../shared/api.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import type { Context } from '../context.js';
import { envelope } from '../events/envelope.js';
import { Locks } from '../locks.js';
import type { Nodes } from '../nodes/nodes.js';
import { type ComputerRow, goneAt, type OutgoingEvent, type TurnRow } from '../store/rows.js';
import type { LiveState } from '../store/store.js';
import { OpenTurn } from '../turns/open-turn.js';
import { Change, type DraftEvent } from './change.js';
import { Computer, homeOf } from './computer.js';
import { computerView, turnView } from './views.js';

/**
 * The live computers and their open turns. Memory follows the database: a change is made under the lock of the
 * computer's home, committed with its events, and only then seen by anyone.
 */
export class Registry {
  private readonly byId = new Map<string, Computer>();
  private readonly byHome = new Map<string, Computer>();
  private readonly byAgent = new Map<string, Set<Computer>>();
  private readonly byTurnId = new Map<string, Computer>();
  private readonly locks = new Locks();

  constructor(
    private readonly context: Context,
    private readonly nodes: Nodes,
    { computers, openTurns }: LiveState,
  ) {
    for (const row of computers) this.add(row);
    for (const row of openTurns) {
      const computer = this.byId.get(row.computerId);
      if (computer) this.applyTurn(computer, row);
      computer?.recount();
    }
  }

  all(): IterableIterator<Computer> {
    return this.byId.values();
  }

  find(id: string): Computer | undefined {
    return this.byId.get(id);
  }

  atHome(home: string): Computer | undefined {
    return this.byHome.get(home);
  }

  ofAgent(agentId: string): Computer[] {
    return [...(this.byAgent.get(agentId) ?? [])];
  }

  countOf(agentId: string): number {
    return this.byAgent.get(agentId)?.size ?? 0;
  }

  openTurn(id: string): { computer: Computer; turn: OpenTurn } | undefined {
    const computer = this.byTurnId.get(id);
    const turn = computer?.turns.get(id);
    return computer && turn && { computer, turn };
  }

  /** Any computer that ever started. */
  async row(id: string): Promise<ComputerRow> {
    const row = this.byId.get(id)?.row ?? (await this.context.store.computer(id));
    if (row?.eventSequence) return row;
    throw new CasuloError('COMPUTER_NOT_FOUND', `There is no computer ${quoted(id)}. BeginTurn gives a computer's id.`);
  }

  /** One that can be used. */
  async usable(id: string): Promise<Computer> {
    const row = await this.row(id);
    const computer = this.byId.get(id);
    if (!computer || computer.discarded) throw discardedError(row);
    return computer;
  }

  view(stored: ComputerRow): ComputerView {
    const computer = this.byId.get(stored.id);
    if (!computer) return computerView(stored, false);
    return computerView(computer.current, computer.node.row.lost, this.hibernatesAt(computer));
  }

  lockHome<T>(home: string, step: () => Promise<T>): Promise<T> {
    return this.locks.exclusive(home, step);
  }

  locked<T>(computer: Computer, step: () => Promise<T>): Promise<T> {
    return this.lockHome(homeOf(computer.row), step);
  }

  /** Counts a computer from now on. A new one is stored by its first change. */
  add(row: ComputerRow): Computer {
    const computer = new Computer(row, this.nodes.get(row.nodeId));
    this.byId.set(row.id, computer);
    computer.node.computers.add(computer);
    if (!computer.discarded) {
      this.byHome.set(homeOf(row), computer);
      this.byAgent.set(row.agentId, (this.byAgent.get(row.agentId) ?? new Set()).add(computer));
    }
    computer.recount();
    return computer;
  }

  /** Commits what the steps do to a draft, if they do anything. The caller holds the lock. */
  async change<T>(computer: Computer, steps: (change: Change) => T): Promise<T> {
    const before = computer.current;
    const openTurns = [...computer.turns.values()].map((turn) => turn.row);
    const change = new Change(before, openTurns, this.context.clock.now(), (id) => computer.peakDuring(id));
    const result = steps(change);
    if (change.computer === before && change.turnStates.length === 0) return result;

    await this.context.store.commit({
      computer: change.computer,
      turns: [...new Map(change.turnStates.map((turn) => [turn.id, turn])).values()],
      events: change.events.map((event) => this.toEvent(computer, event)),
    });
    this.apply(computer, change);
    return result;
  }

  private apply(computer: Computer, change: Change): void {
    if (change.computer.boot !== computer.row.boot) computer.bootedAt = this.context.clock.monotonic();
    const row = (computer.row = change.computer);
    computer.usedAt = Math.max(computer.usedAt, row.usedAt);
    if (row.nodeId !== computer.node.id) computer.moveTo(this.nodes.get(row.nodeId));
    for (const turn of change.turnStates) this.applyTurn(computer, turn);
    for (const { type, explanation, at } of change.events) {
      if (type === 'computer.hibernated' || type === 'computer.stopped') computer.history?.noteGap(at);
      this.context.tally?.(type, { cause: explanation?.cause, underBusyTurn: computer.busy });
    }
    if (computer.discarded && this.byHome.get(homeOf(row)) === computer) this.byHome.delete(homeOf(row));
    if (computer.discarded && this.byAgent.get(row.agentId)?.delete(computer) && this.countOf(row.agentId) === 0)
      this.byAgent.delete(row.agentId);
    if (goneAt(row) !== undefined) {
      this.byId.delete(row.id);
      computer.node.computers.delete(computer);
    }
    computer.recount();
    computer.changed.notify();
  }

  private applyTurn(computer: Computer, row: TurnRow): void {
    const now = this.context.clock.monotonic();
    const turn = computer.turns.get(row.id) ?? new OpenTurn(row, now);
    if (row.version !== turn.row.version) turn.signal(now);
    turn.update(row);
    if (row.state === TurnState.ENDED) {
      computer.turns.delete(row.id);
      this.byTurnId.delete(row.id);
      computer.unreleasedTurnIds.add(row.id);
    } else {
      computer.turns.set(row.id, turn);
      this.byTurnId.set(row.id, computer);
    }
  }

  private hibernatesAt({ deadline }: Computer): number {
    const { clock } = this.context;
    return clock.now() + Math.max(0, deadline - clock.monotonic());
  }

  private toEvent(live: Computer, { type, at, computer, turn, ...details }: DraftEvent): OutgoingEvent {
    return envelope(this.context.store.installationId, type, computer.id, at, {
      ...details,
      computer: computerView(computer, live.node.row.lost, this.hibernatesAt(live)),
      turn: turn && turnView(turn, this.context.timers.signalTimeoutMs),
      nodeId: computer.nodeId,
      sequence: computer.eventSequence,
    });
  }
}

export function discardedError(row: ComputerRow): CasuloError {
  return new CasuloError('COMPUTER_DISCARDED', `The computer ${row.id} was discarded. Begin a turn to get a new one.`);
}
