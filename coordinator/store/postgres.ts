// Who is active is decided by PostgreSQL's advisory lock. Every write goes through the one session that holds it, so a
// coordinator that has lost the lock has lost its means to write as well. Its other sessions are read-only.
import { Mutex } from 'async-mutex';
import { Kysely, PostgresDialect, type PostgresPoolClient, sql } from 'kysely';
import pg from 'pg';
import { atMost, systemClock as clock } from '../../shared/clock.js';
import { CasuloError, errnoOf, messageOf, SetupError } from '../../shared/errors.js';
import type { Lease } from './lease.js';
import type { Tables } from './tables.js';

/** "casu", "lo". Advisory locks belong to one database, so installations on one server do not meet. */
const LOCK = [0x63617375, 0x6c6f];
const BEATS_PER_TAKEOVER = 5;
/** How many takeover times a statement may take, as in a migration, before its session counts as cut off. */
const TAKEOVERS_PER_STATEMENT = 6;
const GOODBYE_MS = 1000;
/** How many lists and searches run at once. */
const READERS = 2;

/**
 * A frozen or cut-off coordinator's session stays open, and with it the lock. The active one never leaves its session
 * waiting this long, so a standby ends it. One that is busy in the server is left alone.
 */
const END_SILENT_HOLDER = `
  SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
  WHERE locktype = 'advisory' AND granted AND classid = $1 AND objid = $2 AND objsubid = 2
    AND datname = current_database() AND wait_event_type = 'Client'
    AND state_change < now() - $3 * interval '1 millisecond'`;

/** The other side of that: while this finds a row, no standby takes over. */
const HOLDER_IS_BUSY = `
  SELECT 1 FROM pg_locks JOIN pg_stat_activity USING (pid)
  WHERE locktype = 'advisory' AND granted AND classid = $1 AND objid = $2 AND objsubid = 2
    AND pid = $3 AND wait_event_type IS DISTINCT FROM 'Client'`;

/** Tries once for the lock. Throws a SetupError if the database cannot be used. */
export async function leasePostgres(url: string, takeoverMs: number): Promise<Lease | undefined> {
  const client = await connect(url, takeoverMs);
  try {
    await client.query(END_SILENT_HOLDER, [...LOCK, takeoverMs]);
    const attempt = 'SELECT pg_try_advisory_lock($1, $2) AS won, pg_backend_pid() AS pid';
    const [row] = (await client.query<{ won: boolean; pid: number }>(attempt, LOCK)).rows;
    if (row?.won) return hold(client, row.pid, url, takeoverMs);
  } catch (error) {
    void client.end();
    throw unusable(error);
  }
  await client.end();
  return undefined;
}

/** Reads beside whichever coordinator is active. */
export async function readPostgres(url: string): Promise<Kysely<Tables>> {
  return overOneSession(await connect(url, 10_000));
}

async function connect(url: string, takeoverMs: number): Promise<pg.Client> {
  try {
    const client = new pg.Client(settingsFor(url, takeoverMs));
    await client.on('error', () => undefined).connect();
    return client;
  } catch (error) {
    throw unusable(error);
  }
}

function settingsFor(url: string, takeoverMs: number): pg.ClientConfig {
  const timeouts = { connectionTimeoutMillis: takeoverMs, query_timeout: TAKEOVERS_PER_STATEMENT * takeoverMs };
  return { connectionString: url, application_name: 'casulo', ...timeouts };
}

