import { randomBytes } from 'node:crypto';
import { setImmediate } from 'node:timers/promises';
import { type Kysely, type SelectQueryBuilder, sql } from 'kysely';
import { Agent, ComputerState, TurnState } from '../../shared/api.js';
import { Bell } from '../../shared/bell.js';
import {
  type AgentRow,
  type ComputerRow,
  goneAt,
  type NodeRow,
  type OutboxRow,
  type OutgoingEvent,
  type TokenRow,
  type TurnRow,
} from './rows.js';
import { migrate, type Tables } from './schema.js';

/** Keeps a statement under either database's limit on parameters. */
const ROWS_PER_STATEMENT = 500;

/** One change of state, with its events. It commits whole or not at all. */
export interface Writes {
  computer?: ComputerRow;
  turns?: TurnRow[];
  node?: NodeRow;
  events: OutgoingEvent[];
}

export interface Page {
  agentId?: string;
  conversationId?: string;
  /** Only rows before this position. */
  before?: number;
  limit: number;
}

export interface LiveState {
  agents: AgentRow[];
  nodes: NodeRow[];
  tokens: TokenRow[];
  /** Those whose files may still exist. */
  computers: ComputerRow[];
  openTurns: TurnRow[];
}

export class Store {
  readonly outboxGrew = new Bell();
  /** A commit has failed. If that is because the connection broke, it may have landed, and memory is behind. */
  inDoubt = false;
  /** Events that are on the broker and still in the outbox. Deleting each at once would cost a wait for the disk. */
  private readonly sent = new Set<number>();
  private batch?: { writes: Writes[]; committed: Promise<void> };
  private lastCommit: Promise<unknown> = Promise.resolve();

  private constructor(
    private readonly db: Kysely<Tables>,
    readonly installationId: string,
    private position: number,
  ) {}

  static async open(db: Kysely<Tables>): Promise<Store> {
    await migrate(db);
    const stored = await db.selectFrom('installation').select('id').executeTakeFirst();
    const id = stored?.id ?? `i${randomBytes(8).toString('hex')}`;
    if (!stored) await db.insertInto('installation').values({ id }).execute();
    let position = 0;
    for (const table of ['computers', 'turns', 'outbox'] as const) {
      const last = await db.selectFrom(table).select('position').orderBy('position', 'desc').limit(1).execute();
      position = Math.max(position, Number(last[0]?.position ?? 0));
    }
    return new Store(db, id, position);
  }

  /** Only one coordinator writes, so it can count by itself. */
  nextPosition(): number {
    return ++this.position;
  }

  async load(): Promise<LiveState> {
    const { db } = this;
    const open = [TurnState.BUSY, TurnState.WAITING];
    return {
      // A field that is newer than the row reads as empty.
      agents: (await bodies<AgentRow>(db.selectFrom('agents').select('body').orderBy('revision'))).map((row) => ({
        ...row,
        agent: Agent.fromPartial(row.agent),
      })),
      nodes: await bodies(db.selectFrom('nodes').select('body')),
      tokens: await bodies(db.selectFrom('tokens').select('body')),
      computers: await bodies(db.selectFrom('computers').select('body').where('erased', '=', 0)),
      openTurns: await bodies(db.selectFrom('turns').select('body').where('state', 'in', open)),
    };
  }

  /** Changes that arrive together share one transaction, and so one wait for the disk. */
  commit(writes: Writes): Promise<void> {
    if (!this.batch) {
      const batch: Writes[] = [];
      const committed = this.lastCommit
        .then(() => setImmediate())
        .then(() => {
          this.batch = undefined;
          return this.write(batch);
        });
      this.batch = { writes: batch, committed };
      this.lastCommit = committed.catch(() => (this.inDoubt = true));
    }
    this.batch.writes.push(writes);
    return this.batch.committed;
  }

  /** Throws unless this coordinator still has the database, in which case its memory agrees with it. */
  async confirm(): Promise<void> {
    await this.db.selectFrom('installation').select('id').execute();
    this.inDoubt = false;
  }

