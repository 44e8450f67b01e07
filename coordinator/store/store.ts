import { randomBytes } from 'node:crypto';
import { setImmediate } from 'node:timers/promises';
import type { Kysely, SelectQueryBuilder } from 'kysely';
import { Agent, ComputerState, type ListComputersRequest, TurnState } from '../../shared/api.js';
import { Condition } from '../../shared/condition.js';
import { LIMITS } from '../../shared/limits.js';
import { forgetConversations, keepCauses, lastVisit, saveVisits, type Visit } from './conversations.js';
import { dormantColumns, DormantRows } from './dormant.js';
import {
  type AgentRow,
  type CheckpointRow,
  type ComputerRow,
  type EnvironmentRow,
  goneAt,
  type LastVisit,
  type NodeRow,
  type OutboxRow,
  type OutgoingEvent,
  type TokenRow,
  type TurnRow,
} from './rows.js';
import { migrate } from './schema.js';
import { holds, searchTextOf } from './search.js';
import { bodies, chunks, inSteps, ROWS_PER_STATEMENT, upsert } from './statements.js';
import type { CommonColumns, Tables } from './tables.js';
import { Uses, type UseWrites, writeUses } from './uses.js';

/** One change of state, with its events. It commits whole or not at all. */
export interface Writes {
  computer?: ComputerRow;
  turns?: TurnRow[];
  checkpoints?: CheckpointRow[];
  environment?: EnvironmentRow;
  node?: NodeRow;
  uses?: UseWrites;
  /** Beside those of the turns. */
  visit?: Visit;
  /** As for `setValue`. */
  value?: [id: string, value: unknown];
  events: OutgoingEvent[];
}

export interface Page {
  agentId?: string;
  conversationId?: string;
  /** Only rows before this position. */
  before?: number;
  limit: number;
}

const CHANGING_COLUMNS = [
  ...(['state', 'announced', 'erased', 'memory_killed', 'ended_at', 'body'] as const),
  ...(['dormant', 'kept_from', 'warned_for'] as const),
];

type Paged = 'computers' | 'turns' | 'checkpoints';
type ComputerFilter = Partial<Pick<ListComputersRequest, 'excludeDiscarded' | 'onlyMemoryKills' | 'search'>>;

export interface LiveState {
  agents: AgentRow[];
  nodes: NodeRow[];
  tokens: TokenRow[];
  /** Those whose files may still exist, but for the dormant ones, which are only counted by agent. */
  computers: ComputerRow[];
  dormant: Map<string, number>;
  openTurns: TurnRow[];
  /** The named ones that are not gone. */
  checkpoints: CheckpointRow[];
  environments: EnvironmentRow[];
}

export class Store {
  readonly outboxGrew = new Condition();
  readonly uses: Uses;
  readonly dormant: DormantRows;
  /** A commit has failed. If that is because the connection broke, it may have landed, and memory is behind. */
  inDoubt = false;
  /** Events that are on the broker and still in the outbox. Deleting each at once would cost a wait for the disk. */
  private readonly sent = new Set<number>();
  private batch?: { writes: Writes[]; committed: Promise<void> };
  private lastCommit: Promise<unknown> = Promise.resolve();

  private constructor(
    private readonly db: Kysely<Tables>,
    private readonly reader: Kysely<Tables>,
    readonly installationId: string,
    private position: number,
  ) {
    this.uses = new Uses(db);
    this.dormant = new DormantRows(db);
  }

  static async open(db: Kysely<Tables>, reader = db): Promise<Store> {
    await migrate(db);
    const stored = await db.selectFrom('installation').select('id').executeTakeFirst();
    const id = stored?.id ?? `i${randomBytes(8).toString('hex')}`;
    if (!stored) await db.insertInto('installation').values({ id }).execute();
    let position = 0;
    for (const table of ['computers', 'turns', 'checkpoints', 'outbox', 'sweeps'] as const) {
      const last = await db.selectFrom(table).select('position').orderBy('position', 'desc').limit(1).execute();
      position = Math.max(position, Number(last[0]?.position ?? 0));
    }
    return new Store(db, reader, id, position);
  }

