// A backup is a SQLite file, whichever database it came from, so a restore also moves an installation between the two.
import { existsSync, renameSync, rmSync } from 'node:fs';
import type { Kysely } from 'kysely';
import { SetupError } from '../../shared/errors.js';
import { migrate, type Tables } from './schema.js';
import { openSqlite } from './sqlite.js';

const ROWS_AT_ONCE = 500;
/** Each table, and a column that tells its rows apart. Agents' revisions are few enough to go together. */
const KEYS: Record<Exclude<keyof Tables, 'migrations'>, string> = {
  installation: 'id',
  agents: 'id',
  computers: 'position',
  turns: 'position',
  nodes: 'id',
  outbox: 'position',
  tokens: 'id',
  secrets: 'id',
};

type Loose = Kysely<Record<string, Record<string, unknown>>>;

/** Writes the database as it is at one moment. The coordinator may be running. Returns the installation's id. */
export async function backUp(from: Kysely<Tables>, isPostgres: boolean, path: string): Promise<string> {
  if (existsSync(path)) throw new SetupError(`${path} exists already. Name a new file.`);
  const draft = `${path}.partial`;
  rmSync(draft, { force: true });
  const to = openSqlite(draft, 'copy');
  try {
    const reading = isPostgres ? from.transaction().setIsolationLevel('repeatable read') : from.transaction();
    const id = await reading.execute((snapshot) => copy(snapshot, to));
    await to.destroy();
    renameSync(draft, path);
    return id;
  } catch (error) {
    await to.destroy();
    rmSync(draft, { force: true });
    throw error;
  }
}

/** Fills a database that holds no installation yet. Returns the installation's id. */
export async function restore(path: string, to: Kysely<Tables>): Promise<string> {
  const from = openSqlite(path, 'read');
  try {
    if (await installationIn(to)) {
      throw new SetupError(
        'That database holds an installation already. Restore into a new --data-dir or an empty database.',
      );
    }
    return await copy(from, to);
  } finally {
    await from.destroy();
  }
}

async function installationIn(db: Kysely<Tables>): Promise<string | undefined> {
  if (!(await db.introspection.getTables()).some(({ name }) => name === 'installation')) return undefined;
  return (await db.selectFrom('installation').select('id').executeTakeFirst())?.id;
}

/** The copy has the source's version of the tables. A coordinator brings them up to date when it starts. */
async function copy(from: Kysely<Tables>, to: Kysely<Tables>): Promise<string> {
  const id = await installationIn(from);
  if (!id) throw new SetupError('There is no Casulo installation in the source.');
  await migrate(to, (await from.selectFrom('migrations').select('number').execute()).length);
  const present = (await from.introspection.getTables()).map(({ name }) => name);
  await to.transaction().execute(async (target) => {
    for (const [table, key] of Object.entries(KEYS)) {
      if (present.includes(table)) await copyTable(from as unknown as Loose, target as unknown as Loose, table, key);
    }
  });
  return id;
}

async function copyTable(from: Loose, to: Loose, table: string, key: string): Promise<void> {
  const keys = from.selectFrom(table).select(key).distinct().orderBy(key).limit(ROWS_AT_ONCE);
  for (let after: unknown; ;) {
    const page = after === undefined ? keys : keys.where(key, '>', after);
    const rows = await from.selectFrom(table).selectAll().where(key, 'in', page).orderBy(key).execute();
    if (rows.length === 0) return;
    after = rows.at(-1)?.[key];
    while (rows.length > 0) await to.insertInto(table).values(rows.splice(0, ROWS_AT_ONCE)).execute();
  }
}