/** Any answer on the session counts as a heartbeat, and so does a statement that the server is still running. */
function hold(client: pg.Client, pid: number, url: string, takeoverMs: number): Lease {
  const lost = new AbortController();
  const [readers, witness] = [readOnlyPool(url, takeoverMs, READERS), readOnlyPool(url, takeoverMs, 1)];
  let [beating, asking, watching, silentBeats] = [false, false, false, 0];
  const heard = (): void => void (silentBeats = 0);
  const db = overOneSession(client, { onAnswer: heard, onClosed: lose });
  const stopBeating = clock.every(takeoverMs / BEATS_PER_TAKEOVER, () => {
    if (watching && silentBeats++ > BEATS_PER_TAKEOVER) return lose(new Error('PostgreSQL is silent'));
    if (silentBeats > 1 && !asking) void askIfBusy();
    if (beating) return;
    beating = true;
    sql`SELECT 1`.execute(db).then(() => (beating = false), lose);
  });
  async function askIfBusy(): Promise<void> {
    asking = true;
    const answer = await witness.query(HOLDER_IS_BUSY, [...LOCK, pid]).catch(() => undefined);
    if (answer?.rowCount) heard();
    asking = false;
  }
  function lose(cause?: unknown): void {
    if (lost.signal.aborted) return;
    stopBeating();
    lost.abort(cause);
    for (const each of [client, readers, witness]) void each.end();
  }
  client.on('error', lose).on('end', lose);
  return { db, reader: overPool(readers), lost: lost.signal, startWatchdog: () => (watching = true) };
}

/** It connects on demand. */
function readOnlyPool(url: string, takeoverMs: number, max: number): pg.Pool {
  const timeoutMs = TAKEOVERS_PER_STATEMENT * takeoverMs;
  const pool = new pg.Pool({
    ...settingsFor(url, takeoverMs),
    max,
    // In a pool this is also the longest wait for a free session.
    connectionTimeoutMillis: timeoutMs,
    statement_timeout: timeoutMs,
    allowExitOnIdle: true,
    // eslint-disable-next-line @typescript-eslint/no-misused-promises -- The pool awaits it, though its type says void.
    onConnect: (client) => client.query('SET default_transaction_read_only = on'),
  });
  return pool.on('error', () => undefined);
}

/** For single statements. One that fails costs no more than its own call. */
function overPool(sessions: pg.Pool): Kysely<Tables> {
  const query = (text: string, values: unknown[]): Promise<unknown> =>
    sessions.query(text, values).catch((error: unknown) => {
      if (isFaultOfStatement(error)) throw error;
      throw new CasuloError('UNAVAILABLE', `The coordinator cannot read its database: ${messageOf(error)}. Try again.`);
    });
  const session = { query, release: () => undefined } as unknown as PostgresPoolClient;
  const pool = { connect: () => Promise.resolve(session), end: () => Promise.resolve() };
  return new Kysely({ dialect: new PostgresDialect({ pool }) });
}

interface SessionListener {
  onAnswer(): void;
  onClosed(cause?: unknown): void;
}

function overOneSession(client: pg.Client, listener?: SessionListener): Kysely<Tables> {
  const inUse = new Mutex();
  let broken: CasuloError | undefined;
  async function query(text: string, values: unknown[]): Promise<unknown> {
    try {
      return await client.query(text, values);
    } catch (error) {
      if (isFaultOfStatement(error)) throw error;
      broken = new CasuloError('UNAVAILABLE', 'The coordinator has lost its database. Try again.');
      listener?.onClosed(error);
      throw broken;
    } finally {
      listener?.onAnswer();
    }
  }
  const session = { query, release: () => inUse.release() } as unknown as PostgresPoolClient;
  const pool = {
    async connect(): Promise<PostgresPoolClient> {
      await inUse.acquire();
      if (!broken) return session;
      inUse.release();
      throw broken;
    },
    end: () => atMost(clock, GOODBYE_MS, client.end()).finally(() => listener?.onClosed()),
  };
  return new Kysely({ dialect: new PostgresDialect({ pool }) });
}

/** Classes 22, 23 and 42. After any other error, a commit's outcome is not known. */
function isFaultOfStatement(error: unknown): boolean {
  return error instanceof pg.DatabaseError && /^(22|23|42)/.test(error.code ?? '');
}

function unusable(error: unknown): SetupError {
  return new SetupError(`Cannot use the database at --database-url: ${messageOf(error) || errnoOf(error)}.`);
}
