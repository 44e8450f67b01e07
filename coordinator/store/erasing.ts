// Finds and removes the rows of a conversation, an agent or a tenant.
import { setImmediate } from 'node:timers/promises';
import type { Kysely } from 'kysely';
import { Cause, Explanation } from '../../shared/api.js';
import { dropLabels } from './labels.js';
import type { CheckpointRow, ComputerRow, SweepRow } from './rows.js';
import {
  bodies,
  deleteAll,
  inSteps,
  type Loose,
  pagesOf,
  parseBody,
  ROWS_PER_STATEMENT,
  scrub,
  upsert,
} from './statements.js';
import type { Tables } from './tables.js';
import type { ErasureRow, Target } from './tenant-rows.js';

/** The values of the columns that a target's rows have. */
export function columnsOf({ tenant, agentId, conversationId }: Target): Record<string, string> {
  return { tenant, ...(agentId && { agent_id: agentId }), ...(conversationId && { conversation_id: conversationId }) };
}

export class ErasableRows {
  constructor(private readonly db: Kysely<Tables>) {}

  async erasure(id: string): Promise<ErasureRow | undefined> {
    return (await bodies<ErasureRow>(this.db.selectFrom('erasures').select('body').where('id', '=', id)))[0];
  }

  async prune(before: number): Promise<void> {
    await this.db.deleteFrom('erasures').where('ended_at', '<', Math.floor(before)).execute();
  }

  /** A page at a time, without their secrets. Hidden computers are an agent's, and no conversation's. */
  computers(target: Target): AsyncGenerator<ComputerRow[]> {
    return this.pages('computers', target);
  }

  /** Deleted ones too. */
  checkpoints(target: Target): AsyncGenerator<CheckpointRow[]> {
    return this.pages('checkpoints', target);
  }

  /** Whether the object store has yet to be swept of something that was due by then. */
  async sweepsDue(by: number, folder?: string): Promise<boolean> {
    let due = this.db.selectFrom('sweeps').select('position').where('due_at', '<=', Math.ceil(by)).limit(1);
    if (folder) due = due.where('body', 'like', `%"${folder}"%`);
    return (await due.execute()).length > 0;
  }

  /** The folders that are to be swept, but not yet. */
  async foldersSweptAfter(now: number): Promise<string[]> {
    const rows = await bodies<SweepRow>(this.db.selectFrom('sweeps').select('body'));
    const due = new Set(rows.filter(({ dueAt }) => dueAt <= now).map(({ folder }) => folder));
    return [...new Set(rows.map(({ folder }) => folder))].filter((folder) => !due.has(folder));
  }

  /** In small steps, so that it holds up no commit. */
  async deleteTurns(target: Target): Promise<void> {
    const { db } = this;
    const turns = db
      .selectFrom('turns')
      .select('position')
      .where((row) => row.and(columnsOf(target)));
    await inSteps(async () => {
      const some = await turns.orderBy('position').limit(ROWS_PER_STATEMENT).execute();
      const positions = some.map(({ position }) => position);
      await dropLabels(db, positions);
      if (some.length > 0) await db.deleteFrom('turns').where('position', 'in', positions).execute();
      return BigInt(some.length);
    });
    await deleteAll(db, 'conversations', columnsOf(target));
  }

  /** Once its computers' files are gone. */
  async deleteRest(target: Target): Promise<void> {
    const { db } = this;
    await deleteAll(db, 'checkpoints', columnsOf(target));
    for await (const rows of this.computers(target)) {
      await dropLabels(
        db,
        rows.map(({ position }) => position),
      );
      const stubs = rows.map(stubOf).map((row) => ({
        ...{
          id: row.id,
          position: row.position,
          state: row.state,
          ended_at: null,
          erased: 1,
          body: JSON.stringify(row),
        },
        ...{ tenant: '', agent_id: '', conversation_id: '', search: '', announced: 0, memory_killed: 0 },
        ...{ dormant: 0, kept_from: null, warned_for: 0, sandbox: null },
      }));
      await upsert(db, 'computers', stubs, [
        'tenant',
        'agent_id',
        'conversation_id',
        'search',
        'announced',
        'memory_killed',
        'body',
      ]);
    }
  }

  /** The erasures that were done in a tenant name it. */
  async forgetTenant(tenant: string): Promise<void> {
    const mark = `%"target":${JSON.stringify({ tenant })}%`;
    const done = this.db.selectFrom('erasures').select('body').where('ended_at', 'is not', null);
    const rows = (await bodies<ErasureRow>(done.where('body', 'like', mark))).filter(
      ({ target }) => target.tenant === tenant,
    );
    const anonymous = rows.map((row) => ({
      id: row.id,
      ended_at: null,
      body: JSON.stringify({ ...row, target: { tenant: '' }, actor: { ...row.actor, tokenName: '' } }),
    }));
    await upsert(this.db, 'erasures', anonymous, ['body']);
  }

  scrub(): Promise<void> {
    return scrub(this.db);
  }

  private async *pages<Row>(table: string, target: Target): AsyncGenerator<Row[]> {
    const all = (this.db as unknown as Loose).selectFrom(table).select(['position', 'body']);
    for await (const rows of pagesOf(
      all.where((row) => row.and(columnsOf(target))),
      ['position'],
    )) {
      yield rows.map(({ body }) => parseBody<Row>(body as string));
      await setImmediate();
    }
  }
}

/**
 * What is kept of an erased computer until --history-retention has passed. It belongs to nobody, and tells only that a
 * copy of it which turns up, on a node or in the object store, is to be deleted.
 */
function stubOf(row: ComputerRow): ComputerRow {
  const { id, position, nodeId, copyId, spares, size, state, erasedAt, abandonedAt } = row;
  return {
    ...{ id, position, nodeId, copyId, spares, size, state, erasedAt, abandonedAt },
    explanation: Explanation.fromPartial({ cause: Cause.REQUESTED }),
    ...{ tenant: '', agentId: '', conversationId: '', locale: '', hadTurn: false, createdAt: 0, usedAt: 0 },
    ...{
      boot: 0,
      factSequence: 0,
      eventSequence: 0,
      agentRevision: 0,
      sizeRevision: 0,
      runningSeconds: 0,
      cpuSeconds: 0,
    },
  };
}
