// A backup is a SQLite file, whichever database it came from, so a restore also moves an installation between the two.
import { existsSync, renameSync, rmSync } from 'node:fs';
import { type Kysely, sql } from 'kysely';
import { SetupError } from '../../shared/errors.js';
import { migrate } from './schema.js';
import { openSqlite } from './sqlite.js';
import { type Loose, ROWS_PER_STATEMENT, upsert } from './statements.js';
import { RESTORED, type Tables } from './tables.js';

/** Each table, and the columns that tell its rows apart. */
const KEYS: Record<Exclude<keyof Tables, 'migrations'>, string[]> = {
  installation: ['id'],
  agents: ['id', 'revision'],
  computers: ['position'],
  turns: ['position'],
  conversations: ['agent_id', 'conversation_id'],
  checkpoints: ['id'],
  environments: ['id'],
  uses: ['id'],
  sweeps: ['position'],
  nodes: ['id'],
  outbox: ['position'],
  tokens: ['id'],
  secrets: ['id'],
};

/** Writes the database as it is at one moment. The coordinator may be running. Returns the installation's id. */
export async function backUp(from: Kysely<Tables>, isPostgres: boolean, path: string): Promise<string> {
  if (existsSync(path)) throw new SetupError(`${path} exists already. Name a new file.`);
  const draft = `${path}.partial`;
  rmSync(draft, { force: true });
  const to = openSqlite(draft, 'copy');
  try {
    const reading = isPostgres ? from.transaction().setIsolationLevel('repeatable read') : from.transaction();
    const id = await reading.execute((snapshot) => copy(snapshot, to)).finally(() => to.destroy());
    renameSync(draft, path);
    return id;
  } finally {
    rmSync(draft, { force: true });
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
    return await copy(from, to, markRestored);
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
): Promise<string> {
  const id = await installationIn(from);
  if (!id) throw new SetupError('There is no Casulo installation in the source.');
  await migrate(to, (await from.selectFrom('migrations').select('number').execute()).length);
  const present = (await from.introspection.getTables()).map(({ name }) => name);
  await to.transaction().execute(async (target) => {
    for (const [table, key] of Object.entries(KEYS)) {
      if (present.includes(table)) await copyTable(from as unknown as Loose, target as unknown as Loose, table, key);
    }
    if (present.includes('uses')) await finish?.(target);
  });
  return id;
}

async function copyTable(from: Loose, to: Loose, table: string, key: string[]): Promise<void> {
  const columns = sql.join(key.map((column) => sql.ref(column)));
  const first = from.selectFrom(table).selectAll().orderBy(columns).limit(ROWS_PER_STATEMENT);
  for (let page = first; ;) {
    const rows = await page.execute();
    const last = rows.at(-1);
    if (!last) return;
    await to.insertInto(table).values(rows).execute();
    page = first.where(sql<boolean>`(${columns}) > (${sql.join(key.map((column) => last[column]))})`);
  }
}
