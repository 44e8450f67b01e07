import type { Command } from 'commander';
import { present } from '../../client/api.js';
import { allPages } from '../../client/pages.js';
import { CreateTokenResponse, Token, TokenRole } from '../../shared/api.js';
import { toDuration } from '../../shared/clock.js';
import { word } from '../../shared/word.js';
import { outsideTenant, withClient } from '../connect.js';
import type { ConnectFlags } from '../flags.js';
import { note, roughly, say, sayJson, sayTable } from '../output.js';

const ROLES = { caller: TokenRole.CALLER, admin: TokenRole.ADMIN, metrics: TokenRole.METRICS };

type Flags = ConnectFlags & { json?: boolean };

export async function create(
  name: string,
  flags: Flags & { role: keyof typeof ROLES; lifetime?: number },
  command: Command,
): Promise<void> {
  const { role, tenant, lifetime } = flags;
  if (role !== 'caller' && tenant)
    command.error(
      `error: only a caller's token is held to one tenant. For the role ${role}, leave out --tenant and CASULO_TENANT.`,
    );
  const request = { name, role: ROLES[role], tenant, lifetime: lifetime ? toDuration(lifetime) : undefined };
  const made = await outsideTenant(flags, ({ api }) => api.tokens.createToken(request));
  if (flags.json) return sayJson(CreateTokenResponse.toJSON(made));
  note(
    `made the ${role} token ${present(made.token).id}${tenant ? ` of the tenant ${tenant}` : ''}. Keep its secret, which is not shown again:`,
  );
  say(made.secret);
}

export async function ls(flags: Flags): Promise<void> {
  const pages = await withClient(flags, ({ api }) =>
    allPages((page) => api.tokens.listTokens({ ...page, tenant: flags.tenant })),
  );
  const tokens = pages.flatMap((page) => page.tokens);
  tokens.sort((a, b) => Number(a.createTime) - Number(b.createTime));
  if (flags.json) return sayJson(tokens.map((token) => Token.toJSON(token)));
  sayTable(
    ['TOKEN', 'NAME', 'ROLE', 'AGE', 'STATE', 'TENANT'],
    tokens.map((token) => [
      token.id,
      token.name,
      word(token.role),
      roughly(Date.now() - Number(token.createTime)),
      stateOf(token),
      token.tenant,
    ]),
  );
}

export async function revoke(tokenId: string, flags: Flags): Promise<void> {
  const { token } = await outsideTenant(flags, ({ api }) => api.tokens.revokeToken({ tokenId }));
  if (flags.json) sayJson(Token.toJSON(present(token)));
  else say(`Revoked the token ${tokenId}.`);
}

function stateOf({ revokeTime, expireTime }: Token): string {
  if (revokeTime) return 'revoked';
  if (!expireTime) return 'valid';
  const leftMs = expireTime.getTime() - Date.now();
  return leftMs > 0 ? `valid for ${roughly(leftMs)}` : 'expired';
}
