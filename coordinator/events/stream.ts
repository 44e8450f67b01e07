import { CasuloError, messageOf } from '../../shared/errors.js';
import { EVENT_STREAM, subjectOf } from '../../shared/events.js';
import { AckPolicy, DeliverPolicy, nanos, NatsError } from '../../shared/nats.js';
import { type Cursor, resumeAfter } from './cursor.js';
import { drop, fetchSome, type NatsLink } from './nats-link.js';

const BATCH = 100;
const WAIT_MS = { forNew: 20_000, forStored: 2000 };
/** A reader that is slower than this gets UNAVAILABLE, and goes on from its cursor. */
const IDLE_MS = 120_000;
const NO_SUCH_MESSAGE = /not found|no message|invalid.*sequence|EOF/i;

export interface Reading {
  /** Unset: every tenant's. Those of "default" come with the installation's own. */
  tenant?: string;
  /** Unset: new events only. */
  from?: Cursor | Date;
  untilNow: boolean;
}

/** The events that the broker has stored. */
export interface EventStream {
  /** The first has no body, and nor has any that only moves the cursor. */
  read(reading: Reading, signal: AbortSignal): AsyncIterable<{ cursor: Cursor; body?: string }>;
  /** Overwrites those of a tenant's events that are unwanted. */
  erase(tenant: string, unwanted: (body: string) => boolean, signal: AbortSignal): Promise<void>;
}

export class JetStreamEvents implements EventStream {
  constructor(private readonly link: NatsLink) {}

  async *read(reading: Reading, signal: AbortSignal): AsyncGenerator<{ cursor: Cursor; body?: string }> {
    try {
      yield* this.follow(reading, signal);
    } catch (error) {
      if (error instanceof CasuloError) throw error;
      throw new CasuloError('UNAVAILABLE', `The events cannot be read from NATS (${messageOf(error)}).`);
    }
  }

  async erase(tenant: string, unwanted: (body: string) => boolean, signal: AbortSignal): Promise<void> {
    for await (const { cursor, body } of this.read({ tenant, from: new Date(0), untilNow: true }, signal)) {
      if (!body || !unwanted(body)) continue;
      const { streams } = (await this.link.open()).manager;
      await streams.deleteMessage(EVENT_STREAM, cursor.sequence, true).catch((error: unknown) => {
        // It has just been dropped for its age.
        if (!(error instanceof NatsError && NO_SUCH_MESSAGE.test(error.message)))
          throw new Error(`NATS did not delete an event (${messageOf(error)}).`);
      });
    }
    signal.throwIfAborted();
  }

  private async *follow(
    { tenant, from, untilNow }: Reading,
    signal: AbortSignal,
  ): AsyncGenerator<{ cursor: Cursor; body?: string }> {
    const { client, manager, broken } = await this.link.open();
    const now = Date.now();
    const { state, config } = await manager.streams.info(EVENT_STREAM);
    const [firstAt, lastSequence] = [state.messages > 0 ? Date.parse(state.first_ts) : -Infinity, state.last_seq];
    const keptSince = config.max_age ? now - config.max_age / 1e6 : -Infinity;
    const place = from ?? { sequence: lastSequence, at: Math.max(now, Date.parse(state.last_ts)) };
    const start =
      place instanceof Date && place.getTime() > firstAt && state.messages > 0
        ? { deliver_policy: DeliverPolicy.StartTime, opt_start_time: place.toISOString() }
        : {
            deliver_policy: DeliverPolicy.StartSequence,
            opt_start_seq: 1 + (place instanceof Date ? 0 : resumeAfter(place, { firstAt, lastSequence, keptSince })),
          };
    const info = await manager.consumers.add(EVENT_STREAM, {
      ...start,
      ...(tenant && { filter_subject: `${subjectOf(tenant)}.>` }),
      ...{ ack_policy: AckPolicy.None, inactive_threshold: nanos(IDLE_MS), mem_storage: true, num_replicas: 1 },
    });
    const consumer = await client.consumers.get(EVENT_STREAM, info.name);
    const since = (time: Date): number =>
      state.messages > 0 ? Math.max(Math.min(time.getTime(), now), firstAt - 1) : now;
    let cursor = { sequence: info.delivered.stream_seq, at: place instanceof Date ? since(place) : place.at };
    let [delivered, pending] = [0, info.num_pending];
    try {
      yield { cursor };
      while (!signal.aborted && !(untilNow && (pending === 0 || cursor.sequence >= lastSequence))) {
        const [askedAt, before] = [Date.now(), delivered];
        const [most, waitMs] = untilNow ? [Math.min(BATCH, pending), WAIT_MS.forStored] : [BATCH, WAIT_MS.forNew];
        for await (const message of fetchSome(consumer, most, waitMs, signal, broken)) {
          if (message.info.deliverySequence !== ++delivered) throw new Error('one was lost on its way');
          ({ pending } = message.info);
          cursor = { sequence: message.seq, at: message.info.timestampNanos / 1e6 };
          yield { cursor, body: message.string() };
        }
        if (delivered > before || signal.aborted) continue;
        const latest = await consumer.info();
        if (latest.delivered.consumer_seq !== delivered) throw new Error('one was lost on its way');
        pending = latest.num_pending;
        // So that the cursor of a quiet tenant does not expire.
        if (pending === 0) yield { cursor: (cursor = { ...cursor, at: Math.max(cursor.at, askedAt) }) };
      }
    } finally {
      drop(consumer);
    }
  }
}
