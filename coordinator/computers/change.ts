// Every change to a computer and its turns, as plain steps on a draft. Its worker has the draft committed.
import {
  type Actor,
  Cause,
  ComputerState,
  type EventData,
  type Explanation,
  type Restore,
  TurnState,
  WaitReason,
} from '../../shared/api.js';
import type { EventType } from '../../shared/events.js';
import { LIMITS } from '../../shared/limits.js';
import { explain, type Verdict } from '../explanations/explain.js';
import { coveredOf, hasUnsavedWork, lostAnything, lostWorkOf, progressOf, withUntold } from '../saves/progress.js';
import { hasPin, namesOf } from '../saves/shelf.js';
import {
  type Arrival,
  type CheckpointRow,
  type ComputerRow,
  type Copy,
  type Labels,
  type Move,
  NOWHERE,
  type Progress,
  type QuestionRow,
  type SandboxRow,
  type Saved,
  type TurnRow,
} from '../store/rows.js';
import type { UseWrites } from '../store/uses.js';
import { Bill, storedBytesOf, type Totals } from './bill.js';

export interface DraftEvent extends Partial<
  Pick<
    EventData,
    'usage' | 'explanation' | 'thresholdPercent' | 'screenId' | 'fromNodeId' | 'restore' | 'forkedFrom' | 'actor'
  >
> {
  type: EventType;
  at: number;
  computer: ComputerRow;
  turn?: TurnRow;
  question?: QuestionRow;
}

type NewTurn = Pick<TurnRow, 'id' | 'position' | 'conversationId' | 'began' | 'number' | 'labels' | 'caller'>;

export class Change {
  readonly events: DraftEvent[] = [];
  /** Each state that a turn passed through, in order. */
  readonly turnStates: TurnRow[] = [];
  readonly checkpointStates: CheckpointRow[] = [];
  /** Of the object store. They are committed only if something else changes. */
  uses?: UseWrites;
  readonly bill = new Bill();
  /** The computer's totals at the time `at`, if those are not its latest. */
  totals?: Totals;
  private readonly open: Map<string, TurnRow>;

  constructor(
    public computer: ComputerRow,
    openTurns: TurnRow[],
    /** When the next steps happened. */
    public at: number,
    /** What has been seen of a turn, which is saved with its next change. */
    private readonly seenOf: (turnId: string) => Pick<TurnRow, 'peakBytes' | 'commands'> = () => ({}),
    /** The named ones that it holds. */
    private readonly checkpoints: Iterable<CheckpointRow> = [],
  ) {
    this.open = new Map(openTurns.map((turn) => [turn.id, turn]));
  }

  get openTurns(): TurnRow[] {
    return [...this.open.values()];
  }

  openTurn(id: string): TurnRow | undefined {
    return this.open.get(id);
  }

  update(changes: Partial<ComputerRow>): void {
    this.computer = { ...this.computer, ...changes };
  }

  updateSandbox(changes: Partial<SandboxRow>): void {
    const { sandbox } = this.computer;
    if (sandbox) this.update({ sandbox: { ...sandbox, ...changes } });
  }

  /** A caller has made or resumed the sandbox, perhaps with a new timeout. */
  openSandbox({ tokenId }: Actor, timeoutMs?: number): void {
    const keyIds = [...new Set([tokenId, ...(this.computer.sandbox?.keyIds ?? [])])].slice(0, LIMITS.sandboxes.keys);
    this.updateSandbox({ keyIds, ...(timeoutMs !== undefined && { timeoutMs, endAt: this.at + timeoutMs }) });
  }

  emit(type: EventType, details: Omit<DraftEvent, 'type' | 'at' | 'computer'> = {}): void {
    if (this.computer.purpose) return;
    this.update({ eventSequence: this.computer.eventSequence + 1 });
    this.events.push({ ...details, type, at: this.at, computer: this.computer });
  }

  /** Charges its time so far. Call it before its size, its labels or its busy turns change, and as it ceases to run. */
  meter(): void {
    const metered = this.bill.running(this.computer, this.totals ?? this.computer, this.openTurns, this.at);
    if (metered !== this.computer.metered) this.update({ metered });
  }

