import { existsSync, mkdtempSync, rmSync, statSync, writeFileSync, readFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { sql } from 'kysely';
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { PASSWORD, Postgres } from '../../test/harness/postgres.js';
import { collect, refusal, until } from '../../test/harness/wait.js';
import { backUp, restore } from './backup.js';
import { leasePostgres } from './postgres.js';
import { migrate } from './schema.js';
import { openSqlite } from './sqlite.js';
import { Store } from './store.js';

const [BUSY, ENDED] = ['TURN_STATE_BUSY', 'TURN_STATE_ENDED'];
const turn = (id, position, rest) => ({
  id,
  position,
  agentId: 'a',
  conversationId: 'c',
  computerId: 'c1',
  boot: 1,
  state: BUSY,
  ...rest,
});
const computer = (id, position, rest) => ({
  ...turn(id, position),
  state: 'COMPUTER_STATE_RUNNING',
  eventSequence: 1,
  ...rest,
});
const event = (id, madeAt = 0) => ({ id, subjectId: 'c1', type: 'turn.began', body: '{}', madeAt });
const discarded = (cause) => ({ state: 'COMPUTER_STATE_DISCARDED', explanation: { cause }, erasedAt: 10 });
const KILL = { cause: 'CAUSE_OUT_OF_MEMORY', memoryKill: { size: '1cpu-512mb' } };
const found = async (store, filter) => ids(await store.computers({ limit: 9 }, filter));
const sample = (rows) => rows.filter((_, at) => at % 25 === 24);
const ids = (rows) => rows.map(({ id }) => id);

let postgres, folder;
let files = 0;
const opened = [];
const newPath = () => join(folder, `${++files}.db`);
const kept = (db) => (opened.push(db), db);
const lease = async (url, takeoverMs = 5000) => {
  const won = await leasePostgres(url, takeoverMs);
  if (won) kept(won.db);
  return won;
};
const DATABASES = {
  SQLite: async () => kept(openSqlite(newPath())),
  PostgreSQL: async () => (await lease(await postgres.newDatabase())).db,
};
beforeAll(async () => {
  folder = mkdtempSync(join(tmpdir(), 'casulo-test-'));
  postgres = await Postgres.start();
});
afterEach(() => Promise.all(opened.splice(0).map((db) => db.destroy())));
afterAll(async () => {
  await postgres?.stop();
  rmSync(folder, { recursive: true });
});

describe.each(Object.entries(DATABASES))('on %s', (name, fresh) => {
  test('dormant computers are counted and not loaded, and are found by home and by when they are due', async () => {
    const store = await Store.open(await fresh());
    const archived = (id, position, rest) =>
      computer(id, position, { state: 'COMPUTER_STATE_ARCHIVED', conversationId: id, usedAt: 10 - position, ...rest });
    const warned = (keepMs) => ({ usedAt: 1, warned: { usedAt: 1, keepMs, expiresAt: 9e12 } });
    const rows = [
      ...[
        archived('newer', 1),
        archived('older', 2),
        archived('warned', 3, warned(5e9)),
        archived('outdated', 4, warned(7)),
      ],
      archived('holder', 5, { purpose: 'checkpoints', conversationId: '', eventSequence: 0 }),
      archived('with a spare', 6, { spares: [{}] }),
    ];
    await Promise.all(rows.map((row) => store.commit({ computer: row, events: [] })));
    const { computers, dormant } = await store.load();
    expect([ids(computers), [...dormant]]).toEqual([['with a spare'], [['a', 4]]]);
    expect(ids(await store.dormant.nextDue('a', 5e9, 1))).toEqual(['older', 'warned', 'outdated']);
    expect(ids(await store.dormant.nextDue('a', Infinity, 2))).toEqual(['older', 'newer', 'outdated', 'warned']);
    const found = await Promise.all(['older', '', 'with a spare'].map((each) => store.dormant.idAt('a', each)));
    expect(found).toEqual(['older', undefined, undefined]);
  });

  test("a folder's uses are read a page at a time, and sweeps when they are due", async () => {
    const store = await Store.open(await fresh());
    const added = ['c1', 'c2', 'C3', 'c4', 'c5'].map((holderId) => ({
      holderId,
      name: 'n',
      folder: 'f',
      objects: ['n.0'],
    }));
    const sweeps = [9e12, 5].map((dueAt) => ({ folder: 'f', dueAt }));
    await store.commit({ uses: { added, dropped: [], sweeps }, events: [] });
    await store.commit({ uses: { added: [], dropped: [added[0]], sweeps: [] }, events: [] });
    const holders = (await collect(store.uses.in('f', 2))).map(({ holderId }) => holderId);
    expect(holders.sort()).toEqual(['C3', 'c2', 'c4', 'c5']);
    const due = await store.uses.dueSweeps(10);
    expect(due).toMatchObject([sweeps[1]]);
    await store.uses.deleteSweeps(due);
    expect(await store.uses.dueSweeps(9e12)).toMatchObject([sweeps[0]]);
  });

  test('a change and its event commit together or not at all', async () => {
    const store = await Store.open(await fresh());
    await store.commit({ turns: [turn('first', 1)], events: [event('kept')] });
    await expect(store.commit({ turns: [turn('clash', 1)], events: [event('lost')] })).rejects.toThrow(/unique/i);
    await store.commit({ turns: [turn('second', 5)], events: [event('later')] });
    expect(ids(await store.outbox(10))).toEqual(['kept', 'later']);
    expect(ids((await store.load()).openTurns).sort()).toEqual(['first', 'second']);
  });

  test('thousands of changes at once keep their order', async () => {
    const store = await Store.open(await fresh());
    const names = Array.from({ length: 7000 }, (_, at) => `t${at}`);
    await Promise.all(
      names.map((id) => store.commit({ turns: [turn(id, store.nextPosition())], events: [event(id)] })),
    );
    expect([ids(await store.outbox(7000)), await store.outboxLength()]).toEqual([names, 7000]);
  });

  test('the longest and strangest ids are kept, and found again', async () => {
    const store = await Store.open(await fresh());
    const noise = () =>
      Array.from({ length: 250 }, () => String.fromCodePoint(0x20000 + Math.floor(Math.random() * 40_000))).join('');
    const names = { agentId: `'; --${noise()}`, conversationId: `%_\\$1?${noise()}` };
    const row = turn(noise(), 2 ** 40, { ...names, note: '\0' });
    await store.commit({ turns: [row, turn('other', 1)], events: [] });
    expect([await store.turn(row.id), await store.turns({ ...names, limit: 5 })]).toEqual([row, [row]]);
    expect(ids(await store.turns({ before: 2 ** 40, limit: 5 }))).toEqual(['other']);
  });

  test('only what has ended is pruned, oldest first', async () => {
    const store = await Store.open(await fresh());
    const turns = [
      turn('open', 1),
      ...[30, 10, 20].map((endedAt) => turn(`t${endedAt}`, endedAt, { state: ENDED, endedAt })),
    ];
    await store.commit({ turns, computer: computer('live', 2), events: [event('old', 10), event('new', 30)] });
    await store.commit({ computer: computer('erased', 3, { erasedAt: 10 }), events: [] });
    expect([await store.prune('turns', 25, 1), await store.turn('t10')]).toEqual([1, undefined]);
    for (const table of ['turns', 'computers', 'outbox']) expect(await store.prune(table, 25, 100)).toBe(1);
    expect(
      [await store.turns({ limit: 9 }), await store.computers({ limit: 9 }), await store.outbox(9)].map(ids),
    ).toEqual([['t30', 'open'], ['live'], ['new']]);
  });

  test('a search finds any case and encoding, takes no wildcards, and sees who shares a computer', async () => {
    const store = await Store.open(await fresh());
    const homes = { own: 'Relatório de AÇÃO', decomposed: 'ação'.normalize('NFD'), odd: '100%_!', shared: '' };
    for (const [id, conversationId] of Object.entries(homes))
      await store.commit({ computer: computer(id, store.nextPosition(), { conversationId }), events: [] });
    await store.commit({ turns: [turn('t', 9, { computerId: 'shared', conversationId: 'João' })], events: [] });
    const searches = ['ação', 'AÇÃO'.normalize('NFD'), 'JOÃO', '%', '％_!', '1_0', 'SHARED'];
    expect(await Promise.all(searches.map((search) => found(store, { search })))).toEqual([
      ...[['decomposed', 'own'], ['decomposed', 'own'], ['shared']],
      ...[['odd'], ['odd'], [], ['shared']],
    ]);
  });

  test('a conversation remembers why its computer went, after that and its turns are pruned, until its agent goes', async () => {
    const store = await Store.open(await fresh());
    await store.saveAgent({ revision: 1, agent: { id: 'a' } }, []);
    const sharers = Array.from({ length: 1200 }, (_, at) => turn(`t${at}`, 10 + at, { conversationId: `chat${at}` }));
    const other = turn('other', 3, { agentId: 'b', computerId: 'c2' });
    await store.commit({ turns: [...sharers, other], events: [] });
    await store.commit({ turns: [{ ...other, state: ENDED, endedAt: 5 }], events: [] });
    await store.commit({ computer: computer('c1', 1, discarded('CAUSE_EXPIRED')), events: [] });
    await store.commit({ computer: computer('c2', 2, discarded('CAUSE_NODE_LOST')), events: [] });
    const causes = async () => {
      const visits = await Promise.all(
        sample(sharers).map(({ conversationId }) => store.lastVisit('a', conversationId)),
      );
      return [...new Set(visits.map((visit) => visit?.cause)), (await store.lastVisit('b', 'c')).cause];
    };
    expect([await store.prune('turns', 25, 9), await store.prune('computers', 25, 9)]).toEqual([1, 2]);
    expect(await causes()).toEqual(['CAUSE_EXPIRED', 'CAUSE_NODE_LOST']);
    await store.deleteAgent('a');
    expect(await causes()).toEqual([undefined, 'CAUSE_NODE_LOST']);
    expect(await store.load()).toMatchObject({ agents: [], openTurns: [] });
  });

  test.each(Object.keys(DATABASES))(
    'a backup of the second version of the tables opens whole on %s',
    async (target) => {
      const db = await fresh();
      await migrate(db, 2);
      const insert = (table, rows, rest) => {
        const columns = rows.map((row) => ({
          ...{ id: row.id, position: row.position, agent_id: row.agentId, conversation_id: row.conversationId },
          ...{ state: row.state, ended_at: row.endedAt ?? row.erasedAt, body: JSON.stringify(row), ...rest },
        }));
        return db.insertInto(table).values(columns).execute();
      };
      await db.insertInto('installation').values({ id: 'i' }).execute();
      await db.insertInto('agents').values({ id: 'a', revision: 1, body: '{}' }).execute();
      const shared = computer('shared', 1, { conversationId: '' });
      const old = { hadTurn: true, ...discarded('CAUSE_EXPIRED') };
      const computers = [
        shared,
        computer('dead', 2, { conversationId: 'AÇÃO', stopExplanation: KILL, usedAt: 7 }),
        computer('turnless', 3, { conversationId: 'old', ...old }),
        computer('agentless', 4, { agentId: 'deleted', ...old }),
      ];
      await insert('computers', computers, { announced: 1, erased: 0 });
      const turns = Array.from({ length: 1200 }, (_, at) =>
        turn(`t${at}`, 10 + at, { conversationId: `João ${at % 600}`, computerId: 'shared', boot: at, endedAt: at }),
      );
      turns[3].lastMemoryKill = KILL;
      await insert('turns', turns);
      const [path, other] = [newPath(), await DATABASES[target]()];
      await backUp(db, name === 'PostgreSQL', path);
      await restore(path, other);

      const store = await Store.open(other);
      expect(await store.computer('shared')).toEqual({ ...shared, lastMemoryKill: { explanation: KILL, at: 3 } });
      expect(await found(store, { onlyMemoryKills: true })).toEqual(['dead', 'shared']);
      expect([await found(store, { search: 'ação' }), await found(store, { search: 'JOÃO 599' })]).toEqual([
        ['dead'],
        ['shared'],
      ]);
      expect(await store.lastVisit('a', 'João 0')).toMatchObject({ computerId: 'shared', boot: 600 });
      expect(await store.lastVisit('a', 'old')).toMatchObject({ cause: 'CAUSE_EXPIRED' });
      expect(await store.lastVisit('deleted', 'c')).toBeUndefined();
    },
  );

  test('a database opens again as the same installation, unless a newer version wrote it', async () => {
    const db = await fresh();
    const first = await Store.open(db);
    await first.commit({ turns: [turn('t', 41)], events: [] });
    await first.secret('key', () => 'first');
    const again = await Store.open(db);
    expect([again.installationId, again.nextPosition(), await again.secret('key', () => 'second')]).toEqual([
      first.installationId,
      42,
      'first',
    ]);
    await db.insertInto('migrations').values({ number: 999 }).execute();
    await expect(Store.open(db)).rejects.toThrow('A newer Casulo');
  });

  test('the first version of the tables opens whole, and its history is pruned in time', async () => {
    const db = await fresh();
    await migrate(db, 1);
    const row = turn('t', 1, { state: ENDED });
    const columns = { id: 't', position: 1, agent_id: 'a', conversation_id: 'c', state: ENDED };
    await db
      .insertInto('turns')
      .values({ ...columns, body: JSON.stringify(row) })
      .execute();
    const store = await Store.open(db);
    expect([await store.prune('turns', Date.now() - 60_000, 9), await store.turn('t')]).toEqual([0, row]);
    expect(await store.prune('turns', Date.now() + 1, 9)).toBe(1);
  });

  test.each(Object.keys(DATABASES))('a backup restores whole on %s, and over nothing', async (target) => {
    const db = await fresh();
    const store = await Store.open(db);
    const turns = Array.from({ length: 1200 }, (_, at) =>
      turn(`t${at}`, store.nextPosition(), { conversationId: `é${at}` }),
    );
    await store.commit({ turns, computer: computer('c', 5000), node: { id: 'n' }, events: [event('e', 7)] });
    await store.saveAgent({ revision: 2, agent: { id: 'a' } }, [{ revision: 1, agent: { id: 'a' } }]);
    await store.saveToken({ id: 'k' });
    await store.secret('key', () => 'shared');
    const [path, other] = [newPath(), await DATABASES[target]()];
    await backUp(db, name === 'PostgreSQL', path);
    expect(statSync(path).mode & 0o777).toBe(0o600);
    expect(await restore(path, other)).toBe(store.installationId);

    const restored = await Store.open(other);
    const all = async (each) => [
      await each.load(),
      await each.outbox(9),
      await each.secret('key', () => 'new'),
      await Promise.all(sample(turns).map(({ conversationId }) => each.lastVisit('a', conversationId))),
    ];
    expect(await all(restored)).toEqual(await all(store));
    await expect(restore(path, other)).rejects.toThrow('holds an installation already');
    await expect(backUp(db, false, path)).rejects.toThrow('exists already');
  });
});

test('a file that is no backup is refused', async () => {
  const [text, missing] = [newPath(), newPath()];
  writeFileSync(text, 'these are my notes, and they are long enough for a header');
  await expect(restore(text, await DATABASES.SQLite())).rejects.toThrow('not a database');
  await expect(restore(missing, await DATABASES.SQLite())).rejects.toThrow('no such file');
  expect(existsSync(missing)).toBe(false);
});

describe("PostgreSQL's lease", () => {
  test('has one holder for each database, and passes on when given up', async () => {
    const url = await postgres.newDatabase();
    const won = (await Promise.all([1, 2, 3, 4].map(() => lease(url)))).filter(Boolean);
    expect(won).toHaveLength(1);
    expect(await lease(await postgres.newDatabase())).toBeDefined();
    await Store.open(won[0].db);
    await won[0].db.destroy();
    await until('the next holder', () => lease(url));
  });

  test('is taken from a silent holder, which can then write nothing, not even the rest of its transaction', async () => {
    const url = await postgres.newDatabase();
    // With this takeover time it beats too rarely for the other, as if frozen.
    const first = await lease(url, 600_000);
    const store = await Store.open(first.db);
    let second;
    const cutShort = first.db.transaction().execute(async (db) => {
      await db.insertInto('nodes').values({ id: 'half', body: '{}' }).execute();
      second = await until('the takeover', () => lease(url, 1000));
    });
    expect((await refusal(cutShort)).reason).toBe('UNAVAILABLE');
    expect((await refusal(store.commit({ turns: [turn('late', 1)], events: [] }))).reason).toBe('UNAVAILABLE');
    expect(first.lost.aborted).toBe(true);
    expect(await (await Store.open(second.db)).load()).toMatchObject({ nodes: [], openTurns: [] });
  });

  test('is given up when the database falls silent, long before a statement would time out', async () => {
    const held = await lease(await postgres.newDatabase(), 500);
    held.startWatchdog();
    const [{ pid }] = (await sql`SELECT pg_backend_pid() AS pid`.execute(held.db)).rows;
    // Frozen within a heartbeat, it would count as a statement that is still running.
    await until('a freeze between two statements', async () => {
      process.kill(pid, 'SIGSTOP');
      await until('the freeze', () => /^State:\tT/m.test(readFileSync(`/proc/${pid}/status`, 'utf8')));
      const idle = sql`SELECT 1 FROM pg_stat_activity WHERE pid = ${pid} AND wait_event_type = 'Client'`;
      return held.lost.aborted || (await idle.execute(held.reader)).rows.length > 0 || !process.kill(pid, 'SIGCONT');
    });
    await until('the loss', () => held.lost.aborted).finally(() => process.kill(pid, 'SIGCONT'));
    expect(held.lost.reason.message).toBe('PostgreSQL is silent');
  });

  test.each([
    ['a queue of statements', 20, 0.15],
    ['one long statement', 1, 3],
  ])('is kept through %s that outlasts the takeover time', async (_, count, seconds) => {
    const url = await postgres.newDatabase();
    const held = await lease(url, 1500);
    held.startWatchdog();
    await Promise.all(Array.from({ length: count }, () => sql`SELECT pg_sleep(${seconds})`.execute(held.db)));
    expect([held.lost.aborted, await lease(url, 1500)]).toEqual([false, undefined]);
  });

  test('has lists read beside it, by sessions that cannot write and whose loss costs one call', async () => {
    const held = await lease(await postgres.newDatabase());
    const store = await Store.open(held.db, held.reader);
    await expect(held.reader.deleteFrom('turns').execute()).rejects.toThrow('read-only');
    const stuck = [1, 2].map(() => refusal(sql`SELECT pg_sleep(600) AS stuck`.execute(held.reader)));
    const sleepers = `FROM pg_stat_activity WHERE wait_event = 'PgSleep'`;
    await until('both to run', async () => (await postgres.ask(`SELECT 1 ${sleepers}`)).length === 2);
    const listed = store.turns({ limit: 9 });
    await store.commit({ turns: [turn('meanwhile', 1)], events: [] });
    await postgres.ask(`SELECT pg_terminate_backend(pid) ${sleepers}`);
    expect((await Promise.all(stuck)).map(({ reason }) => reason)).toEqual(['UNAVAILABLE', 'UNAVAILABLE']);
    expect([ids(await listed), held.lost.aborted]).toEqual([['meanwhile'], false]);
  });

  test('names a wrong password without repeating it', async () => {
    const { message } = await refusal(leasePostgres((await postgres.newDatabase()).replace(PASSWORD, 'hunter2'), 5000));
    expect([message.includes('password authentication failed'), message.includes('hunter2')]).toEqual([true, false]);
  });
});