  async saveAgent(row: AgentRow, keepRevisions: number[]): Promise<void> {
    const { id } = row.agent;
    await this.db.transaction().execute(async (db) => {
      await db
        .insertInto('agents')
        .values({ id, revision: row.revision, body: JSON.stringify(row) })
        .execute();
      const kept = [row.revision, ...keepRevisions];
      await db.deleteFrom('agents').where('id', '=', id).where('revision', 'not in', kept).execute();
    });
  }

  async deleteAgent(id: string): Promise<void> {
    await this.db.transaction().execute(async (db) => {
      await db.deleteFrom('turns').where('agent_id', '=', id).execute();
      await db.deleteFrom('agents').where('id', '=', id).execute();
    });
  }

  async saveToken(row: TokenRow): Promise<void> {
    await upsert(this.db, 'tokens', [{ id: row.id, body: JSON.stringify(row) }], ['body']);
  }

  async deleteToken(id: string): Promise<void> {
    await this.db.deleteFrom('tokens').where('id', '=', id).execute();
  }

  /** A secret that all the installation's coordinators share. It is made the first time that it is asked for. */
  async secret<T>(id: string, make: () => T | Promise<T>): Promise<T> {
    const [stored] = await bodies<T>(this.db.selectFrom('secrets').select('body').where('id', '=', id));
    if (stored !== undefined) return stored;
    const made = await make();
    await this.db
      .insertInto('secrets')
      .values({ id, body: JSON.stringify(made) })
      .execute();
    return made;
  }

  /** Deletes up to `limit` rows that ended, or events that were made, before the time. Returns how many. */
  async prune(table: 'computers' | 'turns' | 'outbox', before: number, limit: number): Promise<number> {
    const age = table === 'outbox' ? 'made_at' : 'ended_at';
    const old = this.db.selectFrom(table).select('position').where(age, '<', before).orderBy(age).limit(limit);
    return Number((await this.db.deleteFrom(table).where('position', 'in', old).executeTakeFirst()).numDeletedRows);
  }

  async computer(id: string): Promise<ComputerRow | undefined> {
    return (await bodies<ComputerRow>(this.db.selectFrom('computers').select('body').where('id', '=', id)))[0];
  }

  async turn(id: string): Promise<TurnRow | undefined> {
    return (await bodies<TurnRow>(this.db.selectFrom('turns').select('body').where('id', '=', id)))[0];
  }

  /** Newest first. */
  computers(page: Page, excludeDiscarded: boolean, search = ''): Promise<ComputerRow[]> {
    let query = this.paged('computers', page).where('announced', '=', 1);
    const pattern = `%${search.replace(/[!%_]/g, '!$&')}%`;
    const ids = sql`lower(id || ' ' || agent_id || ' ' || conversation_id)`;
    if (search) query = query.where(sql<boolean>`${ids} like lower(${pattern}) escape '!'`);
    return bodies(
      excludeDiscarded ? query.where('erased', '=', 0).where('state', '!=', ComputerState.DISCARDED) : query,
    );
  }

  /** Newest first. */
  turns(page: Page): Promise<TurnRow[]> {
    return bodies(this.paged('turns', page));
  }

  async outbox(limit: number): Promise<OutboxRow[]> {
    if (this.sent.size >= limit) await this.deleteSent();
    const query = this.db.selectFrom('outbox').selectAll().orderBy('position').limit(limit);
    const rows = await (this.sent.size > 0 ? query.where('position', 'not in', [...this.sent]) : query).execute();
    return rows.map(({ subject_id, made_at, position, ...row }) => ({
      ...row,
      subjectId: subject_id,
      madeAt: Number(made_at),
      position: Number(position),
    }));
  }

  async outboxLength(): Promise<number> {
    await this.deleteSent();
    return Number(
      (
        await this.db
          .selectFrom('outbox')
          .select((row) => row.fn.countAll().as('count'))
          .execute()
      )[0]?.count,
    );
  }

