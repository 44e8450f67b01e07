import { Condition } from '../../shared/condition.js';
import { atMost, type Clock } from '../../shared/clock.js';
import { messageOf } from '../../shared/errors.js';
import { AUDIT_TYPES } from '../../shared/events.js';
import type { Log } from '../../shared/log.js';
import type { OutgoingEvent } from '../store/rows.js';
import type { Store } from '../store/store.js';

const BATCH = 256;
/** A call often makes several events in a row. To publish the first at once would delay its answer. */
const GATHER_MS = 25;
/** These keep the order of their calls, whatever their subjects. */
const AUDITED = new Set<string>(AUDIT_TYPES);
const AUDIT_CHAIN = '';
const RETRY_MS = 500;
const TIDY_AFTER_MS = 500;
const LAST_EVENTS_MS = 1000;

export interface Publisher {
  /** Resolves once the broker has stored the event. */
  publish(event: OutgoingEvent): Promise<void>;
  close(): Promise<void>;
}

/** Moves events from the outbox to the broker: at least once, and in order for each computer or node. */
export class Relay {
  private readonly stopping = new AbortController();
  private readonly running: Promise<void>;
  private readonly emptied = new Condition();
  private publisher?: Publisher;
  private down = false;
  private batch?: Promise<unknown>;

  constructor(
    private readonly store: Store,
    private readonly connect: () => Promise<Publisher>,
    private readonly clock: Clock,
    private readonly log: Log,
  ) {
    this.running = this.run();
  }

  /** Resolves once the outbox is empty, or soon if the broker is away. */
  async flush(): Promise<void> {
    const emptied = this.emptied.next();
    this.store.outbox.grew.notify();
    if (!this.down) await atMost(this.clock, LAST_EVENTS_MS, emptied);
  }

  /** Resolves once it holds no event that it has read from the outbox so far. */
  async letGo(): Promise<void> {
    await this.batch?.catch(() => undefined);
  }

  /** What is left stays in the outbox for the next start. */
  async stop(): Promise<void> {
    await this.flush();
    this.stopping.abort();
    await this.publisher?.close();
    await this.running;
  }

  private async run(): Promise<void> {
    const { signal } = this.stopping;
    while (!signal.aborted) {
      try {
        this.publisher = await this.connect();
        await this.store.outbox.oldest(1);
        // The broker may refuse only the other tenants' subjects, and their events would then hold up the rest.
        while (this.down && (await (this.batch = this.publishSome(this.publisher, true))));
        if (this.down) this.log.info('NATS is back');
        this.down = false;
        await this.forward(this.publisher, signal);
      } catch (error) {
        if (!this.down && !signal.aborted) {
          this.log.warn(
            { reason: messageOf(error) },
            'cannot move events from the database to NATS JetStream; they wait',
          );
        }
        this.down = true;
      }
      await this.publisher?.close();
      await this.clock.sleep(RETRY_MS, signal);
    }
  }

  private async forward(publisher: Publisher, signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      const grew = this.store.outbox.grew.next(signal);
      while (await (this.batch = this.publishSome(publisher)));
      this.emptied.notify();
      let quiet = true;
      await atMost(
        this.clock,
        TIDY_AFTER_MS,
        grew.then(() => (quiet = signal.aborted)),
      );
      if (quiet) await this.store.outbox.deleteSent();
      await grew;
      await this.clock.sleep(GATHER_MS, signal);
    }
  }

  /** Subjects go side by side. Within one, an event waits until the one before it is stored. False if there was none. */
  private async publishSome(publisher: Publisher, firstTenantOnly = false): Promise<boolean> {
    const rows = await this.store.outbox.oldest(BATCH, firstTenantOnly);
    const published: number[] = [];
    const chains = new Map<string, Promise<unknown>>();
    for (const row of rows) {
      const audited = AUDITED.has(row.type.replace(/^casulo\./, ''));
      const own = chains.get(row.subjectId) ?? Promise.resolve();
      const before = audited ? Promise.all([own, chains.get(AUDIT_CHAIN)]) : own;
      const sent = before.then(() => publisher.publish(row)).then(() => published.push(row.position));
      chains.set(row.subjectId, sent);
      if (audited) chains.set(AUDIT_CHAIN, sent);
    }
    await Promise.allSettled(chains.values());
    this.store.outbox.markSent(published);
    await Promise.all(chains.values());
    return rows.length > 0;
  }
}
