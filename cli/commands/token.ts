import { present } from '../../client/api.js';
import { CreateTokenResponse, Token, TokenRole } from '../../shared/api.js';
import { toDuration } from '../../shared/clock.js';
import { word } from '../../shared/word.js';
import { allPages, withClient } from '../connect.js';
import type { ConnectFlags } from '../flags.js';
import { note, roughly, say, sayJson, sayTable } from '../output.js';

const ROLES = { caller: TokenRole.CALLER, admin: TokenRole.ADMIN, metrics: TokenRole.METRICS };

type Flags = ConnectFlags & { json?: boolean };

export async function create(
  name: string,
  flags: Flags & { role: keyof typeof ROLES; lifetime?: number },
): Promise<void> {
  const request = { name, role: ROLES[flags.role], lifetime: flags.lifetime ? toDuration(flags.lifetime) : undefined };
  const made = await withClient(flags, ({ api }) => api.tokens.createToken(request));
  if (flags.json) return sayJson(CreateTokenResponse.toJSON(made));
  note(`made the ${flags.role} token ${present(made.token).id}. Keep its secret, which is not shown again:`);
  say(made.secret);
}

export async function ls(flags: Flags): Promise<void> {
  const tokens = (await withClient(flags, ({ api }) => allPages(api.tokens.listTokens))).flatMap((page) => page.tokens);
  tokens.sort((a, b) => Number(a.createTime) - Number(b.createTime));
  if (flags.json) return sayJson(tokens.map((token) => Token.toJSON(token)));
  sayTable(
    ['TOKEN', 'NAME', 'ROLE', 'AGE', 'STATE'],
    tokens.map((token) => [
      token.id,
      token.name,
      word(token.role),
      roughly(Date.now() - Number(token.createTime)),
      stateOf(token),
    ]),
  );
}

export async function revoke(tokenId: string, flags: Flags): Promise<void> {
  const { token } = await withClient(flags, ({ api }) => api.tokens.revokeToken({ tokenId }));
  if (flags.json) sayJson(Token.toJSON(present(token)));
  else say(`Revoked the token ${tokenId}.`);
}

function stateOf({ revokeTime, expireTime }: Token): string {
  if (revokeTime) return 'revoked';
  if (!expireTime) return 'valid';
  const leftMs = expireTime.getTime() - Date.now();
  return leftMs > 0 ? `valid for ${roughly(leftMs)}` : 'expired';
}
