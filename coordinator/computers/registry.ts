import { type Checkpoint, type Computer as ComputerView, ComputerState, TurnState } from '../../shared/api.js';
import { toDate } from '../../shared/clock.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import { type Expiry, expiryOf } from '../agents/keeping.js';
import { Agenda } from '../agenda.js';
import type { Context } from '../context.js';
import { envelope } from '../events/envelope.js';
import { Locks } from '../locks.js';
import type { Node } from '../nodes/node.js';
import type { Nodes } from '../nodes/nodes.js';
import type { ObjectStore } from '../saves/object-store.js';
import { isSaved } from '../saves/progress.js';
import { hasPin } from '../saves/shelf.js';
import {
  agentKey,
  type AgentRef,
  type CheckpointRow,
  type ComputerRow,
  goneAt,
  isDormant,
  keyIn,
  NOWHERE,
  type OutgoingEvent,
  type TurnRow,
} from '../store/rows.js';
import type { LiveState } from '../store/store.js';
import { restMs, tickMs } from '../timers.js';
import type { Tenants } from '../tenants/tenants.js';
import { meteredOf } from './bill.js';
import type { OpenTurn } from './open-turn.js';
import type { Change, DraftEvent } from './change.js';
import { Computer, homeOf } from './computer.js';
import { Dormant } from './dormant.js';
import { type Circumstances, computerView, questionView, turnView } from './views.js';

const NONE = new Set<Computer>();

/** The read-only part of the registry, for everything but workers. */
export type Directory = Omit<Registry, 'add' | 'commit'>;

/**
 * The live computers, their open turns and their named checkpoints. Memory follows the database: nobody sees a change
 * before it is committed. An archived computer is here only from a `recall` until it is forgotten again.
 */
export class Registry {
  private readonly byId = new Map<string, Computer>();
  private readonly byHome = new Map<string, Computer>();
  private readonly byAgent = new Map<string, Set<Computer>>();
  private readonly byTurnId = new Map<string, Computer>();
  private readonly byNode = new Map<Node, Set<Computer>>();
  private readonly byBuild = new Map<string, Set<Computer>>();
  /** By tenant and name. */
  private readonly checkpoints = new Map<string, CheckpointRow>();
  private readonly namesByHolder = new Map<string, Set<string>>();
  private readonly namesByTenant = new Map<string, Set<string>>();
  private readonly agendas: Agenda<Computer, Node>[] = [];
  private readonly stir = (computer: Computer, by?: number): void => {
    for (const agenda of this.agendas) agenda.stir(computer, by);
  };
  private readonly recalls = new Locks();
  readonly dormant: Dormant;

