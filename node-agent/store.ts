import { randomBytes } from 'node:crypto';
import { closeSync, openSync, statSync } from 'node:fs';
import { join } from 'node:path';
import Database from 'better-sqlite3';
import type { Cause } from '../shared/api.js';
import type { Credentials } from '../shared/certificates.js';
import { SetupError } from '../shared/errors.js';

/** Numbered by position. A released one never changes. */
const MIGRATIONS = [
  `CREATE TABLE identity (id INTEGER PRIMARY KEY CHECK (id = 1), body TEXT NOT NULL);
   CREATE TABLE computers (id TEXT PRIMARY KEY, body TEXT NOT NULL);
   CREATE TABLE processes (computer_id TEXT NOT NULL, id TEXT NOT NULL, body TEXT NOT NULL, UNIQUE (computer_id, id));`,
  `CREATE TABLE turn_commands (computer_id TEXT NOT NULL, turn_id TEXT NOT NULL, id TEXT NOT NULL, body TEXT,
     UNIQUE (computer_id, id, turn_id));
   CREATE INDEX turn_commands_by_turn ON turn_commands (computer_id, turn_id);`,
  // From here on a computer may have no container, which an older node agent would take for the loss of its files.
  '',
];

/** A row is stored whole, as JSON. These are the fields that it is found by. */
interface Command {
  id: string;
  turnId: string;
}

export interface Identity {
  nodeId: string;
  /** Empty until it has joined. */
  installationId: string;
  credentials?: Credentials;
  /** The key that it has asked, or is about to ask, a certificate for. */
  newKey?: string;
  /** A hash of the join token that it last used. */
  joinedWith?: string;
  /** The coordinator's setting, kept for when the coordinator is away. */
  idleTimeoutMs: number;
  /** Likewise. Unset or 0: the installation has no object store. */
  fenceMs?: number;
  /** Where its computers were last seen. */
  dockerHost?: string;
  /** The pool that has their disks. */
  poolId?: string;
}

export function nodeStorePath(dataDir: string): string {
  return join(dataDir, 'node-agent.db');
}

/** The computers that a data folder has records of, whether or not its node agent runs. Throws if it cannot tell. */
export function computerIdsIn(dataDir: string): Set<string> {
  const path = nodeStorePath(dataDir);
  if (!statSync(path, { throwIfNoEntry: false })) return new Set();
  const db = new Database(path, { readonly: true });
  try {
    return new Set(db.prepare('SELECT id FROM computers').pluck().all() as string[]);
  } finally {
    db.close();
  }
}

/** What the node agent must know again after a restart. A write survives a crash at once, and a power cut once flushed. */
export class NodeStore {
  readonly atomically: (step: () => void) => void;
  private readonly db: Database.Database;
  private readonly statements = new Map<string, Database.Statement>();

  constructor(path: string) {
    // It holds the node's private key. SQLite gives its side files the same mode.
    if (path !== ':memory:') closeSync(openSync(path, 'a', 0o600));
    this.db = new Database(path);
    // NORMAL survives the death of the process. A host that loses power loses the running commands too.
    this.db.exec('PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON');
    this.atomically = this.db.transaction((step: () => void) => step());
    const version = this.db.pragma('user_version', { simple: true }) as number;
    if (version > MIGRATIONS.length) throw new SetupError(`A newer Casulo wrote ${path}. Run that version.`);
    this.atomically(() => {
      for (const migration of MIGRATIONS.slice(version)) this.db.exec(migration);
      this.db.pragma(`user_version = ${MIGRATIONS.length}`);
    });
  }

  /** Makes everything written so far survive a power cut. */
  flush(): void {
    if (this.db.open) this.db.pragma('wal_checkpoint(PASSIVE)');
  }

  /** Empties the log, which still has the old pages of deleted rows, such as the text of commands. */
  scrub(): void {
    if (this.db.open) this.db.pragma('wal_checkpoint(TRUNCATE)');
  }

  identity(): Identity {
    const [stored] = this.bodies<Identity>('SELECT body FROM identity');
    const identity = stored ?? { nodeId: `n${randomBytes(6).toString('hex')}`, installationId: '', idleTimeoutMs: 0 };
    if (!stored) this.saveIdentity(identity);
    return identity;
  }

