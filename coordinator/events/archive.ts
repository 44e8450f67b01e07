import { Mutex } from 'async-mutex';
import type { PastEvent } from '../../shared/console-protocol.js';
import { CasuloError, messageOf } from '../../shared/errors.js';
import { parseEvent } from '../../shared/event-json.js';
import { EVENT_STREAM, EVENT_SUBJECT } from '../../shared/events.js';
import {
  AckPolicy,
  connectNats,
  type Consumer,
  DeliverPolicy,
  nanos,
  type NatsAddress,
  type NatsConnection,
  natsOptions,
} from '../../shared/nats.js';

const TIMEOUT_MS = 3000;
const KEPT_EVENTS = 200;
/** No more than this are read to find the latest. */
const BATCH = 1000;

/** If this fails, NATS deletes it once it has been idle for the timeout. */
const drop = (consumer: Consumer): void => void consumer.delete().catch(() => undefined);

/** Reads back what was published. */
export class Archive {
  private connection?: NatsConnection;
  private closed = false;
  private readonly connecting = new Mutex();

  constructor(private readonly address: NatsAddress | undefined) {}

  /** A computer's latest events after a position in the stream. Its id is Casulo's own, so is one token of a subject. */
  async read(computerId: string, after: number, signal: AbortSignal): Promise<PastEvent[]> {
    try {
      const consumer = await this.nearTheEnd(`${EVENT_SUBJECT}.*.*.${computerId}`, after + 1, signal);
      const { num_pending: pending } = await consumer.info(true);
      const found: { seq: number; data: Uint8Array }[] = [];
      if (pending > 0)
        for await (const message of await consumer.fetch({ max_messages: pending, expires: TIMEOUT_MS }))
          found.push(message);
      drop(consumer);
      return found.slice(-KEPT_EVENTS).map(({ seq: position, data: body }) => {
        const { type, time, data } = parseEvent(body);
        return { position, type, time, data };
      });
    } catch (error) {
      throw new CasuloError('UNAVAILABLE', `The events cannot be read from NATS (${messageOf(error)}).`);
    }
  }

  close(): Promise<void> {
    this.closed = true;
    return this.connecting.runExclusive(() => this.connection?.close());
  }

  /** JetStream reads only forwards, but counts what lies ahead of any position, so a long history is halved. */
  private async nearTheEnd(subject: string, first: number, signal: AbortSignal): Promise<Consumer> {
    const connection = await this.connect();
    const jetStream = connection.jetstream({ timeout: TIMEOUT_MS });
    const { consumers, streams } = await connection.jetstreamManager({ timeout: TIMEOUT_MS, checkAPI: false });
    let [start, low, high] = [first, first, Infinity];
    for (;;) {
      signal.throwIfAborted();
      const { name, num_pending: pending } = await consumers.add(EVENT_STREAM, {
        filter_subject: subject,
        deliver_policy: DeliverPolicy.StartSequence,
        opt_start_seq: start,
        ack_policy: AckPolicy.None,
        inactive_threshold: nanos(TIMEOUT_MS),
        mem_storage: true,
        num_replicas: 1,
      });
      const consumer = await jetStream.consumers.get(EVENT_STREAM, name);
      if (pending <= BATCH && (pending >= KEPT_EVENTS || start === low)) return consumer;
      drop(consumer);
      if (pending > BATCH) low = start + 1;
      else high = start;
      if (high === Infinity) high = (await streams.info(EVENT_STREAM)).state.last_seq;
      start = Math.max(low, Math.floor((low + high) / 2));
    }
  }

  private connect(): Promise<NatsConnection> {
    return this.connecting.runExclusive(async () => {
      if (this.closed) throw new Error('the coordinator is standing down');
      if (!this.address) throw new Error('there is no --nats-url');
      if (!this.connection || this.connection.isClosed())
        this.connection = await connectNats({ ...natsOptions(this.address), reconnect: false, timeout: TIMEOUT_MS });
      return this.connection;
    });
  }
}
