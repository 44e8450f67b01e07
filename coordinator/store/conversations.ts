// One small row for each conversation says where its files were last. It outlasts the retention of turns and computers,
// so that a conversation hears of a loss however late it returns.
import { type Expression, type Kysely, type RawBuilder, sql } from 'kysely';
import { Cause } from '../../shared/api.js';
import type { AgentRef, ComputerRow, LastVisit, TurnRow } from './rows.js';
import { fold } from './search.js';
import { inSteps, ROWS_PER_STATEMENT, parseBody, upsert } from './statements.js';
import type { Tables } from './tables.js';

export type Visit = Pick<TurnRow, 'tenant' | 'agentId' | 'conversationId' | 'computerId' | 'boot'>;

export function saveVisits(db: Kysely<Tables>, visits: Visit[]): Promise<void> {
  const rows = visits.map(({ tenant, agentId, conversationId, computerId, boot }) => ({
    tenant,
    agent_id: agentId,
    conversation_id: conversationId,
    computer_id: computerId,
    boot,
    discard_cause: null,
    search: fold(conversationId),
  }));
  return upsert(db, 'conversations', rows, ['computer_id', 'boot', 'discard_cause']);
}

/** One statement, since the computer may be pruned between two. */
export async function lastVisit(
  db: Kysely<Tables>,
  { tenant, agentId }: AgentRef,
  conversationId: string,
): Promise<LastVisit | undefined> {
  const row = await db
    .selectFrom('conversations')
    .leftJoin('computers', 'computers.id', 'computer_id')
    .select(['computer_id', 'boot', 'discard_cause', 'body'])
    .where('conversations.tenant', '=', tenant)
    .where('conversations.agent_id', '=', agentId)
    .where('conversations.conversation_id', '=', conversationId)
    .executeTakeFirst();
  if (!row) return undefined;
  const computer = row.body ? parseBody<ComputerRow>(row.body) : undefined;
  const cause = (computer ? causeOf(computer) : row.discard_cause) ?? Cause.UNSPECIFIED;
  return { computerId: row.computer_id, boot: row.boot, cause, lostWork: computer?.explanation?.lostWork };
}

/** Has the conversations of computers that are about to be pruned remember why those were discarded. */
export async function keepCauses(db: Kysely<Tables>, computers: ComputerRow[]): Promise<void> {
  for (const cause of new Set(computers.map(causeOf))) {
    const ids = computers.filter((computer) => causeOf(computer) === cause).map(({ id }) => id);
    // A shared computer may have had any number of conversations.
    const some = db
      .selectFrom('conversations')
      .select(KEY)
      .where('computer_id', 'in', ids)
      .orderBy('computer_id')
      .limit(ROWS_PER_STATEMENT);
    const update = db.updateTable('conversations').set({ computer_id: '', discard_cause: cause }).where(among(some));
    await inSteps(async () => (await update.executeTakeFirst()).numUpdatedRows);
  }
}

const KEY = ['tenant', 'agent_id', 'conversation_id'] as const;

function among(keys: Expression<unknown>): RawBuilder<boolean> {
  return sql`(tenant, agent_id, conversation_id) in ${keys}`;
}

function causeOf({ explanation }: ComputerRow): Cause {
  return explanation?.cause ?? Cause.UNSPECIFIED;
}
