// Who is active is decided by PostgreSQL's advisory lock. Every statement goes through the one session that holds it,
// so a coordinator that has lost the lock has lost its means to write as well.
import { Mutex } from 'async-mutex';
import { Kysely, PostgresDialect, type PostgresPoolClient, sql } from 'kysely';
import pg from 'pg';
import { atMost, systemClock as clock } from '../../shared/clock.js';
import { CasuloError, errnoOf, messageOf, SetupError } from '../../shared/errors.js';
import type { Lease } from './lease.js';
import type { Tables } from './schema.js';

/** "casu", "lo". Advisory locks belong to one database, so installations on one server do not meet. */
const LOCK = [0x63617375, 0x6c6f];
const BEATS_PER_TAKEOVER = 5;
/** How many takeover times a statement may take, as in a migration, before its session counts as cut off. */
const PATIENCE = 6;
const GOODBYE_MS = 1000;

/**
 * A frozen or cut-off coordinator's session stays open, and with it the lock. The active one never leaves its session
 * waiting this long, so a standby ends it. One that is busy in the server is left alone.
 */
const END_SILENT_HOLDER = `
  SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
  WHERE locktype = 'advisory' AND granted AND classid = $1 AND objid = $2 AND objsubid = 2
    AND datname = current_database() AND wait_event_type = 'Client'
    AND state_change < now() - $3 * interval '1 millisecond'`;

/** Tries once for the lock. Throws a SetupError if the database cannot be used. */
export async function leasePostgres(url: string, takeoverMs: number): Promise<Lease | undefined> {
  const client = await connect(url, takeoverMs);
  try {
    await client.query(END_SILENT_HOLDER, [...LOCK, takeoverMs]);
    const { rows } = await client.query<{ won: boolean }>('SELECT pg_try_advisory_lock($1, $2) AS won', LOCK);
    if (rows[0]?.won) return hold(client, takeoverMs);
  } catch (error) {
    void client.end();
    throw unusable(error);
  }
  await client.end();
  return undefined;
}

/** Reads beside whichever coordinator is active. */
export async function readPostgres(url: string): Promise<Kysely<Tables>> {
  return overOneSession(await connect(url, 10_000), () => undefined);
}

async function connect(url: string, takeoverMs: number): Promise<pg.Client> {
  try {
    const timeouts = { connectionTimeoutMillis: takeoverMs, query_timeout: PATIENCE * takeoverMs };
    const client = new pg.Client({ connectionString: url, application_name: 'casulo', ...timeouts });
    await client.on('error', () => undefined).connect();
    return client;
  } catch (error) {
    throw unusable(error);
  }
}

function hold(client: pg.Client, takeoverMs: number): Lease {
  const lost = new AbortController();
  const db = overOneSession(client, lose);
  let [beating, tight, missed] = [false, false, 0];
  const stopBeating = clock.every(takeoverMs / BEATS_PER_TAKEOVER, () => {
    missed = beating && tight ? missed + 1 : 0;
    if (missed > BEATS_PER_TAKEOVER) lose(new Error('PostgreSQL is silent'));
    if (beating) return;
    beating = true;
    sql`SELECT 1`.execute(db).then(() => (beating = false), lose);
  });
  function lose(cause?: unknown): void {
    if (lost.signal.aborted) return;
    stopBeating();
    lost.abort(cause);
    void client.end();
  }
  client.on('error', lose).on('end', lose);
  return { db, lost: lost.signal, tighten: () => (tight = true) };
}

function overOneSession(client: pg.Client, onBroken: (cause: unknown) => void): Kysely<Tables> {
  const turns = new Mutex();
  let broken: CasuloError | undefined;
  const query = (text: string, values: unknown[]): Promise<unknown> =>
    client.query(text, values).catch((error: unknown) => {
      // Classes 22, 23 and 42 are faults of the statement. After any other, a commit's outcome is not known.
      if (error instanceof pg.DatabaseError && /^(22|23|42)/.test(error.code ?? '')) throw error;
      broken = new CasuloError('UNAVAILABLE', 'The coordinator has lost its database. Try again.');
      onBroken(error);
      throw broken;
    });
  const session = { query, release: () => turns.release() } as unknown as PostgresPoolClient;
  const pool = {
    async connect(): Promise<PostgresPoolClient> {
      await turns.acquire();
      if (!broken) return session;
      turns.release();
      throw broken;
    },
    end: () => atMost(clock, GOODBYE_MS, client.end()),
  };
  return new Kysely({ dialect: new PostgresDialect({ pool }) });
}

function unusable(error: unknown): SetupError {
  return new SetupError(`Cannot use the database at --database-url: ${messageOf(error) || errnoOf(error)}.`);
}
