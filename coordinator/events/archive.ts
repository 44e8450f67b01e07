import type { PastEvent } from '../../shared/console-protocol.js';
import { CasuloError, messageOf } from '../../shared/errors.js';
import { parseEvent } from '../../shared/event-json.js';
import { EVENT_STREAM, subjectOf } from '../../shared/events.js';
import { AckPolicy, type Consumer, DeliverPolicy, nanos } from '../../shared/nats.js';
import type { Subject } from './envelope.js';
import { drop, type NatsLink, TIMEOUT_MS } from './nats-link.js';

const KEPT_EVENTS = 200;
/** No more than this are read to find the latest. */
const BATCH = 1000;

/** Reads back the end of one subject's events. */
export class Archive {
  constructor(private readonly link: NatsLink) {}

  /** Its latest events after a position in the stream. */
  async read({ id, tenant }: Subject, after: number, signal: AbortSignal): Promise<PastEvent[]> {
    try {
      const consumer = await this.nearTheEnd(`${subjectOf(tenant)}.*.*.${id}`, after + 1, signal);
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

  /** JetStream reads only forwards, but counts what lies ahead of any position, so a long history is halved. */
  private async nearTheEnd(subject: string, first: number, signal: AbortSignal): Promise<Consumer> {
    const { client, manager } = await this.link.open();
    const { consumers, streams } = manager;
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
      const consumer = await client.consumers.get(EVENT_STREAM, name);
      if (pending <= BATCH && (pending >= KEPT_EVENTS || start === low)) return consumer;
      drop(consumer);
      if (pending > BATCH) low = start + 1;
      else high = start;
      if (high === Infinity) high = (await streams.info(EVENT_STREAM)).state.last_seq;
      start = Math.max(low, Math.floor((low + high) / 2));
    }
  }
}
