import type { TenantServiceDefinition } from '../../shared/api.js';
import { DEFAULT_TENANT } from '../../shared/tenants.js';
import { invalid, pageById } from '../checks.js';
import type { Core } from '../core.js';
import { checkTenantId } from '../tenants/rules.js';
import type { Served } from './gate.js';

export function tenantService({ tenants, agents, erasures }: Core): Served<TenantServiceDefinition> {
  return {
    async putTenant({ tenant: given, updateMask }, _, { actor }) {
      if (!given) throw invalid('tenant is missing.');
      checkTenantId('tenant.id', given.id);
      const tenant = await tenants.put(given, updateMask, actor);
      await agents.ensureDefault(tenant);
      return { tenant: tenant.view };
    },

    getTenant: ({ tenantId }) => ({ tenant: tenants.get(checkTenantId('tenant_id', tenantId)).view }),

    listTenants(request) {
      const { items, nextPageToken } = pageById(tenants.ids(), request, (id) => tenants.get(id).view);
      return { tenants: items, nextPageToken };
    },

    async eraseTenant({ tenantId: tenant }, _, { actor }) {
      if (checkTenantId('tenant_id', tenant) === DEFAULT_TENANT)
        throw invalid('The tenant "default" always exists. Erase its agents instead.');
      return { erasure: await erasures.begin({ tenant }, actor) };
    },
  };
}
