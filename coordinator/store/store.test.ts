import fc from 'fast-check';
import { existsSync, mkdtempSync, rmSync, statSync, writeFileSync, readFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { sql } from 'kysely';
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { PASSWORD, Postgres } from '../../test/harness/postgres.js';
import { collect, refusal, until } from '../../test/harness/wait.js';
import { backUp, restore } from './backup.js';
import { keyFileAt } from './key-file.js';
import { leasePostgres } from './postgres.js';
import { migrate } from './schema.js';
import { openSqlite } from './sqlite.js';
import { Store } from './store.js';
import { KEYS, QUARTER_MS } from './tables.js';

const [BUSY, ENDED] = ['TURN_STATE_BUSY', 'TURN_STATE_ENDED'];
const turn = (id, position, rest) => ({
  id,
  position,
  tenant: 'default',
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
const IN = { tenant: 'default' };
const agent = (agentId) => ({ ...IN, agentId });
const keys = () => keyFileAt(undefined, folder);
const open = (db, reader) => Store.open(db, keys(), reader);
const saveAgent = (store, ...revisions) => store.commit({ agent: { ...agent('a'), revisions }, events: [] });
const found = async (store, filter) => ids(await store.computers({ ...IN, limit: 9 }, filter));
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
    const store = await open(await fresh());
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
    expect([ids(computers), [...dormant]]).toEqual([['with a spare'], [[agent('a'), 4]]]);
    expect(ids(await store.dormant.nextDue(agent('a'), 5e9, 1))).toEqual(['older', 'warned', 'outdated']);
    expect(ids(await store.dormant.nextDue(agent('a'), Infinity, 2))).toEqual(['older', 'newer', 'outdated', 'warned']);
    const found = await Promise.all(['older', '', 'with a spare'].map((each) => store.dormant.idAt(agent('a'), each)));
    expect(found).toEqual(['older', undefined, undefined]);
  });

  test('sandboxes are found by id in any tenant, and listed by state and labels in either order', async () => {
    const store = await open(await fresh());
    const [running, paused, labels] = [{ turnId: 't' }, {}, { a: '1' }];
    const rows = Object.entries({
      first: { sandbox: running, labels, env: { A: 'hunter2' } },
      second: { sandbox: paused, labels },
      third: { sandbox: running },
      archived: { sandbox: paused, labels, usedAt: 1, state: 'COMPUTER_STATE_ARCHIVED' },
      foreign: { sandbox: running, labels, tenant: 'acme' },
      namesake: { labels, conversationId: 'of foreign' },
      plain: { labels },
      unannounced: { sandbox: paused, labels, eventSequence: 0 },
      killed: { sandbox: paused, labels, ...discarded('CAUSE_TIMED_OUT') },
    }).map(([id, rest], at) => computer(id, at + 1, { conversationId: `of ${id}`, ...rest }));
    const commit = (row) => store.commit({ computer: row, relabelled: true, events: [] });
    await Promise.all(rows.map(commit));
    const byId = ['first', 'archived', 'foreign', 'plain', 'unannounced', 'killed'];
    expect(await Promise.all(byId.map((id) => store.sandboxes.computerIdOf(`of ${id}`)))).toEqual([
      ...byId.slice(0, 3),
      ...[undefined, undefined, undefined],
    ]);

    const page = (filter) => store.sandboxes.page({ ...IN, labels: {}, oldestFirst: false, limit: 9, ...filter });
    for (const [filter, wanted] of [
      [{}, 'archived third second first'],
      [{ running: true }, 'third first'],
      [{ running: false, oldestFirst: true }, 'second archived'],
      [{ from: 4, limit: 2 }, 'third second'],
      [{ from: 1, limit: 2, oldestFirst: true }, 'second third'],
      [{ labels }, 'archived second first'],
      [{ labels, from: 4, running: false }, 'second'],
      [{ labels, from: 1, oldestFirst: true }, 'second archived'],
      [{ labels, tenant: 'acme' }, 'foreign'],
    ])
      expect(ids(await page(filter)).join(' '), JSON.stringify(filter)).toBe(wanted);
    expect(JSON.stringify(await page({}))).not.toContain('hunter2');
    await commit({ ...rows[0], sandbox: paused });
    await commit({ ...rows[1], ...discarded('CAUSE_REQUESTED') });
    expect(ids(await page({ running: false }))).toEqual(['archived', 'first']);
  });

  test('a sandbox in a restored backup pauses at its timeout, and keeps its variables', async () => {
    const [db, other, path] = [await fresh(), await DATABASES.SQLite(), join(folder, `sandbox on ${name}`)];
    const [sandbox, env] = [{ turnId: 't', endAt: 1, atTimeout: 'SANDBOX_END_DISCARD' }, { A: 'hunter2' }];
    await (await open(db)).commit({ computer: computer('c', 1, { sandbox, env }), events: [] });
    await backUp(db, name === 'PostgreSQL', path);
    await restore(path, other, keys());
    expect(await (await open(other)).computer('c')).toMatchObject({ env, sandbox: { atTimeout: 'SANDBOX_END_PAUSE' } });
  });

  test("a folder's uses are read a page at a time, and sweeps when they are due", async () => {
    const store = await open(await fresh());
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
    expect(await store.erasable.foldersSweptAfter(20)).toEqual(['f']);
    expect(await store.erasable.foldersSweptAfter(9e12)).toEqual([]);
    const condemning = [{ folder: 'i', dueAt: 9e12, condemned: ['i/a', 'i/b'] }];
    await store.commit({ uses: { added: [], dropped: [], sweeps: condemning }, events: [] });
    expect(await store.uses.condemnedSaves()).toEqual(['i/a', 'i/b']);
  });

  test('two tenants have the same ids, and each finds only its own, by any labels', async () => {
    const store = await open(await fresh());
    const labelled = (tenant, at, labels) => turn(`t${at}`, store.nextPosition(), { tenant, labels, version: 1 });
    const labels = [{ a: '1' }, { a: '1', b: '%' }, { b: '%' }, { a: '1', b: '%', c: 'x' }, { a: '2', b: '%' }];
    const turns = ['default', 'acme'].flatMap((tenant) => labels.map((each, at) => labelled(tenant, at, each)));
    await store.commit({ turns, events: [] });
    const page = { tenant: 'acme', labels: { b: '%', a: '1' }, limit: 9 };
    expect(await store.turns(page)).toEqual([turns[8], turns[6]]);
    expect(await store.turns({ ...page, before: turns[8].position, agentId: 'a' })).toEqual([turns[6]]);
    expect([await store.turn('acme', 't0'), await store.turn('other', 't0')]).toEqual([turns[5], undefined]);
    for (const value of ['old', 'new'])
      await store.commit({ computer: computer('c', 99, { labels: { a: value } }), relabelled: true, events: [] });
    const withA = async (a) =>
      ids(await store.computers({ ...IN, labels: { a }, limit: 9 }, { search: 'c', excludeDiscarded: true }));
    expect([await withA('old'), await withA('new'), await withA('1')]).toEqual([[], ['c'], []]);
  });

  test('usage in a period is what its charges had in it, and stays so when folded or made anonymous', async () => {
    const store = await open(await fresh());
    const time = fc.integer({ min: 1.7e12, max: 1.7e12 + 5 * QUARTER_MS });
    const charge = fc.record({
      times: fc.tuple(time, time),
      cpu: fc.nat(1000),
      bytes: fc.nat(2 ** 30),
      chat: fc.nat(2),
    });
    let tenants = 0;
    const holds = fc.asyncProperty(fc.array(charge, { maxLength: 8 }), time, time, async (given, ...ends) => {
      const tenant = `t${tenants++}`;
      const spans = given.map(({ times, ...rest }) => ({
        ...rest,
        from: Math.min(...times),
        to: Math.max(...times) + 1,
      }));
      const charges = spans.flatMap(({ from, to, cpu, bytes, chat }) => {
        const account = { tenant, agentId: 'a', conversationId: `c${chat}`, labels: { chat: `${chat}` } };
        const stored = (at, change) => ({ account, from: at, to: at, size: '', amounts: { stored_change: change } });
        return [
          { account, from, to, size: 's', amounts: { turn_cpu: cpu, turns: 1 } },
          stored(from, bytes),
          ...(chat ? [stored(to, -bytes)] : []),
        ];
      });
      await store.commit({ charges, events: [] });
      const check = async (start, end) => {
        const lines = (await collect(store.usage.lines({ tenant }, start, end))).flat();
        const sum = (rows, part) => rows.reduce((total, row) => total + part(row), 0);
        const overlap = (from, to) => Math.max(0, Math.min(to, end) - Math.max(from, start));
        expect(sum(lines, (line) => line.turn_cpu)).toBeCloseTo(
          sum(spans, ({ from, to, cpu }) => (cpu * overlap(from, to)) / (to - from)),
          6,
        );
        expect(sum(lines, (line) => line.turns)).toBe(spans.filter(({ from }) => from >= start && from < end).length);
        const byteMs = sum(spans, ({ from, to, bytes, chat }) => bytes * overlap(from, chat ? to : Infinity));
        expect(sum(lines, (line) => line.storedByteMs) / 1e9).toBeCloseTo(byteMs / 1e9, 6);
        return lines;
      };
      const period = ends.sort((a, b) => a - b);
      await check(...period);
      const into = { tenant, agentId: 'a', conversationId: '' };
      while (await store.usage.anonymise({ tenant, conversation_id: 'c1' }, into));
      expect((await check(...period)).map(({ labels }) => labels.chat)).not.toContain('1');
      while (await store.usage.fold(2e12));
      await check(...period.map((at) => at - (at % QUARTER_MS)));
    });
    await fc.assert(holds, { numRuns: 25 });
  });

  test('secrets are in no row, and open only with the latest key once it is rotated', async () => {
    const [db, dataDir] = [await fresh(), mkdtempSync(join(folder, 'keys-'))];
    const file = keyFileAt(undefined, dataDir);
    const store = await Store.open(db, file);
    const [secret, credentials] = ['hunter2', { KEY: { value: 'hunter2', hosts: [], header: '' } }];
    await saveAgent(store, { ...IN, revision: 1, agent: { id: 'a', secretEnv: { A: secret }, credentials } });
    await store.commit({
      ...{ computer: computer('c', 1, { credentials }), webhook: { id: 'w', secret }, events: [] },
      environment: { ...agent('a'), secrets: [['A', secret]] },
    });
    await store.secret('authority', () => ({ key: secret }));
    const before = await store.load();
    expect(JSON.stringify(before).match(/hunter2/g)).toHaveLength(5);
    await store.rotateKey(() => event('rotated'));
    for (const table of Object.keys(KEYS))
      expect(JSON.stringify(await db.selectFrom(table).selectAll().execute())).not.toContain(secret);
    const [newer, older] = file.read().values();
    writeFileSync(file.path, older);
    await expect(Store.open(db, file)).rejects.toThrow(`the key ${store.vault.view.id}, which is not in ${file.path}`);
    writeFileSync(file.path, `\ufeff# the new one\r\n\r\n ${newer}\r\n`);
    const again = await Store.open(db, file);
    expect([await again.load(), await again.secret('authority')]).toEqual([before, { key: secret }]);
  });

  test('a change and its event commit together or not at all', async () => {
    const store = await open(await fresh());
    await store.commit({ turns: [turn('first', 1)], events: [event('kept')] });
    await expect(store.commit({ turns: [turn('clash', 1)], events: [event('lost')] })).rejects.toThrow(/unique/i);
    await store.commit({ turns: [turn('second', 5)], events: [event('later')] });
    expect(ids(await store.outbox.oldest(10))).toEqual(['kept', 'later']);
    expect(ids((await store.load()).openTurns).sort()).toEqual(['first', 'second']);
  });

  test('thousands of changes at once keep their order', async () => {
    const store = await open(await fresh());
    const names = Array.from({ length: 7000 }, (_, at) => `t${at}`);
    await Promise.all(
      names.map((id) => store.commit({ turns: [turn(id, store.nextPosition())], events: [event(id)] })),
    );
    expect([ids(await store.outbox.oldest(7000)), await store.outbox.length()]).toEqual([names, 7000]);
  });

  test('the longest and strangest ids are kept, and found again', async () => {
    const store = await open(await fresh());
    const noise = () =>
      Array.from({ length: 250 }, () => String.fromCodePoint(0x20000 + Math.floor(Math.random() * 40_000))).join('');
    const names = { agentId: `'; --${noise()}`, conversationId: `%_\\$1?${noise()}` };
    const row = turn(noise(), 2 ** 40, { ...names, note: '\0' });
    await store.commit({ turns: [row, turn('other', 1)], events: [] });
    expect([await store.turn('default', row.id), await store.turns({ ...IN, ...names, limit: 5 })]).toEqual([
      row,
      [row],
    ]);
    expect(ids(await store.turns({ ...IN, before: 2 ** 40, limit: 5 }))).toEqual(['other']);
  });

  test('only what has ended is pruned, oldest first', async () => {
    const store = await open(await fresh());
    const turns = [
      turn('open', 1),
      ...[30, 10, 20].map((endedAt) => turn(`t${endedAt}`, endedAt, { state: ENDED, endedAt })),
    ];
    await store.commit({ turns, computer: computer('live', 2), events: [event('old', 10), event('new', 30)] });
    await store.commit({ computer: computer('erased', 3, { erasedAt: 10 }), events: [] });
    expect([await store.prune('turns', 25, 1), await store.turn('default', 't10')]).toEqual([1, undefined]);
    for (const table of ['turns', 'computers', 'outbox']) expect(await store.prune(table, 25, 100)).toBe(1);
    expect(
      [
        await store.turns({ ...IN, limit: 9 }),
        await store.computers({ ...IN, limit: 9 }),
        await store.outbox.oldest(9),
      ].map(ids),
    ).toEqual([['t30', 'open'], ['live'], ['new']]);
  });

  test('a search finds any case and encoding, takes no wildcards, and sees who shares a computer', async () => {
    const store = await open(await fresh());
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
    const store = await open(await fresh());
    const sharers = Array.from({ length: 1200 }, (_, at) => turn(`t${at}`, 10 + at, { conversationId: `chat${at}` }));
    const other = turn('other', 3, { agentId: 'b', computerId: 'c2' });
    await store.commit({ turns: [...sharers, other], events: [] });
    await store.commit({ turns: [{ ...other, state: ENDED, endedAt: 5 }], events: [] });
    await store.commit({ computer: computer('c1', 1, discarded('CAUSE_EXPIRED')), events: [] });
    await store.commit({ computer: computer('c2', 2, discarded('CAUSE_NODE_LOST')), events: [] });
    const causes = async () => {
      const visits = await Promise.all(
        sample(sharers).map(({ conversationId }) => store.lastVisit(agent('a'), conversationId)),
      );
      return [...new Set(visits.map((visit) => visit?.cause)), (await store.lastVisit(agent('b'), 'c')).cause];
    };
    expect([await store.prune('turns', 25, 9), await store.prune('computers', 25, 9)]).toEqual([1, 2]);
    expect(await causes()).toEqual(['CAUSE_EXPIRED', 'CAUSE_NODE_LOST']);
    await store.erasable.deleteTurns(agent('a'));
    expect(await causes()).toEqual([undefined, 'CAUSE_NODE_LOST']);
    expect(await store.load()).toMatchObject({ openTurns: [] });
  });

  test.each(Object.keys(DATABASES))(
    'a backup of the second version of the tables opens whole on %s',
    async (target) => {
      const db = await fresh();
      await migrate(db, 2);
      const insert = (table, rows, rest) => {
        const columns = rows.map((row) => ({
          ...{ id: row.id, position: row.position, agent_id: row.agentId, conversation_id: row.conversationId },
          ...{
            state: row.state,
            ended_at: row.endedAt ?? row.erasedAt,
            body: JSON.stringify({ ...row, tenant: undefined }),
            ...rest,
          },
        }));
        return db.insertInto(table).values(columns).execute();
      };
      await db.insertInto('installation').values({ id: 'i' }).execute();
      await db.insertInto('agents').values({ id: 'a', revision: 1, body: '{"agent":{}}' }).execute();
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
      await restore(path, other, keys());

      const store = await open(other);
      expect(await store.computer('shared')).toEqual({ ...shared, lastMemoryKill: { explanation: KILL, at: 3 } });
      expect(await found(store, { onlyMemoryKills: true })).toEqual(['dead', 'shared']);
      expect([await found(store, { search: 'ação' }), await found(store, { search: 'JOÃO 599' })]).toEqual([
        ['dead'],
        ['shared'],
      ]);
      expect(await store.lastVisit(agent('a'), 'João 0')).toMatchObject({ computerId: 'shared', boot: 600 });
      expect(await store.lastVisit(agent('a'), 'old')).toMatchObject({ cause: 'CAUSE_EXPIRED' });
      expect(await store.lastVisit(agent('deleted'), 'c')).toBeUndefined();
    },
  );

  test('a database opens again as the same installation, unless a newer version wrote it', async () => {
    const db = await fresh();
    const first = await open(db);
    await first.commit({ turns: [turn('t', 41)], events: [] });
    await first.secret('key', () => 'first');
    const again = await open(db);
    expect([again.installationId, again.nextPosition(), await again.secret('key', () => 'second')]).toEqual([
      first.installationId,
      42,
      'first',
    ]);
    await db.insertInto('migrations').values({ number: 999 }).execute();
    await expect(open(db)).rejects.toThrow('A newer Casulo');
  });

  test('the first version of the tables opens whole, and its history is pruned in time', async () => {
    const db = await fresh();
    await migrate(db, 1);
    const row = turn('t', 1, { state: ENDED });
    const columns = { id: 't', position: 1, agent_id: 'a', conversation_id: 'c', state: ENDED };
    await db
      .insertInto('turns')
      .values({ ...columns, body: JSON.stringify({ ...row, tenant: undefined }) })
      .execute();
    const store = await open(db);
    expect([await store.prune('turns', Date.now() - 60_000, 9), await store.turn('default', 't')]).toEqual([0, row]);
    expect(await store.prune('turns', Date.now() + 1, 9)).toBe(1);
  });

  test.each(Object.keys(DATABASES))('a backup restores whole on %s, and over nothing', async (target) => {
    const db = await fresh();
    const store = await open(db);
    const turns = Array.from({ length: 1200 }, (_, at) =>
      turn(`t${at}`, store.nextPosition(), { conversationId: `é${at}` }),
    );
    await store.commit({ turns, computer: computer('c', 5000), node: { id: 'n' }, events: [event('e', 7)] });
    await saveAgent(store, ...[1, 2].map((revision) => ({ revision, agent: { id: 'a', secretEnv: { A: 'b' } } })));
    const charges = [{ account: turns[0], from: 5, to: 5, size: '', amounts: { stored_change: 9 } }];
    await store.commit({ token: { id: 'k' }, tenant: { id: 'acme' }, charges, events: [] });
    await store.secret('key', () => 'shared');
    const [path, other] = [newPath(), await DATABASES[target]()];
    await backUp(db, name === 'PostgreSQL', path);
    expect(statSync(path).mode & 0o777).toBe(0o600);
    await expect(restore(path, other, keyFileAt(undefined, join(folder, 'elsewhere')))).rejects.toThrow(
      store.vault.view.id,
    );
    expect(await restore(path, other, keys())).toEqual({
      installationId: store.installationId,
      keyId: store.vault.view.id,
    });

    const restored = await open(other);
    const all = async (each) => [
      await each.load(),
      await each.outbox.oldest(9),
      await each.secret('key', () => 'new'),
      await Promise.all(sample(turns).map(({ conversationId }) => each.lastVisit(agent('a'), conversationId))),
    ];
    expect(await all(restored)).toEqual(await all(store));
    await expect(restore(path, other, keys())).rejects.toThrow('holds an installation already');
    await expect(backUp(db, false, path)).rejects.toThrow('exists already');
  });
});

