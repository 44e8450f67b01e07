import type { Command } from 'commander';
import type { WebhookWithSecret } from '../../client/index.js';
import { CreateWebhookResponse, Webhook } from '../../shared/api.js';
import { noteOtherTenants, withClient } from '../connect.js';
import { eventPatterns } from '../event-types.js';
import type { ConnectFlags } from '../flags.js';
import { ago, note, printable, roughly, say, sayFields, sayJson, sayTable } from '../output.js';
import { typedCommand } from '../shell-quote.js';
import { utc } from '../times.js';

type Flags = ConnectFlags & { json?: boolean };

export async function add(url: string, flags: Flags & { type?: string[]; allTenants?: boolean }): Promise<void> {
  const options = { types: eventPatterns(flags.type ?? []), allTenants: flags.allTenants };
  const made = await withClient(flags, (casulo) => casulo.createWebhook(url, options));
  saySecret(made, `made the webhook ${made.webhook.id}. Keep its secret, which is not shown again:`, flags);
}

export async function rotate(id: string, flags: Flags): Promise<void> {
  const made = await withClient(flags, (casulo) => casulo.rotateWebhookSecret(id));
  saySecret(made, 'for a day, events are signed with the old secret too. The new one is not shown again:', flags);
}

export async function update(
  id: string,
  flags: Flags & { url?: string; type?: string[]; disable?: boolean; enable?: boolean },
  command: Command,
): Promise<void> {
  const changes = {
    url: flags.url,
    types: flags.type && eventPatterns(flags.type),
    disabled: flags.enable ? false : flags.disable,
  };
  if (Object.values(changes).every((value) => value === undefined))
    command.error('error: give --url, --type, --disable or --enable.');
  sayWebhook(await withClient(flags, (casulo) => casulo.updateWebhook(id, changes)), flags);
}

export async function show(id: string, flags: Flags): Promise<void> {
  sayWebhook(await withClient(flags, (casulo) => casulo.getWebhook(id)), flags);
}

export async function ls(flags: Flags): Promise<void> {
  const webhooks = await withClient(flags, async (casulo) => {
    await noteOtherTenants(casulo, flags);
    return casulo.listWebhooks();
  });
  if (flags.json) return sayJson(webhooks.map((webhook) => Webhook.toJSON(webhook)));
  if (webhooks.length === 0) return say(`No webhooks. Add one with: ${typedCommand('webhook add')} URL`);
  sayTable(
    ['WEBHOOK', 'URL', 'EVENTS', 'STATE', 'PENDING', 'LAST DELIVERY'],
    webhooks.map((webhook) => [
      webhook.id,
      webhook.url,
      eventsOf(webhook),
      stateOf(webhook),
      String(webhook.pendingEvents ?? '?'),
      ago(webhook.lastDeliveryTime) || 'never',
    ]),
  );
  const failing = webhooks.find(({ failingSinceTime }) => failingSinceTime);
  if (failing) say(`\nFor the failures: ${typedCommand('webhook show', failing.id)}`);
}

export async function rm(id: string, flags: Flags): Promise<void> {
  await withClient(flags, (casulo) => casulo.deleteWebhook(id));
  if (flags.json) sayJson({ id });
  else say(`Deleted the webhook ${printable(id)}.`);
}

function saySecret(made: WebhookWithSecret, words: string, { json }: Flags): void {
  if (json) return sayJson(CreateWebhookResponse.toJSON(made));
  note(words);
  say(made.secret);
}

function eventsOf({ types, allTenants }: Webhook): string {
  return `${types.join(',') || 'all'}${allTenants ? ', of every tenant' : ''}`;
}

function stateOf({ disabled, failingSinceTime, lastDeliveryTime }: Webhook): string {
  if (disabled) return 'disabled';
  if (failingSinceTime) return `failing for ${roughly(Date.now() - failingSinceTime.getTime())}`;
  return lastDeliveryTime ? 'working' : 'not tried yet';
}

function sayWebhook(webhook: Webhook, { json }: Flags): void {
  if (json) return sayJson(Webhook.toJSON(webhook));
  const { id, failures } = webhook;
  sayFields({
    Webhook: id,
    URL: webhook.url,
    Tenant: webhook.tenant,
    Events: eventsOf(webhook),
    Created: utc(webhook.createTime),
    State: stateOf(webhook),
    Pending: String(webhook.pendingEvents ?? 'unknown'),
    'Last delivery': ago(webhook.lastDeliveryTime) || 'never',
  });
  if (failures.length > 0) {
    say();
    sayTable(
      ['FAILED', 'EVENT', 'ID', 'TRY', 'WHY'],
      failures.map((each) => [ago(each.time), each.eventType, each.eventId, String(each.attempt), each.message]),
      { wholeLast: true },
    );
  }
  if (webhook.disabled) say(`\nIts events wait. To send them: ${typedCommand('webhook update', id, '--enable')}`);
}
