import { ComputerState, type Retrieval, TurnState } from '../../shared/api.js';
import type { Clock } from '../../shared/clock.js';
import { Condition } from '../../shared/condition.js';
import type { Report, Sample } from '../../shared/node-protocol.js';
import { sizeNamed } from '../../shared/sizes.js';
import type { Node } from '../nodes/node.js';
import type { Nodes } from '../nodes/nodes.js';
import type { Candidate } from '../renewal/plan.js';
import { unsavedSince } from '../saves/progress.js';
import { CasuloError } from '../../shared/errors.js';
import {
  agentKey,
  type CheckpointRow,
  type ComputerRow,
  goneAt,
  type Move,
  NOWHERE,
  type TurnRow,
} from '../store/rows.js';
import type { Tenant } from '../tenants/tenant.js';
import { meteredOf } from './bill.js';
import { Meter } from './meter.js';
import { MoveRetry } from './move-retry.js';
import { OpenTurn } from './open-turn.js';
import { QuotaShare, type Run } from './quota-share.js';
import { SaveState } from './save-state.js';

/** The key of a conversation's computer, of a shared one with no conversation id, or of a hidden one. Ids hold no NUL. */
export function homeOf(
  row: Pick<ComputerRow, 'tenant' | 'agentId' | 'conversationId' | 'purpose'> & { id?: string },
): string {
  return row.purpose ? `${row.id}` : `${agentKey(row)}\0${row.conversationId}`;
}

/** Its node's latest report, which may be ahead of the row. `deadline` is on the monotonic clock. */
type Reported = Pick<
  Report,
  'sequence' | 'state' | 'heldBytes' | 'appRevision' | 'drivenTurnIds' | 'openTurn' | 'permitsRevision'
> & {
  deadline: number;
};

/** Everything that decides how much the computer adds to its node's load, and to its tenant's use. */
interface LoadInputs {
  row: ComputerRow;
  node: Node;
  reported: Reported;
  /** Turns that are beginning or resuming on it, and commands and transfers that are open outside any turn. */
  claims: number;
  calls: number;
  /** A move whose commit is under way. */
  proposedMove?: Move;
}

const UNREPORTED = {
  sequence: 0,
  state: ComputerState.STARTING,
  appRevision: 0,
  drivenTurnIds: [],
  openTurn: 0,
  permitsRevision: '',
  deadline: 0,
};

/** A computer whose files may still exist: its committed row, and what only this coordinator's memory knows. */
export class Computer {
  readonly changed = new Condition();
  readonly meter: Meter;
  readonly quota: QuotaShare;
  readonly moveRetry = new MoveRetry();
  readonly saves = new SaveState();
  /** How far it is on its way from the object store. */
  retrieval?: Retrieval;
  /** For one that is archived: when a call last looked it up, on the monotonic clock, how many have, and whether it has left memory. */
  recalledAt = -Infinity;
  lookups = 0;
  forgotten = false;
  /** Turns whose commands its node has yet to kill. A `stray` id came from the computer, and may be made up. */
  readonly unreleasedTurns = { ended: new Set<string>(), stray: new Set<string>() };
  private readonly openTurns = new Map<string, OpenTurn>();
  readonly turns: ReadonlyMap<string, OpenTurn> = this.openTurns;
  private readonly named = new Map<string, CheckpointRow>();
  /** The named checkpoints that it holds, by id. */
  readonly checkpoints: ReadonlyMap<string, CheckpointRow> = this.named;
  private borrowers = 0;
  private followers = 0;
  private inputs: Readonly<LoadInputs>;
  private counted: (() => void)[] = [];
  private countedAway = false;
  /** `usedAt` is the time of day. The others are on the monotonic clock. */
  private readonly times = { usedAt: 0, touchedAt: -Infinity, bootedAt: -Infinity };

  constructor(
    row: ComputerRow,
    readonly tenant: Tenant,
    private readonly nodes: Nodes,
    private readonly clock: Clock,
    private readonly onStir: (computer: Computer, by?: number) => void,
  ) {
    this.quota = new QuotaShare(tenant, () => this.set({}));
    this.meter = new Meter(row, clock.monotonic());
    this.inputs = {
      row,
      node: nodes.get(row.nodeId),
      reported: UNREPORTED,
      claims: 0,
      calls: 0,
    };
    this.set({});
  }

  get row(): Readonly<ComputerRow> {
    return this.inputs.row;
  }