test('a file that is no backup is refused', async () => {
  const [text, missing] = [newPath(), newPath()];
  writeFileSync(text, 'these are my notes, and they are long enough for a header');
  await expect(restore(text, await DATABASES.SQLite(), keys())).rejects.toThrow('not a database');
  await expect(restore(missing, await DATABASES.SQLite(), keys())).rejects.toThrow('no such file');
  expect(existsSync(missing)).toBe(false);
});

describe("PostgreSQL's lease", () => {
  test('has one holder for each database, and passes on when given up', async () => {
    const url = await postgres.newDatabase();
    const won = (await Promise.all([1, 2, 3, 4].map(() => lease(url)))).filter(Boolean);
    expect(won).toHaveLength(1);
    expect(await lease(await postgres.newDatabase())).toBeDefined();
    await open(won[0].db);
    await won[0].db.destroy();
    await until('the next holder', () => lease(url));
  });

  test('is taken from a silent holder, which can then write nothing, not even the rest of its transaction', async () => {
    const url = await postgres.newDatabase();
    // With this takeover time it beats too rarely for the other, as if frozen.
    const first = await lease(url, 600_000);
    const store = await open(first.db);
    let second;
    const cutShort = first.db.transaction().execute(async (db) => {
      await db.insertInto('nodes').values({ id: 'half', body: '{}' }).execute();
      second = await until('the takeover', () => lease(url, 1000));
    });
    expect((await refusal(cutShort)).reason).toBe('UNAVAILABLE');
    expect((await refusal(store.commit({ turns: [turn('late', 1)], events: [] }))).reason).toBe('UNAVAILABLE');
    expect(first.lost.aborted).toBe(true);
    expect(await (await open(second.db)).load()).toMatchObject({ nodes: [], openTurns: [] });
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
    const store = await open(held.db, held.reader);
    await expect(held.reader.deleteFrom('turns').execute()).rejects.toThrow('read-only');
    const stuck = [1, 2].map(() => refusal(sql`SELECT pg_sleep(600) AS stuck`.execute(held.reader)));
    const sleepers = `FROM pg_stat_activity WHERE wait_event = 'PgSleep'`;
    await until('both to run', async () => (await postgres.ask(`SELECT 1 ${sleepers}`)).length === 2);
    const listed = store.turns({ ...IN, limit: 9 });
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
