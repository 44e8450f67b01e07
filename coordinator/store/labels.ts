// The index by which computers and turns are filtered. A row's own labels are in its body.
import type { Kysely, SelectQueryBuilder } from 'kysely';
import type { Labels } from './rows.js';
import { chunks } from './statements.js';
import type { Tables } from './tables.js';

type Kind = Tables['labels']['kind'];

/** A row that is new, or whose labels have changed. */
export type Labelled = [kind: Kind, row: { tenant: string; position: number; labels?: Labels }];

export async function indexLabels(db: Kysely<Tables>, batch: Labelled[]): Promise<void> {
  const latest = new Map(batch.map((each) => [each[1].position, each]));
  await dropLabels(db, [...latest.keys()]);
  const rows = [...latest.values()].flatMap(([kind, { tenant, position, labels = {} }]) =>
    Object.entries(labels).map(([name, value]) => ({ kind, tenant, name, value, position })),
  );
  for (const some of chunks(rows)) await db.insertInto('labels').values(some).execute();
}

export async function dropLabels(db: Kysely<Tables>, positions: number[]): Promise<void> {
  for (const some of chunks(positions)) await db.deleteFrom('labels').where('position', 'in', some).execute();
}

type Query = SelectQueryBuilder<Tables, 'computers' | 'turns' | 'checkpoints', { body: string }>;

/** The tenant's rows that have all the labels, newest first. It walks the first label's index, and probes the others'. */
export function withLabels(db: Kysely<Tables>, kind: Kind, tenant: string, labels: Labels, before?: number): Query {
  const [[name, value] = ['', ''], ...others] = Object.entries(labels);
  let positions = db
    .selectFrom('labels')
    .select('position as labelled')
    .where((row) => row.and({ kind, tenant, name, value }));
  if (before !== undefined) positions = positions.where('position', '<', before);
  for (const other of others)
    positions = positions.where((row) =>
      row.exists(
        row
          .selectFrom('labels as other')
          .select('other.position')
          .where((each) => each.and({ 'other.kind': kind, 'other.tenant': tenant }))
          .where((each) => each.and({ 'other.name': other[0], 'other.value': other[1] }))
          .whereRef('other.position', '=', 'labels.position'),
      ),
    );
  const joined = db.selectFrom(positions.as('found')).innerJoin(kind as 'turns', 'position', 'labelled');
  return joined.select('body').orderBy('labelled', 'desc') as unknown as Query;
}
