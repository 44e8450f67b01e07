// A row's secrets are stored as one encrypted field, `sealed`, which begins with the id of its key.
import type { Kysely } from 'kysely';
import type { SecretsKey } from '../../shared/api.js';
import { CasuloError, messageOf, SetupError } from '../../shared/errors.js';
import { Cipher } from './cipher.js';
import type { KeyFile } from './key-file.js';
import { type Loose, pagesOf, parseBody, scrub, upsert } from './statements.js';
import { KEYS, type Tables } from './tables.js';

/** Each table's secret fields. An agent's are inside its row's `agent`. */
const FIELDS = {
  agents: ['secretEnv', 'credentials'],
  computers: ['credentials', 'env'],
  environments: ['secrets'],
  webhooks: ['url', 'secret', 'earlierSecret'],
  secrets: ['value'],
};
type Table = keyof typeof FIELDS;
type Holder = Record<string, unknown> & { sealed?: string };

const IN_USE = 'secrets-key';

/** `traces`: the files may still have what the secrets were before. */
interface InUse {
  id: string;
  traces?: 'in clear' | 'under another key';
}

export class Vault {
  /** Why the database's files still have what the secrets were before, if they do. */
  tracesKeptBy = '';

  private constructor(
    private readonly db: Kysely<Tables>,
    private readonly file: KeyFile,
    private keys: Map<string, string>,
    private keyId: string,
  ) {}

  /** Encrypts the secrets of a database that has no key yet. Throws if it has one that the file lacks. */
  static async open(db: Kysely<Tables>, file: KeyFile): Promise<Vault> {
    const inUse = await keyInUse(db);
    if (!inUse && file.read().size === 0) file.add?.();
    const vault = new Vault(db, file, file.read(), inUse?.id ?? '');
    if (inUse && !vault.keys.has(inUse.id))
      throw new SetupError(
        `The database's secrets are encrypted with the key ${inUse.id}, which is not in ${file.path}. ` +
          'Put that key there, or name its file with --secrets-key-file. If it is lost, restore a backup with --drop-secrets.',
      );
    if (!inUse) await vault.switchToFirstKey('in clear');
    await vault.removeTraces();
    return vault;
  }

  get view(): SecretsKey {
    return { id: this.keyId, file: this.file.path, otherIds: [...this.keys.keys()].filter((id) => id !== this.keyId) };
  }

  /** `also` is part of its transaction. */
  async rotate(also: (db: Kysely<Tables>, keyId: string) => Promise<void>): Promise<void> {
    try {
      this.file.add?.();
      const keys = this.file.read();
      const { path } = this.file;
      if (!keys.has(this.keyId))
        throw new Error(
          `${path} no longer has the key in use, ${this.keyId}. Keep that below the new one until this is done.`,
        );
      if (firstOf(keys) === this.keyId)
        throw new Error(
          `The first key in ${path} is in use already. Put a new one above it, in every coordinator's file.`,
        );
      this.keys = keys;
    } catch (error) {
      throw new CasuloError('KEY_UNUSABLE', messageOf(error));
    }
    await this.switchToFirstKey('under another key', also);
    await this.removeTraces();
  }

  /** A row's body. Call it inside the transaction that writes that, so that no rotation comes between. */
  seal(table: Table, row: object): string {
    return JSON.stringify(
      withHolder(table, row, (holder) => {
        const fields = FIELDS[table].filter((field) => Object.keys(holder[field] ?? {}).length > 0);
        if (fields.length === 0) return holder;
        const secrets = Object.fromEntries(fields.map((field) => [field, holder[field]]));
        const sealed = `${this.keyId}:${this.cipherOf(this.keyId).seal(table, secrets).toString('base64')}`;
        return { ...holder, ...Object.fromEntries(fields.map((field) => [field, undefined])), sealed };
      }),
    );
  }

