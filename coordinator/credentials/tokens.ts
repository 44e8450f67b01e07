import { randomBytes } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { type Actor, type Token, TokenRole } from '../../shared/api.js';
import { toDate } from '../../shared/clock.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import { bearerOf, type Guard } from '../../shared/rpc/serve.js';
import { newSecret, sha256 } from '../../shared/tokens.js';
import type { Context } from '../context.js';
import { announce } from '../events/envelope.js';
import type { TokenRow } from '../store/rows.js';

export const NAME_BYTES = 200;
const { ADMIN, GATEWAY, JOIN } = TokenRole;
/** The commands that print a token of these roles, in a line to run. An admin's token does not stand in for one. */
const LINE_MAKERS: Partial<Record<TokenRole, string>> = {
  [JOIN]: 'casulo node join-command',
  [GATEWAY]: 'casulo gateway join-command',
};
const wordFor = (role: TokenRole): string => role.replace('TOKEN_ROLE_', '').toLowerCase();

type NewToken = Pick<TokenRow, 'name' | 'role' | 'tenant'> & { lifetimeMs?: number };

export interface Known {
  row: TokenRow;
  revoked: AbortController;
}

/** The name of a data folder's token has the host's name and a path, which are not for tenants to see. */
export const actorOf = ({ id, name, inFolder }: TokenRow): Actor => ({
  tokenId: id,
  tokenName: inFolder ? 'api-token' : name,
});

export function tokenView({ id, name, role, tenant = '', createdAt, expiresAt, revokedAt }: TokenRow): Token {
  const times = { createTime: toDate(createdAt), expireTime: toDate(expiresAt), revokeTime: toDate(revokedAt) };
  return { id, name, role, tenant, ...times };
}

/** The installation's API and join tokens, of which only hashes are kept. */
export class Tokens {
  private readonly byHash = new Map<string, Known>();
  private readonly byId = new Map<string, TokenRow>();

  constructor(
    private readonly context: Pick<Context, 'clock' | 'store' | 'log' | 'tally'>,
    rows: TokenRow[],
  ) {
    for (const row of rows) this.remember(row);
  }

  all(): TokenRow[] {
    return [...this.byId.values()];
  }

  find(id: string): TokenRow | undefined {
    return this.byId.get(id);
  }

  /** `actor` is unset only for the join token of a node agent in this process. */
  async create(
    { name, role, tenant, lifetimeMs }: NewToken,
    actor?: Actor,
  ): Promise<{ row: TokenRow; secret: string }> {
    if (this.byHash.size >= LIMITS.tokens) {
      const advice = 'Revoked and expired ones count until --history-retention has passed.';
      throw new CasuloError('LIMIT_EXCEEDED', `There are ${LIMITS.tokens} tokens already. ${advice}`);
    }
    const [secret, createdAt] = [newSecret(), this.context.clock.now()];
    const expiresAt = lifetimeMs === undefined ? undefined : createdAt + lifetimeMs;
    const row = {
      id: `k${randomBytes(6).toString('hex')}`,
      name,
      role,
      tenant,
      hash: sha256(secret),
      createdAt,
      expiresAt,
    };
    await this.save(row, actor);
    this.context.log.info({ tokenId: row.id, role }, 'token created');
    return { row, secret };
  }

  /** Takes in the token of a coordinator's data folder, in place of any that the same folder had before. */
  async adopt(secret: string, hostname: string, dataDir: string): Promise<void> {
    const hash = sha256(secret);
    if (this.byHash.has(hash)) return;
    const id = `k${sha256(`${hostname}:${dataDir}`).slice(0, 12)}`;
    this.byHash.delete(this.find(id)?.hash ?? '');
    const createdAt = this.context.clock.now();
    await this.save({ id, name: `api-token in ${hostname}:${dataDir}`, role: ADMIN, hash, createdAt, inFolder: true });
  }