  /** Also brings its busy turns' receipts up to date. */
  meterTurns(): void {
    this.meter();
    for (const turn of this.openTurns) if (turn.state === TurnState.BUSY) this.updateTurn(this.billed(turn), {});
  }

  /** The last step of every change. */
  meterStorage(bytes = storedBytesOf(this.computer)): void {
    this.update({ metered: this.bill.storage(this.computer, bytes, this.at) });
  }

  relabel(labels: Labels | undefined): void {
    this.meter();
    this.meterStorage(0);
    this.update({ labels });
  }

  started(boot: number, setAside = ''): void {
    const { locale, stopExplanation } = this.computer;
    if (setAside && stopExplanation)
      this.update({ stopExplanation: explain(locale, 'stopped', { ...stopExplanation, setAside }) });
    this.update({ state: ComputerState.RUNNING, boot });
    this.emit(this.computer.eventSequence === 0 ? 'computer.created' : 'computer.woke');
  }

  hibernated(verdict: Verdict): void {
    const explanation = explain(this.computer.locale, 'hibernated', verdict);
    this.meter();
    this.update({ state: ComputerState.HIBERNATED, explanation });
    this.emit('computer.hibernated', { explanation });
  }

  /** Busy turns end with it. Waiting ones survive, though whatever waited inside is gone. */
  stopped(verdict: Verdict): void {
    const { sandbox, boot } = this.computer;
    if (verdict.cause === Cause.IDLE && sandbox?.stopBoot === boot) verdict = { cause: Cause.REBOOTED };
    const explanation = explain(this.computer.locale, 'stopped', verdict);
    this.meter();
    this.screenStopped(explanation);
    this.update({ state: ComputerState.STOPPED, explanation, stopExplanation: explanation });
    if (explanation.memoryKill) this.ranOutOfMemory(explanation);
    this.emit('computer.stopped', { explanation });
    for (const turn of this.openTurns) {
      if (turn.state === TurnState.BUSY) this.endTurn(turn, verdict);
      else if (turn.pauseId) this.updateTurn(turn, { pauseId: undefined });
    }
  }

  /** It has been made out of another computer. */
  copied(boot: number): void {
    const { locale, fork } = this.computer;
    const replaced = explain(locale, 'stopped', { cause: Cause.FORKED });
    this.update({ state: ComputerState.STOPPED, boot, replaced });
    this.changedOutsideTurns();
    this.emit('computer.created', { forkedFrom: fork?.checkpoint });
  }

  /** It is stopped by now, so its open turns are waiting ones. */
  restored({ id, checkpoint }: Restore, verdict: Verdict): void {
    const { at } = this;
    for (const turn of this.openTurns) this.endTurn(turn, { cause: Cause.CANCELLED });
    const explanation = explain(this.computer.locale, 'stopped', verdict);
    const restore = { id, checkpoint, at, bytes: this.computer.diskBytes };
    const restores = [...(this.computer.restores ?? []), restore].slice(-LIMITS.rememberedRestores);
    this.update({ restores, explanation, replaced: explanation, usedAt: Math.max(this.computer.usedAt, at) });
    this.changedOutsideTurns();
    this.emit('computer.restored', { explanation, restore: { id, checkpoint, time: new Date(at) } });
  }

  /** A new one, or one that this computer holds from now on. */
  addCheckpoint(row: CheckpointRow): CheckpointRow {
    this.update({ loosePins: this.computer.loosePins?.filter((pin) => pin !== row.id) });
    this.update({ checkpointBytes: (this.computer.checkpointBytes ?? 0) + (row.bytes ?? 0) });
    this.checkpointStates.push(row);
    this.edited();
    return row;
  }

  dropCheckpoint(row: CheckpointRow, cause: Cause, requestId?: string): void {
    this.loosenPin(row.id);
    this.update({ checkpointBytes: Math.max(0, (this.computer.checkpointBytes ?? 0) - (row.bytes ?? 0)) });
    this.edited();
    this.checkpointStates.push({ ...row, gone: { at: this.at, cause, requestId } });
  }

