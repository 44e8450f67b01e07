// Prints Casulo's events through a durable consumer, so that it misses none while it is down.
import { parseEvent } from 'casulo';
import { AckPolicy, connect, DeliverPolicy } from 'nats';

const STREAM = 'CASULO';
const CONSUMER = 'example-subscriber';

const { NATS_URL, NATS_TOKEN } = process.env;
if (!NATS_URL) {
  console.error("Set NATS_URL and NATS_TOKEN to natsUrl and natsToken from Casulo's connection.json.");
  process.exit(2);
}

const nats = await connect({ servers: NATS_URL, token: NATS_TOKEN || undefined, maxReconnectAttempts: -1 });
const manager = await nats.jetstreamManager();
// NATS remembers how far a consumer of this name has come. Adding it again changes nothing.
await manager.consumers.add(STREAM, {
  durable_name: CONSUMER,
  deliver_policy: DeliverPolicy.New,
  ack_policy: AckPolicy.Explicit,
});
const messages = await (await nats.jetstream().consumers.get(STREAM, CONSUMER)).consume();
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => messages.stop());
console.error('Listening for events.');

for await (const message of messages) {
  // An event may come twice. Work that must happen once should remember the event's `id`.
  const { time, type, subject, data } = parseEvent(message.data);
  const about = data.checkpoint?.name ?? data.environment?.agentId ?? data.computer?.conversationId ?? subject;
  // A failed build's error ends with lines of its log.
  const why = data.explanation?.message ?? (data.environment?.error ? JSON.stringify(data.environment.error) : '');
  const question = data.question && `${data.question.host} ${type === 'turn.answered' ? data.question.answer : ''}`;
  console.log(time.toISOString(), type, JSON.stringify(about), question ?? why);
  message.ack();
}
await nats.drain();
