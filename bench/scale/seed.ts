import { randomBytes } from 'node:crypto';
import { DEFAULT_AGENT } from '../../coordinator/agents/agents.js';
import { explain } from '../../coordinator/explanations/explain.js';
import { readPostgres } from '../../coordinator/store/postgres.js';
import { Store } from '../../coordinator/store/store.js';
import { Cause, ComputerState } from '../../shared/api.js';
import { DEFAULT_SIZE } from '../../shared/sizes.js';
import { DEFAULT_TENANT } from '../../shared/tenants.js';
import { IDLE_PER_NODE } from './load.js';

/** Gives each node its hibernated computers, and puts them in the database of a coordinator that is not running. */
export async function seedIdleComputers(databaseUrl, keyFile, nodes) {
  const db = await readPostgres(databaseUrl);
  try {
    const store = await Store.open(db, keyFile);
    for (const node of nodes) {
      const rows = Array.from({ length: IDLE_PER_NODE }, () => idleRow(node.id, store.nextPosition()));
      for (const { id, size, state, boot, factSequence } of rows)
        node.add(id, size, { state, boot, sequence: factSequence });
      await Promise.all(rows.map((computer) => store.commit({ computer, events: [] })));
    }
  } finally {
    await db.destroy();
  }
}

/** As one turn and an idle timeout leave it. */
export function idleRow(nodeId, position) {
  return {
    id: `c${randomBytes(8).toString('hex')}`,
    position,
    tenant: DEFAULT_TENANT,
    agentId: DEFAULT_AGENT,
    conversationId: `idle-${position}`,
    nodeId,
    size: DEFAULT_SIZE,
    state: ComputerState.HIBERNATED,
    explanation: explain('en', 'hibernated', { cause: Cause.IDLE }),
    boot: 1,
    factSequence: 2,
    eventSequence: 4,
    agentRevision: 1,
    sizeRevision: 1,
    locale: 'en',
    hadTurn: true,
    createdAt: Date.now(),
    usedAt: Date.now(),
    runningSeconds: 0,
    cpuSeconds: 0,
  };
}
