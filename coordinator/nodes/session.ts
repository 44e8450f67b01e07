import { Condition } from '../../shared/condition.js';
import type { Acknowledgement, ConnectResponse, Renewal } from '../../shared/node-protocol.js';

/** What waits to go down one node's stream. For each computer only the latest renewal and acknowledgement are kept. */
export class Session {
  /** The node has reported all its computers and its capacity. */
  synced = false;
  private readonly renewals = new Map<string, Renewal>();
  private readonly acknowledged = new Map<string, Acknowledgement>();
  private readonly watched = new Set<string>();
  private ready = false;
  private beatDue = false;
  private failure?: Error;
  private readonly changed = new Condition();

  renew(renewals: Renewal[]): void {
    for (const renewal of renewals) this.renewals.set(renewal.computerId, renewal);
    this.changed.notify();
  }

  acknowledge(received: Acknowledgement): void {
    if (received.sequence >= (this.acknowledged.get(received.computerId)?.sequence ?? 0))
      this.acknowledged.set(received.computerId, received);
    this.changed.notify();
  }

  /** Asks for a computer's samples with every heartbeat, for a few seconds. It goes with the next message. */
  watch(computerId: string): void {
    this.watched.add(computerId);
  }

  /** Sends a message even if there is nothing to say. */
  beat(): void {
    this.beatDue = true;
    this.changed.notify();
  }

  announceReady(): void {
    this.ready = true;
    this.changed.notify();
  }

  /** Ends the stream. The node opens another, and says everything again. */
  fail(error: Error): void {
    this.failure ??= error;
    this.changed.notify();
  }

  async *outgoing(signal: AbortSignal): AsyncGenerator<Partial<ConnectResponse>> {
    const any = (): boolean =>
      this.ready || this.beatDue || !!this.failure || this.renewals.size + this.acknowledged.size > 0;
    while (await this.changed.until(any, signal)) {
      if (this.failure) throw this.failure;
      const message = {
        ready: this.ready,
        renewals: [...this.renewals.values()],
        acknowledgements: [...this.acknowledged.values()],
        watchedIds: [...this.watched],
      };
      this.ready = this.beatDue = false;
      this.watched.clear();
      this.renewals.clear();
      this.acknowledged.clear();
      yield message;
    }
  }
}
