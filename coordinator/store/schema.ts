// The tables, in SQL that SQLite and PostgreSQL both accept.
import type { Kysely } from 'kysely';
import { SetupError } from '../../shared/errors.js';
import { conversationsAndSearch } from './conversations-migration.js';
import type { Tables } from './tables.js';
import { tenants } from './tenants-migration.js';

/** Numbered by position. A released one never changes. */
const MIGRATIONS: ((db: Kysely<Tables>) => Promise<void>)[] = [
  async function firstTables({ schema }) {
    await schema
      .createTable('installation')
      .addColumn('id', 'text', (column) => column.primaryKey())
      .execute();
    await schema
      .createTable('agents')
      .addColumn('id', 'text', (column) => column.notNull())
      .addColumn('revision', 'integer', (column) => column.notNull())
      .addColumn('body', 'text', (column) => column.notNull())
      .addPrimaryKeyConstraint('agents_key', ['id', 'revision'])
      .execute();
    for (const table of ['computers', 'turns']) {
      let creation = schema
        .createTable(table)
        .addColumn('id', 'text', (column) => column.primaryKey())
        .addColumn('position', 'bigint', (column) => column.notNull().unique())
        .addColumn('agent_id', 'text', (column) => column.notNull())
        .addColumn('conversation_id', 'text', (column) => column.notNull())
        .addColumn('state', 'text', (column) => column.notNull())
        .addColumn('body', 'text', (column) => column.notNull());
      for (const flag of table === 'computers' ? ['announced', 'erased'] : []) {
        creation = creation.addColumn(flag, 'integer', (column) => column.notNull());
      }
      await creation.execute();
      await schema.createIndex(`${table}_by_agent`).on(table).columns(['agent_id', 'position']).execute();
      await schema
        .createIndex(`${table}_by_conversation`)
        .on(table)
        .columns(['agent_id', 'conversation_id', 'position'])
        .execute();
    }
    await schema.createIndex('computers_by_erased').on('computers').columns(['erased', 'position']).execute();
    await schema.createIndex('turns_by_state').on('turns').column('state').execute();
    await schema
      .createTable('nodes')
      .addColumn('id', 'text', (column) => column.primaryKey())
      .addColumn('body', 'text', (column) => column.notNull())
      .execute();
    await schema
      .createTable('outbox')
      .addColumn('position', 'bigint', (column) => column.primaryKey())
      .addColumn('id', 'text', (column) => column.notNull())
      .addColumn('subject_id', 'text', (column) => column.notNull())
      .addColumn('type', 'text', (column) => column.notNull())
      .addColumn('body', 'text', (column) => column.notNull())
      .execute();
  },

  async function credentialsAndRetention(db) {
    for (const table of ['tokens', 'secrets']) {
      await db.schema
        .createTable(table)
        .addColumn('id', 'text', (column) => column.primaryKey())
        .addColumn('body', 'text', (column) => column.notNull())
        .execute();
    }
    for (const [table, column] of [
      ['computers', 'ended_at'],
      ['turns', 'ended_at'],
      ['outbox', 'made_at'],
    ] as const) {
      await db.schema.alterTable(table).addColumn(column, 'bigint').execute();
      await db.schema.createIndex(`${table}_by_age`).on(table).column(column).execute();
    }
    // What is there already is kept for a full term from now.
    const now = Date.now();
    await db.updateTable('computers').set({ ended_at: now }).where('erased', '=', 1).execute();
    await db.updateTable('turns').set({ ended_at: now }).where('state', '=', 'TURN_STATE_ENDED').execute();
    await db.updateTable('outbox').set({ made_at: now }).execute();
  },

  conversationsAndSearch,

  async function checkpointsAndEnvironments({ schema }) {
    let creation = schema
      .createTable('checkpoints')
      .addColumn('id', 'text', (column) => column.primaryKey())
      .addColumn('position', 'bigint', (column) => column.notNull().unique())
      .addColumn('ended_at', 'bigint');
    for (const name of ['name', 'agent_id', 'conversation_id', 'state', 'body'])
      creation = creation.addColumn(name, 'text', (column) => column.notNull());
    await creation.execute();
    for (const [index, columns] of Object.entries({
      name: ['name', 'position'],
      conversation: ['agent_id', 'conversation_id', 'position'],
      age: ['ended_at'],
    }))
      await schema.createIndex(`checkpoints_by_${index}`).on('checkpoints').columns(columns).execute();
    await schema
      .createTable('environments')
      .addColumn('id', 'text', (column) => column.primaryKey())
      .addColumn('body', 'text', (column) => column.notNull())
      .execute();
  },

  async function objectStore({ schema }) {
    for (const [name, type] of [
      ['dormant', 'integer'],
      ['warned_for', 'bigint'],
    ] as const)
      await schema
        .alterTable('computers')
        .addColumn(name, type, (column) => column.notNull().defaultTo(0))
        .execute();
    await schema.alterTable('computers').addColumn('kept_from', 'bigint').execute();
    await schema.createIndex('computers_by_dormant').on('computers').columns(['erased', 'dormant']).execute();
    await schema
      .createIndex('computers_by_expiry')
      .on('computers')
      .columns(['agent_id', 'warned_for', 'kept_from'])
      .where('kept_from', 'is not', null)
      .execute();
    let creation = schema.createTable('uses').addColumn('id', 'text', (column) => column.primaryKey());
    for (const name of ['holder_id', 'folder', 'body'])
      creation = creation.addColumn(name, 'text', (column) => column.notNull());
    await creation.execute();
    await schema.createIndex('uses_by_holder').on('uses').column('holder_id').execute();
    await schema.createIndex('uses_by_folder').on('uses').columns(['folder', 'id']).execute();
    await schema
      .createTable('sweeps')
      .addColumn('position', 'bigint', (column) => column.primaryKey())
      .addColumn('due_at', 'bigint', (column) => column.notNull())
      .addColumn('body', 'text', (column) => column.notNull())
      .execute();
    await schema.createIndex('sweeps_by_time').on('sweeps').column('due_at').execute();
  },

  tenants,

  async function sandboxes({ schema }) {
    await schema.alterTable('computers').addColumn('sandbox', 'text').execute();
    for (const [index, columns] of Object.entries({
      id: ['conversation_id'],
      tenant: ['tenant', 'position'],
      state: ['tenant', 'sandbox', 'position'],
    }))
      await schema
        .createIndex(`sandboxes_by_${index}`)
        .on('computers')
        .columns<string>(columns)
        .where('sandbox', 'is not', null)
        .execute();
  },
];

/** All in one transaction. Kysely's own migrator uses none on SQLite, where a crash would leave one half done. */
export async function migrate(db: Kysely<Tables>, upTo = MIGRATIONS.length): Promise<void> {
  await db.transaction().execute(async (transaction) => {
    await transaction.schema
      .createTable('migrations')
      .ifNotExists()
      .addColumn('number', 'integer', (column) => column.primaryKey())
      .execute();
    const { length: done } = await transaction.selectFrom('migrations').select('number').execute();
    if (Math.max(done, upTo) > MIGRATIONS.length)
      throw new SetupError('A newer Casulo wrote this database. Run that version.');
    for (const [index, migration] of MIGRATIONS.slice(done, upTo).entries()) {
      await migration(transaction);
      await transaction
        .insertInto('migrations')
        .values({ number: done + index + 1 })
        .execute();
    }
  });
}