  loosenPin(pin: string): void {
    this.update({ loosePins: [...(this.computer.loosePins ?? []), pin] });
  }

  ranOutOfMemory(explanation: Explanation): void {
    this.update({ lastMemoryKill: { explanation, at: this.at } });
  }

  /** The move's copy becomes the computer, and what was the computer a spare. */
  moved(copy: Pick<Move, 'nodeId' | 'copyId'>): void {
    this.emit('computer.moved', { fromNodeId: this.leaveFor(copy) });
  }

  /** It is stopped and saved. */
  archived(): void {
    const fromNodeId = this.leaveFor({ nodeId: NOWHERE });
    this.update({ state: ComputerState.ARCHIVED, loosePins: undefined });
    this.emit('computer.archived', { fromNodeId });
  }

  retrieved(copy: Pick<Move, 'nodeId' | 'copyId'>): void {
    this.leaveFor(copy);
    const usedAt = Math.max(this.computer.usedAt, this.at);
    this.update({ state: ComputerState.STOPPED, usedAt, lossUnaccepted: undefined });
    this.emit('computer.retrieved');
  }

  /** It goes on from what is saved, without its node: as this copy, or with none as an archived computer. */
  recovered(saved: Saved, copy?: Pick<Move, 'nodeId' | 'copyId'>): void {
    const explanation = this.explainLoss('stopped');
    for (const row of this.checkpoints) if (!hasPin(saved, row.id)) this.dropCheckpoint(row, Cause.NODE_LOST);
    const { factSequence: sequence, replaced, lostTurns = [] } = this.computer;
    const [{ ended, changes, edits }, { lostWork }] = [progressOf(this.computer), explanation];
    const lost = !!lostWork && lostAnything(lostWork);
    const turnsLost = lostWork?.backgroundChanges && ended > saved.covers.ended;
    const range: [number, number] = [saved.covers.ended + 1, ended];
    const progress = { ended, finished: ended, changes, edits, lastTurnId: lostWork?.savedTurnId || undefined };
    this.screenStopped(explanation);
    this.update({
      ...{ progress, saved: { ...saved, covers: { ...progress, edits: saved.covers.edits, sequence } } },
      ...{ state: copy ? ComputerState.STOPPED : ComputerState.ARCHIVED, explanation, stopExplanation: explanation },
      // What no turn has been told yet matters more than a loss of nothing.
      replaced: lost ? withUntold(explanation, this.computer) : (replaced ?? explanation),
      lostTurns: [...lostTurns, ...(turnsLost ? [range] : [])].slice(-LIMITS.rememberedRestores),
      usedAt: Math.max(this.computer.usedAt, this.at),
      loosePins: undefined,
    });
    const stranded = lost ? { savedName: namesOf(saved.shelf).at(-1) } : undefined;
    const fromNodeId = this.leaveFor(copy ?? { nodeId: NOWHERE }, stranded);
    this.emit(copy ? 'computer.recovered' : 'computer.archived', { explanation, fromNodeId });
  }

  /** Its node no longer has its files, so there is nothing to wait for. */
  vanished(): void {
    // No later change may come to charge what its node had counted beyond this fact.
    this.totals = undefined;
    const { saved, spares = [], purpose } = this.computer;
    if (!saved) return this.discarded(Cause.CRASHED);
    // After the database was restored from a backup, a spare may have been the computer.
    this.update({ spares: spares.map((spare) => ({ stranded: {}, ...spare })) });
    this.update({ lossUnaccepted: !purpose && hasUnsavedWork(this.computer) });
    this.recovered(saved);
  }

  /** Its node is given up, and nothing of it was ever saved. */
  lostUnsaved(): void {
    const explanation = this.explainLoss('discarded');
    for (const row of this.checkpoints) this.dropCheckpoint(row, Cause.NODE_LOST);
    this.leaveFor({ nodeId: NOWHERE }, {});
    this.discarded(Cause.NODE_LOST, explanation);
  }

