// The third migration: the table of conversations, and the columns by which computers are searched and filtered.
import { type Kysely, type SelectQueryBuilder, sql } from 'kysely';
import { ComputerState } from '../../shared/api.js';
import type { ComputerRow, TurnRow } from './rows.js';
import { fold, searchTextOf } from './search.js';
import { type Loose, ROWS_PER_STATEMENT, upsert } from './statements.js';
import type { Tables } from './tables.js';

export async function conversationsAndSearch(db: Kysely<Tables>): Promise<void> {
  const { schema } = db;
  await schema
    .createTable('conversations')
    .addColumn('agent_id', 'text', (column) => column.notNull())
    .addColumn('conversation_id', 'text', (column) => column.notNull())
    .addColumn('computer_id', 'text', (column) => column.notNull())
    .addColumn('boot', 'integer', (column) => column.notNull())
    .addColumn('discard_cause', 'text')
    .addColumn('search', 'text', (column) => column.notNull())
    .addPrimaryKeyConstraint('conversations_key', ['agent_id', 'conversation_id'])
    .execute();
  await schema.createIndex('conversations_by_computer').on('conversations').column('computer_id').execute();
  await schema
    .alterTable('computers')
    .addColumn('search', 'text', (column) => column.notNull().defaultTo(''))
    .execute();
  await schema
    .alterTable('computers')
    .addColumn('memory_killed', 'integer', (column) => column.notNull().defaultTo(0))
    .execute();

  await fillComputers(db, await killsInTurns(db));
  await schema.createIndex('computers_by_kill').on('computers').columns(['memory_killed', 'position']).execute();
  await fillFromTurns(db);
}

type Kills = Map<string, ComputerRow['lastMemoryKill']>;

/** By computer. A turn does not say when in it the kill came, so its end stands for that. */
async function killsInTurns(db: Kysely<Tables>): Promise<Kills> {
  const kills: Kills = new Map();
  const killed = db.selectFrom('turns').select(['position', 'body']).where('body', 'like', '%"lastMemoryKill":%');
  for await (const page of pages(killed)) {
    for (const { computerId, lastMemoryKill: explanation, endedAt, beganAt } of page.map(parse<TurnRow>))
      if (explanation) kills.set(computerId, { explanation, at: endedAt ?? beganAt });
  }
  return kills;
}

async function fillComputers(db: Kysely<Tables>, kills: Kills): Promise<void> {
  const agentIds = new Set((await db.selectFrom('agents').select('id').execute()).map(({ id }) => id));
  for await (const page of pages(db.selectFrom('computers').selectAll())) {
    const filled = page.map((columns) => {
      const row = parse<ComputerRow>(columns);
      const death = row.stopExplanation?.memoryKill && { explanation: row.stopExplanation, at: row.usedAt };
      const lastMemoryKill = row.state === ComputerState.STOPPED && death ? death : (kills.get(row.id) ?? death);
      const body = JSON.stringify({ ...row, lastMemoryKill });
      return { ...columns, body, search: searchTextOf(row), memory_killed: Number(!!lastMemoryKill) };
    });
    await upsert(db, 'computers', filled, ['body', 'search', 'memory_killed']);
    // A computer outlasts its turns, and may be all that is left of a conversation.
    const used = page
      .map(parse<ComputerRow>)
      .filter((row) => row.hadTurn && row.conversationId && agentIds.has(row.agentId));
    await saveVisits(
      db,
      used.map((row) => ({ ...row, computerId: row.id })),
    );
  }
}

async function fillFromTurns(db: Kysely<Tables>): Promise<void> {
  const latest = db
    .selectFrom('turns')
    .select(['position', 'body'])
    .where('position', '=', (row) =>
      row
        .selectFrom('turns as other')
        .select(({ fn }) => fn.max('other.position').as('last'))
        .whereRef('other.agent_id', '=', 'turns.agent_id')
        .whereRef('other.conversation_id', '=', 'turns.conversation_id'),
    );
  for await (const page of pages(latest)) await saveVisits(db, page.map(parse<TurnRow>));
}

/** Of several for one conversation, the last counts. */
async function saveVisits(
  db: Kysely<Tables>,
  visits: Pick<TurnRow, 'agentId' | 'conversationId' | 'computerId' | 'boot'>[],
): Promise<void> {
  const latest = new Map(visits.map((visit) => [`${visit.agentId}\0${visit.conversationId}`, visit]));
  const rows = [...latest.values()].map(({ agentId, conversationId, computerId, boot }) => ({
    ...{ agent_id: agentId, conversation_id: conversationId, computer_id: computerId, boot },
    search: fold(conversationId),
  }));
  if (rows.length === 0) return;
  const later = { computer_id: sql.ref('excluded.computer_id'), boot: sql.ref('excluded.boot') };
  await (db as unknown as Loose)
    .insertInto('conversations')
    .values(rows)
    .onConflict((conflict) => conflict.columns(['agent_id', 'conversation_id']).doUpdateSet(later))
    .execute();
}

/** Oldest first. */
async function* pages<Row extends { position: number }>(
  query: SelectQueryBuilder<Tables, 'computers', Row> | SelectQueryBuilder<Tables, 'turns', Row>,
): AsyncGenerator<Row[]> {
  const ordered = (query as SelectQueryBuilder<Tables, 'turns', Row>).orderBy('position').limit(ROWS_PER_STATEMENT);
  for (let after = -1; ;) {
    const page = await ordered.where('position', '>', after).execute();
    if (page.length === 0) return;
    after = Number(page.at(-1)?.position);
    yield page;
  }
}

function parse<Row>({ body }: { body: string }): Row {
  return JSON.parse(body) as Row;
}
