// A backup is a SQLite file, whichever database it came from, so a restore also moves an installation between the two.
import { existsSync, renameSync, rmSync } from 'node:fs';
import type { Kysely } from 'kysely';
import { SetupError } from '../../shared/errors.js';
import type { KeyFile } from './key-file.js';
import { pauseAtTimeouts } from './sandboxes.js';
import { migrate } from './schema.js';
import { openSqlite } from './sqlite.js';
import { type Loose, pagesOf, upsert } from './statements.js';
import { KEYS, RESTORED, type Tables } from './tables.js';
import { dropSecrets, keyInUse } from './vault.js';

/** The large tables are copied in the order in which they were written, which is how they lie on the disk. */
const ORDERS = { ...KEYS, computers: ['position'], turns: ['position'] };

export interface Copied {
  installationId: string;
  /** Of the key that its secrets are encrypted with. Unset: version 0.1 left them in clear. */
  keyId?: string;
}

/** Writes the database as it is at one moment. The coordinator may be running. */
export async function backUp(from: Kysely<Tables>, isPostgres: boolean, path: string): Promise<Copied> {
  if (existsSync(path)) throw new SetupError(`${path} exists already. Name a new file.`);
  const draft = `${path}.partial`;
  rmSync(draft, { force: true });
  const to = openSqlite(draft, 'copy');
  try {
    const reading = isPostgres ? from.transaction().setIsolationLevel('repeatable read') : from.transaction();
    const copied = await reading.execute((snapshot) => copy(snapshot, to)).finally(() => to.destroy());
    renameSync(draft, path);
    return copied;
  } finally {
    rmSync(draft, { force: true });
  }
}

/** Fills a database that holds no installation yet. `keys` must have the backup's, unless its secrets are to be dropped. */
export async function restore(path: string, to: Kysely<Tables>, keys: KeyFile | 'drop secrets'): Promise<Copied> {
  const from = openSqlite(path, 'read');
  try {
    if (await installationIn(to)) {
      throw new SetupError(
        'That database holds an installation already. Restore into a new --data-dir or an empty database. If this is the ' +
          'folder of "casulo up", which has the computers too, move coordinator.db* out of it, and restore into it.',
      );
    }
    const { id: keyId } = (await keyInUse(from)) ?? {};
    if (keyId && keys !== 'drop secrets' && !keys.read().has(keyId))
      throw new SetupError(
        `The backup's secrets are encrypted with the key ${keyId}, which is not in ${keys.path}. Give its file with ` +
          '--secrets-key-file. If it is lost, --drop-secrets restores the rest: without any secret, credential, webhook or ' +
          'saved file, and every node must join again.',
      );
    const tables = await from.introspection.getTables();
    const hasSandboxes = tables.some(({ columns }) => columns.some(({ name }) => name === 'sandbox'));
    return await copy(from, to, async (target) => {
      if (hasSandboxes) await pauseAtTimeouts(target);
      if (keyId && keys === 'drop secrets') await dropSecrets(target);
      await markRestored(target);
    });
  } finally {
    await from.destroy();
  }
}

/** The object store knows of later work than the backup, so the next coordinator must read that first. */
function markRestored(db: Kysely<Tables>): Promise<void> {
  return upsert(db, 'secrets', [{ id: RESTORED, body: 'true' }], ['body']);
}

async function installationIn(db: Kysely<Tables>): Promise<string | undefined> {
  if (!(await db.introspection.getTables()).some(({ name }) => name === 'installation')) return undefined;
  return (await db.selectFrom('installation').select('id').executeTakeFirst())?.id;
}

/** The copy has the source's version of the tables. A coordinator brings them up to date when it starts. */
async function copy(
  from: Kysely<Tables>,
  to: Kysely<Tables>,
  finish?: (target: Kysely<Tables>) => Promise<void>,
): Promise<Copied> {
  const id = await installationIn(from);
  if (!id) throw new SetupError('There is no Casulo installation in the source.');
  await migrate(to, (await from.selectFrom('migrations').select('number').execute()).length);
  const present = new Map((await from.introspection.getTables()).map(({ name, columns }) => [name, columns]));
  const source = from as unknown as Loose;
  const keyId = (await keyInUse(from))?.id;
  await to.transaction().execute(async (target) => {
    for (const [table, latestKey] of Object.entries(ORDERS)) {
      const key = latestKey.filter((column) => present.get(table)?.some(({ name }) => name === column));
      for await (const rows of key.length > 0 ? pagesOf(source.selectFrom(table).selectAll(), key) : [])
        await (target as unknown as Loose).insertInto(table).values(rows).execute();
    }
    if (present.has('uses')) await finish?.(target);
  });
  return { installationId: id, keyId };
}
