import { type Token, TokenRole, type TokenServiceDefinition } from '../../shared/api.js';
import type { Handlers } from '../../shared/rpc/serve.js';
import { toDate } from '../computers/views.js';
import type { Tokens } from '../credentials/tokens.js';
import type { TokenRow } from '../store/rows.js';
import { checkLifetime, checkText, invalid, pageById } from '../checks.js';

const NAME_BYTES = 200;
const ROLES = [TokenRole.CALLER, TokenRole.ADMIN, TokenRole.METRICS];

function tokenView({ id, name, role, createdAt, expiresAt, revokedAt }: TokenRow): Token {
  return {
    id,
    name,
    role,
    createTime: toDate(createdAt),
    expireTime: toDate(expiresAt),
    revokeTime: toDate(revokedAt),
  };
}

export function tokenService(tokens: Tokens): Handlers<TokenServiceDefinition> {
  return {
    async createToken({ name, role: given, lifetime }) {
      const role = given === TokenRole.UNSPECIFIED ? TokenRole.CALLER : given;
      if (!ROLES.includes(role)) throw invalid(`role must be one of ${ROLES.join(', ')}.`);
      const { row, secret } = await tokens.create(checkText('name', name, NAME_BYTES), role, checkLifetime(lifetime));
      return { token: tokenView(row), secret };
    },

    listTokens(request) {
      const byId = new Map(tokens.all().map((row) => [row.id, row]));
      const { items, nextPageToken } = pageById([...byId.keys()], request, (id) => tokenView(byId.get(id) as TokenRow));
      return { tokens: items, nextPageToken };
    },

    revokeToken: async ({ tokenId }) => ({ token: tokenView(await tokens.revoke(checkText('token_id', tokenId))) }),
  };
}
