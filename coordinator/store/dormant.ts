// Finds the archived computers that the coordinator does not hold in memory.
import type { Kysely, SelectQueryBuilder } from 'kysely';
import { type AgentRef, type ComputerRow, isDormant } from './rows.js';
import { bodies } from './statements.js';
import type { Tables } from './tables.js';

type Columns = Pick<Tables['computers'], 'dormant' | 'kept_from' | 'warned_for'>;

export function dormantColumns(row: ComputerRow): Columns {
  const dormant = isDormant(row);
  if (!dormant || row.purpose) return { dormant: Number(dormant), kept_from: null, warned_for: 0 };
  const warned = row.warned?.usedAt === row.usedAt ? row.warned : undefined;
  const keptFrom = warned ? warned.expiresAt - warned.keepMs : row.usedAt;
  return { dormant: 1, kept_from: Math.ceil(keptFrom), warned_for: warned?.keepMs ?? 0 };
}

/** These leave out hidden computers. */
export class DormantRows {
  constructor(private readonly db: Kysely<Tables>) {}

  async countByAgent(): Promise<[AgentRef, number][]> {
    const rows = await this.db
      .selectFrom('computers')
      .select((row) => ['tenant', 'agent_id', row.fn.countAll().as('count')])
      .where('kept_from', 'is not', null)
      .groupBy(['tenant', 'agent_id'])
      .execute();
    return rows.map(({ tenant, agent_id: agentId, count }) => [{ tenant, agentId }, Number(count)]);
  }

  async idAt({ tenant, agentId }: AgentRef, conversationId: string): Promise<string | undefined> {
    const latest = await this.db
      .selectFrom('computers')
      .select(['id', 'dormant'])
      .where('tenant', '=', tenant)
      .where('agent_id', '=', agentId)
      .where('conversation_id', '=', conversationId)
      .where('announced', '=', 1)
      .where('state', '=', 'COMPUTER_STATE_ARCHIVED')
      .orderBy('position', 'desc')
      .limit(1)
      .executeTakeFirst();
    return latest?.dormant ? latest.id : undefined;
  }

  some(agent: AgentRef, limit: number): Promise<ComputerRow[]> {
    return bodies(this.ofAgent(agent, limit));
  }

  /** Those that are next to be warned, those next to expire, and those that were warned for another keeping time. */
  async nextDue(agent: AgentRef, keepingMs: number, limit: number): Promise<ComputerRow[]> {
    // PostgreSQL has no infinite integer.
    const keepMs = Math.min(keepingMs, Number.MAX_SAFE_INTEGER);
    const some = this.ofAgent(agent, limit);
    const queries = [
      some.where('warned_for', '=', 0),
      some.where('warned_for', '=', keepMs),
      some.where('warned_for', '>', 0).where('warned_for', '<', keepMs),
      some.where('warned_for', '>', keepMs),
    ];
    return (await Promise.all(queries.map((query) => bodies<ComputerRow>(query)))).flat();
  }

  private ofAgent(
    { tenant, agentId }: AgentRef,
    limit: number,
  ): SelectQueryBuilder<Tables, 'computers', { body: string }> {
    const query = this.db
      .selectFrom('computers')
      .select('body')
      .where('tenant', '=', tenant)
      .where('agent_id', '=', agentId);
    return query.where('kept_from', 'is not', null).orderBy('warned_for').orderBy('kept_from').limit(limit);
  }
}
