import { generateKeyPairSync } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { COORDINATOR_NAME, type Credentials } from '../shared/certificates.js';
import type { Clock } from '../shared/clock.js';
import { CasuloError, hasReason } from '../shared/errors.js';
import type { Log } from '../shared/log.js';
import {
  type AttendRequest,
  type GatewayHello,
  GatewayServiceDefinition,
  type GatewayWelcome,
  type SignedLink,
} from '../shared/node-protocol.js';
import { fetchAuthority } from '../shared/rpc/authority.js';
import { Channel, type Stub } from '../shared/rpc/channel.js';
import { Seeker, type Session } from '../shared/rpc/seeker.js';
import { type Entry, NodeChannels } from './nodes.js';
import type { Admitter, Refusal, Site, Visit } from './visit.js';
import { Visits } from './visits.js';
import { INVALID, NO_COORDINATOR } from './web/notice.js';

const BEAT_MS = 1000;
const SILENCE_MS = 4000;
/** How long a request waits for a coordinator. One that has just come back is found within the shorter time. */
const WAIT_MS = { inTakeover: 10_000, later: 1000 };
const LEAST_GAP_MS = 20;

export interface UplinkOptions {
  /** Every coordinator's port for nodes. Only the active one says welcome. */
  addresses: string[];
  token: string;
  caFingerprint: string;
  hello: Omit<GatewayHello, 'publicKey'>;
  connections(): number;
}

/** The coordinator that last said welcome. */
export interface Attended {
  session: Session;
  calls: Stub<GatewayServiceDefinition>;
  welcome: GatewayWelcome;
  site: Site;
  credentials: Credentials;
}

/** A gateway's stream to the coordinator. It admits links by asking, and cuts them when it cannot hear of revocations. */
export class Uplink implements Admitter {
  /** Resolves at the first welcome. Rejects if the coordinator refuses the gateway before that. */
  readonly joined: Promise<void>;
  /** The key lasts as long as the process. */
  private readonly keys = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  private readonly nodes: NodeChannels;
  private readonly visits: Visits;
  private readonly seeker: Seeker;
  private readonly stopWatching: () => void;
  private last?: Attended;
  /** Connections are cut at this time, unless a coordinator speaks first. */
  private graceEndsAt = -Infinity;

  constructor(
    readonly clock: Clock,
    readonly log: Log,
    private readonly options: UplinkOptions,
  ) {
    this.nodes = new NodeChannels(this);
    this.visits = new Visits(clock, {
      idleTimeoutMs: () => this.idleTimeoutMs,
      enter: (link, watch) => this.enter(link, watch),
      noteChange: async (link) => void (await this.call(({ calls }) => calls.noteChange({ link }))),
    });
    this.seeker = new Seeker(this, 'gateway', options.addresses, (session) => this.run(session));
    this.joined = this.seeker.joined;
    this.stopWatching = clock.every(BEAT_MS, () => {
      if (!this.serving) this.visits.endAll();
      this.visits.forgetIdle();
    });
  }

  /** It has a coordinator, or had one so lately that this may be a takeover. */
  get serving(): boolean {
    return this.clock.monotonic() < this.graceEndsAt;
  }

  get site(): Site {
    return this.latest.site;
  }

  get idleTimeoutMs(): number {
    return this.latest.welcome.idleTimeoutMs;
  }

  async admit(token: string, subject: string): Promise<Visit | Refusal> {
    const link = { token, subject };
    await this.coordinator();
    return this.visits.find(link) ?? this.visits.add(link, await this.call(({ calls }) => calls.checkLink({ link })));
  }

  /** Waits a while for one that is active. */
  async coordinator(): Promise<Attended> {
    const { changed } = this.seeker;
    const isActive = (): boolean => this.last?.session.over.signal.aborted === false;
    if (!(await changed.untilAtMost(this.clock, this.serving ? WAIT_MS.inTakeover : WAIT_MS.later, isActive)))
      throw NO_COORDINATOR;
    return this.latest;
  }

  stop(): void {
    this.stopWatching();
    this.seeker.stop();
    this.nodes.close();
  }