  /** Its row with what has yet to be committed. A discarded computer keeps the totals in its last event. */
  get current(): ComputerRow {
    return this.discarded
      ? this.row
      : { ...this.row, ...this.meter.totals, metered: meteredOf(this.row), usedAt: this.usedAt };
  }

  get node(): Node {
    return this.inputs.node;
  }

  get reported(): Readonly<Reported> {
    return this.inputs.reported;
  }

  get move(): Move | undefined {
    return this.row.move ?? this.inputs.proposedMove;
  }

  get discarded(): boolean {
    return this.row.state === ComputerState.DISCARDED;
  }

  /** It is archived, or its node is lost. */
  get away(): boolean {
    return this.row.nodeId === NOWHERE || this.node.row.lost;
  }

  /** When the oldest of its finished work was done that is neither saved nor given up. */
  get unsavedSince(): number | undefined {
    const { row, node, discarded } = this;
    return discarded || row.purpose || node.row.recover?.acceptLoss ? undefined : unsavedSince(row);
  }

  /** According to its node's latest report, which may be ahead of the row. */
  get runs(): boolean {
    const { row, reported } = this;
    return (reported.sequence > row.factSequence ? reported.state : row.state) === ComputerState.RUNNING;
  }

  get copyId(): string {
    return this.row.copyId ?? '';
  }

  get busy(): boolean {
    for (const turn of this.openTurns.values()) if (turn.busy) return true;
    return false;
  }

  get claimed(): boolean {
    return this.inputs.claims > 0;
  }

  get hasOpenCall(): boolean {
    return this.inputs.calls > 0;
  }

  /** Work is under way on it, so it is neither stopped nor left frozen. */
  get held(): boolean {
    return this.claimed || this.hasOpenCall || this.busy;
  }

  /** Its last turn has ended, and its node may not have been asked for that turn's last checkpoint. */
  get checkpointDue(): boolean {
    if (this.openTurns.size > 0 || this.discarded || this.row.nodeId === NOWHERE) return false;
    return this.reported.openTurn > 0 || (this.unreleasedTurns.ended.size > 0 && !!this.row.lastTurn);
  }

  get borrowed(): boolean {
    return this.borrowers > 0;
  }

  /** No work is under way on it, and no turn waits on it, so it may be archived. */
  get free(): boolean {
    return !this.held && !this.borrowed && this.openTurns.size === 0;
  }

  /** Keeps a hidden one from being discarded or drained, until the returned function is called. */
  borrow(): () => void {
    this.borrowers++;
    return () => this.borrowers--;
  }

  get followed(): boolean {
    return this.followers > 0;
  }

  /** For whoever waits for its changes. It stays in memory, even if archived, until the returned function is called. */
  follow(): () => void {
    this.followers++;
    return () => this.followers--;
  }

  requireNotBusy(verb: string): void {
    if (!this.busy) return;
    const message = `The computer cannot ${verb} while a turn is busy on it. End the turn first.`;
    throw new CasuloError('TURN_IN_PROGRESS', message);
  }

  get usedAt(): number {
    return Math.max(this.times.usedAt, this.row.usedAt);
  }

  /** When it last started with no processes. */
  get bootedAt(): number {
    return this.times.bootedAt;
  }

  /** What a round of renewals needs to know: a busy turn, an open call, or the last `touch`. */
  renewable(now: number): Candidate {
    const touchedAt = this.hasOpenCall ? now : this.times.touchedAt;
    return {
      computerId: this.row.id,
      tenant: this.row.tenant,
      deadline: this.reported.deadline,
      busy: this.busy,
      touchedAt,
    };
  }

  /** A use outside any turn. */
  touch(): void {
    this.times.touchedAt = this.clock.monotonic();
    this.times.usedAt = this.clock.now();
  }

  /** Counts it as busy or in use, until the returned function is called. */
  hold(counter: 'claims' | 'calls'): () => void {
    this.set({ [counter]: this.inputs[counter] + 1 });
    return () => {
      if (counter === 'calls') this.touch();
      this.set({ [counter]: this.inputs[counter] - 1 });
    };
  }

  /** For a turn that is beginning or resuming, or a build. Throws if its tenant's quotas have no room. */
  claim(run: Run): () => void {
    const [giveBack, unhold] = [this.quota.admit(run), this.hold('claims')];
    return () => (giveBack(), unhold());
  }

  /** Has the timers look at it again, by this time on the monotonic clock or else at once. Any change of it does. */
  stir(by?: number): void {
    this.onStir(this, by);
  }

  /** Its node may have been lost, or come back. */
  noteNode(): void {
    if (this.countedAway !== this.away) this.set({});
  }

