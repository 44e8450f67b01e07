// Tenants use the same ids. The simulation tells them apart as "acme:chat1", and the product sees only "chat1".
import { DEFAULT_TENANT } from '../../shared/tenants.js';

/** Agents' ids, and those of conversations, with which the ids of their turns and checkpoints begin. */
const CHOSEN = /^(chat|own$|shared$)/;

export const tenantIn = (id) => (id.includes(':') ? id.split(':')[0] : DEFAULT_TENANT);
export const isShared = (agentId) => agentId.endsWith('shared');

/** An id, or a row or message with ids in it, as the simulation knows it. */
export function qualified(tenant, value) {
  if (!tenant || tenant === DEFAULT_TENANT) return value;
  return withTexts(value, (text) => (CHOSEN.test(text) ? `${tenant}:${text}` : text));
}

/** As the product is to see it. */
export function bare(tenant, value) {
  if (tenant === DEFAULT_TENANT) return value;
  return withTexts(value, (text) => (text.startsWith(`${tenant}:`) ? text.slice(tenant.length + 1) : text));
}

function withTexts(value, change) {
  if (typeof value === 'string') return change(value);
  if (Array.isArray(value)) return value.map((each) => withTexts(each, change));
  if (value?.constructor !== Object) return value;
  return Object.fromEntries(Object.entries(value).map(([key, each]) => [key, withTexts(each, change)]));
}
