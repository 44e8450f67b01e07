// Events that have been committed, and are not known to be on the broker yet.
import { setImmediate } from 'node:timers/promises';
import type { Kysely } from 'kysely';
import { Condition } from '../../shared/condition.js';
import { DEFAULT_TENANT } from '../../shared/tenants.js';
import type { OutboxRow } from './rows.js';
import { chunks, type Loose, pagesOf } from './statements.js';
import type { Tables } from './tables.js';

export class Outbox {
  readonly grew = new Condition();
  /** Events that are on the broker and still here. Deleting each at once would cost a wait for the disk. */
  private readonly sent = new Set<number>();

  constructor(
    private readonly db: Kysely<Tables>,
    private readonly reader: Kysely<Tables>,
  ) {}

  /** `firstTenantOnly`: only those of "default" and of the installation. */
  async oldest(limit: number, firstTenantOnly = false): Promise<OutboxRow[]> {
    if (this.sent.size >= limit) await this.deleteSent();
    let query = this.db.selectFrom('outbox').selectAll().orderBy('position').limit(limit);
    if (firstTenantOnly) query = query.where((row) => row('tenant', 'is', null).or('tenant', '=', DEFAULT_TENANT));
    const rows = await (this.sent.size > 0 ? query.where('position', 'not in', [...this.sent]) : query).execute();
    return rows.map(({ subject_id, made_at, position, tenant, ...row }) => ({
      ...row,
      tenant: tenant ?? undefined,
      subjectId: subject_id,
      madeAt: Number(made_at),
      position: Number(position),
    }));
  }

  async length(): Promise<number> {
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
    await this.delete(positions);
    for (const position of positions) this.sent.delete(position);
  }

  async erase(unwanted: (body: string) => boolean): Promise<void> {
    const all = (this.db as unknown as Loose).selectFrom('outbox').select(['position', 'body']);
    for await (const rows of pagesOf(all, ['position'])) {
      await this.delete(rows.filter(({ body }) => unwanted(body as string)).map(({ position }) => Number(position)));
      await setImmediate();
    }
  }

  private async delete(positions: number[]): Promise<void> {
    for (const some of chunks(positions)) await this.db.deleteFrom('outbox').where('position', 'in', some).execute();
  }
}