  /** A move counts from the moment that its target is chosen, so that the next choice and the next call see it. */
  proposeMove(proposedMove: Move | undefined): void {
    this.set({ proposedMove });
  }

  hear(report: Report): void {
    const { reported } = this;
    const { sequence, state, heldBytes } = report.sequence >= reported.sequence ? report : reported;
    const told = report.state === ComputerState.RUNNING ? this.clock.monotonic() + report.hibernateInMs : 0;
    const { appRevision, drivenTurnIds, openTurn, permitsRevision } = report;
    const deadline = Math.max(reported.deadline, told);
    this.meter.noteTotals(report);
    for (const each of report.turnCommands) this.openTurns.get(each.turnId)?.noteCommands(each);
    const latest = { appRevision, drivenTurnIds, openTurn, permitsRevision };
    this.set({ reported: { sequence, state, heldBytes, deadline, ...latest } });
  }

  noteSample(sample: Sample): void {
    for (const turn of this.openTurns.values()) turn.peakBytes = Math.max(turn.peakBytes, sample.peakBytes);
    if (this.meter.note(sample)) this.changed.notify();
    if (this.tenant.row.quotas.storedBytes > 0 && this.meter.totals.diskBytes !== this.row.diskBytes) this.stir();
  }

  seenDuring(turnId: string): Pick<TurnRow, 'peakBytes' | 'commands'> {
    const turn = this.openTurns.get(turnId);
    // A turn may be over before its first sample.
    return turn ? { peakBytes: turn.peakBytes || this.meter.usage?.memoryBytes, commands: turn.commands } : {};
  }

  /** For the registry, once these are committed. */
  apply(row: ComputerRow, turns: TurnRow[]): void {
    const now = this.clock.monotonic();
    if (row.boot !== this.row.boot) this.times.bootedAt = now;
    for (const each of turns) {
      const turn = this.openTurns.get(each.id) ?? new OpenTurn(each, now);
      if (each.version !== turn.row.version) turn.signal(now);
      turn.update(each);
      if (each.state !== TurnState.ENDED) this.openTurns.set(each.id, turn);
      else if (this.openTurns.delete(each.id)) this.unreleasedTurns.ended.add(each.id);
    }
    const leftNode = row.nodeId !== this.row.nodeId && (this.away || row.nodeId === NOWHERE);
    if (leftNode) for (const turnIds of Object.values(this.unreleasedTurns)) turnIds.clear();
    this.set({ row, node: this.nodes.get(row.nodeId), ...(leftNode && { reported: UNREPORTED }) });
    this.changed.notify();
  }

  /** For the registry, once this is committed. */
  applyCheckpoint(row: CheckpointRow): void {
    if (row.gone || row.holderId !== this.row.id) this.named.delete(row.id);
    else this.named.set(row.id, row);
  }

  /** For the registry, as it leaves memory. */
  forget(): void {
    this.forgotten = true;
    this.set({});
  }

  /** The only way to change the inputs, so that its node's load is always up to date. */
  private set(changes: Partial<LoadInputs>): void {
    this.inputs = { ...this.inputs, ...changes };
    this.stir();
    for (const takeOff of this.counted) takeOff();
    this.counted = goneAt(this.row) === undefined && !this.forgotten ? this.count() : [];
  }

  private count(): (() => void)[] {
    const { row, node, move, reported } = this;
    const inUse = this.held && !this.discarded;
    const bytes = sizeNamed(row.size).memoryBytes;
    const running = inUse || row.state === ComputerState.RUNNING || row.state === ComputerState.STARTING;
    const share = {
      computers: 1,
      runningBytes: running ? bytes : 0,
      evictableBytes: !running && row.state === ComputerState.HIBERNATED ? (reported.heldBytes ?? bytes) : 0,
      busy: Number(inUse && (this.claimed || this.busy)),
      departures: Number(!!move),
    };
    let busyTurns = 0;
    for (const turn of this.openTurns.values()) busyTurns += Number(turn.busy);
    const counted = { row, busyTurns, hasOpenCall: this.hasOpenCall, away: (this.countedAway = this.away) };
    const here = [node.load.add(row.tenant, share, inUse ? row.id : undefined), this.quota.count(counted)];
    if (!move) return here;
    const runningBytes = move.runSize ? sizeNamed(move.runSize).memoryBytes : 0;
    return [
      ...here,
      this.nodes.get(move.nodeId).load.add(row.tenant, { arrivals: 1, runningBytes, busy: Number(!!move.forTurn) }),
    ];
  }
}
