// The sixth migration: everything gets a tenant, which is "default" for what exists.
import { type Kysely, sql } from 'kysely';
import type { Tables } from './tables.js';

/** So that no statement of a large installation's runs into PostgreSQL's timeout. */
const POSITIONS_AT_ONCE = 50_000;
const OWNED = `'{"tenant":"default",' || substr(body, 2)`;

const NEW_TABLES = `
  create table tenants (id text primary key, body text not null);
  create table webhooks (id text primary key, body text not null);
  create table erasures (id text primary key, ended_at bigint, body text not null);
  create index erasures_by_age on erasures (ended_at);
  create table labels (kind text not null, tenant text not null, name text not null, value text not null,
    position bigint not null, primary key (kind, tenant, name, value, position));
  create index labels_by_position on labels (position);
  create table accounts (id text primary key, tenant text not null, agent_id text not null,
    conversation_id text not null, labels text not null, stored_bytes double precision not null, last_at bigint not null);
  create index accounts_by_tenant on accounts (tenant, id);
  create index accounts_by_conversation on accounts (tenant, agent_id, conversation_id);
  create index accounts_that_store on accounts (tenant, stored_bytes) where stored_bytes > 0;
  create table usage (account_id text not null, at bigint not null, span_ms integer not null, size text not null,
    turns double precision not null, turn_seconds double precision not null, turn_cpu double precision not null,
    outside_seconds double precision not null, outside_cpu double precision not null,
    stored_change double precision not null, stored_lag double precision not null,
    primary key (account_id, at, span_ms, size));
  create index usage_unfolded on usage (at) where span_ms < 900000`;

/** SQLite cannot change a primary key, so those tables are made anew. */
const SMALL_TABLES = `
  create table tenant_agents (tenant text not null, id text not null, revision integer not null, body text not null,
    primary key (tenant, id, revision));
  insert into tenant_agents select 'default', id, revision, ${OWNED} from agents;
  drop table agents;
  alter table tenant_agents rename to agents;

  create table tenant_environments (id text primary key, body text not null);
  insert into tenant_environments select 'default/' || id, ${OWNED} from environments;
  drop table environments;
  alter table tenant_environments rename to environments;

  create table tenant_conversations (tenant text not null, agent_id text not null, conversation_id text not null,
    computer_id text not null, boot integer not null, discard_cause text, search text not null,
    primary key (tenant, agent_id, conversation_id));
  insert into tenant_conversations
    select 'default', agent_id, conversation_id, computer_id, boot, discard_cause, search from conversations;
  drop table conversations;
  alter table tenant_conversations rename to conversations;
  create index conversations_by_computer on conversations (computer_id);

  alter table checkpoints add column tenant text not null default 'default';
  update checkpoints set body = ${OWNED};
  drop index checkpoints_by_name;
  drop index checkpoints_by_conversation;
  create index checkpoints_by_tenant on checkpoints (tenant, position);
  create index checkpoints_by_name on checkpoints (tenant, name, position);
  create index checkpoints_by_conversation on checkpoints (tenant, agent_id, conversation_id, position);

  alter table outbox add column tenant text;
  update tokens set body = ${OWNED} where body like '%"role":"TOKEN_ROLE_CALLER"%';
  update secrets set body = '{"value":' || body || '}'
    where id in ('authority', 'link-key', 'stand-in-key', 'object-store-key')`;

const BEFORE_LARGE_TABLES = `
  create table tenant_turns (tenant text not null, id text not null, position bigint not null unique,
    agent_id text not null, conversation_id text not null, state text not null, ended_at bigint, body text not null,
    primary key (tenant, id));
  alter table computers add column tenant text not null default 'default';
  drop index computers_by_agent;
  drop index computers_by_conversation;
  drop index computers_by_kill;
  drop index computers_by_expiry`;

const AFTER_LARGE_TABLES = `
  drop table turns;
  alter table tenant_turns rename to turns;
  create index turns_by_state on turns (state);
  create index turns_by_age on turns (ended_at);
  create index computers_by_kill on computers (tenant, memory_killed, position);
  create index computers_that_exist on computers (tenant, erased, position);
  create index computers_by_expiry on computers (tenant, agent_id, warned_for, kept_from) where kept_from is not null`;

export async function tenants(db: Kysely<Tables>): Promise<void> {
  const run = async (script: string): Promise<void> => {
    for (const statement of script.split(';')) await sql.raw(statement).execute(db);
  };
  const inRanges = async (table: 'turns' | 'computers', statement: string): Promise<void> => {
    const positions = db.selectFrom(table).select('position').orderBy('position').limit(1);
    for (let from = 0, next; (next = await positions.where('position', '>=', from).executeTakeFirst());) {
      from = Number(next.position) + POSITIONS_AT_ONCE;
      await run(`${statement} where position >= ${Number(next.position)} and position < ${from}`);
    }
  };
  for (const script of [NEW_TABLES, SMALL_TABLES, BEFORE_LARGE_TABLES]) await run(script);
  await inRanges(
    'turns',
    `insert into tenant_turns select 'default', id, position, agent_id, conversation_id, state, ended_at, ${OWNED} from turns`,
  );
  await inRanges('computers', `update computers set body = ${OWNED}`);
  await run(AFTER_LARGE_TABLES);
  for (const table of ['turns', 'computers'])
    await run(`
      create index ${table}_by_tenant on ${table} (tenant, position);
      create index ${table}_by_agent on ${table} (tenant, agent_id, position);
      create index ${table}_by_conversation on ${table} (tenant, agent_id, conversation_id, position)`);
}
