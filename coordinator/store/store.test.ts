import { expect, test } from 'vitest';
import Database from 'better-sqlite3';
import { Kysely, SqliteDialect } from 'kysely';
import { Store } from './store.js';

const inMemory = () => new Kysely({ dialect: new SqliteDialect({ database: new Database(':memory:') }) });
const turn = (id, position) => ({ id, position, agentId: 'a', conversationId: 'c', state: 'TURN_STATE_BUSY' });
const event = (id) => ({ id, subjectId: 'c1', type: 'turn.began', body: '{}', madeAt: 0 });

test('a change and its event commit together or not at all', async () => {
  const store = await Store.open(inMemory());
  await store.commit({ turns: [turn('first', 1)], events: [event('kept')] });
  await expect(store.commit({ turns: [turn('clash', 1)], events: [event('lost')] })).rejects.toThrow('UNIQUE');
  await store.commit({ turns: [turn('second', 5)], events: [event('later')] });
  expect((await store.outbox(10)).map(({ id }) => id)).toEqual(['kept', 'later']);
  expect((await store.load()).openTurns.map(({ id }) => id)).toEqual(['first', 'second']);
});

test('thousands of changes at once keep their order', async () => {
  const store = await Store.open(inMemory());
  const ids = Array.from({ length: 7000 }, (_, at) => `t${at}`);
  await Promise.all(ids.map((id) => store.commit({ turns: [turn(id, store.nextPosition())], events: [event(id)] })));
  expect((await store.outbox(7000)).map(({ id }) => id)).toEqual(ids);
});

test('a database opens again as the same installation, unless a newer version wrote it', async () => {
  const db = inMemory();
  const first = await Store.open(db);
  await first.commit({ turns: [turn('t', 41)], events: [] });
  const again = await Store.open(db);
  expect([again.installationId, again.nextPosition()]).toEqual([first.installationId, 42]);
  await db.insertInto('migrations').values({ number: 999 }).execute();
  await expect(Store.open(db)).rejects.toThrow('A newer Casulo');
});
