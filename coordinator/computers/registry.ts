import { type Checkpoint, type Computer as ComputerView, ComputerState, TurnState } from '../../shared/api.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import type { Context } from '../context.js';
import { envelope } from '../events/envelope.js';
import type { Node } from '../nodes/node.js';
import type { Nodes } from '../nodes/nodes.js';
import { type CheckpointRow, type ComputerRow, goneAt, type OutgoingEvent, type TurnRow } from '../store/rows.js';
import type { LiveState } from '../store/store.js';
import type { OpenTurn } from './open-turn.js';
import type { Change, DraftEvent } from './change.js';
import { Computer, homeOf } from './computer.js';
import { computerView, toDate, turnView } from './views.js';

const NONE = new Set<Computer>();

/** The read-only part of the registry, for everything but workers. */
export type Directory = Omit<Registry, 'add' | 'commit'>;

/** The live computers, their open turns and their named checkpoints. Memory follows the database: nobody sees a change before it is committed. */
export class Registry {
  private readonly byId = new Map<string, Computer>();
  private readonly byHome = new Map<string, Computer>();
  private readonly byAgent = new Map<string, Set<Computer>>();
  private readonly byTurnId = new Map<string, Computer>();
  private readonly byNode = new Map<Node, Set<Computer>>();
  private readonly byBuild = new Map<string, Set<Computer>>();
  private readonly checkpoints = new Map<string, CheckpointRow>();

  constructor(
    private readonly context: Context,
    private readonly nodes: Nodes,
    { computers, openTurns, checkpoints }: LiveState,
  ) {
    for (const row of computers) this.add(row);
    for (const row of checkpoints) this.applyCheckpoint(row);
    for (const row of openTurns) {
      const computer = this.byId.get(row.computerId);
      if (computer) this.apply(computer, computer.row, [row]);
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

  on(node: Node): ReadonlySet<Computer> {
    return this.byNode.get(node) ?? NONE;
  }

  ofAgent(agentId: string): Computer[] {
    return [...(this.byAgent.get(agentId) ?? [])];
  }

  countOf(agentId: string): number {
    return this.byAgent.get(agentId)?.size ?? 0;
  }

  /** The hidden computers that have, or are building, this environment, on one node or on any. */
  ofBuild(buildId: string, node?: Node): Computer[] {
    return [...(this.byBuild.get(node ? `${buildId} ${node.id}` : buildId) ?? [])];
  }

  checkpoint(name: string): CheckpointRow | undefined {
    return this.checkpoints.get(name);
  }

  get checkpointCount(): number {
    return this.checkpoints.size;
  }

  checkpointView({ id, name, agentId, conversationId, computerId, holderId, createdAt }: CheckpointRow): Checkpoint {
    const nodeId = this.byId.get(holderId)?.node.id ?? '';
    return { id, name, agentId, conversationId, computerId, nodeId, createTime: toDate(createdAt) };
  }

  openTurn(id: string): { computer: Computer; turn: OpenTurn } | undefined {
    const computer = this.byTurnId.get(id);
    const turn = computer?.turns.get(id);
    return computer && turn && { computer, turn };
  }

  /** Any turn that is still on record, open or ended. */
  async turn(id: string): Promise<TurnRow> {
    const row = this.openTurn(id)?.turn.row ?? (await this.context.store.turn(id));
    if (!row) throw new CasuloError('TURN_NOT_FOUND', `There is no turn ${quoted(id)}.`);
    return row;
  }

  /** Any computer that ever started. */
  async row(id: string): Promise<ComputerRow> {
    const row = this.byId.get(id)?.row ?? (await this.context.store.computer(id));
    if (row?.eventSequence) return row;
    throw new CasuloError('COMPUTER_NOT_FOUND', `There is no computer ${quoted(id)}. BeginTurn gives a computer's id.`);
  }

  /** Throws if the computer is unknown or discarded. */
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

  /** Counts a computer from now on. A new one is stored by its first change. */
  add(row: ComputerRow): Computer {
    const computer = new Computer(row, this.nodes, this.context.clock);
    this.index(computer, true);
    return computer;
  }

  async commit(computer: Computer, change: Change): Promise<void> {
    await this.context.store.commit({
      computer: change.computer,
      turns: [...new Map(change.turnStates.map((turn) => [turn.id, turn])).values()],
      checkpoints: change.checkpointStates,
      events: [
        ...change.events.map((event) => this.toEvent(computer, event)),
        ...change.checkpointStates.flatMap((row) => this.checkpointEvent(row) ?? []),
      ],
    });
    for (const row of change.checkpointStates) this.applyCheckpoint(row);
    this.apply(computer, change.computer, change.turnStates);
    for (const { type, explanation, at } of change.events) {
      if (type === 'computer.hibernated' || type === 'computer.stopped') computer.meter.history?.noteGap(at);
      this.context.tally?.(type, { cause: explanation?.cause, underBusyTurn: computer.busy });
    }
  }

  private apply(computer: Computer, row: ComputerRow, turns: TurnRow[]): void {
    const elsewhere = row.nodeId !== computer.node.id || row.state === ComputerState.DISCARDED;
    if (elsewhere) this.index(computer, false);
    computer.apply(row, turns);
    if (elsewhere && goneAt(row) === undefined) this.index(computer, true);
    for (const { id, state } of turns) {
      if (state === TurnState.ENDED) this.byTurnId.delete(id);
      else this.byTurnId.set(id, computer);
    }
  }

  private applyCheckpoint(row: CheckpointRow): void {
    const earlier = this.checkpoints.get(row.name);
    for (const holderId of [row.holderId, earlier?.holderId ?? '']) this.byId.get(holderId)?.applyCheckpoint(row);
    if (row.gone) this.checkpoints.delete(row.name);
    else this.checkpoints.set(row.name, row);
  }

  /** None for one that only has a new holder. */
  private checkpointEvent(row: CheckpointRow): OutgoingEvent | undefined {
    if (!row.gone && this.checkpoints.has(row.name)) return undefined;
    const checkpoint = this.checkpointView(row);
    const data = { checkpoint, nodeId: checkpoint.nodeId, sequence: row.gone ? 2 : 1 };
    const type = row.gone ? 'checkpoint.deleted' : 'checkpoint.created';
    return envelope(this.context.store.installationId, type, row.id, row.gone?.at ?? row.createdAt, data);
  }

  /** A discarded one is still on its node, and no longer its conversation's or its agent's. */
  private index(computer: Computer, present: boolean): void {
    const { row, node, discarded } = computer;
    const file = <K>(map: Map<K, Computer>, key: K): unknown => (present ? map.set(key, computer) : map.delete(key));
    const group = <K>(map: Map<K, Set<Computer>>, key: K): void => {
      const members = map.get(key) ?? new Set();
      if (present) map.set(key, members.add(computer));
      else if (members.delete(computer) && members.size === 0) map.delete(key);
    };
    file(this.byId, row.id);
    group(this.byNode, node);
    if (discarded) return;
    if (row.buildId) for (const key of [row.buildId, `${row.buildId} ${node.id}`]) group(this.byBuild, key);
    if (row.purpose) return;
    file(this.byHome, homeOf(row));
    group(this.byAgent, row.agentId);
  }

  private hibernatesAt({ reported: { deadline } }: Computer): number {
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
