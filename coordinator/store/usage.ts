// Usage is only ever added to, in the transaction that moves a computer's or a turn's own mark. So a crash loses none,
// and counts none twice. An account is one conversation's usage under one set of labels.
import { setImmediate } from 'node:timers/promises';
import { type Kysely, type RawBuilder, type SelectQueryBuilder, sql } from 'kysely';
import { sha256 } from '../../shared/tokens.js';
import type { AgentRef, Labels } from './rows.js';
import { chunks, ROWS_PER_STATEMENT } from './statements.js';
import { type Amount, AMOUNTS, KEYS, QUARTER_MS, type Tables } from './tables.js';

const ACCOUNTS_PER_STATEMENT = 200;
/** An account may have a year of rows, so a sum begins with few, and takes as many as have about this many rows. */
const [FIRST_ACCOUNTS, ROWS_PER_SUM] = [4, 10_000];
/** These are spread evenly over a row's span. The others happened at its start. */
const SPREAD = ['turn_seconds', 'turn_cpu', 'outside_seconds', 'outside_cpu'] as const;

export interface Account extends AgentRef {
  conversationId: string;
  labels?: Labels;
}

/** What was used from one time to another. Storage has no size. */
export interface Charge {
  account: Account;
  from: number;
  to: number;
  size: string;
  amounts: Partial<Record<Amount, number>>;
}

/** One account's usage in a period, at one size. */
export type Line = Account & { size: string; storedByteMs: number } & Record<(typeof SPREAD)[number] | 'turns', number>;

type Entry = Tables['usage'];
type AccountColumns = Omit<Tables['accounts'], 'stored_bytes' | 'last_at'>;

export async function writeCharges(db: Kysely<Tables>, charges: Charge[]): Promise<void> {
  const accounts = charges.map(({ account }) => columnsOf(account));
  const entries = charges.flatMap((charge, at) => entriesOf(charge, accounts[at]?.id ?? ''));
  await addToAccounts(db, accounts, entries);
  await addEntries(db, entries);
}

export class UsageRows {
  constructor(
    private readonly db: Kysely<Tables>,
    private readonly reader: Kysely<Tables>,
  ) {}

  async storedByTenant(): Promise<Map<string, number>> {
    const rows = await this.db
      .selectFrom('accounts')
      .select((row) => ['tenant', row.fn.sum('stored_bytes').as('bytes')])
      .where('stored_bytes', '>', sql.lit(0))
      .groupBy('tenant')
      .execute();
    return new Map(rows.map(({ tenant, bytes }) => [tenant, Number(bytes)]));
  }

  /** A few accounts at a time, so that other work gets in between. Each account is read at one moment. */
  async *lines(where: { tenant?: string; agent_id?: string }, from: number, to: number): AsyncGenerator<Line[]> {
    const [start, end] = [sql.lit(from), sql.lit(to)];
    const overlap = sql`(case when at + span_ms < ${end} then at + span_ms else ${end} end)
      - (case when at > ${start} then at else ${start} end)`;
    const sum = (when: RawBuilder<unknown>, value: RawBuilder<unknown>): RawBuilder<number> =>
      sql`coalesce(sum(case when ${when} then ${value} else 0 end), 0)`;
    const within = sql`at >= ${start} and at < ${end}`;
    const sums = [
      ...SPREAD.map((name) => sum(sql`${overlap} > 0`, sql`${sql.ref(name)} * (${overlap}) / span_ms`).as(name)),
      sql<number>`count(*)`.as('rows'),
      sum(within, sql`turns`).as('turns'),
      sum(within, sql`stored_change * (${end} - at) - stored_lag`).as('stored_within'),
      sum(sql`at >= ${start}`, sql`stored_change`).as('changed_since'),
    ];
    const columns = ['id', 'tenant', 'agent_id', 'labels', 'stored_bytes'] as const;
    const accounts = this.reader
      .selectFrom('accounts')
      .select(columns)
      .where((row) => row.and(where))
      .where((row) => row.or([row('last_at', '>', from), row('stored_bytes', '>', 0)]))
      .orderBy('id');
    for (let after = '', most = FIRST_ACCOUNTS; ; await setImmediate()) {
      const rows = await this.reader
        .selectFrom(accounts.where('id', '>', after).limit(most).as('account'))
        .leftJoin('usage', (join) => join.onRef('account_id', '=', 'id').on('at', '>', from - QUARTER_MS))
        .select([...columns, 'size', ...sums])
        .groupBy([...columns, 'size'])
        .orderBy('id')
        .execute();
      if (rows.length === 0) return;
      after = rows.at(-1)?.id ?? '';
      const read = rows.reduce((total, each) => total + Number(each.rows), 0);
      most = Math.ceil(Math.min(ACCOUNTS_PER_STATEMENT, 2 * most, (most * ROWS_PER_SUM) / read));
      // What it stored at the start follows from what it stores now, so no earlier row need be read.
      const atStart = new Map(rows.map(({ id, stored_bytes }) => [id, stored_bytes]));
      for (const { id, changed_since } of rows) atStart.set(id, (atStart.get(id) ?? 0) - changed_since);
      yield rows.flatMap(({ id, agent_id: agentId, labels, size, stored_within, ...row }) => {
        const account = { tenant: row.tenant, agentId, conversationId: '', labels: JSON.parse(labels) as Labels };
        const none = { turns: 0, turn_seconds: 0, turn_cpu: 0, outside_seconds: 0, outside_cpu: 0 };
        const throughout = (atStart.get(id) ?? 0) * (to - from);
        atStart.delete(id);
        return [
          { ...row, ...account, size: size ?? '', storedByteMs: stored_within },
          { ...none, ...account, size: '', storedByteMs: throughout },
        ];
      });
    }
  }

