import { isDeepStrictEqual } from 'node:util';
import type {
  ConnectRequest,
  ConnectResponse,
  Hello,
  Sample,
  UplinkServiceDefinition,
  Welcome,
} from '../shared/node-protocol.js';
import type { Stub } from '../shared/rpc/channel.js';
import { Seeker, type Session } from '../shared/rpc/seeker.js';
import type { Computers } from './computers/computers.js';
import type { Fence } from './computers/fence.js';
import type { Host } from './host.js';
import { SampleFilter } from './samples.js';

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

/** The node's stream to the coordinator. Each new stream starts by reporting everything, so any message may be lost. */
export class Uplink {
  /** Resolves when the coordinator first takes the node in. Rejects if it refuses the node before that. */
  readonly joined: Promise<void>;
  /** The term of the coordinator that last welcomed this node. No other coordinator is obeyed. */
  term?: string;
  private readonly seeker: Seeker;
  private heartbeatMs = 0;
  private samples = new SampleFilter();

  constructor(
    private readonly host: Host,
    private readonly computers: Computers,
    private readonly fence: Fence,
    private readonly options: UplinkOptions,
  ) {
    this.seeker = new Seeker(host, 'node', options.addresses, (session) => this.run(session));
    this.joined = this.seeker.joined;
  }

  stop(): void {
    this.seeker.stop();
  }

  private async run(session: Session): Promise<void> {
    const { signal } = session.over;
    const { uplink, close } = this.options.dial(session.address);
    try {
      for await (const message of uplink.connect(this.speak(session), { signal })) {
        session.silentMs = 0;
        if (signal.aborted) break;
        if (message.welcome) this.welcomed(session, message.welcome);
        this.fence.heard();
        this.handleResponse(message, session.address);
      }
    } finally {
      close();
    }
  }

  private welcomed(session: Session, welcome: Welcome): void {
    const { identity, store } = this.host;
    if (this.term !== welcome.term) for (const computer of this.computers.all()) computer.forgetOrder();
    this.term = welcome.term;
    this.heartbeatMs = welcome.heartbeatMs;
    this.samples = new SampleFilter();
    identity.idleTimeoutMs = welcome.idleTimeoutMs;
    this.fence.set(welcome.fenceMs);
    store.saveIdentity(identity);
    this.seeker.markWelcomed(session, welcome.silenceMs);
  }

  private handleResponse({ renewals, acknowledgements, watchedIds, ready }: ConnectResponse, address: string): void {
    const { identity, unsent, log, clock } = this.host;
    for (const computer of watchedIds.flatMap((id) => this.computers.find(id) ?? []))
      this.samples.watch(computer, clock.monotonic());
    for (const { computerId, hibernateInMs } of renewals) {
      this.computers.find(computerId)?.worker.renew({ by: 'coordinator', ms: hibernateInMs });
      unsent.report(computerId);
    }
    for (const { computerId, sequence, idle } of acknowledgements) {
      this.computers.find(computerId)?.worker.acknowledge(sequence, idle);
    }
    if (ready) {
      log.info({ nodeId: identity.nodeId, address }, 'connected to the coordinator');
      this.seeker.markJoined();
    }
  }

  private async *speak(session: Session): AsyncGenerator<Partial<ConnectRequest>> {
    const { clock, unsent } = this.host;
    const { signal } = session.over;
    yield { hello: this.options.hello };
    if (!(await this.seeker.welcomeOf(session)) || signal.aborted) return;
    const { heartbeatMs } = this;
    for (const computer of this.computers.all()) unsent.computerIds.add(computer.id);
    while (unsent.computerIds.size > 0 && !signal.aborted) yield { reports: this.takeReports() };

    let beatAt = -Infinity;
    let told: ConnectRequest['capacity'];
    for (let synced = true; !signal.aborted; synced = false) {
      const beat = clock.monotonic() - beatAt >= heartbeatMs;
      if (beat) beatAt = clock.monotonic();
      const signals = unsent.takeSignals();
      unsent.capacity = false;
      const latest = { ...this.computers.capacity(), renewalCapacity: this.options.renewalCapacity };
      const capacity = isDeepStrictEqual(latest, told) ? undefined : (told = structuredClone(latest));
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
    const now = this.host.clock.monotonic();
    const samples = computers.flatMap((computer) => {
      const sample = computer.worker.takeSample();
      return sample && this.samples.passes(computer, sample, now, sampleIds.has(computer.id)) ? sample : [];
    });
    sampleIds.clear();
    return samples;
  }
}
