import type { Clock } from '../shared/clock.js';
import { Condition } from '../shared/condition.js';
import type { LinkStatus, LinkUse, SignedLink } from '../shared/node-protocol.js';
import type { Grant } from './grant.js';
import type { Status, Visit, Way } from './visit.js';

/** Requests that come within this long of each other share one answer of the coordinator. */
const WAY_MS = 1000;

/** What a visit needs of the rest of its gateway. */
export interface VisitHost {
  clock: Clock;
  enter(link: SignedLink, watch: boolean): Promise<Way>;
  noteChange(link: SignedLink): Promise<void>;
  /** The coordinator has something to hear of it. `soon`: it should not wait for the next beat. */
  markUnsent(visit: RemoteVisit, soon: boolean): void;
}

/** A link that is in use on a gateway, with what the coordinator last said of it. */
export class RemoteVisit implements Visit {
  readonly identity = this;
  readonly changed = new Condition();
  revision = 0;
  over = false;
  /** When its last connection closed, or it was last admitted. */
  seenAt: number;
  private connections = 0;
  private holds = 0;
  private used = false;
  /** What this stream has been told. Unset: it has not heard of the link. */
  private told?: { held: boolean };
  private way?: { answer: Promise<Way>; until: number };

  constructor(
    private readonly host: VisitHost,
    readonly id: number,
    readonly grant: Grant,
    private readonly subject: string,
    /** On the monotonic clock. It then takes no new requests. */
    readonly expiresAt: number,
    private latest: LinkStatus,
  ) {
    this.seenAt = host.clock.monotonic();
  }

  get idle(): boolean {
    return this.connections + this.holds === 0;
  }

  status(): Status {
    const { state, screenId, locale } = this.latest;
    return { state: state as Status['state'], screenId, locale };
  }

  ticket(): string {
    return this.latest.ticket;
  }

  async ended(signal: AbortSignal): Promise<boolean> {
    this.connections++;
    const ended = await this.changed.until(() => this.over, signal);
    this.connections--;
    this.seenAt = this.host.clock.monotonic();
    return ended;
  }

  hold(): () => void {
    let released = false;
    this.holds++;
    this.noteUse(!this.told?.held);
    return () => {
      if (released) return;
      released = true;
      this.holds--;
      this.noteUse(false);
    };
  }

  touch(): void {
    this.noteUse(false);
    // The next touch tries again.
    if (this.latest.state !== 'running') this.enter().catch(() => undefined);
  }

  enter(): Promise<Way> {
    const { clock } = this.host;
    if (this.way && clock.monotonic() < this.way.until) return this.way.answer;
    const way = (this.way = { answer: this.host.enter(this.link, false), until: Infinity });
    // A browser's port changes with each start, and no news tells of that.
    const keepMs = this.grant.purpose === 'cdp' ? 0 : WAY_MS;
    way.answer.then(
      () => (way.until = clock.monotonic() + keepMs),
      () => (way.until = 0),
    );
    return way.answer;
  }

  watch(): Promise<Way> {
    return this.host.enter(this.link, true);
  }

  noteChange(): Promise<void> {
    return this.host.noteChange(this.link);
  }

  hear(status: LinkStatus): void {
    this.latest = status;
    this.way = undefined;
    this.revision++;
    this.changed.notify();
  }

  /** Cuts its connections. */
  end(): void {
    this.over = true;
    this.changed.notify();
    this.host.markUnsent(this, false);
  }

  /** For a new stream. */
  introduce(): void {
    this.told = this.way = undefined;
    this.host.markUnsent(this, true);
  }

  takeUse(): LinkUse {
    const { id, used, over, told } = this;
    const held = this.holds > 0;
    [this.told, this.used] = [{ held }, false];
    return { id, link: told || over ? undefined : this.link, held, used, over };
  }

  private get link(): SignedLink {
    return { token: this.latest.ticket, subject: this.subject };
  }

  private noteUse(soon: boolean): void {
    this.used = true;
    this.host.markUnsent(this, soon);
  }
}
