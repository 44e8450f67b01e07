import { setMaxListeners } from 'node:events';
import { SCREEN_PURPOSES } from '../../gateway/grant.js';
import { Condition } from '../../shared/condition.js';
import { CasuloError } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import type { AttendResponse, LinkStatus, LinkUse, SignedLink } from '../../shared/node-protocol.js';
import { STATUS_EVERY_MS } from '../../shared/viewer-status.js';
import type { Core } from '../core.js';
import { hasEnded, type Links } from '../links/links.js';
import { LocalVisit } from './visit.js';

const BEAT_MS = 1000;
const NEWS_PER_MESSAGE = 200;
/** Well within a ticket's life. */
const NEW_TICKET_MS = 3_600_000;

interface Followed extends Pick<LinkUse, 'held' | 'used' | 'wakes'> {
  over: AbortController;
  /** Unset while the link is being looked up. */
  visit?: LocalVisit;
  release?: () => void;
}

export function statusOf(visit: LocalVisit): LinkStatus {
  return { ...visit.status(), ticket: visit.ticket() };
}

/** One gateway's stream: acts on how its links are used, and tells it how their computers change. */
export class Attendance {
  private readonly followed = new Map<number, Followed>();
  /** Only the latest for each link. Undefined: it has ended. */
  private readonly news = new Map<number, LinkStatus | undefined>();
  private readonly changed = new Condition();
  private readonly ending = new AbortController();
  readonly over = this.ending.signal;

  constructor(
    private readonly core: Core,
    private readonly links: Links,
  ) {
    setMaxListeners(0, this.over);
  }

  get size(): number {
    return this.followed.size;
  }

  hear({ id, link, held, used, over, wakes, longPolls }: LinkUse): void {
    if (this.over.aborted) return;
    if (link && !this.followed.has(id)) this.add(id, link);
    const followed = this.followed.get(id);
    if (!followed) return;
    apply(Object.assign(followed, { held, used: used || followed.used, wakes: wakes || followed.wakes }));
    for (const poll of longPolls) followed.visit?.noteLongPoll(poll);
    if (over) this.drop(id);
  }

  /** Lets go of every computer. The gateway opens another stream, and names its links again. */
  end(): void {
    this.ending.abort();
    for (const id of this.followed.keys()) this.drop(id);
  }

  async *outgoing(): AsyncGenerator<Partial<AttendResponse>> {
    const { clock } = this.core.context;
    let [toldLost, beatAt] = ['', -Infinity];
    while (!this.over.aborted) {
      const message: Partial<AttendResponse> = { news: this.takeNews() };
      if (clock.monotonic() >= beatAt + BEAT_MS) {
        const ids = this.core.nodes.all().flatMap(({ id, row }) => (row.lost ? id : []));
        if (ids.join() !== toldLost) message.lostNodes = { ids };
        [toldLost, beatAt] = [ids.join(), clock.monotonic()];
      }
      yield message;
      await this.changed.untilAtMost(clock, BEAT_MS, () => this.news.size > 0, this.over);
    }
  }

  private takeNews(): AttendResponse['news'] {
    const taken: AttendResponse['news'] = [];
    for (const [id, status] of this.news) {
      this.news.delete(id);
      if (taken.push({ id, status }) === NEWS_PER_MESSAGE) break;
    }
    return taken;
  }

  private add(id: number, link: SignedLink): void {
    if (this.followed.size >= LIMITS.linksPerGateway)
      throw new CasuloError('LIMIT_EXCEEDED', `A gateway may serve ${LIMITS.linksPerGateway} links at once.`);
    const followed = { over: new AbortController(), held: false, used: false, wakes: false };
    this.followed.set(id, followed);
    // If it cannot be looked up it ends too, and the gateway checks its next request afresh.
    void this.follow(id, link, followed)
      .catch((err: unknown) => this.core.context.log.warn({ err }, "a gateway's link could not be looked up"))
      .then(() => followed.over.signal.aborted || this.tell(id, undefined));
  }

  private drop(id: number): void {
    const followed = this.followed.get(id);
    followed?.over.abort();
    followed?.release?.();
    this.followed.delete(id);
    this.news.delete(id);
  }

  /** Resolves once the link has ended, or the gateway is done with it. */
  private async follow(id: number, { token, subject }: SignedLink, followed: Followed): Promise<void> {
    const { nodes, context } = this.core;
    const { signal } = followed.over;
    const admitted = await this.links.admit(token, subject);
    if ('refused' in admitted || signal.aborted) return;
    const { computer, grant } = admitted;
    const visit = new LocalVisit(this.core, this.links, admitted);
    apply(Object.assign(followed, { visit }));
    // A node's going away does not notify its computers, and only a screen shows that.
    const everyMs = SCREEN_PURPOSES.includes(grant.purpose) ? STATUS_EVERY_MS : NEW_TICKET_MS;
    const unfollow = computer.follow();
    try {
      // After a takeover the node is as quick to come back as the gateway. An open screen need not flicker.
      await nodes.awaitBriefly(() => computer.node.ready || computer.away);
      while (!signal.aborted && !hasEnded(admitted)) {
        const [{ revision }, told] = [visit, statusOf(visit)];
        this.tell(id, told);
        const differs = (): boolean => visit.revision !== revision || visit.status().state !== told.state;
        await visit.changed.untilAtMost(context.clock, everyMs, differs, signal);
      }
    } finally {
      unfollow();
      apply(Object.assign(followed, { held: false, used: false, wakes: false }));
      followed.visit = undefined;
    }
  }

  private tell(id: number, status: LinkStatus | undefined): void {
    this.news.set(id, status);
    this.changed.notify();
  }
}

function apply(followed: Followed): void {
  const { visit, held, used, wakes } = followed;
  if (!visit) return;
  // Most uses are heard of late, and must not undo a hibernation that was asked for since.
  if (wakes) visit.touch();
  else if (used) visit.computer.touch();
  followed.used = followed.wakes = false;
  if (held) followed.release ??= visit.hold();
  else followed.release = void followed.release?.();
}
