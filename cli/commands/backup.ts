import { existsSync } from 'node:fs';
import { backUp, restore as restoreInto } from '../../coordinator/store/backup.js';
import { leasePostgres, readPostgres } from '../../coordinator/store/postgres.js';
import { openSqlite, sqlitePath } from '../../coordinator/store/sqlite.js';
import { SetupError } from '../../shared/errors.js';
import { lockFolder } from '../../shared/folder-lock.js';
import type { DatabaseFlags } from '../flags.js';
import { say } from '../output.js';

/** So long that no live coordinator is ever taken for a silent one, and replaced. */
const PATIENT_MS = 60_000;

export async function backup(file: string, { dataDir, databaseUrl }: DatabaseFlags): Promise<void> {
  if (!databaseUrl && !existsSync(sqlitePath(dataDir))) {
    throw new SetupError(`${dataDir} holds no coordinator's database. Check --data-dir, or give --database-url.`);
  }
  const db = databaseUrl ? await readPostgres(databaseUrl) : openSqlite(sqlitePath(dataDir), 'read');
  const id = await backUp(db, !!databaseUrl, file).finally(() => db.destroy());
  say(
    `Saved installation ${id} in ${file}. It holds agents' secrets and the installation's keys, and no computer's files.`,
  );
}

export async function restore(file: string, { dataDir, databaseUrl }: DatabaseFlags): Promise<void> {
  const unlock = databaseUrl ? undefined : lockFolder(dataDir, 'coordinator');
  const db = databaseUrl ? (await leasePostgres(databaseUrl, PATIENT_MS))?.db : openSqlite(sqlitePath(dataDir));
  if (!db) throw new SetupError('A coordinator is active on that database. Restore into an empty one.');
  const id = await restoreInto(file, db).finally(() => db.destroy().then(unlock));
  say(`Restored installation ${id}. Start a coordinator on it, and its nodes come back by themselves.`);
  say(`If it had an object store, give the same --object-store, which has the computers made since the backup too.
If its hosts are gone, join new ones, then run this for each old node: casulo node rm --discard-computers NODE`);
}
