// Every change to a computer and its turns, as plain steps on a draft. Its worker has the draft committed.
import {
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
import type { Arrival, CheckpointRow, ComputerRow, Move, TurnRow } from '../store/rows.js';

export interface DraftEvent extends Partial<
  Pick<EventData, 'usage' | 'explanation' | 'thresholdPercent' | 'screenId' | 'fromNodeId' | 'restore' | 'forkedFrom'>
> {
  type: EventType;
  at: number;
  computer: ComputerRow;
  turn?: TurnRow;
}

type NewTurn = Pick<TurnRow, 'id' | 'position' | 'conversationId' | 'began' | 'number'>;

export class Change {
  readonly events: DraftEvent[] = [];
  /** Each state that a turn passed through, in order. */
  readonly turnStates: TurnRow[] = [];
  readonly checkpointStates: CheckpointRow[] = [];
  private readonly open: Map<string, TurnRow>;

  constructor(
    public computer: ComputerRow,
    openTurns: TurnRow[],
    /** When the next steps happened. */
    public at: number,
    /** The most memory that has been seen during a turn. */
    private readonly peakOf: (turnId: string) => number = () => 0,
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

  emit(type: EventType, details: Omit<DraftEvent, 'type' | 'at' | 'computer'> = {}): void {
    if (this.computer.purpose) return;
    this.update({ eventSequence: this.computer.eventSequence + 1 });
    this.events.push({ ...details, type, at: this.at, computer: this.computer });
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
    this.update({ state: ComputerState.HIBERNATED, explanation });
    this.emit('computer.hibernated', { explanation });
  }

  /** Busy turns end with it. Waiting ones survive, though whatever waited inside is gone. */
  stopped(verdict: Verdict): void {
    const explanation = explain(this.computer.locale, 'stopped', verdict);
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
    this.emit('computer.created', { forkedFrom: fork?.checkpoint });
  }

  /** It is stopped by now, so its open turns are waiting ones. */
  restored({ id, checkpoint }: Restore, verdict: Verdict): void {
    const { at } = this;
    for (const turn of this.openTurns) this.endTurn(turn, { cause: Cause.CANCELLED });
    const explanation = explain(this.computer.locale, 'stopped', verdict);
    const restores = [...(this.computer.restores ?? []), { id, checkpoint, at }].slice(-LIMITS.rememberedRestores);
    this.update({ restores, explanation, replaced: explanation, usedAt: Math.max(this.computer.usedAt, at) });
    this.emit('computer.restored', { explanation, restore: { id, checkpoint, time: new Date(at) } });
  }

  /** A new one, or one that this computer holds from now on. */
  addCheckpoint(row: CheckpointRow): CheckpointRow {
    this.update({ loosePins: this.computer.loosePins?.filter((pin) => pin !== row.id) });
    this.checkpointStates.push(row);
    return row;
  }

  dropCheckpoint(row: CheckpointRow, cause: Cause, requestId?: string): void {
    this.loosenPin(row.id);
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
    const { nodeId, copyId = '', spares = [] } = this.computer;
    this.update({ nodeId: copy.nodeId, copyId: copy.copyId, move: undefined, spares: [...spares, { nodeId, copyId }] });
    this.emit('computer.moved', { fromNodeId: nodeId });
  }

  /** What the move has copied so far becomes a spare. `again`: the move goes on, from its beginning. */
  moveCutShort({ again } = { again: false }): void {
    const { move, spares = [] } = this.computer;
    if (move?.copyId) this.update({ spares: [...spares, { nodeId: move.nodeId, copyId: move.copyId }] });
    if (move && (move.copyId || !again)) this.update({ move: again ? { ...move, copyId: undefined } : undefined });
  }

  discarded(cause: Cause): void {
    this.moveCutShort();
    for (const turn of this.openTurns) this.endTurn(turn, { cause });
    const explanation = explain(this.computer.locale, 'discarded', { cause });
    this.screenStopped(explanation);
    this.update({ state: ComputerState.DISCARDED, explanation, discardedAt: this.at });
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
    const { id: computerId, agentId, boot } = this.computer;
    const busy = { state: TurnState.BUSY, version: 1, waitReason: WaitReason.UNSPECIFIED, beganAt: this.at };
    const turn = this.updateTurn({ ...fresh, ...busy, computerId, agentId, boot }, {});
    this.update({
      hadTurn: true,
      usedAt: this.at,
      replaced: undefined,
      lastTurn: fresh.number ?? this.computer.lastTurn,
    });
    this.emit('turn.began', { turn, explanation: fresh.began.explanation });
    return turn;
  }

  pauseTurn(before: TurnRow, waitReason: WaitReason, pauseId = before.pauseId): TurnRow {
    const waiting = { state: TurnState.WAITING, waitReason, pauseId, waitingSince: this.at };
    const turn = this.updateTurn(before, { ...waiting, version: before.version + 1 });
    this.update({ usedAt: Math.max(this.computer.usedAt, this.at) });
    this.emit('turn.paused', { turn });
    return turn;
  }

  resumeTurn(before: TurnRow, resumed: Arrival & { resumeId: string }): TurnRow {
    const busy = {
      ...NOT_WAITING,
      state: TurnState.BUSY,
      boot: this.computer.boot,
      resumed: { ...resumed, pauseId: before.pauseId },
    };
    const turn = this.updateTurn(before, { ...busy, version: before.version + 1 });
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
    const turn = this.updateTurn(before, { ...ended, version: before.version + 1 });
    // A wait that ran out was no use of the computer.
    if (verdict.cause !== Cause.EXPIRED) this.update({ usedAt: Math.max(this.computer.usedAt, this.at) });
    this.emit('turn.ended', { turn, explanation });
    return turn;
  }

  updateTurn(before: TurnRow, changes: Partial<TurnRow>): TurnRow {
    const turn = { ...before, ...changes };
    turn.peakBytes = Math.max(turn.peakBytes ?? 0, this.peakOf(turn.id));
    if (turn.state === TurnState.ENDED) this.open.delete(turn.id);
    else this.open.set(turn.id, turn);
    this.turnStates.push(turn);
    return turn;
  }
}

const NOT_WAITING = { waitReason: WaitReason.UNSPECIFIED, waitingSince: undefined, pauseId: undefined };
