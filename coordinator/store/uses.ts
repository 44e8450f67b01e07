// Which objects in the object store are needed, and which folders there are to be swept.
import type { Kysely } from 'kysely';
import type { SweepRow, UseRow } from './rows.js';
import { bodies, chunks, ROWS_PER_STATEMENT, upsert } from './statements.js';
import type { Tables } from './tables.js';

export interface UseWrites {
  added: UseRow[];
  dropped: UseRow[];
  sweeps: SweepRow[];
}

export type Sweep = SweepRow & { position: number };

export const useId = ({ holderId, name, folder }: UseRow): string => `${holderId} ${name} ${folder}`;

export async function writeUses(db: Kysely<Tables>, batch: UseWrites[], nextPosition: () => number): Promise<void> {
  for (const rows of chunks(batch.flatMap(({ dropped }) => dropped)))
    await db.deleteFrom('uses').where('id', 'in', rows.map(useId)).execute();
  const added = batch
    .flatMap((writes) => writes.added)
    .map((row) => ({ id: useId(row), holder_id: row.holderId, folder: row.folder, body: JSON.stringify(row) }));
  await upsert(db, 'uses', added, ['body']);
  const sweeps = batch
    .flatMap((writes) => writes.sweeps)
    .map((row) => ({ position: nextPosition(), due_at: Math.round(row.dueAt), body: JSON.stringify(row) }));
  for (const rows of chunks(sweeps)) await db.insertInto('sweeps').values(rows).execute();
}

export class Uses {
  constructor(private readonly db: Kysely<Tables>) {}

  of(holderId: string): Promise<UseRow[]> {
    return bodies(this.db.selectFrom('uses').select('body').where('holder_id', '=', holderId).orderBy('id'));
  }

  /** A page at a time, since an environment's folder may have any number. */
  async *in(folder: string, pageSize = ROWS_PER_STATEMENT): AsyncGenerator<UseRow> {
    const first = this.db.selectFrom('uses').select('body').where('folder', '=', folder).orderBy('id').limit(pageSize);
    for (let page = first; ;) {
      const rows = await bodies<UseRow>(page);
      yield* rows;
      const last = rows[pageSize - 1];
      if (!last) return;
      page = first.where('id', '>', useId(last));
    }
  }

  async dueSweeps(now: number): Promise<Sweep[]> {
    const due = this.db.selectFrom('sweeps').selectAll().where('due_at', '<=', Math.round(now));
    const rows = await due.orderBy('due_at').limit(ROWS_PER_STATEMENT).execute();
    return rows.map(({ position, body }) => ({ ...(JSON.parse(body) as SweepRow), position: Number(position) }));
  }

  async condemnedSaves(): Promise<string[]> {
    const sweeps = this.db.selectFrom('sweeps').select('body').where('body', 'like', '%"condemned"%');
    return (await bodies<SweepRow>(sweeps)).flatMap(({ condemned }) => condemned ?? []);
  }

  async deleteSweeps(sweeps: Sweep[]): Promise<void> {
    const positions = sweeps.map(({ position }) => position);
    if (positions.length > 0) await this.db.deleteFrom('sweeps').where('position', 'in', positions).execute();
  }
}
