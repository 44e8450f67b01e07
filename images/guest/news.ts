import { Bell } from '../../shared/bell.js';
import type { ExitStatus, Pause, WatchResponse } from '../../shared/guest-protocol.js';

const SIGNAL_INTERVAL_MS = 100;
const MAX_SIGNALLED_TURNS = 1000;

/** What the node agent has not heard yet. With nobody watching nothing is kept: a new watcher starts from a snapshot. */
export class News {
  private unsent?: WatchResponse;
  private readonly signalled = new Set<string>();
  private readonly changed = new Bell();

  exit(exit: ExitStatus): void {
    this.unsent?.exits.push(exit);
    this.changed.ring();
  }

  pause(pause: Pause): void {
    this.unsent?.pauses.push(pause);
    this.changed.ring();
  }

  signal(turnId: string): void {
    if (this.signalled.size === 0) setTimeout(() => this.flushSignals(), SIGNAL_INTERVAL_MS);
    if (this.signalled.size < MAX_SIGNALLED_TURNS) this.signalled.add(turnId);
  }

  async *watch(snapshot: Partial<WatchResponse>, signal: AbortSignal): AsyncGenerator<Partial<WatchResponse>> {
    const unsent: WatchResponse = { runningSlots: [], exits: [], pauses: [], signalledTurnIds: [] };
    const any = (): boolean => unsent.exits.length + unsent.pauses.length + unsent.signalledTurnIds.length > 0;
    this.unsent = unsent;
    this.changed.ring();
    try {
      yield snapshot;
      while ((await this.changed.until(() => any() || this.unsent !== unsent, signal)) && any()) {
        yield {
          exits: unsent.exits.splice(0),
          pauses: unsent.pauses.splice(0),
          signalledTurnIds: unsent.signalledTurnIds.splice(0),
        };
      }
    } finally {
      if (this.unsent === unsent) this.unsent = undefined;
    }
  }

  private flushSignals(): void {
    if (this.unsent) this.unsent.signalledTurnIds = [...new Set([...this.unsent.signalledTurnIds, ...this.signalled])];
    this.signalled.clear();
    this.changed.ring();
  }
}
