import { Mutex } from 'async-mutex';
import { setMaxListeners } from 'node:events';
import {
  connectNats,
  type Consumer,
  type JetStreamClient,
  type JetStreamManager,
  type JsMsg,
  type NatsAddress,
  type NatsConnection,
  natsOptions,
} from '../../shared/nats.js';

export const TIMEOUT_MS = 3000;

/** The one connection over which the coordinator reads events. It is made when it is needed, and again if it broke. */
export class NatsLink {
  private connection?: NatsConnection;
  private closed = false;
  private broken = new AbortController();
  private readonly connecting = new Mutex();

  constructor(private readonly address: NatsAddress | undefined) {}

  /** `broken` aborts when this connection has ended. */
  async open(): Promise<{ client: JetStreamClient; manager: JetStreamManager; broken: AbortSignal }> {
    const [connection, broken] = await this.connecting.runExclusive(async () => {
      if (this.closed) throw new Error('the coordinator is standing down');
      if (!this.address) throw new Error('there is no --nats-url');
      if (!this.connection || this.connection.isClosed()) {
        this.connection = await connectNats({ ...natsOptions(this.address), reconnect: false, timeout: TIMEOUT_MS });
        const ended = (this.broken = new AbortController());
        setMaxListeners(0, ended.signal);
        void this.connection.closed().then(() => ended.abort());
      }
      return [this.connection, this.broken.signal] as const;
    });
    const manager = await connection.jetstreamManager({ timeout: TIMEOUT_MS, checkAPI: false });
    return { client: connection.jetstream({ timeout: TIMEOUT_MS }), manager, broken };
  }

  close(): Promise<void> {
    this.closed = true;
    return this.connecting.runExclusive(() => this.connection?.close());
  }
}

/** Yields messages as they come. It ends after that many, after the wait, or when one of the signals aborts. */
export async function* fetchSome(
  consumer: Consumer,
  most: number,
  waitMs: number,
  ...signals: AbortSignal[]
): AsyncGenerator<JsMsg> {
  const messages = await consumer.fetch({ max_messages: most, expires: waitMs });
  const stop = (): void => messages.stop();
  for (const signal of signals) signal.addEventListener('abort', stop);
  try {
    if (!signals.some(({ aborted }) => aborted)) yield* messages;
  } finally {
    for (const signal of signals) signal.removeEventListener('abort', stop);
    stop();
  }
}

/** If this fails, NATS deletes it once it has been idle for its inactive threshold. */
export const drop = (consumer: Consumer): void => void consumer.delete().catch(() => undefined);
