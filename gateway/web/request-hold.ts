import type { Admitter, Visit } from '../visit.js';

/**
 * Keeps a computer awake for one request to a preview. A long poll may never be answered, and a stream may fall
 * silent, so those let go of it. An answer that flows must not be cut by a move.
 */
export class RequestHold {
  readonly release: () => void;
  private readonly quietMs: number;
  private until = Infinity;

  /** No visit: the request does not count as use. */
  constructor(
    private readonly host: Pick<Admitter, 'clock' | 'idleTimeoutMs'>,
    private readonly visit: Visit | undefined,
    private readonly gone: AbortSignal,
  ) {
    this.quietMs = host.idleTimeoutMs / 10;
    this.release = visit?.hold() ?? (() => undefined);
  }

  sent(): void {
    this.until = this.host.clock.monotonic() + this.host.idleTimeoutMs - this.quietMs;
    void this.releaseWhenQuiet();
  }

  answered(): void {
    this.until = this.host.clock.monotonic() + this.quietMs;
  }

  used(): void {
    this.until = Math.max(this.until, this.host.clock.monotonic() + this.quietMs);
    this.visit?.touch();
  }

  private async releaseWhenQuiet(): Promise<void> {
    const { clock } = this.host;
    while (!this.gone.aborted && clock.monotonic() < this.until) await clock.sleep(this.quietMs, this.gone);
    this.release();
  }
}