  private get latest(): Attended {
    if (!this.last) throw NO_COORDINATOR;
    return this.last;
  }

  private enter(link: SignedLink, watch: boolean): Promise<Entry> {
    return this.call(async ({ calls, credentials }) =>
      this.nodes.wayOf(await calls.enter({ link, watch }), credentials),
    );
  }

  /** Every call is safe to repeat, so one that a takeover cuts off goes to the next coordinator. */
  private async call<T>(step: (coordinator: Attended) => Promise<T>, repeats = 1): Promise<T> {
    const coordinator = await this.coordinator();
    try {
      return await step(coordinator);
    } catch (error) {
      if (hasReason(error, 'PERMISSION_DENIED')) throw INVALID;
      if (hasReason(error, 'UNSUPPORTED')) this.log.warn({ err: error }, 'a node agent is too old for gateways');
      if (repeats === 0 || !hasReason(error, 'UNAVAILABLE')) throw error;
      const { changed } = this.seeker;
      await changed.untilAtMost(this.clock, BEAT_MS, () => coordinator.session.over.signal.aborted);
      return this.call(step, repeats - 1);
    }
  }

  private async run(session: Session): Promise<void> {
    const [{ address, over }, { token, caFingerprint }] = [session, this.options];
    const ca = await fetchAuthority(address, caFingerprint, 'gateway');
    const channel = new Channel({
      ...{ address, token, tls: { ca, serverName: COORDINATOR_NAME } },
      unreachable: (details) => new CasuloError('UNAVAILABLE', `No active coordinator answers (${details}).`),
    });
    const calls = channel.stub(GatewayServiceDefinition);
    try {
      for await (const { welcome, news, lostNodes } of calls.attend(this.speak(session), { signal: over.signal })) {
        session.silentMs = 0;
        if (over.signal.aborted) break;
        if (welcome) this.welcomed(session, calls, welcome, ca);
        this.graceEndsAt = this.clock.monotonic() + this.latest.welcome.graceMs;
        for (const each of news) this.visits.hear(each);
        this.nodes.close(lostNodes?.ids ?? []);
      }
    } catch (error) {
      // Its token was revoked.
      if (hasReason(error, 'UNAUTHENTICATED')) {
        this.graceEndsAt = -Infinity;
        this.visits.endAll();
      }
      throw error;
    } finally {
      channel.close();
    }
  }

  private welcomed(session: Session, calls: Attended['calls'], welcome: GatewayWelcome, ca: string): void {
    const key = this.keys.privateKey.export({ type: 'pkcs8', format: 'pem' }).toString();
    const site = { publicUrl: new URL(welcome.publicUrl), previewDomain: welcome.previewDomain };
    this.last = { session, calls, welcome, site, credentials: { ca, cert: welcome.certificate, key } };
    setMaxListeners(0, session.over.signal);
    this.visits.introduceAll();
    this.log.info({ address: session.address }, 'connected to the coordinator');
    this.seeker.markWelcomed(session, SILENCE_MS);
    this.seeker.markJoined();
  }

  private async *speak(session: Session): AsyncGenerator<Partial<AttendRequest>> {
    const { clock, visits, options } = this;
    const { signal } = session.over;
    yield { hello: { ...options.hello, publicKey: this.keys.publicKey.export({ type: 'spki', format: 'der' }) } };
    if (!(await this.seeker.welcomeOf(session))) return;
    // A use must be heard of well before the computer would hibernate.
    const beatMs = Math.min(BEAT_MS, this.idleTimeoutMs / 10);
    for (let beatAt = -Infinity; !signal.aborted; await clock.sleep(LEAST_GAP_MS, signal)) {
      await visits.changed.untilAtMost(
        clock,
        Math.max(0, beatAt + beatMs - clock.monotonic()),
        () => visits.hasUrgent,
        signal,
      );
      const beat = !visits.hasUrgent || clock.monotonic() >= beatAt + beatMs;
      if (beat) beatAt = clock.monotonic();
      const connections = options.connections();
      for (const uses of visits.takeUses(beat, signal)) yield { uses, connections };
    }
  }
}
