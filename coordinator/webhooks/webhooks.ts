import { randomBytes } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import type { Actor, Webhook as View } from '../../shared/api.js';
import { toDate } from '../../shared/clock.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import type { EventType } from '../../shared/events.js';
import { LIMITS } from '../../shared/limits.js';
import type { Context } from '../context.js';
import { announce, type Subject } from '../events/envelope.js';
import { Locks } from '../locks.js';
import type { WebhookHealth, WebhookRow } from '../store/tenant-rows.js';
import type { Tenants } from '../tenants/tenants.js';

const EARLIER_SECRET_MS = 24 * 3_600_000;
/** How it fares is stored at once when it begins or ceases to fail, and otherwise this often. */
const SAVE_HEALTH_MS = 10_000;
const CHANGING = ['url', 'types', 'disabled', 'secret'] as const;

export type Settings = Pick<WebhookRow, 'url' | 'types' | 'disabled'>;

const newSecret = (): string => `whsec_${randomBytes(32).toString('base64')}`;

export function webhookView({ id, tenant, url, types, allTenants, disabled, createdAt, health }: WebhookRow): View {
  return {
    ...{ id, tenant, url, types, allTenants, disabled, createTime: toDate(createdAt) },
    lastDeliveryTime: toDate(health.deliveredAt),
    failingSinceTime: toDate(health.failingSince),
    failures: health.failures.map(({ at, ...failure }) => ({ ...failure, time: toDate(at) })),
  };
}

/** The tenants' webhooks. It alone writes their rows. */
export class Webhooks {
  /** `update` is called when one is made, changed or deleted. `catchUp` waits a while for those that get a tenant's events. */
  deliverer?: { update(id: string): void; catchUp(tenant: string): Promise<void> };
  private readonly byId = new Map<string, WebhookRow>();
  private readonly savedAt = new Map<string, number>();
  /** By tenant. */
  private readonly locks = new Locks();

  constructor(
    private readonly context: Context,
    private readonly tenants: Tenants,
    rows: WebhookRow[],
  ) {
    for (const row of rows) this.byId.set(row.id, row);
  }

  all(): WebhookRow[] {
    return [...this.byId.values()];
  }

  find(id: string): WebhookRow | undefined {
    return this.byId.get(id);
  }

  create(tenant: string, settings: Settings & Pick<WebhookRow, 'allTenants'>, actor: Actor): Promise<WebhookRow> {
    return this.locks.exclusive(tenant, () => {
      this.tenants.get(tenant).requireNotErasing();
      const { tenant: most, all } = LIMITS.webhooks;
      if (this.all().filter((row) => row.tenant === tenant).length >= most)
        throw new CasuloError('LIMIT_EXCEEDED', `The tenant has ${most} webhooks already. Delete some.`);
      if (this.byId.size >= all) throw new CasuloError('LIMIT_EXCEEDED', `There are ${all} webhooks already.`);
      const fresh = {
        id: `w${randomBytes(8).toString('hex')}`,
        secret: newSecret(),
        createdAt: this.context.clock.now(),
      };
      return this.save(
        { ...settings, ...fresh, tenant, eventSequence: 0, health: { failures: [] } },
        'webhook.created',
        actor,
      );
    });
  }

  /** With no `actor`, its own answer has disabled it. */
  update(row: WebhookRow, changes: Partial<Settings>, actor?: Actor): Promise<WebhookRow> {
    return this.change(row, (present) => ({ ...present, ...changes }), actor);
  }

  rotate(row: WebhookRow, actor: Actor): Promise<WebhookRow> {
    const until = this.context.clock.now() + EARLIER_SECRET_MS;
    const edit = ({ secret, ...rest }: WebhookRow): WebhookRow => ({
      ...rest,
      secret: newSecret(),
      earlierSecret: { secret, until },
    });
    return this.change(row, edit, actor);
  }

  /** With no `actor` it has no event, as when its tenant is being erased. */
  delete({ id, tenant }: WebhookRow, actor?: Actor): Promise<void> {
    return this.locks.exclusive(tenant, async () => {
      const row = this.byId.get(id);
      if (!row) return;
      const deleted: ['webhooks', string] = ['webhooks', id];
      const data = { webhook: inEvents(row), actor, sequence: row.eventSequence + 1 };
      if (actor) await announce(this.context, 'webhook.deleted', subjectOf(row), data, { deleted });
      else await this.context.store.commit({ deleted, events: [] });
      this.byId.delete(id);
      this.savedAt.delete(id);
      this.deliverer?.update(id);
    });
  }

  /** With no failure, an event was taken. */
  note({ id, tenant }: WebhookRow, failure?: Omit<WebhookHealth['failures'][number], 'at'>): Promise<void> {
    return this.locks.exclusive(tenant, async () => {
      const { clock, store } = this.context;
      const [row, at] = [this.byId.get(id), clock.now()];
      if (!row) return;
      const { failingSince, failures } = row.health;
      const health = failure
        ? {
            ...row.health,
            failingSince: failingSince ?? at,
            failures: [{ ...failure, at }, ...failures].slice(0, LIMITS.webhooks.failures),
          }
        : { failures, deliveredAt: at };
      this.byId.set(id, { ...row, health });
      if (!!failure === !!failingSince && clock.monotonic() - (this.savedAt.get(id) ?? -Infinity) < SAVE_HEALTH_MS)
        return;
      this.savedAt.set(id, clock.monotonic());
      await store.commit({ webhook: { ...row, health }, events: [] });
    });
  }

  private change(
    { id, tenant }: WebhookRow,
    edit: (row: WebhookRow) => WebhookRow,
    actor?: Actor,
  ): Promise<WebhookRow> {
    return this.locks.exclusive(tenant, () => {
      const before = this.byId.get(id);
      if (!before) throw noSuchWebhook(id);
      const row = edit(before);
      const changedFields = CHANGING.filter((field) => !isDeepStrictEqual(row[field], before[field]));
      return changedFields.length > 0 ? this.save(row, 'webhook.changed', actor, changedFields) : before;
    });
  }

  private async save(given: WebhookRow, type: EventType, actor?: Actor, changedFields?: string[]): Promise<WebhookRow> {
    const row = { ...given, eventSequence: given.eventSequence + 1 };
    const data = { webhook: inEvents(row), actor, changedFields, sequence: row.eventSequence };
    await announce(this.context, type, subjectOf(row), data, { webhook: row });
    this.byId.set(row.id, row);
    this.deliverer?.update(row.id);
    return row;
  }
}

/** One that gets every tenant's events is the admin's, and so are the events about it. */
const subjectOf = ({ id, tenant, allTenants }: WebhookRow): Subject => ({
  id,
  tenant: allTenants ? undefined : tenant,
});

/** The rest of a URL may be a secret. */
const inEvents = (row: WebhookRow): View => ({ ...webhookView(row), url: new URL(row.url).origin, failures: [] });

export function noSuchWebhook(id: string): CasuloError {
  return new CasuloError(
    'WEBHOOK_NOT_FOUND',
    `There is no webhook ${quoted(id)}. "casulo webhook ls" lists their ids.`,
  );
}
