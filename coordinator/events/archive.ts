import type { PastEvent } from '../../shared/console-protocol.js';
import { CasuloError, messageOf } from '../../shared/errors.js';
import { eventDataFromJson } from '../../shared/event-json.js';
import { type CloudEvent, EVENT_STREAM, EVENT_SUBJECT } from '../../shared/events.js';
import { connectNats, type NatsAddress, type NatsConnection, natsOptions } from '../../shared/nats.js';

const TIMEOUT_MS = 3000;
const KEPT_EVENTS = 200;
const BATCH = 1000;

/** A computer's latest events after a position in the stream. Its id is Casulo's own, so is one token of a subject. */
export async function readEvents(
  address: NatsAddress | undefined,
  computerId: string,
  after: number,
): Promise<PastEvent[]> {
  let connection: NatsConnection | undefined;
  try {
    if (!address) throw new Error('there is no --nats-url');
    connection = await connectNats({ ...natsOptions(address), reconnect: false, timeout: TIMEOUT_MS });
    const from = {
      filterSubjects: `${EVENT_SUBJECT}.*.*.${computerId}`,
      opt_start_seq: after + 1,
      inactive_threshold: TIMEOUT_MS,
    };
    const consumer = await connection.jetstream({ timeout: TIMEOUT_MS }).consumers.get(EVENT_STREAM, from);
    const kept: { position: number; body: Uint8Array }[] = [];
    for (let left = (await consumer.info()).num_pending, before = Infinity; left > 0 && left < before;) {
      before = left;
      for await (const { seq, data } of await consumer.fetch({
        max_messages: Math.min(left, BATCH),
        expires: TIMEOUT_MS,
      })) {
        if (kept.push({ position: seq, body: data }) > KEPT_EVENTS) kept.shift();
        left--;
      }
    }
    return kept.map(({ position, body }) => {
      const { type, time, data } = JSON.parse(Buffer.from(body).toString()) as CloudEvent;
      return { position, type: type.slice('casulo.'.length), time: new Date(time), data: eventDataFromJson(data) };
    });
  } catch (error) {
    throw new CasuloError('UNAVAILABLE', `The events cannot be read from NATS (${messageOf(error)}).`);
  } finally {
    await connection?.close();
  }
}
