import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import Database from 'better-sqlite3';
import { errnoOf, messageOf, SetupError } from './errors.js';

/**
 * Makes the data folder and claims it for one daemon of this kind. SQLite's lock is the kernel's,
 * so it ends with the process, however that ends. Returns the function that gives it up.
 */
export function lockFolder(dataDir: string, daemon: string, flag = '--data-dir'): () => void {
  let lock: Database.Database | undefined;
  try {
    mkdirSync(dataDir, { recursive: true, mode: 0o700 });
    lock = new Database(join(dataDir, `${daemon}.lock`), { timeout: 0 });
    lock.exec('PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE');
  } catch (error) {
    lock?.close();
    throw new SetupError(
      errnoOf(error) === 'SQLITE_BUSY'
        ? `Another Casulo is running with the data folder ${dataDir}. Stop it, or give this one its own ${flag}.`
        : `Cannot use the data folder ${dataDir}: ${messageOf(error)}`,
    );
  }
  return () => void lock.close();
}