  saved(saved: Saved, uses: UseWrites, beganAt: number): void {
    const before = this.computer.saved;
    this.uses = uses;
    this.update({ saved });
    const { ended, changes } = progressOf(this.computer);
    const behind = ended > saved.covers.ended || changes > saved.covers.changes;
    this.count({ since: behind ? beganAt : undefined });
    const news = saved.at !== before?.at || saved.covers.ended > before.covers.ended;
    if (news) this.emit('computer.saved');
  }

  /** A caller is about to be told that this was done. */
  changedOutsideTurns(): void {
    this.count({ changes: progressOf(this.computer).changes + 1, since: this.unsavedSince() });
  }

  /** Its node has been heard from since its turns ended, so none was cut short by the loss of that. */
  turnsFinished(): void {
    const { ended, finished } = progressOf(this.computer);
    if (finished < ended) this.count({ finished: ended });
  }

  /** What the move has copied so far becomes a spare. `again`: the move goes on, from its beginning. */
  moveCutShort({ again } = { again: false }): void {
    const { move, spares = [] } = this.computer;
    if (move?.copyId) this.update({ spares: [...spares, { nodeId: move.nodeId, copyId: move.copyId }] });
    if (move && (move.copyId || !again)) this.update({ move: again ? { ...move, copyId: undefined } : undefined });
  }

  discarded(cause: Cause, explanation = explain(this.computer.locale, 'discarded', { cause })): void {
    this.meter();
    this.moveCutShort();
    for (const turn of this.openTurns) this.endTurn(turn, { cause });
    // Nothing is to be kept of one that was meant to go.
    if (cause === Cause.REQUESTED || cause === Cause.EXPIRED || cause === Cause.TIMED_OUT)
      this.update({ spares: this.computer.spares?.map(({ nodeId, copyId }) => ({ nodeId, copyId })) });
    this.screenStopped(explanation);
    this.update({ state: ComputerState.DISCARDED, explanation, discardedAt: this.at });
    this.update({ credentials: undefined, allowedHosts: undefined, env: undefined });
    this.updateSandbox({ endAt: undefined });
    if (this.computer.eventSequence > 0) this.emit('computer.discarded', { explanation });
  }

  screenStarted(screenId: string): void {
    this.update({ screenId });
    this.emit('screen.started', { screenId });
  }

  screenStopped(explanation: Explanation): void {
    const { screenId } = this.computer;
    if (!screenId) return;
    this.update({ screenId: undefined });
    this.emit('screen.stopped', { screenId, explanation });
  }

  beginTurn(fresh: NewTurn): TurnRow {
    const { id: computerId, tenant, agentId, boot, diskBytes: bytesBefore } = this.computer;
    const busy = { state: TurnState.BUSY, version: 1, waitReason: WaitReason.UNSPECIFIED, beganAt: this.at };
    const turn = this.updateTurn(
      { ...fresh, ...busy, computerId, tenant, agentId, boot, bytesBefore },
      this.busyFromNow(),
    );
    this.update({
      hadTurn: true,
      usedAt: this.at,
      replaced: undefined,
      lastTurn: fresh.number ?? this.computer.lastTurn,
    });
    this.emit('turn.began', { turn, explanation: fresh.began.explanation, actor: fresh.caller });
    return turn;
  }

  pauseTurn(before: TurnRow, waitReason: WaitReason, pauseId = before.pauseId): TurnRow {
    const waiting = { state: TurnState.WAITING, waitReason, pauseId, waitingSince: this.at, billed: undefined };
    const turn = this.updateTurn(this.billed(before), { ...waiting, version: before.version + 1 });
    this.update({ usedAt: Math.max(this.computer.usedAt, this.at) });
    this.emit('turn.paused', { turn });
    return turn;
  }

  resumeTurn(before: TurnRow, resumed: Arrival & { resumeId: string }): TurnRow {
    const busy = {
      ...NOT_WAITING,
      ...this.busyFromNow(),
      state: TurnState.BUSY,
      boot: this.computer.boot,
      resumed: { ...resumed, pauseId: before.pauseId },
    };
    const turn = this.updateTurn(this.billed(before), { ...busy, version: before.version + 1 });
    this.update({ usedAt: this.at });
    this.emit('turn.resumed', { turn, explanation: resumed.explanation });
    return turn;
  }

