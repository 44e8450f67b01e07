import type { Clock } from '../shared/clock.js';
import { Condition } from '../shared/condition.js';
import type { LinkStatus, LinkUse, SignedLink } from '../shared/node-protocol.js';
import type { Grant } from './grant.js';
import { REMEMBERED_POLLS } from './long-polls.js';
import type { Entry } from './nodes.js';
import type { Status, Visit, Way } from './visit.js';

/** Requests that come within this long of each other share one answer of the coordinator. */
const WAY_MS = 1000;

/** What a visit needs of the rest of its gateway. */
export interface VisitHost {
  clock: Clock;
  idleTimeoutMs(): number;
  enter(link: SignedLink, watch: boolean): Promise<Entry>;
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
  private usedAt = -Infinity;
  private wakes = false;
  private readonly polls = new Set<string>();
  /** What this stream has been told. Unset: it has not heard of the link. */
  private told?: { held: boolean };
  private way?: { answer: Promise<Entry>; until: number };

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
    this.wakes ||= this.host.clock.monotonic() - this.usedAt > this.host.idleTimeoutMs() / 2;
    this.noteUse(this.wakes);
    // The next touch tries again.
    if (this.latest.state !== 'running') this.enter().catch(() => undefined);
  }

  enter(): Promise<Entry> {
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

  async longPolls(): Promise<string[]> {
    return (await this.enter()).longPolls;
  }

  noteLongPoll(poll: string): void {
    if (this.polls.size < REMEMBERED_POLLS) this.polls.add(poll);
    this.host.markUnsent(this, true);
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
    const { id, used, over, told, wakes } = this;
    const [held, longPolls] = [this.holds > 0, [...this.polls]];
    [this.told, this.used, this.wakes] = [{ held }, false, false];
    this.polls.clear();
    return { id, link: told || over ? undefined : this.link, held, used, over, wakes, longPolls };
  }

  private get link(): SignedLink {
    return { token: this.latest.ticket, subject: this.subject };
  }

  private noteUse(soon: boolean): void {
    [this.used, this.usedAt] = [true, this.host.clock.monotonic()];
    this.host.markUnsent(this, soon);
  }
}
