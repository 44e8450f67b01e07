// Finds sandboxes among the computers. Their rows come without their secrets.
import type { Kysely } from 'kysely';
import { ComputerState, SandboxEnd } from '../../shared/api.js';
import { withLabels } from './labels.js';
import type { ComputerRow, Labels } from './rows.js';
import { bodies, type Loose, pagesOf, parseBody } from './statements.js';
import type { Tables } from './tables.js';

export interface SandboxPage {
  tenant: string;
  labels: Labels;
  running?: boolean;
  oldestFirst: boolean;
  /** The position of the last row of the page before. */
  from?: number;
  limit: number;
}

export function sandboxColumn({ sandbox, state, eventSequence }: ComputerRow): Tables['computers']['sandbox'] {
  if (!sandbox || state === ComputerState.DISCARDED || eventSequence === 0) return null;
  return sandbox.turnId ? 'running' : 'paused';
}

/** For a database that is restored. A timeout in it may have been extended since, so it must not discard anything. */
export async function pauseAtTimeouts(db: Kysely<Tables>): Promise<void> {
  const all = (db as unknown as Loose)
    .selectFrom('computers')
    .select(['position', 'body'])
    .where('sandbox', 'is not', null);
  for await (const rows of pagesOf(all, ['position']))
    for (const row of rows.map(({ body }) => parseBody<ComputerRow>(String(body)))) {
      if (row.sandbox?.endAt === undefined || row.sandbox.atTimeout !== SandboxEnd.DISCARD) continue;
      const body = JSON.stringify({ ...row, sandbox: { ...row.sandbox, atTimeout: SandboxEnd.PAUSE } });
      await db.updateTable('computers').set({ body }).where('id', '=', row.id).execute();
    }
}

export class SandboxRows {
  constructor(private readonly db: Kysely<Tables>) {}

  /** In any tenant. */
  async computerIdOf(id: string): Promise<string | undefined> {
    const query = this.db.selectFrom('computers').select('id').where('sandbox', 'is not', null);
    return (await query.where('conversation_id', '=', id).executeTakeFirst())?.id;
  }

  page({ tenant, labels, running, oldestFirst, from, limit }: SandboxPage): Promise<ComputerRow[]> {
    const labelled = Object.keys(labels).length > 0;
    const all = this.db.selectFrom('computers').select('body').where('tenant', '=', tenant);
    const order = (labelled ? 'labelled' : 'position') as 'position';
    let query = (labelled ? withLabels(this.db, 'computers', tenant, labels) : all)
      .where('sandbox', 'is not', null)
      .clearOrderBy()
      .orderBy(order, oldestFirst ? 'asc' : 'desc');
    if (running !== undefined) query = query.where('sandbox', '=', running ? 'running' : 'paused');
    if (from !== undefined) query = query.where(order, oldestFirst ? '>' : '<', from);
    return bodies(query.limit(limit));
  }
}