  /** Only one coordinator writes, so it can count by itself. */
  nextPosition(above = 0): number {
    return (this.position = Math.max(this.position, above) + 1);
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
      computers: await bodies(
        db.selectFrom('computers').select('body').where('erased', '=', 0).where('dormant', '=', 0),
      ),
      dormant: await this.dormant.countByAgent(),
      openTurns: await bodies(db.selectFrom('turns').select('body').where('state', 'in', open)),
      checkpoints: await bodies(db.selectFrom('checkpoints').select('body').where('ended_at', 'is', null)),
      environments: await bodies(db.selectFrom('environments').select('body')),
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

  /** `kept`: the earlier revisions that stay. */
  async saveAgent(row: AgentRow, kept: AgentRow[]): Promise<void> {
    const { id } = row.agent;
    const rows = [...kept, row].map((each) => ({ id, revision: each.revision, body: JSON.stringify(each) }));
    await this.db.transaction().execute(async (db) => {
      await db.deleteFrom('agents').where('id', '=', id).execute();
      for (const some of chunks(rows)) await db.insertInto('agents').values(some).execute();
    });
  }

  /** In small steps, so that it holds up no commit. The agent goes last, so one that was cut short can be repeated. */
  async deleteAgent(id: string): Promise<void> {
    const { db } = this;
    const some = db
      .selectFrom('turns')
      .select('position')
      .where('agent_id', '=', id)
      .orderBy('position')
      .limit(ROWS_PER_STATEMENT);
    const deletion = db.deleteFrom('turns').where('position', 'in', some);
    await inSteps(async () => (await deletion.executeTakeFirst()).numDeletedRows);
    await forgetConversations(db, id);
    await db.deleteFrom('agents').where('id', '=', id).execute();
  }

  async deleteEnvironment(agentId: string): Promise<void> {
    await this.db.deleteFrom('environments').where('id', '=', agentId).execute();
  }

  async saveToken(row: TokenRow): Promise<void> {
    await upsert(this.db, 'tokens', [{ id: row.id, body: JSON.stringify(row) }], ['body']);
  }

  async deleteToken(id: string): Promise<void> {
    await this.db.deleteFrom('tokens').where('id', '=', id).execute();
  }

  /** A secret that all the installation's coordinators share. It is made the first time that it is asked for. */
  async secret<T>(id: string, make: () => T | Promise<T>): Promise<T> {
    const stored = await this.value<T>(id);
    if (stored !== undefined) return stored;
    const made = await make();
    await this.setValue(id, made);
    return made;
  }

  /** One of the installation's own, which are kept with its secrets. */
  async value<T>(id: string): Promise<T | undefined> {
    return (await bodies<T>(this.db.selectFrom('secrets').select('body').where('id', '=', id)))[0];
  }

  async setValue(id: string, value: unknown): Promise<void> {
    await upsert(this.db, 'secrets', [{ id, body: JSON.stringify(value) }], ['body']);
  }

  /** Every computer whose files may still exist, a page at a time. */
  async *unerased(): AsyncGenerator<ComputerRow[]> {
    const all = this.db.selectFrom('computers').select('body').where('erased', '=', 0).orderBy('position');
    for (let after = -1; ;) {
      const rows = await bodies<ComputerRow>(all.where('position', '>', after).limit(ROWS_PER_STATEMENT));
      if (rows.length === 0) return;
      after = rows.at(-1)?.position ?? Infinity;
      yield rows;
    }
  }

  /** Deletes up to `limit` rows that ended, or events that were made, before the time. Returns how many. */
  async prune(table: Paged | 'outbox', before: number, limit: number): Promise<number> {
    const age = table === 'outbox' ? 'made_at' : 'ended_at';
    const old = this.db.selectFrom(table).where(age, '<', before).orderBy(age).limit(limit);
    const computers = table === 'computers' ? await bodies<ComputerRow>(old.select('body')) : undefined;
    if (computers?.length === 0) return 0;
    if (computers) await keepCauses(this.db, computers);
    const positions = computers?.map(({ position }) => position) ?? old.select('position');
    const deletion = this.db.deleteFrom(table).where('position', 'in', positions);
    return Number((await deletion.executeTakeFirst()).numDeletedRows);
  }

  async computer(id: string): Promise<ComputerRow | undefined> {
    return (await bodies<ComputerRow>(this.db.selectFrom('computers').select('body').where('id', '=', id)))[0];
  }

  async turn(id: string): Promise<TurnRow | undefined> {
    return (await bodies<TurnRow>(this.db.selectFrom('turns').select('body').where('id', '=', id)))[0];
  }

  /** Undefined for a conversation that has never had a turn. */
  lastVisit(agentId: string, conversationId: string): Promise<LastVisit | undefined> {
    return lastVisit(this.db, agentId, conversationId);
  }

  /** Newest first. */
  computers(page: Page, { excludeDiscarded, onlyMemoryKills, search }: ComputerFilter = {}): Promise<ComputerRow[]> {
    let query = this.paged('computers', page).where('announced', '=', 1);
    if (excludeDiscarded) query = query.where('erased', '=', 0).where('state', '!=', ComputerState.DISCARDED);
    if (onlyMemoryKills) query = query.where('memory_killed', '=', 1);
    if (!search) return bodies(query);
    return bodies(
      query.where((row) => {
        const sharers = row
          .selectFrom('conversations')
          .select('computer_id')
          .whereRef('computer_id', '=', 'computers.id')
          .where(holds('conversations.search', search));
        return row.or([holds('search', search), row('conversation_id', '=', '').and(row.exists(sharers))]);
      }),
    );
  }

  /** Newest first. */
  turns(page: Page): Promise<TurnRow[]> {
    return bodies(this.paged('turns', page));
  }

  /** The named ones that are not gone, newest first. */
  checkpoints(page: Page): Promise<CheckpointRow[]> {
    return bodies(this.paged('checkpoints', page).where('ended_at', 'is', null));
  }

  /** The latest that have had this name, newest first. */
  checkpointsNamed(name: string): Promise<CheckpointRow[]> {
    const query = this.db.selectFrom('checkpoints').select('body').where('name', '=', name);
    return bodies(query.orderBy('position', 'desc').limit(LIMITS.rememberedRequests));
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
    const query = this.reader.selectFrom('outbox').select((row) => row.fn.countAll().as('count'));
    return Number((await query.executeTakeFirstOrThrow()).count);
  }

  markSent(positions: number[]): void {
    for (const position of positions) this.sent.add(position);
  }

  /** If the coordinator crashes before this, those events are sent again. */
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
    table: Paged,
    { agentId, conversationId, before, limit }: Page,
  ): SelectQueryBuilder<Tables, Paged, { body: string }> {
    let query = this.reader.selectFrom(table).select('body').orderBy('position', 'desc').limit(limit);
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
        memory_killed: Number(row.lastMemoryKill !== undefined),
        search: searchTextOf(row),
        ...dormantColumns(row),
      }));
    const turnRows = batch.flatMap((writes) => writes.turns ?? []);
    const turns = turnRows.map((row) => columnsOf(row, row.endedAt));
    const busy = turnRows.filter(({ state }) => state === TurnState.BUSY);
    const visits = [...busy, ...batch.flatMap(({ visit }) => visit ?? [])];
    const nodes = batch.flatMap(({ node }) => node ?? []).map((row) => ({ id: row.id, body: JSON.stringify(row) }));
    const checkpoints = batch
      .flatMap((writes) => writes.checkpoints ?? [])
      .map((row) => ({ ...columnsOf(row, row.gone?.at), name: row.name }));
    const environments = batch
      .flatMap(({ environment }) => environment ?? [])
      .map((row) => ({ id: row.agentId, body: JSON.stringify(row) }));
    const uses = batch.flatMap((writes) => writes.uses ?? []);
    const values = batch.flatMap(({ value }) => (value ? { id: value[0], body: JSON.stringify(value[1]) } : []));
    const events = batch
      .flatMap((writes) => writes.events)
      .map(({ subjectId, madeAt, ...event }) => ({
        ...event,
        subject_id: subjectId,
        made_at: madeAt,
        position: this.nextPosition(),
      }));

    await this.db.transaction().execute(async (db) => {
      await upsert(db, 'computers', computers, CHANGING_COLUMNS);
      await writeUses(db, uses, () => this.nextPosition());
      await upsert(db, 'turns', turns, ['state', 'ended_at', 'body']);
      await saveVisits(db, visits);
      await upsert(db, 'checkpoints', checkpoints, ['ended_at', 'body']);
      await upsert(db, 'environments', environments, ['body']);
      await upsert(db, 'nodes', nodes, ['body']);
      await upsert(db, 'secrets', values, ['body']);
      for (const rows of chunks(events)) await db.insertInto('outbox').values(rows).execute();
    });
    if (events.length > 0) this.outboxGrew.notify();
  }
}

function columnsOf(row: ComputerRow | TurnRow | CheckpointRow, endedAt: number | undefined): CommonColumns {
  const { id, position, agentId, conversationId } = row;
  return {
    id,
    position,
    agent_id: agentId,
    conversation_id: conversationId,
    state: 'state' in row ? row.state : '',
    ended_at: endedAt ?? null,
    body: JSON.stringify(row),
  };
}
