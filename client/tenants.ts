import type { Quotas, Tenant, Token } from '../shared/api.js';
import { TENANT_ID, TENANT_ID_RULE } from '../shared/tenants.js';
import { type Link, present } from './api.js';
import { check, checkOptions, invalid, is, type Kind } from './checks.js';
import { allPages } from './pages.js';
import { maskOf } from './requests.js';

/** What is left out stays as it is. */
export interface TenantSettings {
  /** 0 or "" lifts a limit. */
  quotas?: Partial<Quotas>;
  /** The private ranges that its agents' `network` may open, such as "10.1.0.0/16", or "any". */
  privateRanges?: string[];
  /** The private ranges that its webhooks may be in. */
  webhookRanges?: string[];
}

export interface Caller {
  token: Token;
  /** The one that this client acts in. */
  tenant: Tenant;
}

export const isTenantId: Kind = (value, field) => {
  is.text(value, field);
  if (!TENANT_ID.test(value as string)) throw invalid(`${field} is not a tenant's id. ${TENANT_ID_RULE}`);
};

export async function putTenant({ api }: Link, id: string, settings: TenantSettings): Promise<Tenant> {
  check('tenantId', id, isTenantId);
  checkOptions('putTenant', settings, {
    quotas: is.object,
    privateRanges: is.listOf(is.text),
    webhookRanges: is.listOf(is.text),
  });
  const { quotas, ...ranges } = settings;
  const updateMask = [...maskOf(ranges), ...maskOf(quotas ?? {}).map((name) => `quotas.${name}`)];
  return present((await api.tenants.putTenant({ tenant: { id, ...settings }, updateMask })).tenant);
}

export async function getTenant({ api }: Link, tenantId: string): Promise<Tenant> {
  check('tenantId', tenantId, isTenantId);
  return present((await api.tenants.getTenant({ tenantId })).tenant);
}

export async function listTenants({ api }: Link): Promise<Tenant[]> {
  return (await allPages(api.tenants.listTenants)).flatMap(({ tenants }) => tenants);
}

export async function caller({ api }: Link): Promise<Caller> {
  const { token, tenant } = await api.usage.getCaller({});
  return { token: present(token), tenant: present(tenant) };
}