  endTurn(before: TurnRow, verdict: Verdict, driverExitCode?: number): TurnRow {
    const explanation = explain(this.computer.locale, 'turn', verdict, driverExitCode);
    // If a process was killed for memory during the turn, "The turn finished its work" alone would mislead.
    const { memoryKill } = before.lastMemoryKill ?? {};
    if (memoryKill && !verdict.memoryKill && verdict.cause === Cause.COMPLETED)
      explanation.message = explain(this.computer.locale, 'turn', { ...verdict, memoryKill }).message;
    const ended = { ...NOT_WAITING, state: TurnState.ENDED, explanation, endedAt: this.at, appliedCalls: undefined };
    const ordinal = progressOf(this.computer).ended + 1;
    const turn = this.updateTurn(this.billed(before), {
      ...ended,
      ordinal,
      bytesAfter: this.computer.diskBytes,
      billed: undefined,
      version: before.version + 1,
    });
    this.count({ ended: ordinal, lastTurnId: turn.id, since: this.unsavedSince() });
    if (verdict.cause === Cause.COMPLETED) this.turnsFinished();
    // A wait that ran out was no use of the computer.
    if (verdict.cause !== Cause.EXPIRED) this.update({ usedAt: Math.max(this.computer.usedAt, this.at) });
    const { sandbox } = this.computer;
    if (sandbox?.turnId === turn.id)
      this.updateSandbox({ turnId: undefined, interruption: sandbox.endAt ? explanation.message : undefined });
    this.emit('turn.ended', { turn, explanation });
    return turn;
  }

  updateTurn(before: TurnRow, changes: Partial<TurnRow>): TurnRow {
    const { peakBytes = 0, commands = before.commands } = this.seenOf(before.id);
    const turn = { ...before, commands, ...changes };
    turn.peakBytes = Math.max(turn.peakBytes ?? 0, peakBytes);
    if (turn.state === TurnState.ENDED) this.open.delete(turn.id);
    else this.open.set(turn.id, turn);
    this.turnStates.push(turn);
    return turn;
  }

  private billed(turn: TurnRow): TurnRow {
    this.meter();
    return this.bill.turn(this.computer, turn, this.at);
  }

  private busyFromNow(): Pick<TurnRow, 'billed'> {
    this.meter();
    return { billed: { at: this.at, share: this.computer.metered?.share } };
  }

  /** Returns the node that it has left. What was the computer there becomes a spare. */
  private leaveFor(copy: Pick<Move, 'nodeId' | 'copyId'>, stranded?: Copy['stranded']): string {
    this.meter();
    if (copy.nodeId === NOWHERE) this.moveCutShort();
    const { nodeId, copyId = '', spares = [] } = this.computer;
    const left = nodeId === NOWHERE ? [] : [{ nodeId, copyId, ...(stranded && { stranded }) }];
    // No copy that a node may report is the computer while it is on none.
    this.update({ nodeId: copy.nodeId, copyId: copy.copyId ?? 'none', move: undefined, spares: [...spares, ...left] });
    this.edited();
    return nodeId;
  }

  private explainLoss(subject: 'stopped' | 'discarded'): Explanation {
    for (const turn of this.openTurns) this.endTurn(turn, { cause: Cause.NODE_LOST });
    return explain(this.computer.locale, subject, { cause: Cause.NODE_LOST, lostWork: lostWorkOf(this.computer) });
  }

  private edited(): void {
    this.count({ edits: progressOf(this.computer).edits + 1 });
  }

  private unsavedSince(): number {
    const { since = this.at, ended } = progressOf(this.computer);
    return hasUnsavedWork(this.computer) || ended > coveredOf(this.computer).ended ? since : this.at;
  }

  private count(changes: Partial<Progress>): void {
    this.update({ progress: { ...progressOf(this.computer), ...changes } });
  }
}

const NOT_WAITING = { waitReason: WaitReason.UNSPECIFIED, waitingSince: undefined, pauseId: undefined };
