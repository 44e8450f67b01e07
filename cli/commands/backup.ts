import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { backUp, restore as restoreInto } from '../../coordinator/store/backup.js';
import { keyFileAt } from '../../coordinator/store/key-file.js';
import { leasePostgres, readPostgres } from '../../coordinator/store/postgres.js';
import { openSqlite, sqlitePath } from '../../coordinator/store/sqlite.js';
import { SetupError } from '../../shared/errors.js';
import { lockFolder } from '../../shared/folder-lock.js';
import type { DatabaseFlags, KeyFlags } from '../flags.js';
import { say } from '../output.js';

/** So long that no live coordinator is ever taken for a silent one, and replaced. */
const PATIENT_MS = 60_000;

export async function backup(file: string, { dataDir, databaseUrl }: DatabaseFlags): Promise<void> {
  if (!databaseUrl && !existsSync(sqlitePath(dataDir))) {
    throw new SetupError(`${dataDir} holds no coordinator's database. Check --data-dir, or give --database-url.`);
  }
  const db = databaseUrl ? await readPostgres(databaseUrl) : openSqlite(sqlitePath(dataDir), 'read');
  const { installationId, keyId } = await backUp(db, !!databaseUrl, file).finally(() => db.destroy());
  say(`Saved installation ${installationId} in ${file}. It holds no computer's files.`);
  if (!keyId) return say("It holds agents' secrets and the installation's keys in clear, so keep it private.");
  const own = keyFileAt(undefined, dataDir);
  const where = !databaseUrl && own.read().has(keyId) ? own.path : "the coordinator's --secrets-key-file";
  say(`Its secrets are encrypted with the key ${keyId}, which is in ${where}.
Keep a copy of that key, apart from the backup. A restore needs it.`);
}

export async function restore(
  file: string,
  flags: DatabaseFlags & KeyFlags & { dropSecrets?: boolean },
): Promise<void> {
  const { dataDir, databaseUrl, secretsKeyFile, dropSecrets } = flags;
  const keys = dropSecrets ? 'drop secrets' : keyFileAt(secretsKeyFile, dataDir);
  const unlock = databaseUrl ? undefined : lockFolder(dataDir, 'coordinator');
  const db = databaseUrl ? (await leasePostgres(databaseUrl, PATIENT_MS))?.db : openSqlite(sqlitePath(dataDir));
  if (!db) throw new SetupError('A coordinator is active on that database. Restore into an empty one.');
  const { installationId: id, keyId } = await restoreInto(file, db, keys).finally(() => db.destroy().then(unlock));
  if (keyId && dropSecrets)
    return say(`Restored installation ${id} without its secrets. Start a coordinator on it, and then:
- join each node again, with a line from "casulo node join-command";
- set agents' secrets and credentials again, and add the webhooks again.
Earlier links no longer work. What was in the object store cannot be read, so give --object-store a new prefix.`);
  const withKey = keyId && secretsKeyFile ? ' with the same --secrets-key-file' : '';
  say(`Restored installation ${id}. Start a coordinator on it${withKey}, and its nodes come back by themselves.`);
  if (!databaseUrl && !existsSync(join(dataDir, 'node-agent.db')))
    say(
      `If it ran with "casulo up", its computers are in the old data folder. Restore into that one instead, once you have moved coordinator.db* out of it.`,
    );
  say(`If it had an object store, give the same --object-store, which has the computers made since the backup too.
If its hosts are gone, join new ones, then run this for each old node: casulo node rm --discard-computers NODE`);
}
