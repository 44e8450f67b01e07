import { randomBytes } from 'node:crypto';
import { setImmediate } from 'node:timers/promises';
import type { Kysely, SelectQueryBuilder } from 'kysely';
import { Agent, ComputerState, type ListComputersRequest, TurnState } from '../../shared/api.js';
import { LIMITS } from '../../shared/limits.js';
import { keepCauses, lastVisit } from './conversations.js';
import { DormantRows } from './dormant.js';
import { ErasableRows } from './erasing.js';
import type { KeyFile } from './key-file.js';
import { dropLabels, withLabels } from './labels.js';
import { Outbox } from './outbox.js';
import type {
  AgentRef,
  AgentRow,
  CheckpointRow,
  ComputerRow,
  EnvironmentRow,
  Labels,
  LastVisit,
  NodeRow,
  OutgoingEvent,
  TokenRow,
  TurnRow,
} from './rows.js';
import { SandboxRows } from './sandboxes.js';
import { migrate } from './schema.js';
import { holds } from './search.js';
import { bodies, ROWS_PER_STATEMENT, upsert } from './statements.js';
import type { Tables } from './tables.js';
import type { ErasureRow, TenantRow, WebhookRow } from './tenant-rows.js';
import { UsageRows } from './usage.js';
import { Uses } from './uses.js';
import { Vault } from './vault.js';
import { write, type Writes } from './writes.js';

export interface Page {
  tenant: string;
  /** Of computers and turns. */
  labels?: Labels;
  agentId?: string;
  conversationId?: string;
  /** Only rows before this position. */
  before?: number;
  limit: number;
}

type Paged = 'computers' | 'turns' | 'checkpoints';
type ComputerFilter = Partial<Pick<ListComputersRequest, 'excludeDiscarded' | 'onlyMemoryKills' | 'search'>>;

export interface LiveState {
  agents: AgentRow[];
  nodes: NodeRow[];
  tokens: TokenRow[];
  /** Those whose files may still exist, but for the dormant ones, which are only counted by agent. */
  computers: ComputerRow[];
  dormant: [AgentRef, number][];
  openTurns: TurnRow[];
  /** The named ones that are not gone. */
  checkpoints: CheckpointRow[];
  environments: EnvironmentRow[];
  tenants: TenantRow[];
  /** By tenant. */
  storedBytes: Map<string, number>;
  webhooks: WebhookRow[];
  /** Those that are not done. */
  erasures: ErasureRow[];
}

export class Store {
  readonly outbox: Outbox;
  readonly usage: UsageRows;
  readonly erasable: ErasableRows;
  readonly uses: Uses;
  readonly dormant: DormantRows;
  readonly sandboxes: SandboxRows;
  /** A commit has failed. If that is because the connection broke, it may have landed, and memory is behind. */
  inDoubt = false;
  private batch?: { writes: Writes[]; committed: Promise<void> };
  private lastCommit: Promise<unknown> = Promise.resolve();

  private constructor(
    private readonly db: Kysely<Tables>,
    private readonly reader: Kysely<Tables>,
    readonly vault: Vault,
    readonly installationId: string,
    private position: number,
  ) {
    this.outbox = new Outbox(db, reader);
    this.usage = new UsageRows(db, reader);
    this.erasable = new ErasableRows(db);
    this.uses = new Uses(db);
    this.dormant = new DormantRows(db);
    this.sandboxes = new SandboxRows(reader);
  }

  static async open(db: Kysely<Tables>, keys: KeyFile, reader = db): Promise<Store> {
    await migrate(db);
    const vault = await Vault.open(db, keys);
    const stored = await db.selectFrom('installation').select('id').executeTakeFirst();
    const id = stored?.id ?? `i${randomBytes(8).toString('hex')}`;
    if (!stored) await db.insertInto('installation').values({ id }).execute();
    let position = 0;
    for (const table of ['computers', 'turns', 'checkpoints', 'outbox', 'sweeps'] as const) {
      const last = await db.selectFrom(table).select('position').orderBy('position', 'desc').limit(1).execute();
      position = Math.max(position, Number(last[0]?.position ?? 0));
    }
    return new Store(db, reader, vault, id, position);
  }

  /** Only one coordinator writes, so it can count by itself. */
  nextPosition(above = 0): number {
    return (this.position = Math.max(this.position, above) + 1);
  }

  async load(): Promise<LiveState> {
    const { db, vault } = this;
    const open = [TurnState.BUSY, TurnState.WAITING];
    return {
      // A field that is newer than the row reads as empty.
      agents: (await vault.rows<AgentRow>('agents', db.selectFrom('agents').select('body').orderBy('revision'))).map(
        (row) => ({
          ...row,
          agent: Agent.fromPartial(row.agent),
        }),
      ),
      nodes: await bodies(db.selectFrom('nodes').select('body')),
      tokens: await bodies(db.selectFrom('tokens').select('body')),
      computers: await vault.rows(
        'computers',
        db.selectFrom('computers').select('body').where('erased', '=', 0).where('dormant', '=', 0),
      ),
      dormant: await this.dormant.countByAgent(),
      openTurns: await bodies(db.selectFrom('turns').select('body').where('state', 'in', open)),
      checkpoints: await bodies(db.selectFrom('checkpoints').select('body').where('ended_at', 'is', null)),
      environments: await vault.rows('environments', db.selectFrom('environments').select('body')),
      tenants: await bodies(db.selectFrom('tenants').select('body')),
      storedBytes: await this.usage.storedByTenant(),
      webhooks: await vault.rows('webhooks', db.selectFrom('webhooks').select('body')),
      erasures: await bodies(db.selectFrom('erasures').select('body').where('ended_at', 'is', null)),
    };
  }

