import { setMaxListeners } from 'node:events';
import { Semaphore } from 'async-mutex';
import { Condition } from '../../shared/condition.js';
import { messageOf } from '../../shared/errors.js';
import { tenantOf } from '../../shared/event-json.js';
import { type CloudEvent, EVENT_STREAM, isWanted, subjectOf, typeOf } from '../../shared/events.js';
import { LIMITS } from '../../shared/limits.js';
import { AckPolicy, type Consumer, DeliverPolicy, type JsMsg, nanos, NatsError } from '../../shared/nats.js';
import type { Context } from '../context.js';
import { readOwn } from '../events/envelope.js';
import { fetchSome, type NatsLink } from '../events/nats-link.js';
import { Locks } from '../locks.js';
import type { WebhookRow } from '../store/tenant-rows.js';
import type { Tenants } from '../tenants/tenants.js';
import { send } from './send.js';
import type { Webhooks } from './webhooks.js';

/** After this long with no word from the coordinator, NATS gives an event out again. */
const ACK_WAIT_MS = 10_000;
const FETCH = { most: 32, waitMs: 30_000 };
/** Once this many events of a webhook have failed, later ones wait for those. */
const MOST_FAILED = 256;
const RETRY_MS = { first: 1000, most: 10 * 60_000 };
const RECONNECT_MS = { least: 1000, morePerWebhook: 1 };
/** How long an erasure lets the webhooks catch up, before it deletes events that they may not have had. */
const CATCH_UP = { mostMs: 10_000, lookMs: 100 };
/** The clock of NATS may be behind the coordinator's. */
const SKEW_MS = 60_000;
const CONSUMER_NOT_FOUND = 10014;
const GONE = 410;

const consumerOf = (id: string): string => `webhook-${id}`;

/**
 * Sends the webhooks their events. Each has a durable consumer, which alone knows what it has had and what is to be tried
 * again, and a loop of its own, so that none waits for another.
 */
export class Deliveries {
  private readonly runs = new Map<string, AbortController>();
  /** The messages that are being sent, or are next. */
  private readonly held = new Set<JsMsg>();
  /** Thousands may start together. */
  private readonly opening = new Semaphore(32);
  private readonly stopHolding: () => void;

  constructor(
    private readonly context: Context,
    private readonly link: NatsLink,
    private readonly tenants: Tenants,
    private readonly webhooks: Webhooks,
    private readonly retentionMs: number,
  ) {
    this.stopHolding = context.clock.every(ACK_WAIT_MS / 3, () =>
      this.held.forEach((message) => tell(() => message.working())),
    );
    webhooks.deliverer = { update: (id) => this.update(id), catchUp: (tenant) => this.catchUp(tenant) };
    for (const { id } of webhooks.all()) this.update(id);
  }

  stop(): void {
    this.webhooks.deliverer = undefined;
    this.stopHolding();
    for (const run of this.runs.values()) run.abort();
  }

  /** Undefined if NATS does not say. */
  async pending(id: string): Promise<number | undefined> {
    const asking = this.link.open().then(({ manager }) => manager.consumers.info(EVENT_STREAM, consumerOf(id)));
    const info = await asking.catch(() => undefined);
    return info && info.num_pending + info.num_ack_pending;
  }

  private async catchUp(tenant: string): Promise<void> {
    const { clock } = this.context;
    const giveUpAt = clock.monotonic() + CATCH_UP.mostMs;
    for (const { id, ...row } of this.webhooks.all()) {
      if (!row.allTenants && row.tenant !== tenant) continue;
      while (this.runs.has(id) && clock.monotonic() < giveUpAt && (await this.pending(id)))
        await clock.sleep(CATCH_UP.lookMs);
    }
  }

  private update(id: string): void {
    const row = this.webhooks.find(id);
    if (row && !row.disabled) return void (this.runs.has(id) || this.keepDelivering(row));
    this.runs.get(id)?.abort();
    this.runs.delete(id);
    // If this fails, NATS deletes it once it has been idle for as long as events are kept.
    if (!row)
      this.link
        .open()
        .then(({ manager }) => manager.consumers.delete(EVENT_STREAM, consumerOf(id)))
        .catch(() => undefined);
  }

  private async keepDelivering(row: WebhookRow): Promise<void> {
    const { clock, log } = this.context;
    const run = new AbortController();
    const { signal } = run;
    setMaxListeners(0, signal);
    this.runs.set(row.id, run);
    const spreadMs = (): number => RECONNECT_MS.least + Math.random() * this.runs.size * RECONNECT_MS.morePerWebhook;
    for (let said = ''; !signal.aborted; await clock.sleep(spreadMs(), signal))
      await this.deliverAll(row, signal).catch((error: unknown) => {
        if (said !== messageOf(error) && !signal.aborted)
          log.warn(
            { webhookId: row.id, reason: messageOf(error) },
            "cannot read a webhook's events from NATS; they wait",
          );
        said = messageOf(error);
      });
  }

