// Statements that several tables share.
import { setImmediate } from 'node:timers/promises';
import { type Kysely, type SelectQueryBuilder, sql, SqliteIntrospector } from 'kysely';
import { KEYS, type Tables } from './tables.js';

/** Keeps a statement under either database's limit on parameters. */
export const ROWS_PER_STATEMENT = 500;

/** Kysely cannot type a query on a table that is itself a parameter. */
export type Loose = Kysely<Record<string, Record<string, unknown>>>;

/** Of rows with the same key, the last counts. */
export async function upsert<Table extends keyof typeof KEYS>(
  db: Kysely<Tables>,
  table: Table,
  all: Tables[Table][],
  changing: (keyof Tables[Table] & string)[],
): Promise<void> {
  const key = KEYS[table];
  // PostgreSQL refuses a statement that would change one row twice.
  const latest = new Map(all.map((row: Record<string, unknown>) => [key.map((column) => row[column]).join('\0'), row]));
  const updates = Object.fromEntries(changing.map((column) => [column, sql.ref(`excluded.${column}`)]));
  for (const rows of chunks([...latest.values()])) {
    await (db as unknown as Loose)
      .insertInto(table as string)
      .values(rows)
      .onConflict((conflict) => conflict.columns(key).doUpdateSet(updates))
      .execute();
  }
}

export function* chunks<T>(rows: T[]): Generator<T[]> {
  for (let at = 0; at < rows.length; at += ROWS_PER_STATEMENT) yield rows.slice(at, at + ROWS_PER_STATEMENT);
}

export async function bodies<T>(query: { execute(): Promise<{ body: string }[]> }): Promise<T[]> {
  return (await query.execute()).map(({ body }) => parseBody<T>(body));
}

/** The one Date in a row is in an explanation's lost work. Few rows have that, and a reviver is slow. */
export function parseBody<T>(body: string): T {
  return JSON.parse(body, body.includes('"lostWork":{') ? withSaveTime : undefined) as T;
}

function withSaveTime(key: string, value: { saveTime?: string } | null): unknown {
  return key === 'lostWork' && value?.saveTime ? { ...value, saveTime: new Date(value.saveTime) } : value;
}

/**
 * Repeats a statement that changes at most ROWS_PER_STATEMENT rows until none are left. Other work gets in between.
 * It should take its rows in an index's order, or PostgreSQL may scan the table from its start each time.
 */
export async function inSteps(step: () => Promise<bigint>): Promise<void> {
  while ((await step()) >= ROWS_PER_STATEMENT) await setImmediate();
}

/** Deletes the rows whose columns have these values, in steps. */
export function deleteAll(db: Kysely<Tables>, table: keyof typeof KEYS, where: Record<string, string>): Promise<void> {
  const loose = db as unknown as Loose;
  const key = sql.join(KEYS[table].map((column) => sql.ref(column)));
  const some = loose
    .selectFrom(table as string)
    .select(KEYS[table])
    .where((row) => row.and(where))
    .limit(ROWS_PER_STATEMENT);
  const deletion = loose.deleteFrom(table as string).where(sql<boolean>`(${key}) in ${some}`);
  return inSteps(async () => (await deletion.executeTakeFirst()).numDeletedRows);
}

/**
 * Takes what was deleted out of SQLite's files. Its log still has the old pages. `rebuild`: so may free pages, if they
 * were freed without secure_delete. Throws while a backup is reading.
 */
export async function scrub(db: Kysely<Tables>, { rebuild } = { rebuild: false }): Promise<void> {
  if (!(db.introspection instanceof SqliteIntrospector)) return;
  if (rebuild) await sql`vacuum`.execute(db);
  // SQLite would otherwise wait for the reader, and the whole process with it.
  const { rows } = await db.connection().execute(async (alone) => {
    const { rows: usual } = await sql<{ timeout: number }>`pragma busy_timeout`.execute(alone);
    await sql`pragma busy_timeout = 0`.execute(alone);
    const checkpoint = sql<{ busy: number }>`pragma wal_checkpoint(truncate)`.execute(alone);
    return checkpoint.finally(() => sql`pragma busy_timeout = ${sql.lit(usual[0]?.timeout)}`.execute(alone));
  });
  if (rows[0]?.busy) throw new Error("Another program, such as a backup, is reading the coordinator's database.");
}

type LooseRow = Record<string, unknown>;

/** A query's rows, in the order of these columns, which tell them apart. */
export async function* pagesOf(
  query: SelectQueryBuilder<Record<string, LooseRow>, string, LooseRow>,
  key: string[],
): AsyncGenerator<LooseRow[]> {
  const columns = sql.join(key.map((column) => sql.ref(column)));
  const first = query.orderBy(columns).limit(ROWS_PER_STATEMENT);
  for (let page = first; ;) {
    const rows = await page.execute();
    const last = rows.at(-1);
    if (!last) return;
    yield rows;
    page = first.where(sql<boolean>`(${columns}) > (${sql.join(key.map((column) => last[column]))})`);
  }
}
