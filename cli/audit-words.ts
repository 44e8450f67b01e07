// How the terminal speaks of the audit trail. Nothing here is escaped yet.
import type { CasuloEvent } from '../client/index.js';
import { type Actor, type Erasure, ErasureKind, type Tenant } from '../shared/api.js';
import { word } from '../shared/word.js';
import { amount, counted } from './output.js';
import { utc } from './times.js';

const THINGS: Partial<Record<ErasureKind, string>> = {
  [ErasureKind.CONVERSATION]: 'conversation',
  [ErasureKind.AGENT]: 'agent',
  [ErasureKind.TENANT]: 'tenant',
};

export const erasedThing = ({ kind }: Erasure): string => THINGS[kind] ?? 'data';

export function describeActor({ tokenId, tokenName }: Actor): string {
  return tokenName ? `${tokenName} (${tokenId})` : tokenId;
}

/** Undefined for an event of another kind. */
export function auditDetailOf({ type, data }: CasuloEvent): string | undefined {
  const { tenant, token, link, access, webhook, erasure, key, changedFields } = data;
  const changed = changedFields.length > 0 ? `changed ${changedFields.join(', ')}` : '';
  const together = (...parts: string[]): string => parts.filter(Boolean).join('; ');
  if (tenant) return together(changed, describeLimits(tenant));
  if (type.startsWith('agent.')) return changed;
  if (token) {
    const expiry = token.expireTime && !token.revokeTime ? `, until ${utc(token.expireTime)}` : '';
    return `${word(token.role)} token ${token.name}${expiry}`;
  }
  if (link) return `${link.kind}${link.port ? ` of port ${link.port}` : ''}, until ${utc(link.expireTime)}`;
  if (type === 'link.revoked') return 'all its links';
  if (access) return `${access.method} ${access.path}`;
  if (webhook) return together(changed, webhook.url, webhook.disabled ? 'disabled' : '');
  if (erasure) return `of ${erasure.kind === ErasureKind.AGENT ? 'an' : 'a'} ${erasedThing(erasure)}`;
  if (key) return 'secrets are now encrypted with it';
  return undefined;
}

function describeLimits({ quotas, privateRanges, webhookRanges }: Tenant): string {
  const limits = [
    quotas?.memoryBytes && `${amount(quotas.memoryBytes)} of memory`,
    quotas?.busyTurns && counted(quotas.busyTurns, 'busy turn'),
    quotas?.storedBytes && `${amount(quotas.storedBytes)} stored`,
    quotas?.maxSize && `sizes up to ${quotas.maxSize}`,
  ].filter(Boolean);
  return [
    ...(limits.length > 0 ? limits : ['no quotas']),
    ...(privateRanges.length > 0 ? [`private ranges ${privateRanges.join(' ')}`] : []),
    ...(webhookRanges.length > 0 ? [`webhook ranges ${webhookRanges.join(' ')}`] : []),
  ].join(', ');
}