  private async deliverAll(row: WebhookRow, signal: AbortSignal): Promise<void> {
    const { consumer, broken } = await this.opening.runExclusive(() => this.open(row));
    const [requests, bySubject, freed] = [new Semaphore(LIMITS.webhooks.atOnce), new Locks(), new Condition()];
    let holding = 0;
    const take = async (message: JsMsg): Promise<void> => {
      holding++;
      this.held.add(message);
      // The last token of its subject is the id of what it is about.
      await bySubject
        .exclusive(message.subject.replace(/.*\./, ''), () =>
          requests.runExclusive(() => this.deliver(row.id, message, signal)),
        )
        .catch(
          (error: unknown) =>
            signal.aborted || this.context.log.warn({ webhookId: row.id, err: error }, 'a delivery failed'),
        );
      holding--;
      this.held.delete(message);
      freed.notify();
    };
    while ((await freed.until(() => holding <= FETCH.most / 2, signal)) && !signal.aborted) {
      let fetched = 0;
      for await (const message of fetchSome(consumer, FETCH.most - holding, FETCH.waitMs, signal, broken))
        void (fetched++, take(message));
      // It throws if the connection or the consumer is gone.
      if (fetched === 0 && !signal.aborted) await consumer.info();
    }
  }

  private async open({
    id,
    tenant,
    allTenants,
    createdAt,
  }: WebhookRow): Promise<{ consumer: Consumer; broken: AbortSignal }> {
    const { client, manager, broken } = await this.link.open();
    await manager.consumers.info(EVENT_STREAM, consumerOf(id)).catch((error: unknown) => {
      if (!(error instanceof NatsError && error.api_error?.err_code === CONSUMER_NOT_FOUND)) throw error;
      return manager.consumers.add(EVENT_STREAM, {
        durable_name: consumerOf(id),
        ...(!allTenants && { filter_subject: `${subjectOf(tenant)}.>` }),
        deliver_policy: DeliverPolicy.StartTime,
        opt_start_time: new Date(createdAt - SKEW_MS).toISOString(),
        ack_policy: AckPolicy.Explicit,
        ack_wait: nanos(ACK_WAIT_MS),
        max_ack_pending: MOST_FAILED,
        inactive_threshold: nanos(Math.max(this.retentionMs, 2 * FETCH.waitMs)),
      });
    });
    return { consumer: await client.consumers.get(EVENT_STREAM, consumerOf(id)), broken };
  }

  private async deliver(id: string, message: JsMsg, signal: AbortSignal): Promise<void> {
    const webhook = this.webhooks.find(id);
    if (!webhook || signal.aborted) return tell(() => message.nak());
    const event = readOwn(this.context.store.installationId, message.string());
    if (!event || !isFor(webhook, event, message.info.timestampNanos / 1e6)) return tell(() => message.ack());
    const attempt = message.info.redeliveryCount;
    const failure = await send({ webhook, tenant: this.tenants.get(webhook.tenant).row, event, attempt }, signal);
    if (failure && signal.aborted) return tell(() => message.nak());
    this.context.tallyDelivery?.(failure ? 'failed' : 'delivered');
    if (!failure) return (tell(() => message.ack()), this.webhooks.note(webhook));
    const { status, retryAfterMs = 0 } = failure;
    // Spread, so that a receiver that comes back is not sent all at once.
    const waitMs = RETRY_MS.first * 2 ** (attempt - 1) * (1 + Math.random() / 4);
    tell(() => message.nak(Math.ceil(Math.min(RETRY_MS.most, Math.max(waitMs, retryAfterMs)))));
    await this.webhooks.note(webhook, {
      eventId: event.id,
      eventType: typeOf(event),
      attempt,
      status,
      message: failure.message,
    });
    if (status === GONE && this.webhooks.find(id)?.url === webhook.url)
      await this.webhooks.update(webhook, { disabled: true });
  }
}

function isFor({ tenant, allTenants, types, createdAt }: WebhookRow, event: CloudEvent, storedAt: number): boolean {
  const isNew = Math.max(storedAt, Date.parse(event.time)) >= createdAt;
  return isNew && (allTenants || tenantOf(event) === tenant) && isWanted(typeOf(event), types);
}

/** On a broken connection it throws. NATS then gives the event out again. */
function tell(word: () => void): void {
  try {
    word();
  } catch {
    return;
  }
}