  constructor(
    private readonly context: Context,
    private readonly nodes: Nodes,
    private readonly tenants: Tenants,
    { computers, dormant, openTurns, checkpoints }: LiveState,
    /** How long an agent keeps unused files, if it says. */
    private readonly ownKeepMsOf: (agent: AgentRef) => number | undefined,
    private readonly objects?: ObjectStore,
  ) {
    this.dormant = new Dormant(dormant);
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

  /** Like `find`, but brings an archived one into memory. */
  async recall(id: string): Promise<Computer | undefined> {
    const computer = this.byId.get(id) ?? (await this.recalls.exclusive(id, () => this.read(id)));
    if (computer?.row.nodeId !== NOWHERE) return computer;
    computer.recalledAt = this.context.clock.monotonic();
    computer.lookups++;
    return computer;
  }

  /** Leaves it out of memory. */
  async archivedRow(id: string): Promise<ComputerRow | undefined> {
    const row = this.dormant.total > 0 && /^\w+$/.test(id) ? await this.context.store.computer(id) : undefined;
    return this.byId.get(id)?.row ?? (row?.state === ComputerState.ARCHIVED ? row : undefined);
  }

  /** Like `atHome`, but brings an archived one into memory. */
  async recallAt(agent: AgentRef, conversationId: string): Promise<Computer | undefined> {
    const home = homeOf({ tenant: agent.tenant, agentId: agent.agentId, conversationId });
    const present = this.byHome.get(home)?.row.id;
    const mayBe = !present && this.dormant.countOf(agent) > 0;
    const id = mayBe ? await this.context.store.dormant.idAt(agent, conversationId) : present;
    if (id) await this.recall(id);
    return this.byHome.get(home);
  }

  /** Lets an archived one leave memory. The caller has its worker, and knows that nothing is using it. */
  forget(computer: Computer): void {
    const { row } = computer;
    this.index(computer, false);
    computer.forget();
    if (!row.purpose) this.dormant.add(row, this.expiryOf(row).next.at);
  }

  keepMsOf(agent: AgentRef): number {
    return this.ownKeepMsOf(agent) ?? this.context.timers.discardAfterMs;
  }

  expiryOf(row: ComputerRow, usedAt = row.usedAt, from = this.context.clock.now()): Expiry {
    return expiryOf(row.warned, usedAt, this.keepMsOf(row), from);
  }

  atHome(home: string): Computer | undefined {
    return this.byHome.get(home);
  }

  on(node: Node): ReadonlySet<Computer> {
    return this.byNode.get(node) ?? NONE;
  }

  /** For a timer that looks at computers. Each is due in it when it comes to a node, and whenever it changes. */
  newAgenda(): Agenda<Computer, Node> {
    const agenda = new Agenda<Computer, Node>(tickMs(this.context.timers), this.context.clock.monotonic());
    for (const computer of this.all()) agenda.add(computer, computer.node);
    this.agendas.push(agenda);
    return agenda;
  }

  /** The agent has changed. Its computers may be very many, so they are not all looked at in one tick. */
  stirAll(agent: AgentRef): void {
    const { clock, timers } = this.context;
    for (const each of this.ofAgent(agent)) each.stir(clock.monotonic() + restMs(timers, 'soon', each.row.position));
  }

  ofAgent(agent: AgentRef): Computer[] {
    return [...(this.byAgent.get(agentKey(agent)) ?? [])];
  }

  countOf(agent: AgentRef): number {
    return (this.byAgent.get(agentKey(agent))?.size ?? 0) + this.dormant.countOf(agent);
  }

  /** The hidden computers that have, or are building, this environment, on one node or on any. */
  ofBuild(buildId: string, node?: Node): Computer[] {
    return [...(this.byBuild.get(node ? `${buildId} ${node.id}` : buildId) ?? [])];
  }

  checkpoint(tenant: string, name: string): CheckpointRow | undefined {
    return this.checkpoints.get(keyIn(tenant, name));
  }

  checkpointCountOf(tenant: string): number {
    return this.namesByTenant.get(tenant)?.size ?? 0;
  }

  checkpointView({ id, name, agentId, conversationId, computerId, holderId, createdAt }: CheckpointRow): Checkpoint {
    const holder = this.byId.get(holderId);
    // A holder that is not in memory is archived.
    const [nodeId, saved] = [holder?.node.id ?? '', !holder || hasPin(holder.row.saved, id)];
    return { id, name, agentId, conversationId, computerId, nodeId, saved, createTime: toDate(createdAt) };
  }

  openTurn(tenant: string, id: string): { computer: Computer; turn: OpenTurn } | undefined {
    const computer = this.byTurnId.get(keyIn(tenant, id));
    const turn = computer?.turns.get(id);
    return computer && turn && { computer, turn };
  }

  /** Any turn that is still on record, open or ended. */
  async turn(tenant: string, id: string): Promise<TurnRow> {
    const row = this.openTurn(tenant, id)?.turn.row ?? (await this.context.store.turn(tenant, id));
    if (!row) throw new CasuloError('TURN_NOT_FOUND', `There is no turn ${quoted(id)}.`);
    return row;
  }

  /** Any computer that ever started. */
  async row(id: string): Promise<ComputerRow> {
    const row = this.byId.get(id)?.row ?? (await this.context.store.computer(id));
    if (row?.eventSequence) return row;
    throw noSuchComputer(id);
  }

  /** Throws if the computer is unknown or discarded. */
  async usable(id: string): Promise<Computer> {
    const row = await this.row(id);
    const computer = row.state === ComputerState.ARCHIVED ? await this.recall(id) : this.byId.get(id);
    if (!computer || computer.discarded) throw discardedError(row);
    return computer;
  }

  view(stored: ComputerRow): ComputerView {
    const computer = this.byId.get(stored.id);
    const row = computer?.current ?? stored;
    return computerView(row, this.around(row, computer));
  }

  /** Counts a computer from now on. A new one is stored by its first change. */
  add(row: ComputerRow): Computer {
    const computer = new Computer(row, this.tenants.get(row.tenant), this.nodes, this.context.clock, this.stir);
    this.index(computer, true);
    return computer;
  }

  async commit(computer: Computer, change: Change): Promise<void> {
    change.meterStorage();
    const [before, after] = [computer.row, change.computer];
    await this.context.store.commit({
      computer: change.computer,
      turns: [...new Map(change.turnStates.map((turn) => [turn.id, turn])).values()],
      checkpoints: change.checkpointStates,
      uses: change.uses,
      charges: change.bill.charges,
      relabelled: after.labels !== before.labels || (!!after.labels && before.eventSequence === 0),
      events: [
        ...change.events.map((event) => this.toEvent(computer, event)),
        ...change.checkpointStates.flatMap((row) => this.checkpointEvent(row) ?? []),
      ],
    });
    for (const row of change.checkpointStates) this.applyCheckpoint(row);
    computer.tenant.add({ storedBytes: meteredOf(after).storedBytes - meteredOf(before).storedBytes });
    this.apply(computer, change.computer, change.turnStates);
    for (const { type, explanation, at } of change.events) {
      if (type === 'computer.hibernated' || type === 'computer.stopped') computer.meter.history?.noteGap(at);
      this.context.tally?.(type, { cause: explanation?.cause, underBusyTurn: computer.busy });
    }
  }

  private apply(computer: Computer, row: ComputerRow, turns: TurnRow[]): void {
    if (row.nodeId === NOWHERE) computer.recalledAt = this.context.clock.monotonic();
    const elsewhere = row.nodeId !== computer.node.id || row.state === ComputerState.DISCARDED;
    if (elsewhere) this.index(computer, false);
    computer.apply(row, turns);
    if (elsewhere && goneAt(row) === undefined) this.index(computer, true);
    for (const { id, state } of turns) {
      if (state === TurnState.ENDED) this.byTurnId.delete(keyIn(row.tenant, id));
      else this.byTurnId.set(keyIn(row.tenant, id), computer);
    }
  }

  private applyCheckpoint(row: CheckpointRow): void {
    const name = keyIn(row.tenant, row.name);
    const earlier = this.checkpoints.get(name);
    for (const holderId of [row.holderId, earlier?.holderId ?? '']) this.byId.get(holderId)?.applyCheckpoint(row);
    if (earlier) file(this.namesByHolder, earlier.holderId, name, false);
    file(this.namesByHolder, row.holderId, name, !row.gone);
    file(this.namesByTenant, row.tenant, name, !row.gone);
    if (row.gone) this.checkpoints.delete(name);
    else this.checkpoints.set(name, row);
  }

  /** Only this adds an archived computer, and none changes unless it is in memory. So what this reads is not outdated. */
  private async read(id: string): Promise<Computer | undefined> {
    const row = this.byId.has(id) ? undefined : await this.context.store.computer(id);
    if (!row || !isDormant(row)) return this.byId.get(id);
    const computer = this.add(row);
    computer.recalledAt = this.context.clock.monotonic();
    if (!row.purpose) this.dormant.remove(row);
    for (const name of this.namesByHolder.get(id) ?? []) {
      const checkpoint = this.checkpoints.get(name);
      if (checkpoint) computer.applyCheckpoint(checkpoint);
    }
    return computer;
  }

  /** None for one that only has a new holder. */
  private checkpointEvent(row: CheckpointRow): OutgoingEvent | undefined {
    if (!row.gone && this.checkpoint(row.tenant, row.name)) return undefined;
    const checkpoint = this.checkpointView(row);
    const data = { checkpoint, nodeId: checkpoint.nodeId, sequence: row.gone ? 2 : 1 };
    const type = row.gone ? 'checkpoint.deleted' : 'checkpoint.created';
    return envelope(this.context.store.installationId, type, row, row.gone?.at ?? row.createdAt, data);
  }

  /** A discarded one is still on its node, and no longer its conversation's or its agent's. */
  private index(computer: Computer, present: boolean): void {
    const { row, node, discarded } = computer;
    const key = <K>(map: Map<K, Computer>, by: K): unknown => (present ? map.set(by, computer) : map.delete(by));
    const group = <K>(map: Map<K, Set<Computer>>, by: K): void => file(map, by, computer, present);
    key(this.byId, row.id);
    group(this.byNode, node);
    for (const agenda of this.agendas) {
      if (present) agenda.add(computer, node);
      else agenda.remove(computer);
    }
    if (discarded) return;
    if (row.buildId) for (const by of [row.buildId, `${row.buildId} ${node.id}`]) group(this.byBuild, by);
    if (row.purpose) return;
    key(this.byHome, homeOf(row));
    group(this.byAgent, agentKey(row));
  }

  private around(row: ComputerRow, computer: Computer | undefined): Circumstances {
    const { clock } = this.context;
    const problem = isSaved(row) ? '' : this.objects?.problem || computer?.saves.problem?.message;
    const hibernatesAt = computer && clock.now() + Math.max(0, computer.reported.deadline - clock.monotonic());
    return {
      nodeLost: this.nodes.get(row.nodeId).row.lost,
      hibernatesAt,
      // One that runs is not warned until it hibernates.
      expiresAt: this.expiryOf(row, row.usedAt, row.state === ComputerState.RUNNING ? hibernatesAt : undefined).at,
      saveProblem: this.objects && (problem ?? ''),
      retrieval: computer?.retrieval,
    };
  }

  private toEvent(live: Computer, { type, at, computer, turn, question, ...details }: DraftEvent): OutgoingEvent {
    return envelope(this.context.store.installationId, type, computer, at, {
      ...details,
      computer: computerView(computer, this.around(computer, live)),
      turn: turn && turnView(turn, this.context),
      question: question && questionView(question),
      nodeId: computer.nodeId,
      sequence: computer.eventSequence,
    });
  }
}

function file<K, V>(groups: Map<K, Set<V>>, key: K, member: V, present: boolean): void {
  const members = groups.get(key) ?? new Set();
  if (present) groups.set(key, members.add(member));
  else if (members.delete(member) && members.size === 0) groups.delete(key);
}

export function noSuchComputer(id: string): CasuloError {
  return new CasuloError('COMPUTER_NOT_FOUND', `There is no computer ${quoted(id)}. BeginTurn gives a computer's id.`);
}

export function discardedError(row: ComputerRow): CasuloError {
  return new CasuloError('COMPUTER_DISCARDED', `The computer ${row.id} was discarded. Begin a turn to get a new one.`);
}