  open<Row extends object>(table: Table, body: string): Row {
    return withHolder(table, parseBody<Row>(body), (holder) => {
      if (!holder.sealed) return holder;
      const { sealed, ...rest } = holder;
      const [keyId = '', data = ''] = sealed.split(':');
      const secrets = this.cipherOf(keyId).open<object>(table, Buffer.from(data, 'base64'));
      if (!secrets) throw new SetupError(`A secret in the database's table ${table} is damaged. Restore a backup.`);
      return { ...rest, ...secrets };
    });
  }

  async rows<Row extends object>(table: Table, query: { execute(): Promise<{ body: string }[]> }): Promise<Row[]> {
    return (await query.execute()).map(({ body }) => this.open<Row>(table, body));
  }

  private cipherOf(keyId: string): Cipher {
    const key = this.keys.get(keyId);
    if (!key) throw new SetupError(`A secret is encrypted with the key ${keyId}, which is not in ${this.file.path}.`);
    return new Cipher(key);
  }

  private switchToFirstKey(
    traces: InUse['traces'],
    also?: (db: Kysely<Tables>, keyId: string) => Promise<void>,
  ): Promise<void> {
    const before = this.keyId;
    const switching = this.db.transaction().execute(async (db) => {
      this.keyId = firstOf(this.keys);
      await rewriteSecrets(db, (table, body) => this.seal(table, this.open(table, body)));
      await setInUse(db, { id: this.keyId, traces });
      await also?.(db, this.keyId);
    });
    return switching.catch((error: unknown) => {
      this.keyId = before;
      throw error;
    });
  }

  /** If a backup is reading just now, the next start does it. */
  private async removeTraces(): Promise<void> {
    const inUse = await keyInUse(this.db);
    if (!inUse?.traces) return;
    await scrub(this.db, { rebuild: inUse.traces === 'in clear' }).then(
      () => setInUse(this.db, { id: inUse.id }),
      (error: unknown) => (this.tracesKeptBy = messageOf(error)),
    );
  }
}

/** Undefined if its secrets are in clear, as version 0.1 kept them. */
export async function keyInUse(db: Kysely<Tables>): Promise<InUse | undefined> {
  if (!(await db.introspection.getTables()).some(({ name }) => name === 'secrets')) return undefined;
  const row = await db.selectFrom('secrets').select('body').where('id', '=', IN_USE).executeTakeFirst();
  return row && parseBody<InUse>(row.body);
}

/** For a database whose key is lost. The installation's own keys are made anew at the next start. */
export async function dropSecrets(db: Kysely<Tables>): Promise<void> {
  await db.deleteFrom('secrets').where('body', 'like', '{"sealed":%').execute();
  await db.deleteFrom('webhooks').execute();
  await db.deleteFrom('secrets').where('id', '=', IN_USE).execute();
  await rewriteSecrets(db, (table, body) =>
    JSON.stringify(withHolder(table, parseBody<object>(body), (holder) => ({ ...holder, sealed: undefined }))),
  );
}

function setInUse(db: Kysely<Tables>, inUse: InUse): Promise<void> {
  return upsert(db, 'secrets', [{ id: IN_USE, body: JSON.stringify(inUse) }], ['body']);
}

/** Every row that may have secrets, whether encrypted or not. */
async function rewriteSecrets(db: Kysely<Tables>, rewrite: (table: Table, body: string) => string): Promise<void> {
  const loose = db as unknown as Loose;
  for (const table of Object.keys(FIELDS) as Table[]) {
    const [key, marks] = [KEYS[table], ['sealed', ...FIELDS[table]]];
    const some = loose
      .selectFrom(table as string)
      .select([...key, 'body'])
      .where((row) => row.or(marks.map((mark) => row('body', 'like', `%"${mark}":%`))));
    for await (const rows of pagesOf(some, key))
      for (const { body, ...where } of rows) {
        const update = loose.updateTable(table as string).set({ body: rewrite(table, body as string) });
        await update.where((row) => row.and(where)).execute();
      }
  }
}

function withHolder<Row extends object>(table: Table, row: Row, change: (holder: Holder) => Holder): Row {
  if (table !== 'agents') return change(row as Holder) as Row;
  return { ...row, agent: change((row as { agent: Holder }).agent) };
}

const firstOf = (keys: Map<string, string>): string => [...keys.keys()][0] ?? '';
