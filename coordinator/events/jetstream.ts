import { EVENT_STREAM, EVENT_SUBJECT } from '../../shared/events.js';
import {
  connectNats,
  nanos,
  type NatsAddress,
  type NatsConnection,
  NatsError,
  natsOptions,
  StorageType,
} from '../../shared/nats.js';
import type { Publisher } from './relay.js';

const TIMEOUT_MS = 5000;
const STREAM_NOT_FOUND = 10059;
/** How long JetStream remembers an id, so how long an outage can last and still repeat no event. */
const DUPLICATE_WINDOW_MS = 10 * 60_000;

/** One connection. It does not reconnect: the relay opens another, which also makes the stream again if that was lost. */
export async function connectJetStream(address: NatsAddress, retentionMs: number): Promise<Publisher> {
  const connection = await connectNats({ ...natsOptions(address), reconnect: false, timeout: TIMEOUT_MS });
  try {
    await ensureStream(connection, retentionMs);
  } catch (error) {
    await connection.close();
    throw error;
  }
  const jetStream = connection.jetstream({ timeout: TIMEOUT_MS });
  return {
    async publish({ id, type, subjectId, body }) {
      await jetStream.publish(`${EVENT_SUBJECT}.${type}.${subjectId}`, body, { msgID: id });
    },
    close: () => connection.close(),
  };
}

async function ensureStream(connection: NatsConnection, retentionMs: number): Promise<void> {
  const { streams } = await connection.jetstreamManager({ timeout: TIMEOUT_MS });
  const retention = {
    max_age: nanos(retentionMs),
    duplicate_window: nanos(Math.min(DUPLICATE_WINDOW_MS, retentionMs)),
  };
  try {
    // The rest of an existing stream's settings, such as its replicas, are the operator's.
    const { config } = await streams.info(EVENT_STREAM);
    if (config.max_age !== retention.max_age) await streams.update(EVENT_STREAM, retention);
  } catch (error) {
    if (!(error instanceof NatsError && error.api_error?.err_code === STREAM_NOT_FOUND)) throw error;
    await streams.add({
      name: EVENT_STREAM,
      subjects: [`${EVENT_SUBJECT}.>`],
      storage: StorageType.File,
      ...retention,
    });
  }
}