  markSent(positions: number[]): void {
    for (const position of positions) this.sent.add(position);
  }

  /** Until then, a crash has them sent again. */
  async deleteSent(): Promise<void> {
    const positions = [...this.sent];
    if (positions.length > 0) await this.db.deleteFrom('outbox').where('position', 'in', positions).execute();
    for (const position of positions) this.sent.delete(position);
  }

  /** Resolves once the commits so far have landed or failed. */
  async settled(): Promise<void> {
    await this.lastCommit;
  }

  private paged(
    table: 'computers' | 'turns',
    { agentId, conversationId, before, limit }: Page,
  ): SelectQueryBuilder<Tables, 'computers' | 'turns', { body: string }> {
    let query = this.db.selectFrom(table).select('body').orderBy('position', 'desc').limit(limit);
    if (agentId !== undefined) query = query.where('agent_id', '=', agentId);
    if (conversationId !== undefined) query = query.where('conversation_id', '=', conversationId);
    return before === undefined ? query : query.where('position', '<', before);
  }

  private async write(batch: Writes[]): Promise<void> {
    const computers = batch
      .flatMap(({ computer }) => computer ?? [])
      .map((row) => ({
        ...columnsOf(row, goneAt(row)),
        announced: Number(row.eventSequence > 0),
        erased: Number(goneAt(row) !== undefined),
      }));
    const turns = batch.flatMap((writes) => writes.turns ?? []).map((row) => columnsOf(row, row.endedAt));
    const nodes = batch.flatMap(({ node }) => node ?? []).map((row) => ({ id: row.id, body: JSON.stringify(row) }));
    const events = batch
      .flatMap((writes) => writes.events)
      .map(({ subjectId, madeAt, ...event }) => ({
        ...event,
        subject_id: subjectId,
        made_at: madeAt,
        position: this.nextPosition(),
      }));

    await this.db.transaction().execute(async (db) => {
      await upsert(db, 'computers', computers, ['state', 'announced', 'erased', 'ended_at', 'body']);
      await upsert(db, 'turns', turns, ['state', 'ended_at', 'body']);
      await upsert(db, 'nodes', nodes, ['body']);
      for (const rows of chunks(events)) await db.insertInto('outbox').values(rows).execute();
    });
    if (events.length > 0) this.outboxGrew.ring();
  }
}

function columnsOf(row: ComputerRow | TurnRow, endedAt: number | undefined): Tables['turns'] {
  const { id, position, agentId, conversationId, state } = row;
  return {
    id,
    position,
    agent_id: agentId,
    conversation_id: conversationId,
    state,
    ended_at: endedAt ?? null,
    body: JSON.stringify(row),
  };
}

async function upsert<Table extends 'computers' | 'turns' | 'nodes' | 'tokens'>(
  db: Kysely<Tables>,
  table: Table,
  all: Tables[Table][],
  changing: (keyof Tables[Table] & string)[],
): Promise<void> {
  // Kysely cannot type a query on a table that is itself a type parameter.
  const loose = db as unknown as Kysely<Record<string, Record<string, unknown>>>;
  const updates = Object.fromEntries(changing.map((column) => [column, sql.ref(`excluded.${column}`)]));
  for (const rows of chunks(all)) {
    await loose
      .insertInto(table as string)
      .values(rows)
      .onConflict((conflict) => conflict.column('id').doUpdateSet(updates))
      .execute();
  }
}

function* chunks<T>(rows: T[]): Generator<T[]> {
  for (let at = 0; at < rows.length; at += ROWS_PER_STATEMENT) yield rows.slice(at, at + ROWS_PER_STATEMENT);
}

async function bodies<T>(query: { execute(): Promise<{ body: string }[]> }): Promise<T[]> {
  return (await query.execute()).map(({ body }) => JSON.parse(body) as T);
}