  async revoke(id: string, actor: Actor): Promise<TokenRow> {
    const found = this.find(id);
    if (!found)
      throw new CasuloError('TOKEN_NOT_FOUND', `There is no token ${quoted(id)}. "casulo token ls" lists their ids.`);
    if (found.revokedAt !== undefined) return found;
    const row = { ...found, revokedAt: this.context.clock.now() };
    await this.save(row, actor);
    this.byHash.get(row.hash)?.revoked.abort(revokedError(row));
    this.context.log.info({ tokenId: id }, 'token revoked');
    return row;
  }

  /** Deletes those expired or revoked before the time. A data folder's token stays, or a restart would add it again. */
  async prune(before: number): Promise<void> {
    const isDead = ({ expiresAt = Infinity, revokedAt = Infinity }: TokenRow): boolean =>
      Math.min(expiresAt, revokedAt) < before;
    await this.delete((row) => !row.inFolder && isDead(row));
  }

  async delete(which: (row: TokenRow) => boolean): Promise<void> {
    for (const row of this.all().filter(which)) {
      await this.context.store.commit({ deleted: ['tokens', row.id], events: [] });
      this.byHash.get(row.hash)?.revoked.abort(revokedError(row));
      this.byHash.delete(row.hash);
      this.byId.delete(row.id);
    }
  }

  /** Throws unless the `authorization` header holds a live token that may act in the role. */
  check(header: unknown, role: TokenRole): Known {
    return this.require(this.byHash.get(sha256(bearerOf(header))), role);
  }

  /** For something that stands for a token, and has been found genuine. */
  checkById(id: string, role: TokenRole): Known {
    return this.require(this.byHash.get(this.find(id)?.hash ?? ''), role);
  }

  works(id: string): boolean {
    const row = this.find(id);
    return !!row && row.revokedAt === undefined && (row.expiresAt ?? Infinity) > this.context.clock.now();
  }

  private require(known: Known | undefined, role: TokenRole): Known {
    const noun = role === JOIN ? 'join token' : 'token';
    const advice = LINE_MAKERS[role]
      ? `Get a new line from "${LINE_MAKERS[role]}".`
      : `Make one with "casulo token create NAME${role === TokenRole.CALLER ? '' : ` --role ${wordFor(role)}`}".`;
    if (!known)
      throw new CasuloError('UNAUTHENTICATED', `The ${noun} is wrong: this installation has none like it. ${advice}`);
    const { row } = known;
    if (row.revokedAt !== undefined) throw revokedError(row);
    if (row.expiresAt !== undefined && row.expiresAt <= this.context.clock.now()) {
      throw new CasuloError(
        'UNAUTHENTICATED',
        `The ${noun} expired at ${new Date(row.expiresAt).toISOString()}. ${advice}`,
      );
    }
    if (row.role === role || (row.role === ADMIN && !LINE_MAKERS[role])) return known;
    throw new CasuloError(
      'PERMISSION_DENIED',
      `The token has the role ${wordFor(row.role)}, and this needs ${wordFor(role)}. ${advice}`,
    );
  }

  guard(role: TokenRole): Guard {
    return ({ metadata }) => {
      const { row, revoked } = this.check(metadata.get('authorization')[0], role);
      return { caller: row.id, withdrawn: revoked.signal };
    };
  }

  private async save(row: TokenRow, actor?: Actor): Promise<void> {
    const [type, sequence] =
      row.revokedAt === undefined ? (['token.created', 1] as const) : (['token.revoked', 2] as const);
    if (actor) await announce(this.context, type, row, { token: tokenView(row), actor, sequence }, { token: row });
    else await this.context.store.commit({ token: row, events: [] });
    this.remember(row);
  }

  private remember(row: TokenRow): void {
    const revoked = this.byHash.get(row.hash)?.revoked ?? new AbortController();
    setMaxListeners(0, revoked.signal);
    this.byHash.set(row.hash, { row, revoked });
    this.byId.set(row.id, row);
  }
}

function revokedError({ id, role, inFolder }: TokenRow): CasuloError {
  const maker = LINE_MAKERS[role] ?? 'casulo token create';
  const advice = inFolder
    ? "Delete api-token in the coordinator's data folder and restart it, for a new one."
    : `Make a new one with "${maker}".`;
  return new CasuloError('UNAUTHENTICATED', `The token ${id} was revoked. ${advice}`);
}
