import type { Clock } from '../shared/clock.js';
import { Condition } from '../shared/condition.js';
import { CasuloError } from '../shared/errors.js';
import { LIMITS } from '../shared/limits.js';
import type { CheckLinkResponse, LinkNews, LinkUse, SignedLink } from '../shared/node-protocol.js';
import type { Purpose } from './grant.js';
import { RemoteVisit, type VisitHost } from './remote-visit.js';
import type { Refusal } from './visit.js';

/** A link with no connection is forgotten after this long. */
const LINGER_MS = 10_000;
/** With a subject at its longest, a message still stays under the size limit. */
const USES_PER_MESSAGE = 100;

const keyOf = ({ token, subject }: SignedLink): string => `${token} ${subject}`;

/** The links that are in use on this gateway, and what the coordinator has yet to hear of them. */
export class Visits {
  /** Notified when there is something that should not wait for the next beat. */
  readonly changed = new Condition();
  private readonly byId = new Map<number, RemoteVisit>();
  private readonly byLink = new Map<string, RemoteVisit>();
  private readonly unsent = { soon: new Set<RemoteVisit>(), later: new Set<RemoteVisit>() };
  private readonly host: VisitHost;
  private lastId = 0;

  constructor(
    private readonly clock: Clock,
    calls: Pick<VisitHost, 'idleTimeoutMs' | 'enter' | 'noteChange'>,
  ) {
    const markUnsent = (visit: RemoteVisit, soon: boolean): void => {
      this.unsent[soon ? 'soon' : 'later'].add(visit);
      if (soon) this.changed.notify();
    };
    this.host = { ...calls, clock, markUnsent };
  }

  get hasUrgent(): boolean {
    return this.unsent.soon.size > 0;
  }

  /** Undefined unless the link is known to be good. */
  find(link: SignedLink): RemoteVisit | undefined {
    const [visit, now] = [this.byLink.get(keyOf(link)), this.clock.monotonic()];
    return visit && !visit.over && now < visit.expiresAt ? Object.assign(visit, { seenAt: now }) : undefined;
  }

  /** Takes in what the coordinator says of a link. */
  add(link: SignedLink, { grant, status, expired, locale }: CheckLinkResponse): RemoteVisit | Refusal {
    if (!grant || !status) return { refused: expired ? 'expired' : 'invalid', locale };
    const known = this.find(link);
    if (known) return known;
    if (this.byId.size >= LIMITS.linksPerGateway)
      throw new CasuloError('LIMIT_EXCEEDED', `This gateway serves ${LIMITS.linksPerGateway} links already.`);
    const allowed = { ...grant, purpose: grant.purpose as Purpose };
    const expiresAt = this.clock.monotonic() + grant.expiresInMs;
    const visit = new RemoteVisit(this.host, ++this.lastId, allowed, link.subject, expiresAt, status);
    this.byId.set(visit.id, visit);
    this.byLink.set(keyOf(link), visit);
    visit.introduce();
    return visit;
  }

  hear({ id, status }: LinkNews): void {
    if (status) this.byId.get(id)?.hear(status);
    else this.byId.get(id)?.end();
  }

  /** For a new stream. */
  introduceAll(): void {
    for (const visit of this.byId.values()) visit.introduce();
  }

  endAll(): void {
    for (const visit of this.byId.values()) visit.end();
  }

  forgetIdle(): void {
    const before = this.clock.monotonic() - LINGER_MS;
    for (const visit of this.byId.values()) if (visit.idle && visit.seenAt < before) visit.end();
    for (const [key, visit] of this.byLink) if (visit.over) this.byLink.delete(key);
  }

  /** In messages, of which there is at least one. Nothing is taken once the stream is over, since the next one needs it. */
  *takeUses(all: boolean, over: AbortSignal): Generator<LinkUse[]> {
    const { soon, later } = this.unsent;
    const visits = [...new Set(all ? [...later, ...soon] : soon)];
    for (let at = 0; at < Math.max(1, visits.length) && !over.aborted; at += USES_PER_MESSAGE) {
      yield visits.slice(at, at + USES_PER_MESSAGE).map((visit) => {
        soon.delete(visit);
        later.delete(visit);
        if (visit.over) this.byId.delete(visit.id);
        return visit.takeUse();
      });
    }
  }
}
