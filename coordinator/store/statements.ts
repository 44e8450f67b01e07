// Statements that several tables share.
import { setImmediate } from 'node:timers/promises';
import { type Kysely, sql } from 'kysely';
import type { Tables } from './tables.js';

/** Keeps a statement under either database's limit on parameters. */
export const ROWS_PER_STATEMENT = 500;

/** Kysely cannot type a query on a table that is itself a parameter. */
export type Loose = Kysely<Record<string, Record<string, unknown>>>;

/** Of rows with the same key, the last counts. */
export async function upsert<Table extends Exclude<keyof Tables, 'migrations' | 'agents' | 'outbox'>>(
  db: Kysely<Tables>,
  table: Table,
  all: Tables[Table][],
  changing: (keyof Tables[Table] & string)[],
): Promise<void> {
  const key = table === 'conversations' ? ['agent_id', 'conversation_id'] : ['id'];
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
