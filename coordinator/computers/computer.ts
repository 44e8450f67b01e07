import { ComputerState, type Usage } from '../../shared/api.js';
import { Condition } from '../../shared/condition.js';
import type { Sample } from '../../shared/node-protocol.js';
import { sizeNamed } from '../../shared/sizes.js';
import type { Node } from '../nodes/node.js';
import type { ComputerRow } from '../store/rows.js';
import type { OpenTurn } from '../turns/open-turn.js';
import { MemoryHistory } from './memory-history.js';

/** The key of a conversation's computer, or of a shared one with no conversation id. Ids hold no NUL. */
export function homeOf({ agentId, conversationId }: { agentId: string; conversationId: string }): string {
  return `${agentId}\0${conversationId}`;
}

/** A computer whose files may still exist: its committed row, and what only this coordinator's memory knows. */
export class Computer {
  readonly turns = new Map<string, OpenTurn>();
  /** On the monotonic clock, as its node last reported. */
  deadline = 0;
  /** The newest that its node has said, which may still be waiting for the lock. */
  reported = { sequence: 0, state: ComputerState.STARTING };
  /** When it was last used outside any turn, on the monotonic clock. */
  touchedAt = -Infinity;
  /** Commands and transfers that are open outside any turn. */
  openCalls = 0;
  /** Turns that are beginning or resuming on it. */
  claims = 0;
  /** Turns that have ended, and whose commands its node has yet to kill. */
  readonly unreleasedTurnIds = new Set<string>();
  /** Turns that are not open, though its node reports a command or a pause of theirs. It may have made them up. */
  readonly strayTurnIds = new Set<string>();
  /** No upkeep before this time, on the monotonic clock. */
  choreAt = 0;
  /** It is on its way to another node, and calls must wait. */
  moving = false;
  /** A drain leaves it alone until this time, on the monotonic clock, after so many failed moves. */
  moveAt = 0;
  failedMoves = 0;
  /** The nodes that those moves were to, the latest last. */
  failedTargets: Node[] = [];
  usage?: Usage;
  history?: MemoryHistory;
  /** What it holds of its host's memory, if it is hibernated and the rest is in swap. */
  heldBytes?: number;
  /** When it last started with no processes, on the monotonic clock. */
  bootedAt = -Infinity;
  /** The revision of its agent whose start command its node keeps running, as last reported. */
  appRevision = 0;
  /** Open connections through its links. */
  visitors = 0;
  /** The turns that had a driver when its node last reported. */
  drivenTurnIds: string[] = [];
  /** These three change too often to commit each time, and are saved with the next change. */
  usedAt: number;
  runningSeconds: number;
  cpuSeconds: number;
  readonly changed = new Condition();
  private counted = { runningBytes: 0, evictableBytes: 0, busy: 0 };

  constructor(
    public row: ComputerRow,
    public node: Node,
  ) {
    ({ usedAt: this.usedAt, runningSeconds: this.runningSeconds, cpuSeconds: this.cpuSeconds } = row);
  }

  get discarded(): boolean {
    return this.row.state === ComputerState.DISCARDED;
  }

  get latestState(): ComputerState {
    return this.reported.sequence > this.row.factSequence ? this.reported.state : this.row.state;
  }

  get copyId(): string {
    return this.row.copyId ?? '';
  }

  get busy(): boolean {
    for (const turn of this.turns.values()) if (turn.busy) return true;
    return false;
  }

  /** Work is under way on it, so it is neither stopped nor left frozen. */
  get held(): boolean {
    return this.openCalls + this.claims > 0 || this.busy;
  }

  peakDuring(turnId: string): number {
    const turn = this.turns.get(turnId);
    // A turn may be over before its first sample.
    return turn ? turn.peakBytes || (this.usage?.memoryBytes ?? 0) : 0;
  }

  noteTotals({ runningSeconds, cpuSeconds }: Pick<Sample, 'runningSeconds' | 'cpuSeconds'>): void {
    this.runningSeconds = Math.max(this.runningSeconds, runningSeconds);
    this.cpuSeconds = Math.max(this.cpuSeconds, cpuSeconds);
  }

  /** Its row with what has yet to be committed. A discarded one's totals stay as its last event gave them. */
  get current(): ComputerRow {
    const { row, usedAt, runningSeconds, cpuSeconds } = this;
    return this.discarded ? row : { ...row, usedAt, runningSeconds, cpuSeconds };
  }

  noteSample({ usage, peakBytes, ...totals }: Omit<Sample, 'computerId'>): void {
    for (const turn of this.turns.values()) turn.peakBytes = Math.max(turn.peakBytes, peakBytes);
    this.noteTotals(totals);
    if (!usage || usage.time?.getTime() === this.usage?.time?.getTime()) return;
    this.usage = usage;
    const timeMs = usage.time?.getTime() ?? 0;
    this.history ??= new MemoryHistory(timeMs);
    this.history.note(timeMs, Math.max(peakBytes, usage.memoryBytes), usage.memoryLimitBytes);
    this.changed.notify();
  }

  /** Counts it as busy or in use, until the returned function is called. */
  hold(counter: 'claims' | 'openCalls'): () => void {
    this[counter]++;
    this.recount();
    return () => {
      this[counter]--;
      this.recount();
    };
  }

  moveTo(node: Node): void {
    this.count({ runningBytes: 0, evictableBytes: 0, busy: 0 });
    this.node.held.delete(this);
    this.node.computers.delete(this);
    this.node = node;
    node.computers.add(this);
    this.recount();
  }

  /** Keeps its node's totals true. Call it after any change to its state, size, turns or holds. */
  recount(): void {
    const { held } = this.node;
    const { state, size } = this.row;
    const inUse = this.held && !this.discarded;
    const bytes = sizeNamed(size).memoryBytes;
    const running = inUse || state === ComputerState.RUNNING || state === ComputerState.STARTING;
    this.count({
      runningBytes: running ? bytes : 0,
      evictableBytes: !running && state === ComputerState.HIBERNATED ? (this.heldBytes ?? bytes) : 0,
      busy: Number(inUse && (this.claims > 0 || this.busy)),
    });
    if (inUse) held.add(this);
    else held.delete(this);
  }

  private count(next: Node['load']): void {
    for (const key of ['runningBytes', 'evictableBytes', 'busy'] as const)
      this.node.load[key] += next[key] - this.counted[key];
    this.counted = next;
  }
}
