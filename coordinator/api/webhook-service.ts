import type { Webhook, WebhookServiceDefinition } from '../../shared/api.js';
import { DEFAULT_TENANT } from '../../shared/tenants.js';
import { checkEventTypes, checkText, fieldsToChange, invalid, pageById } from '../checks.js';
import type { Core } from '../core.js';
import type { WebhookRow } from '../store/tenant-rows.js';
import { checkUrl, refuseIfPrivate } from '../webhooks/addresses.js';
import type { Deliveries } from '../webhooks/deliveries.js';
import { noSuchWebhook, webhookView } from '../webhooks/webhooks.js';
import { requireStream } from './event-service.js';
import { type Caller, requireAdmin, type Served } from './gate.js';

const isOwn = (row: WebhookRow, { tenant, admin }: Caller): boolean =>
  row.tenant === tenant && (admin || !row.allTenants);

export function webhookService(
  { tenants, webhooks }: Core,
  deliveries: Deliveries | undefined,
): Served<WebhookServiceDefinition> {
  function own(id: string, caller: Caller): WebhookRow {
    const row = webhooks.find(checkText('webhook_id', id));
    if (row && isOwn(row, caller)) return row;
    throw noSuchWebhook(id);
  }

  const withPending = async (view: Webhook): Promise<Webhook> => ({
    ...view,
    pendingEvents: await deliveries?.pending(view.id),
  });

  async function allowedUrl(text: string, { tenant }: Caller): Promise<string> {
    const url = checkUrl(text);
    await refuseIfPrivate(new URL(url), tenants.get(tenant).row);
    return url;
  }

  return {
    async createWebhook({ webhook }, _, caller) {
      if (!webhook) throw invalid('webhook is missing.');
      const { types, allTenants, disabled } = webhook;
      if (allTenants) requireAdmin(caller, 'all_tenants');
      if (allTenants && caller.tenant !== DEFAULT_TENANT)
        throw invalid('A webhook for all tenants belongs to "default", so that it outlasts any other. Name no tenant.');
      checkEventTypes(types);
      requireStream(deliveries);
      const url = await allowedUrl(webhook.url, caller);
      const row = await webhooks.create(caller.tenant, { url, types, allTenants, disabled }, caller.actor);
      return { webhook: webhookView(row), secret: row.secret };
    },

    getWebhook: async ({ webhookId }, _, caller) => ({
      webhook: await withPending(webhookView(own(webhookId, caller))),
    }),

    async listWebhooks(request, _, caller) {
      const ids = webhooks.all().flatMap((row) => (isOwn(row, caller) ? row.id : []));
      const { items, nextPageToken } = pageById(ids, request, (id) => webhookView(own(id, caller)));
      return { webhooks: await Promise.all(items.map(withPending)), nextPageToken };
    },

    async updateWebhook({ webhook, updateMask }, _, caller) {
      if (!webhook) throw invalid('webhook is missing.');
      const [row, { url, types, disabled }] = [own(webhook.id, caller), webhook];
      const fields = fieldsToChange(updateMask, { url, types: types.length, disabled });
      checkEventTypes(types);
      const changes = {
        ...(fields.includes('url') && { url: await allowedUrl(url, caller) }),
        ...(fields.includes('types') && { types }),
        ...(fields.includes('disabled') && { disabled }),
      };
      return { webhook: webhookView(await webhooks.update(row, changes, caller.actor)) };
    },

    async rotateWebhookSecret({ webhookId }, _, caller) {
      const row = await webhooks.rotate(own(webhookId, caller), caller.actor);
      return { webhook: webhookView(row), secret: row.secret };
    },

    async deleteWebhook({ webhookId }, _, caller) {
      await webhooks.delete(own(webhookId, caller), caller.actor);
      return {};
    },
  };
}
