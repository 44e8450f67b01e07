import { Condition } from '../shared/condition.js';
import { CasuloError, messageOf } from '../shared/errors.js';
import type {
  ConnectRequest,
  ConnectResponse,
  Hello,
  Sample,
  UplinkServiceDefinition,
  Welcome,
} from '../shared/node-protocol.js';
import type { Stub } from '../shared/rpc/channel.js';
import type { Computers } from './computers/computers.js';
import type { Fence } from './computers/fence.js';
import type { Host } from './host.js';

const RECONNECT_MS = 250;
const REFUSED_RECONNECT_MS = 5000;
/** The coordinator calls back before it says welcome. */
const WELCOME_MS = 4000;
const WATCH_MS = 250;
/** With one more report at its largest, and the signals, a message still stays under the size limit. */
const REPORT_BYTES_PER_MESSAGE = 256 * 1024;

export interface UplinkOptions {
  /** Every coordinator. Only the active one says welcome. */
  addresses: string[];
  /** Makes a new connection each time. */
  dial: (address: string) => { uplink: Stub<UplinkServiceDefinition>; close: () => void };
  hello: Hello;
  renewalCapacity: number;
}

/** One stream. */
interface Session {
  over: AbortController;
  welcome?: Welcome;
}

/** The node's stream to the coordinator. Each new stream starts by reporting everything, so any message may be lost. */
export class Uplink {
  /** Resolves when the coordinator first takes the node in. Rejects if it refuses the node before that. */
  readonly joined: Promise<void>;
  /** The term of the coordinator that last welcomed this node. No other coordinator is obeyed. */
  term?: string;
  private settleJoined!: (refusal?: Error) => void;
  private current?: Session;
  private readonly changed = new Condition();
  private readonly lastWarnings = new Map<string, string>();
  private readonly stopping = new AbortController();

  constructor(
    private readonly host: Host,
    private readonly computers: Computers,
    private readonly fence: Fence,
    private readonly options: UplinkOptions,
  ) {
    this.joined = new Promise((resolve, reject) => {
      this.settleJoined = (refusal) => (refusal ? reject(refusal) : resolve());
    });
    // Side by side, so that a frozen coordinator delays nobody.
    for (const address of options.addresses) void this.keepTrying(address);
  }

  stop(): void {
    this.stopping.abort();
  }

  private async keepTrying(address: string): Promise<void> {
    const { signal } = this.stopping;
    while ((await this.changed.until(() => !this.current, signal)) && !signal.aborted) {
      let delayMs = RECONNECT_MS;
      try {
        await this.runSession(address);
      } catch (error) {
        if (signal.aborted) return;
        const refused = error instanceof CasuloError && !error.retryable;
        if (refused) this.settleJoined(error);
        if (refused) delayMs = REFUSED_RECONNECT_MS;
        if (!this.current) this.warnOnce(address, messageOf(error), refused);
      }
      await this.host.clock.sleep(delayMs, signal);
    }
  }

  private warnOnce(address: string, reason: string, refused: boolean): void {
    const gist = reason.replace(/\(.*\)/, '');
    if (this.lastWarnings.get(address) === gist) return;
    this.lastWarnings.set(address, gist);
    this.host.log.warn(
      { address, reason },
      refused ? 'the coordinator refuses this node' : 'no active coordinator here; trying again',
    );
  }