  saveIdentity(identity: Identity): void {
    this.statement('REPLACE INTO identity VALUES (1, ?)').run(JSON.stringify(identity));
    this.flush();
  }

  computers<Row>(): Row[] {
    return this.bodies('SELECT body FROM computers');
  }

  saveComputer(record: { id: string }): void {
    this.statement('REPLACE INTO computers VALUES (?, ?)').run(record.id, JSON.stringify(record));
  }

  deleteComputer(id: string): void {
    this.atomically(() => {
      this.statement('DELETE FROM processes WHERE computer_id = ?').run(id);
      this.statement('DELETE FROM turn_commands WHERE computer_id = ?').run(id);
      this.statement('DELETE FROM computers WHERE id = ?').run(id);
    });
  }

  /** Oldest first. */
  processes<Row>(computerId: string): Row[] {
    return this.bodies('SELECT body FROM processes WHERE computer_id = ? ORDER BY rowid', computerId);
  }

  saveProcess(computerId: string, record: Command): void {
    const upsert = 'INSERT INTO processes VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET body = excluded.body';
    this.statement(upsert).run(computerId, record.id, JSON.stringify(record));
  }

  deleteProcess(computerId: string, id: string): void {
    this.statement('DELETE FROM processes WHERE computer_id = ? AND id = ?').run(computerId, id);
  }

  addTurnCommand(computerId: string, { turnId, id }: Command): void {
    this.statement('REPLACE INTO turn_commands VALUES (?, ?, ?, NULL)').run(computerId, turnId, id);
  }

  /** Does nothing once the command's turn has been deleted. */
  archiveTurnCommand(computerId: string, record: Command): void {
    const update = 'UPDATE turn_commands SET body = ? WHERE computer_id = ? AND id = ? AND turn_id = ?';
    this.statement(update).run(JSON.stringify(record), computerId, record.id, record.turnId);
  }

  /** At most one for each turn, oldest first. */
  archivedTurnCommands<Row>(computerId: string, id: string): Row[] {
    const select = 'SELECT body FROM turn_commands WHERE computer_id = ? AND id = ? AND body NOT NULL ORDER BY rowid';
    return this.bodies(select, computerId, id);
  }

  pageOfTurnCommands(
    computerId: string,
    after: number,
    most: number,
  ): { at: number; id: string; body: string | null }[] {
    const select =
      'SELECT rowid AS at, id, body FROM turn_commands WHERE computer_id = ? AND rowid > ? ORDER BY rowid LIMIT ?';
    return this.statement(select).all(computerId, after, most) as { at: number; id: string; body: string | null }[];
  }

  countTurnCommands(computerId: string, turnId: string): number {
    const select = 'SELECT count(*) FROM turn_commands WHERE computer_id = ? AND turn_id = ?';
    return this.statement(select).pluck().get(computerId, turnId) as number;
  }

  /** `cause` is null for those that still run. */
  turnCommandCauses(computerId: string): { turnId: string; cause: Cause | null; count: number }[] {
    const select = `SELECT turn_id AS turnId, coalesce(t.body, p.body) ->> '$.exit.explanation.cause' AS cause, count(*) AS count
      FROM turn_commands t LEFT JOIN processes p USING (computer_id, id) WHERE computer_id = ? GROUP BY 1, 2`;
    return this.statement(select).all(computerId) as { turnId: string; cause: Cause | null; count: number }[];
  }

  deleteTurnCommand(computerId: string, { turnId, id }: Command): void {
    const remove = 'DELETE FROM turn_commands WHERE computer_id = ? AND id = ? AND turn_id = ?';
    this.statement(remove).run(computerId, id, turnId);
  }

  deleteTurnCommands(computerId: string, turnId: string): void {
    this.statement('DELETE FROM turn_commands WHERE computer_id = ? AND turn_id = ?').run(computerId, turnId);
  }

  close(): void {
    this.db.close();
  }

  private bodies<T>(sql: string, ...parameters: string[]): T[] {
    const rows = this.statement(sql).all(...parameters) as { body: string }[];
    return rows.map((row) => JSON.parse(row.body) as T);
  }

  private statement(sql: string): Database.Statement {
    const statement = this.statements.get(sql) ?? this.db.prepare(sql);
    this.statements.set(sql, statement);
    return statement;
  }
}
