// Turns a batch of changes into the statements of one transaction.
import type { Kysely } from 'kysely';
import { TurnState } from '../../shared/api.js';
import { saveVisits, type Visit } from './conversations.js';
import { dormantColumns } from './dormant.js';
import { indexLabels, type Labelled } from './labels.js';
import {
  agentKey,
  type AgentRef,
  type AgentRow,
  type CheckpointRow,
  type ComputerRow,
  type EnvironmentRow,
  goneAt,
  type NodeRow,
  type OutgoingEvent,
  type TokenRow,
  type TurnRow,
} from './rows.js';
import { sandboxColumn } from './sandboxes.js';
import { searchTextOf } from './search.js';
import { chunks, upsert } from './statements.js';
import type { CommonColumns, Tables } from './tables.js';
import type { ErasureRow, TenantRow, WebhookRow } from './tenant-rows.js';
import { type Charge, writeCharges } from './usage.js';
import { type UseWrites, writeUses } from './uses.js';
import type { Vault } from './vault.js';

/** One change of state, with its events. It commits whole or not at all. */
export interface Writes {
  computer?: ComputerRow;
  turns?: TurnRow[];
  checkpoints?: CheckpointRow[];
  environment?: EnvironmentRow;
  node?: NodeRow;
  tenant?: TenantRow;
  token?: TokenRow;
  webhook?: WebhookRow;
  erasure?: ErasureRow;
  /** All the revisions that it has from now on. */
  agent?: AgentRef & { revisions: AgentRow[] };
  deleted?: [table: 'environments' | 'tenants' | 'tokens' | 'webhooks', id: string];
  uses?: UseWrites;
  charges?: Charge[];
  /** The computer is new, or its labels have changed. */
  relabelled?: boolean;
  /** Beside those of the turns. */
  visit?: Visit;
  /** As for `setValue`. */
  value?: [id: string, value: unknown];
  events: OutgoingEvent[];
}

const COMPUTER_COLUMNS = [
  ...(['state', 'announced', 'erased', 'memory_killed', 'ended_at', 'body'] as const),
  ...(['dormant', 'kept_from', 'warned_for', 'sandbox'] as const),
];

export async function write(
  db: Kysely<Tables>,
  batch: Writes[],
  vault: Vault,
  nextPosition: () => number,
): Promise<void> {
  const all = <T>(pick: (writes: Writes) => T | T[] | undefined): T[] => batch.flatMap((writes) => pick(writes) ?? []);
  const turns = all(({ turns: rows }) => rows);
  const computers = all(({ computer }) => computer).map((row) => ({
    ...columnsOf(row, goneAt(row), vault.seal('computers', row)),
    announced: Number(row.eventSequence > 0),
    erased: Number(goneAt(row) !== undefined),
    memory_killed: Number(row.lastMemoryKill !== undefined),
    search: searchTextOf(row),
    sandbox: sandboxColumn(row),
    ...dormantColumns(row),
  }));
  await upsert(db, 'computers', computers, COMPUTER_COLUMNS);
  await writeUses(
    db,
    all(({ uses }) => uses),
    nextPosition,
  );
  await upsert(
    db,
    'turns',
    turns.map((row) => columnsOf(row, row.endedAt)),
    ['state', 'ended_at', 'body'],
  );
  await saveVisits(db, [...turns.filter(({ state }) => state === TurnState.BUSY), ...all(({ visit }) => visit)]);
  await indexLabels(db, [
    ...all(({ computer, relabelled }) => (relabelled ? computer : undefined)).map((row): Labelled => [
      'computers',
      row,
    ]),
    ...turns.filter(({ version, labels }) => version === 1 && labels).map((row): Labelled => ['turns', row]),
  ]);
  await writeCharges(
    db,
    all(({ charges }) => charges),
  );

  const checkpoints = all(({ checkpoints: rows }) => rows).map((row) => ({
    ...columnsOf(row, row.gone?.at),
    name: row.name,
  }));
  await upsert(db, 'checkpoints', checkpoints, ['ended_at', 'body']);
  const environments = all(({ environment }) => environment);
  await upsert(
    db,
    'environments',
    environments.map((row) => ({ id: agentKey(row), body: vault.seal('environments', row) })),
    ['body'],
  );
  await upsert(db, 'nodes', all(({ node }) => node).map(whole), ['body']);
  await upsert(db, 'tenants', all(({ tenant }) => tenant).map(whole), ['body']);
  await upsert(db, 'tokens', all(({ token }) => token).map(whole), ['body']);
  const webhooks = all(({ webhook }) => webhook).map((row) => ({ id: row.id, body: vault.seal('webhooks', row) }));
  await upsert(db, 'webhooks', webhooks, ['body']);
  const erasures = all(({ erasure }) => erasure).map((row) => ({ ...whole(row), ended_at: row.endedAt ?? null }));
  await upsert(db, 'erasures', erasures, ['ended_at', 'body']);
  await upsert(
    db,
    'secrets',
    all(({ value }) => value && { id: value[0], body: JSON.stringify(value[1]) }),
    ['body'],
  );

  for (const { tenant, agentId: id, revisions } of all(({ agent }) => agent)) {
    await db.deleteFrom('agents').where('tenant', '=', tenant).where('id', '=', id).execute();
    const rows = revisions.map((row) => ({ tenant, id, revision: row.revision, body: vault.seal('agents', row) }));
    for (const some of chunks(rows)) await db.insertInto('agents').values(some).execute();
  }
  for (const { deleted } of batch) if (deleted) await db.deleteFrom(deleted[0]).where('id', '=', deleted[1]).execute();

  const events = all(({ events: each }) => each).map(({ subjectId, madeAt, tenant = null, ...event }) => ({
    ...{ ...event, tenant, subject_id: subjectId, made_at: madeAt },
    position: nextPosition(),
  }));
  for (const rows of chunks(events)) await db.insertInto('outbox').values(rows).execute();
}

const whole = (row: { id: string }): { id: string; body: string } => ({ id: row.id, body: JSON.stringify(row) });

function columnsOf(
  row: ComputerRow | TurnRow | CheckpointRow,
  endedAt: number | undefined,
  body = JSON.stringify(row),
): CommonColumns {
  const { id, position, tenant, agentId, conversationId } = row;
  return {
    ...{ id, position, tenant, body },
    agent_id: agentId,
    conversation_id: conversationId,
    state: 'state' in row ? row.state : '',
    ended_at: endedAt ?? null,
  };
}