  private async runSession(address: string): Promise<void> {
    const session: Session = { over: new AbortController() };
    const { signal } = session.over;
    const end = (): void => session.over.abort();
    const { uplink, close } = this.options.dial(address);
    // Counted in ticks, so that this process's own stall is not taken for the coordinator's silence.
    let silentMs = 0;
    const stopWatching = this.host.clock.every(WATCH_MS, () => {
      if ((silentMs += WATCH_MS) > (session.welcome?.silenceMs ?? WELCOME_MS)) end();
    });
    this.stopping.signal.addEventListener('abort', end);
    try {
      for await (const message of uplink.connect(this.speak(session), { signal })) {
        silentMs = 0;
        if (signal.aborted) break;
        if (message.welcome) this.welcomed(session, message.welcome);
        this.fence.heard();
        this.handleResponse(message, address);
      }
    } catch (error) {
      throw signal.aborted ? new CasuloError('UNAVAILABLE', 'The coordinator is silent.') : error;
    } finally {
      this.stopping.signal.removeEventListener('abort', end);
      stopWatching();
      end();
      close();
      if (this.current === session) this.current = undefined;
      this.changed.notify();
    }
  }

  private welcomed(session: Session, welcome: Welcome): void {
    const { identity, store } = this.host;
    this.current?.over.abort();
    this.current = session;
    session.welcome = welcome;
    if (this.term !== welcome.term) for (const computer of this.computers.all()) computer.forgetOrder();
    this.term = welcome.term;
    identity.idleTimeoutMs = welcome.idleTimeoutMs;
    this.fence.set(welcome.fenceMs);
    store.saveIdentity(identity);
    this.lastWarnings.clear();
    this.changed.notify();
  }

  private handleResponse({ renewals, acknowledgements, ready }: ConnectResponse, address: string): void {
    const { identity, unsent, log } = this.host;
    for (const { computerId, hibernateInMs } of renewals) {
      this.computers.find(computerId)?.worker.renew({ by: 'coordinator', ms: hibernateInMs });
      unsent.report(computerId);
    }
    for (const { computerId, sequence, idle } of acknowledgements) {
      this.computers.find(computerId)?.worker.acknowledge(sequence, idle);
    }
    if (ready) {
      log.info({ nodeId: identity.nodeId, address }, 'connected to the coordinator');
      this.settleJoined();
    }
  }

  private async *speak(session: Session): AsyncGenerator<Partial<ConnectRequest>> {
    const { clock, unsent } = this.host;
    const { signal } = session.over;
    yield { hello: this.options.hello };
    await this.changed.until(() => !!session.welcome, signal);
    if (!session.welcome || signal.aborted) return;
    const { heartbeatMs } = session.welcome;
    for (const computer of this.computers.all()) unsent.computerIds.add(computer.id);
    while (unsent.computerIds.size > 0 && !signal.aborted) yield { reports: this.takeReports() };

    let beatAt = -Infinity;
    for (let synced = true; !signal.aborted; synced = false) {
      const beat = clock.monotonic() - beatAt >= heartbeatMs;
      if (beat) beatAt = clock.monotonic();
      const signals = unsent.takeSignals();
      unsent.capacity = false;
      const capacity = { ...this.computers.capacity(), renewalCapacity: this.options.renewalCapacity };
      yield { synced, capacity, signals, reports: this.takeReports(), samples: this.takeSamples(beat) };
      const untilBeatMs = Math.max(1, Math.ceil(beatAt + heartbeatMs - clock.monotonic()));
      await unsent.changed.untilAtMost(clock, untilBeatMs, () => unsent.any, signal);
    }
  }

  private takeReports(): ConnectRequest['reports'] {
    const { computerIds } = this.host.unsent;
    const reports: ConnectRequest['reports'] = [];
    let bytes = 0;
    for (const id of computerIds) {
      if (bytes > REPORT_BYTES_PER_MESSAGE) break;
      computerIds.delete(id);
      const report = this.computers.find(id)?.report();
      if (!report) continue;
      reports.push(report);
      bytes += Buffer.byteLength(JSON.stringify(report));
    }
    return reports;
  }

  private takeSamples(all: boolean): Sample[] {
    const { sampleIds } = this.host.unsent;
    const computers = all ? [...this.computers.all()] : [...sampleIds].flatMap((id) => this.computers.find(id) ?? []);
    sampleIds.clear();
    return computers.flatMap((computer) => computer.worker.takeSample() ?? []);
  }
}