  /** Folds some rows into their quarters of an hour, if those had ended by the time. Returns how many. */
  fold(before: number): Promise<number> {
    return this.db.transaction().execute(async (db) => {
      const old = db
        .selectFrom('usage')
        .where('span_ms', '<', sql.lit(QUARTER_MS))
        .where('at', '<', Math.floor(before / QUARTER_MS) * QUARTER_MS);
      const entries = await takeOut(db, old.orderBy('at'));
      const folded = entries.map((entry) => {
        const lagMs = entry.at % QUARTER_MS;
        const lag = entry.stored_lag + entry.stored_change * lagMs;
        return { ...entry, at: entry.at - lagMs, span_ms: QUARTER_MS, stored_lag: lag };
      });
      await addEntries(db, folded);
      return entries.length;
    });
  }

  /** Moves some usage of the accounts that match into an anonymous one. False once there is none. */
  anonymise(where: Record<string, string>, into: Account): Promise<boolean> {
    const target = columnsOf(into);
    return this.db.transaction().execute(async (db) => {
      const matching = db.selectFrom('accounts').select('id').where('id', '!=', target.id);
      const some = await matching
        .where((row) => row.and(where))
        .limit(ACCOUNTS_PER_STATEMENT)
        .execute();
      const ids = some.map(({ id }) => id);
      if (ids.length === 0) return false;
      const entries = await takeOut(db, db.selectFrom('usage').where('account_id', 'in', ids));
      const moved = entries.map((entry) => ({ ...entry, account_id: target.id }));
      await addToAccounts(db, [target], moved);
      await addEntries(db, moved);
      if (entries.length < ROWS_PER_STATEMENT) await db.deleteFrom('accounts').where('id', 'in', ids).execute();
      else
        for (const { account_id: id, stored_change: change } of entries.filter((entry) => entry.stored_change)) {
          const less = sql<number>`stored_bytes - ${change}`;
          await db.updateTable('accounts').set({ stored_bytes: less }).where('id', '=', id).execute();
        }
      return true;
    });
  }
}

function columnsOf({ tenant, agentId, conversationId, labels = {} }: Account): AccountColumns {
  const sorted = JSON.stringify(labels, Object.keys(labels).sort());
  const id = sha256(JSON.stringify([tenant, agentId, conversationId, sorted])).slice(0, 32);
  return { id, tenant, agent_id: agentId, conversation_id: conversationId, labels: sorted };
}

/** Cuts it where quarters of an hour end. */
function entriesOf({ from, to, size, amounts }: Charge, accountId: string): Entry[] {
  const start = Math.floor(from);
  const end = Math.max(start + 1, Math.floor(to));
  const entries: Entry[] = [];
  for (let at = start, spanMs; at < end; at += spanMs) {
    spanMs = Math.min(end - at, QUARTER_MS - (at % QUARTER_MS));
    const entry = { account_id: accountId, at, span_ms: spanMs, size } as Entry;
    for (const name of AMOUNTS) entry[name] = at === start ? (amounts[name] ?? 0) : 0;
    for (const name of SPREAD) entry[name] = ((amounts[name] ?? 0) * spanMs) / (end - start);
    entries.push(entry);
  }
  return entries;
}

async function addToAccounts(db: Kysely<Tables>, accounts: AccountColumns[], entries: Entry[]): Promise<void> {
  const byId = new Map(accounts.map((account) => [account.id, { ...account, stored_bytes: 0, last_at: 0 }]));
  for (const { account_id: id, at, stored_change: change } of entries) {
    const account = byId.get(id) ?? { stored_bytes: 0, last_at: 0 };
    account.stored_bytes += change;
    // It may be folded, and then reaches to the end of its quarter.
    account.last_at = Math.max(account.last_at, at - (at % QUARTER_MS) + QUARTER_MS);
  }
  const added = {
    stored_bytes: sql<number>`accounts.stored_bytes + excluded.stored_bytes`,
    last_at: sql<number>`case when excluded.last_at > accounts.last_at then excluded.last_at else accounts.last_at end`,
  };
  for (const rows of chunks([...byId.values()]))
    await db
      .insertInto('accounts')
      .values(rows)
      .onConflict((conflict) => conflict.column('id').doUpdateSet(added))
      .execute();
}

async function addEntries(db: Kysely<Tables>, entries: Entry[]): Promise<void> {
  // PostgreSQL refuses a statement that would change one row twice.
  const byKey = new Map<string, Entry>();
  for (const entry of entries) {
    const key = `${entry.account_id} ${entry.at} ${entry.span_ms} ${entry.size}`;
    const sum = byKey.get(key);
    if (sum) for (const name of AMOUNTS) sum[name] += entry[name];
    else byKey.set(key, { ...entry });
  }
  const added = Object.fromEntries(AMOUNTS.map((name) => [name, sql.raw(`usage.${name} + excluded.${name}`)]));
  for (const rows of chunks([...byKey.values()]))
    await db
      .insertInto('usage')
      .values(rows)
      .onConflict((conflict) => conflict.columns(KEYS.usage as (keyof Entry)[]).doUpdateSet(added))
      .execute();
}

/** Deletes some of the query's rows, and returns them. */
async function takeOut(db: Kysely<Tables>, query: SelectQueryBuilder<Tables, 'usage', object>): Promise<Entry[]> {
  const some = query.select(KEYS.usage as (keyof Entry)[]).limit(ROWS_PER_STATEMENT);
  const deletion = db.deleteFrom('usage').where(sql<boolean>`(${sql.raw(KEYS.usage.join())}) in ${some}`);
  return (await deletion.returningAll().execute()).map((entry) => ({ ...entry, at: Number(entry.at) }));
}
