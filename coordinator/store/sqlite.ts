import { closeSync, openSync } from 'node:fs';
import { join } from 'node:path';
import Database from 'better-sqlite3';
import { Kysely, SqliteDialect } from 'kysely';
import { messageOf, SetupError } from '../../shared/errors.js';
import type { Tables } from './tables.js';

const SET_UP = {
  serve: 'PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON',
  // With no write-ahead log, the one file is whole.
  copy: 'PRAGMA synchronous = FULL',
  read: 'SELECT 1 FROM sqlite_schema',
};

export function sqlitePath(dataDir: string): string {
  return join(dataDir, 'coordinator.db');
}

export function openSqlite(path: string, purpose: keyof typeof SET_UP = 'serve'): Kysely<Tables> {
  try {
    // It holds what callers have said of their conversations. SQLite gives its side files the same mode.
    closeSync(openSync(path, purpose === 'read' ? 'r' : 'a', 0o600));
    const database = new Database(path, { readonly: purpose === 'read' });
    database.exec(SET_UP[purpose]);
    return new Kysely({ dialect: new SqliteDialect({ database }) });
  } catch (error) {
    throw new SetupError(`Cannot open the database ${path}: ${messageOf(error)}`);
  }
}
