import { messageOf } from '../../shared/errors.js';
import { EVENT_STREAM, EVENT_SUBJECT, subjectOf, TENANTS_SUBJECT } from '../../shared/events.js';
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
const OF_TENANTS = `${TENANTS_SUBJECT}.>`;
const STREAM_NOT_FOUND = 10059;
/** How long JetStream remembers an id, so how long an outage can last and still repeat no event. */
const DUPLICATE_WINDOW_MS = 10 * 60_000;

export interface StreamSettings extends NatsAddress {
  /** Unset: one for a new stream, and an existing one keeps what it has. */
  replicas?: number;
}

/** One connection. It does not reconnect: the relay opens another, which also makes the stream again if that was lost. */
export async function connectJetStream(settings: StreamSettings, retentionMs: number): Promise<Publisher> {
  const connection = await connectNats({ ...natsOptions(settings), reconnect: false, timeout: TIMEOUT_MS });
  try {
    await ensureStream(connection, retentionMs, settings.replicas);
  } catch (error) {
    await connection.close();
    throw error;
  }
  const jetStream = connection.jetstream({ timeout: TIMEOUT_MS });
  return {
    async publish({ id, tenant, type, subjectId, body }) {
      await jetStream
        .publish(`${subjectOf(tenant)}.${type}.${subjectId}`, body, { msgID: id })
        .catch((error: unknown) => {
          if (subjectOf(tenant) === EVENT_SUBJECT) throw error;
          throw new Error(
            `${messageOf(error)}; the stream ${EVENT_STREAM} must take ${OF_TENANTS}, and this user may need the right to publish there`,
          );
        });
    },
    close: () => connection.close(),
  };
}

async function ensureStream(connection: NatsConnection, retentionMs: number, replicas?: number): Promise<void> {
  const { streams } = await connection.jetstreamManager({ timeout: TIMEOUT_MS });
  const wanted = {
    max_age: nanos(retentionMs),
    duplicate_window: nanos(Math.min(DUPLICATE_WINDOW_MS, retentionMs)),
    ...(replicas && { num_replicas: replicas }),
  };
  try {
    // The rest of an existing stream's settings are the operator's.
    const { config } = await streams.info(EVENT_STREAM);
    if (config.max_age !== wanted.max_age || (replicas && replicas !== config.num_replicas))
      await streams.update(EVENT_STREAM, wanted);
    // An installation with one tenant works without it, so it needs no right to change the stream.
    if (!config.subjects.includes(OF_TENANTS))
      await streams.update(EVENT_STREAM, { subjects: [...config.subjects, OF_TENANTS] }).catch(() => undefined);
  } catch (error) {
    if (!(error instanceof NatsError && error.api_error?.err_code === STREAM_NOT_FOUND)) throw error;
    await streams.add({
      name: EVENT_STREAM,
      subjects: [`${EVENT_SUBJECT}.>`, OF_TENANTS],
      storage: StorageType.File,
      ...wanted,
    });
  }
}
