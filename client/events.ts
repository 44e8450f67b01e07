import type { EventData } from '../shared/api.js';
import { eventDataFromJson } from '../shared/event-json.js';
import { CasuloError, messageOf } from '../shared/errors.js';
import { type CloudEvent, EVENT_STREAM, type EventType } from '../shared/events.js';

export interface CasuloEvent {
  /** The same in every delivery of the event. */
  id: string;
  type: EventType;
  /** The id of the computer or node. */
  subject: string;
  time: Date;
  data: EventData;
  /** The CloudEvents object as it came. */
  raw: CloudEvent;
}

/** Reads the body of a message from `casulo.events.>`. */
export function parseEvent(body: string | Uint8Array): CasuloEvent {
  const raw = JSON.parse(typeof body === 'string' ? body : new TextDecoder().decode(body)) as CloudEvent;
  const type = raw.type.slice('casulo.'.length) as EventType;
  return { id: raw.id, type, subject: raw.subject, time: new Date(raw.time), data: eventDataFromJson(raw.data), raw };
}

export interface SubscribeOptions {
  natsUrl: string;
  natsToken?: string;
  /** Start with the stored events from this time on. Default: new ones only. */
  since?: Date;
  /** Ends the subscription. */
  signal?: AbortSignal;
}

/** Resolves once it listens. The events come in order, with none missed while NATS or the connection was down. */
export async function subscribeToEvents(options: SubscribeOptions): Promise<AsyncIterable<CasuloEvent>> {
  const { natsUrl: url, natsToken: token, since, signal } = options;
  const nats = await import('../shared/nats.js');
  const fail = (error: unknown): never => {
    throw new CasuloError(
      'UNAVAILABLE',
      `Cannot read Casulo's events from NATS at ${String(nats.natsOptions({ url }).servers)}: ${messageOf(error)}.`,
    );
  };
  const reconnect = { maxReconnectAttempts: -1, reconnectTimeWait: 250 };
  const connection = await nats.connectNats({ ...nats.natsOptions({ url, token }), ...reconnect }).catch(fail);
  const close = (): void => void connection.close();
  try {
    const jetStream = connection.jetstream();
    const { state } = await (await jetStream.streams.get(EVENT_STREAM)).info();
    const from = since ? { opt_start_time: since.toISOString() } : { opt_start_seq: state.last_seq + 1 };
    const messages = await (
      await jetStream.consumers.get(EVENT_STREAM, from)
    ).consume({ idle_heartbeat: 1000, expires: 5000 });
    const stop = (): void => messages.stop();
    signal?.addEventListener('abort', stop);
    if (signal?.aborted) stop();
    return (async function* () {
      try {
        for await (const message of messages) yield parseEvent(message.data);
      } finally {
        close();
      }
    })();
  } catch (error) {
    close();
    return fail(error);
  }
}
