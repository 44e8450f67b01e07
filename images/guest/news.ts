import { Condition } from '../../shared/condition.js';
import type { BrowserAsk, ExitStatus, Pause, WatchResponse } from '../../shared/guest-protocol.js';

const FLUSH_MS = 100;
const MAX_SIGNALLED_TURNS = 1000;

type Lists = Omit<WatchResponse, 'knowsUsers' | 'runsCode'>;

/** What the node agent has not heard yet. With nobody watching nothing is kept: a new watcher starts from a snapshot. */
export class News {
  private unsent?: Lists;
  private timer?: NodeJS.Timeout;
  private readonly signalled = new Set<string>();
  private readonly changed = new Condition();

  /** An exit that is on its way in the command's own stream can wait, and share a message with others. */
  exit(exit: ExitStatus, urgent: boolean): void {
    this.unsent?.exits.push(exit);
    if (urgent) this.changed.notify();
    else this.flushSoon();
  }

  pause(pause: Pause): void {
    this.unsent?.pauses.push(pause);
    this.changed.notify();
  }

  browserAsk(ask: BrowserAsk): void {
    this.unsent?.browserAsks.push(ask);
    this.changed.notify();
  }

  signal(turnId: string): void {
    this.flushSoon();
    if (this.signalled.size < MAX_SIGNALLED_TURNS) this.signalled.add(turnId);
  }

  async *watch(snapshot: Partial<WatchResponse>, signal: AbortSignal): AsyncGenerator<Partial<WatchResponse>> {
    const unsent: Lists = { runningSlots: [], exits: [], pauses: [], browserAsks: [], signalledTurnIds: [] };
    const any = (): boolean => Object.values(unsent).some((list: unknown[]) => list.length > 0);
    this.unsent = unsent;
    this.changed.notify();
    try {
      yield snapshot;
      while ((await this.changed.until(() => any() || this.unsent !== unsent, signal)) && any()) {
        yield {
          exits: unsent.exits.splice(0),
          browserAsks: unsent.browserAsks.splice(0),
          pauses: unsent.pauses.splice(0),
          signalledTurnIds: unsent.signalledTurnIds.splice(0),
        };
      }
    } finally {
      if (this.unsent === unsent) this.unsent = undefined;
    }
  }

  private flushSoon(): void {
    this.timer ??= setTimeout(() => this.flush(), FLUSH_MS);
  }

  private flush(): void {
    this.timer = undefined;
    if (this.unsent) this.unsent.signalledTurnIds = [...new Set([...this.unsent.signalledTurnIds, ...this.signalled])];
    this.signalled.clear();
    this.changed.notify();
  }
}
