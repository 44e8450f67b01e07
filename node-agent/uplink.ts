import { ComputerState } from '../shared/api.js';
import { atMost } from '../shared/clock.js';
import { CasuloError, messageOf } from '../shared/errors.js';
import type {
  ConnectRequest,
  ConnectResponse,
  Hello,
  Sample,
  UplinkServiceDefinition,
} from '../shared/node-protocol.js';
import type { Stub } from '../shared/rpc/channel.js';
import type { Computers } from './computers/computers.js';
import type { Host } from './host.js';

const RECONNECT_MS = 250;
const REFUSED_RECONNECT_MS = 5000;
/** With every report at its most facts, a message still stays under the size limit. */
const REPORTS_PER_MESSAGE = 16;

export interface UplinkOptions {
  coordinator: Stub<UplinkServiceDefinition>;
  listener: Pick<Hello, 'address' | 'token' | 'tls'>;
  renewalCapacity: number;
}

/** The node's stream to the coordinator. Each new one starts by reporting everything, so none has to arrive. */
export class Uplink {
  /** Resolves when the coordinator first takes the node in. Rejects if it refuses the node before that. */
  readonly joined: Promise<void>;
  private settleJoined!: (refusal?: Error) => void;
  private heartbeatMs = 1000;
  private readonly stopping = new AbortController();

  constructor(
    private readonly host: Host,
    private readonly computers: Computers,
    private readonly options: UplinkOptions,
  ) {
    this.joined = new Promise((resolve, reject) => {
      this.settleJoined = (refusal) => (refusal ? reject(refusal) : resolve());
    });
    void this.keepConnected();
  }

  stop(): void {
    this.stopping.abort();
  }

  private async keepConnected(): Promise<void> {
    const { clock, log } = this.host;
    const { signal } = this.stopping;
    let complained = false;
    while (!signal.aborted) {
      const session = new AbortController();
      let delayMs = RECONNECT_MS;
      try {
        for await (const message of this.options.coordinator.connect(this.speak(session.signal), { signal })) {
          complained = false;
          this.hear(message);
        }
      } catch (error) {
        if (signal.aborted) return;
        if (!complained) log.warn({ reason: messageOf(error) }, 'no coordinator; trying again until there is one');
        complained = true;
        if (error instanceof CasuloError && !error.retryable) {
          this.settleJoined(error);
          delayMs = REFUSED_RECONNECT_MS;
        }
      } finally {
        session.abort();
      }
      await clock.sleep(delayMs, signal);
    }
  }

  private hear({ welcome, renewals, acknowledgements, ready }: ConnectResponse): void {
    const { identity, store, unsent, log } = this.host;
    if (welcome) {
      identity.installationId = welcome.installationId;
      identity.idleTimeoutMs = welcome.idleTimeoutMs;
      store.saveIdentity(identity);
      this.heartbeatMs = welcome.heartbeatMs;
      unsent.changed.ring();
    }
    for (const { computerId, hibernateInMs } of renewals) {
      this.computers.find(computerId)?.renew(hibernateInMs);
      unsent.report(computerId);
    }
    for (const { computerId, sequence } of acknowledgements) {
      this.computers.find(computerId)?.journal.acknowledge(sequence);
    }
    if (ready) {
      log.info({ nodeId: identity.nodeId }, 'connected to the coordinator');
      this.settleJoined();
    }
  }

  private async *speak(signal: AbortSignal): AsyncGenerator<Partial<ConnectRequest>> {
    const { clock, identity, unsent } = this.host;
    yield { hello: { ...this.options.listener, nodeId: identity.nodeId, installationId: identity.installationId } };
    for (const computer of this.computers.all()) unsent.computerIds.add(computer.record.id);
    while (unsent.computerIds.size > 0 && !signal.aborted) yield { reports: this.takeReports() };

    let beatAt = -Infinity;
    for (let synced = true; !signal.aborted; synced = false) {
      const beat = clock.monotonic() - beatAt >= this.heartbeatMs;
      if (beat) beatAt = clock.monotonic();
      const signals = [...unsent.signals.values()];
      unsent.signals.clear();
      const capacity = {
        memoryBytes: this.computers.memoryBytes,
        renewalCapacity: this.options.renewalCapacity,
        sizes: this.computers.sizes.map((size) => size.name),
      };
      yield { synced, capacity, signals, reports: this.takeReports(), samples: beat ? this.samples() : [] };
      if (unsent.computerIds.size + unsent.signals.size > 0) continue;
      const waiting = new AbortController();
      const untilBeatMs = Math.ceil(beatAt + this.heartbeatMs - clock.monotonic());
      await atMost(clock, Math.max(1, untilBeatMs), unsent.changed.next(waiting.signal), signal);
      waiting.abort();
    }
  }

  private takeReports(): ConnectRequest['reports'] {
    const { computerIds } = this.host.unsent;
    const reports: ConnectRequest['reports'] = [];
    for (const id of computerIds) {
      if (reports.length === REPORTS_PER_MESSAGE) break;
      computerIds.delete(id);
      const computer = this.computers.find(id);
      if (computer) reports.push(computer.report());
    }
    return reports;
  }

  private samples(): Sample[] {
    return [...this.computers.all()]
      .filter(({ record }) => record.state === ComputerState.RUNNING)
      .map(({ record, boot, journal }) => ({
        computerId: record.id,
        usage: boot?.memory.usage,
        runningSeconds: journal.runningMs / 1000,
        cpuSeconds: journal.cpuSeconds,
      }));
  }
}
