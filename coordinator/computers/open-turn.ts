import { TurnState } from '../../shared/api.js';
import { Condition } from '../../shared/condition.js';
import type { TurnRow } from '../store/rows.js';

/** A watcher further behind than this misses the oldest changes, never the last. */
const WATCHER_BACKLOG = 64;

/** A turn that has not ended, with what only this coordinator's memory knows: its signals and its watchers. */
export class OpenTurn {
  /** These two are saved with the turn's next change. */
  peakBytes = 0;
  commands: TurnRow['commands'];
  private streams = 0;
  private readonly backlogs = new Set<TurnRow[]>();
  private readonly changed = new Condition();

  constructor(
    public row: TurnRow,
    /** On the monotonic clock. */
    private silentSince: number,
  ) {}

  get busy(): boolean {
    return this.row.state === TurnState.BUSY;
  }

  /** Reports may come out of order, and a power cut may set a node's counts back. */
  noteCommands({ count, causes }: NonNullable<TurnRow['commands']>): void {
    const weight = (each: TurnRow['commands']): number =>
      each?.causes.reduce((sum, one) => sum + one.count, each.count) ?? 0;
    if (weight({ count, causes }) > weight(this.commands ?? this.row.commands)) this.commands = { count, causes };
  }

  signal(now: number): void {
    this.silentSince = now;
  }

  /** An open stream on one of its foreground commands signals until the returned function is called. */
  holdOpen(now: () => number): () => void {
    this.streams++;
    return () => {
      this.streams--;
      this.signal(now());
    };
  }

  /** Takes this long off its silence, because its signals could not have arrived then. */
  excuse(ms: number, now: number): void {
    this.silentSince = Math.min(now, this.silentSince + ms);
  }

  silentForMs(now: number): number {
    return this.busy && this.streams === 0 ? now - this.silentSince : 0;
  }

  update(row: TurnRow): void {
    const shown = (['version', 'lastMemoryKill', 'questions'] as const).some((part) => row[part] !== this.row[part]);
    this.row = row;
    if (!shown) return;
    for (const backlog of this.backlogs) if (backlog.push(row) > WATCHER_BACKLOG) backlog.shift();
    this.changed.notify();
  }

  async *watch(signal: AbortSignal): AsyncGenerator<TurnRow> {
    const backlog = [this.row];
    this.backlogs.add(backlog);
    try {
      while (!signal.aborted) {
        const row = backlog.shift();
        if (row) yield row;
        else await this.changed.next(signal);
        if (row?.state === TurnState.ENDED) return;
      }
    } finally {
      this.backlogs.delete(backlog);
    }
  }
}
