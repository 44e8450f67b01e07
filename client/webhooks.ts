import type { Webhook } from '../shared/api.js';
import { type Link, present } from './api.js';
import { check, checkOptions, is } from './checks.js';
import { allPages } from './pages.js';
import { maskOf } from './requests.js';

export interface WebhookOptions {
  /** Such as "turn.ended" or "turn.*". Default: all. */
  types?: string[];
  /** It gets every tenant's events, and the installation's own. Needs an admin's token. */
  allTenants?: boolean;
}

/** What is left out stays as it is. */
export interface WebhookChanges {
  url?: string;
  /** Empty: all. */
  types?: string[];
  /** Its events wait meanwhile. */
  disabled?: boolean;
}

export interface WebhookWithSecret {
  webhook: Webhook;
  /** What its requests are signed with. It cannot be read again. */
  secret: string;
}

export async function createWebhook({ api }: Link, url: string, options: WebhookOptions): Promise<WebhookWithSecret> {
  check('url', url, is.text);
  checkOptions('createWebhook', options, { types: is.listOf(is.text), allTenants: is.boolean });
  const { webhook, secret } = await api.webhooks.createWebhook({ webhook: { url, ...options } });
  return { webhook: present(webhook), secret };
}

export async function getWebhook({ api }: Link, webhookId: string): Promise<Webhook> {
  check('webhookId', webhookId, is.text);
  return present((await api.webhooks.getWebhook({ webhookId })).webhook);
}

export async function listWebhooks({ api }: Link): Promise<Webhook[]> {
  return (await allPages(api.webhooks.listWebhooks)).flatMap(({ webhooks }) => webhooks);
}

export async function updateWebhook({ api }: Link, id: string, changes: WebhookChanges): Promise<Webhook> {
  check('webhookId', id, is.text);
  checkOptions('updateWebhook', changes, { url: is.text, types: is.listOf(is.text), disabled: is.boolean });
  const request = { webhook: { id, ...changes }, updateMask: maskOf(changes) };
  return present((await api.webhooks.updateWebhook(request)).webhook);
}

export async function rotateWebhookSecret({ api }: Link, webhookId: string): Promise<WebhookWithSecret> {
  check('webhookId', webhookId, is.text);
  const { webhook, secret } = await api.webhooks.rotateWebhookSecret({ webhookId });
  return { webhook: present(webhook), secret };
}

export async function deleteWebhook({ api }: Link, webhookId: string): Promise<void> {
  check('webhookId', webhookId, is.text);
  await api.webhooks.deleteWebhook({ webhookId });
}
