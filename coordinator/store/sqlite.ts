import { closeSync, openSync } from 'node:fs';
import Database from 'better-sqlite3';
import { Kysely, SqliteDialect } from 'kysely';
import { messageOf, SetupError } from '../../shared/errors.js';
import type { Tables } from './schema.js';

export function openSqlite(path: string): Kysely<Tables> {
  try {
    // It holds agents' secrets. SQLite gives its side files the same mode.
    closeSync(openSync(path, 'a', 0o600));
    const database = new Database(path);
    database.exec('PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON');
    return new Kysely({ dialect: new SqliteDialect({ database }) });
  } catch (error) {
    throw new SetupError(`Cannot open the database ${path}: ${messageOf(error)}`);
  }
}
