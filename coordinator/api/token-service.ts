import { TokenRole, type TokenServiceDefinition } from '../../shared/api.js';
import { checkLifetime, checkOptionalText, checkText, invalid, pageById } from '../checks.js';
import type { Core } from '../core.js';
import { NAME_BYTES, tokenView } from '../credentials/tokens.js';
import type { TokenRow } from '../store/rows.js';
import type { Served } from './gate.js';

const ROLES = [TokenRole.CALLER, TokenRole.ADMIN, TokenRole.METRICS];

export function tokenService({ tokens, tenants }: Core): Served<TokenServiceDefinition> {
  return {
    async createToken({ name, role: given, lifetime, tenant: named }, _, caller) {
      const role = given === TokenRole.UNSPECIFIED ? TokenRole.CALLER : given;
      if (!ROLES.includes(role)) throw invalid(`role must be one of ${ROLES.join(', ')}.`);
      if (named && role !== TokenRole.CALLER)
        throw invalid("Only a caller's token has a tenant. Any other works in all of them.");
      const tenant = role === TokenRole.CALLER ? named || caller.tenant : undefined;
      if (tenant) tenants.get(tenant).requireNotErasing();
      const wanted = { name: checkText('name', name, NAME_BYTES), role, tenant, lifetimeMs: checkLifetime(lifetime) };
      const { row, secret } = await tokens.create(wanted, caller.actor);
      return { token: tokenView(row), secret };
    },

    listTokens({ tenant, ...paging }) {
      checkOptionalText('tenant', tenant);
      const ids = tokens.all().flatMap((row) => (!tenant || row.tenant === tenant ? row.id : []));
      const { items, nextPageToken } = pageById(ids, paging, (id) => tokenView(tokens.find(id) as TokenRow));
      return { tokens: items, nextPageToken };
    },

    revokeToken: async ({ tokenId }, _, { actor }) => ({
      token: tokenView(await tokens.revoke(checkText('token_id', tokenId), actor)),
    }),
  };
}