  /** Changes that arrive together share one transaction, and so one wait for the disk. */
  commit(writes: Writes): Promise<void> {
    if (!this.batch) {
      const batch: Writes[] = [];
      const committed = this.lastCommit
        .then(() => setImmediate())
        .then(async () => {
          this.batch = undefined;
          await this.db.transaction().execute((db) => this.write(db, batch));
          if (batch.some(({ events }) => events.length > 0)) this.outbox.grew.notify();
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

  /** Encrypts every secret anew with the first key of the key file. */
  async rotateKey(eventFor: (keyId: string) => OutgoingEvent): Promise<void> {
    await this.vault.rotate((db, keyId) => this.write(db, [{ events: [eventFor(keyId)] }]));
    this.outbox.grew.notify();
  }

  /** A secret that all the installation's coordinators share. It is made the first time that it is asked for. */
  async secret<T>(id: string, make: () => T | Promise<T>): Promise<T> {
    const query = this.db.selectFrom('secrets').select('body').where('id', '=', id);
    const [stored] = await this.vault.rows<{ value: T }>('secrets', query);
    if (stored) return stored.value;
    const made = await make();
    await upsert(this.db, 'secrets', [{ id, body: this.vault.seal('secrets', { value: made }) }], ['body']);
    return made;
  }

  /** A value of the installation's own that is no secret. */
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
      const rows = await this.vault.rows<ComputerRow>(
        'computers',
        all.where('position', '>', after).limit(ROWS_PER_STATEMENT),
      );
      if (rows.length === 0) return;
      after = rows.at(-1)?.position ?? Infinity;
      yield rows;
    }
  }

  /** Deletes up to `limit` rows that ended, or events that were made, before the time. Returns how many. */
  async prune(table: Paged | 'outbox', before: number, limit: number): Promise<number> {
    const age = table === 'outbox' ? 'made_at' : 'ended_at';
    const old = this.db.selectFrom(table).where(age, '<', before).orderBy(age).limit(limit);
    const positions = (await old.select('position').execute()).map(({ position }) => position);
    if (positions.length === 0) return 0;
    if (table === 'computers') {
      const query = this.db.selectFrom('computers').select('body').where('position', 'in', positions);
      await keepCauses(this.db, await bodies<ComputerRow>(query));
    }
    await dropLabels(this.db, positions);
    const deletion = this.db.deleteFrom(table).where('position', 'in', positions);
    return Number((await deletion.executeTakeFirst()).numDeletedRows);
  }

  async computer(id: string): Promise<ComputerRow | undefined> {
    const query = this.db.selectFrom('computers').select('body').where('id', '=', id);
    return (await this.vault.rows<ComputerRow>('computers', query))[0];
  }

  async turn(tenant: string, id: string): Promise<TurnRow | undefined> {
    const query = this.db.selectFrom('turns').select('body').where('tenant', '=', tenant).where('id', '=', id);
    return (await bodies<TurnRow>(query))[0];
  }

  /** Undefined for a conversation that has never had a turn. */
  lastVisit(agent: AgentRef, conversationId: string): Promise<LastVisit | undefined> {
    return lastVisit(this.db, agent, conversationId);
  }

  /** Newest first, and without their secrets. */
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
  checkpointsNamed(tenant: string, name: string): Promise<CheckpointRow[]> {
    const query = this.db
      .selectFrom('checkpoints')
      .select('body')
      .where('tenant', '=', tenant)
      .where('name', '=', name);
    return bodies(query.orderBy('position', 'desc').limit(LIMITS.rememberedRequests));
  }

  /** Resolves once the commits so far have landed or failed. */
  async settled(): Promise<void> {
    await this.lastCommit;
  }

  private paged(
    table: Paged,
    { tenant, labels = {}, agentId, conversationId, before, limit }: Page,
  ): SelectQueryBuilder<Tables, Paged, { body: string }> {
    const all = this.reader.selectFrom(table).select('body').where('tenant', '=', tenant).orderBy('position', 'desc');
    const filtered = table !== 'checkpoints' && Object.keys(labels).length > 0;
    let query = filtered ? withLabels(this.reader, table, tenant, labels, before) : all;
    if (before !== undefined && !filtered) query = query.where('position', '<', before);
    if (agentId !== undefined) query = query.where('agent_id', '=', agentId);
    if (conversationId !== undefined) query = query.where('conversation_id', '=', conversationId);
    return query.limit(limit);
  }

  private write(db: Kysely<Tables>, batch: Writes[]): Promise<void> {
    return write(db, batch, this.vault, () => this.nextPosition());
  }
}
