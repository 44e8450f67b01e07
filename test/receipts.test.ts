import { existsSync, readFileSync } from 'node:fs';
import { Cause, ComputerState } from 'casulo';
import { expect, test } from 'vitest';
import { storedEvents } from './harness/traces.js';
import { MIB, ms, useCluster } from './harness/use-cluster.js';
import { collect, refusal, until } from './harness/wait.js';

let cluster;
useCluster({}, (started) => (cluster = started));

const burn = (seconds) => `python3 -c 'import time\nwhile time.process_time() < ${seconds}: pass'`;
const total = (items, field) => items.reduce((sum, item) => sum + item[field], 0);
const hibernate = ({ api }, { computerId }) => api.computers.hibernateComputer({ computerId });
const sums = async ({ api }, request) => (await collect(api.usage.sumUsage(request))).flatMap((each) => each.sums);
const RUNNING = ['turn', 'outside'].flatMap((when) => ['', 'Cpu', 'Gb'].map((what) => `${when}${what}Seconds`));

function expectBetween(value, least, most) {
  expect(value).toBeGreaterThanOrEqual(least);
  expect(value).toBeLessThanOrEqual(most);
}

function expectSame(these, those) {
  for (const field of ['turns', ...RUNNING]) expect(total(these, field), field).toBeCloseTo(total(those, field), 2);
}

/** Returns what reads the kernel's own count of the computer's CPU seconds. */
async function cpuCounterOf({ computerId }) {
  const { Id, State } = await (await cluster.container(computerId)).inspect();
  const lines = readFileSync(`/proc/${State.Pid}/cgroup`, 'utf8');
  const pathOf = (controller) => new RegExp(`^\\d+:${controller}:(.*${Id}[^/\\n]*)`, 'm').exec(lines)[1];
  const read = (path) => readFileSync(`/sys/fs/cgroup${path}`, 'utf8');
  return existsSync('/sys/fs/cgroup/cpuacct')
    ? () => read(`/cpuacct${pathOf('[^:]*cpuacct[^:]*')}/cpuacct.usage`) / 1e9
    : () => /usage_usec (\d+)/.exec(read(`${pathOf('')}/cpu.stat`))[1] / 1e6;
}

test("a receipt has the caller, the kernel's count of CPU, the peak memory and how the commands ended", async () => {
  const tenant = await cluster.tenant();
  const { casulo, api } = tenant;
  const earlier = await casulo.turn('chat', (turn) => turn);
  const cpu = await cpuCounterOf(earlier);
  await casulo.computer(earlier.computerId).exec(burn(0.3));

  const beforeBegin = cpu();
  const turn = await casulo.beginTurn('chat');
  const afterBegin = cpu();
  await turn.exec(burn(0.5));
  await turn.exec('exit 3', { processId: 'once' });
  await collect(
    api.processes.exec({ computerId: turn.computerId, turnId: turn.id, command: 'exit 3', processId: 'once' }),
  );
  await turn.exec(`python3 -c "b'x' * (900 << 20)"`);
  await turn.exec('sleep 600', { timeoutMs: 100 });
  (await turn.spawn('sleep 600', { background: true })).detach();
  expect((await api.turns.getTurn({ turnId: turn.id })).turn.receipt).toBeUndefined();
  const beforeEnd = cpu();
  const { receipt } = await turn.end();
  expectBetween(receipt.cpuSeconds, beforeEnd - afterBegin - 0.01, cpu() - beforeBegin + 0.01);
  expectBetween(receipt.peakMemoryBytes, 400 * MIB, 520 * MIB);
  expect(receipt).toMatchObject({
    caller: tenant.actor,
    waitSeconds: 0,
    commands: 5,
    causes: [{ cause: Cause.EXITED, count: 2 }, { count: 1 }, { count: 1 }],
    sizes: [{ size: '1cpu-512mb', cpuSeconds: receipt.cpuSeconds, gbSeconds: receipt.gbSeconds }],
    changesUrl: `http://${cluster.httpAddress}/console/#/turns/${turn.id}?tenant=${tenant.id}`,
  });
  expect(receipt.causes.map(({ cause }) => cause).sort()).toEqual([Cause.EXITED, Cause.OUT_OF_MEMORY, Cause.TIMED_OUT]);

  await casulo.computer(turn.computerId).exec(burn(0.1));
  expect((await api.turns.getTurn({ turnId: turn.id })).turn.receipt).toEqual(receipt);
  const ended = async () => (await storedEvents(tenant, { types: ['turn.ended'] }))[1];
  expect((await until('the event', ended)).data.turn.receipt).toEqual(receipt);
});

test('a wait is counted apart from work, and each size by itself', async () => {
  const tenant = await cluster.tenant();
  const turn = await tenant.casulo.beginTurn('chat');
  const cpu = await cpuCounterOf(turn);
  await turn.exec(burn(0.2));
  const beforePause = Date.now();
  await turn.pause('approval');
  const [afterPause, cpuAtPause] = [Date.now(), cpu()];
  await tenant.casulo.computer(turn.computerId).exec(burn(0.5));
  const [beforeResume, cpuInWait] = [Date.now(), cpu() - cpuAtPause];
  await turn.resume();
  const afterResume = Date.now();
  await tenant.api.computers.resizeComputer({ computerId: turn.computerId, size: '1cpu-2gb' });
  await turn.exec(burn(0.3));
  const { receipt, beginTime, endTime } = await turn.end();

  expectBetween(receipt.waitSeconds * 1000, beforeResume - afterPause - 1, afterResume - beforePause + 1);
  expect(receipt.workSeconds + receipt.waitSeconds).toBeCloseTo(ms(beginTime, endTime) / 1000, 2);
  expectBetween(receipt.cpuSeconds, 0.5, cpu() - cpuInWait + 0.01);
  const [small, large] = receipt.sizes;
  expect(receipt.sizes.map(({ size }) => size)).toEqual(['1cpu-512mb', '1cpu-2gb']);
  expectBetween(small.cpuSeconds, 0.2, receipt.cpuSeconds - 0.3);
  expect(small.gbSeconds).toBeCloseTo(small.seconds / 2, 2);
  expect(large.gbSeconds).toBeCloseTo(large.seconds * 2, 2);
  expect(receipt.gbSeconds).toBeCloseTo(small.gbSeconds + large.gbSeconds, 2);
  const bySize = await sums(tenant, { groupBy: ['size'] });
  for (const { size, gbSeconds } of receipt.sizes)
    expect(bySize.find(({ group }) => group[0] === size).turnGbSeconds).toBeCloseTo(gbSeconds, 2);
});

test('turns that are busy together on a shared computer pay for it once between them', async () => {
  const tenant = await cluster.tenant();
  await tenant.api.agents.putAgent({ agent: { id: 'default', sharedEnvironment: true } });
  const turns = [await tenant.casulo.beginTurn('one'), await tenant.casulo.beginTurn('two')];
  const cpu = await cpuCounterOf(turns[0]);
  await turns[0].exec(burn(0.6));
  const receipts = [(await turns[0].end()).receipt, (await turns[1].end()).receipt];
  for (const { cpuSeconds } of receipts) expect(cpuSeconds).toBeGreaterThan(0.29);
  expectBetween(total(receipts, 'cpuSeconds'), 0.6, cpu() + 0.01);
  expect(receipts.map(({ commands }) => commands)).toEqual([1, 0]);
});

let billed, receipts, moments;

test("through kill -9 of both daemons, usage is the sum of the receipts, and agrees with the kernel's count", async () => {
  billed = await cluster.tenant();
  const { casulo, api } = billed;
  await api.agents.putAgent({ agent: { id: 'coder', size: '1cpu-1gb' } });
  moments = [];
  const turns = [
    await casulo.beginTurn({ conversationId: 'one', labels: { plan: 'free' } }),
    await casulo.beginTurn({ agentId: 'coder', conversationId: 'two', labels: { plan: 'pro' } }),
  ];
  const counters = await Promise.all(turns.map(cpuCounterOf));
  await turns[0].exec(burn(0.3));
  moments.push(new Date());
  receipts = [(await turns[0].end()).receipt];
  const command = await turns[1].spawn(burn(1));
  await cluster.coordinator.stop('SIGKILL');
  moments.push(new Date());
  await cluster.startCoordinator();
  await cluster.nodes[0].stop('SIGKILL');
  await cluster.startNode();
  await command.wait();
  moments.push(new Date());
  receipts.push((await turns[1].end()).receipt);
  await casulo.computer(turns[0].computerId).exec(burn(0.4));
  await cluster.coordinator.stop('SIGKILL');
  await cluster.startCoordinator();
  for (const turn of turns) await hibernate(billed, turn);

  expect(receipts[1]).toMatchObject({ commands: 1, causes: [{ cause: Cause.EXITED, count: 1 }] });
  expect(receipts[1].cpuSeconds).toBeGreaterThanOrEqual(1);
  const [sum] = await sums(billed);
  expect(sum.turns).toBe(2);
  expect(sum.turnCpuSeconds).toBeCloseTo(total(receipts, 'cpuSeconds'), 2);
  expect(sum.turnGbSeconds).toBeCloseTo(total(receipts, 'gbSeconds'), 2);
  expect(sum.outsideCpuSeconds).toBeGreaterThanOrEqual(0.4);
  const counted = counters[0]() + counters[1]();
  expectBetween(sum.turnCpuSeconds + sum.outsideCpuSeconds, counted * 0.98, counted * 1.02);
  const { computers } = await api.computers.listComputers({});
  expect(computers.map(({ state }) => state)).toEqual([ComputerState.HIBERNATED, ComputerState.HIBERNATED]);
  expect(sum.turnSeconds + sum.outsideSeconds).toBeCloseTo(total(computers, 'runningSeconds'), 1);
});

test('periods and groups add up to the whole', async () => {
  const endTime = new Date();
  const whole = await sums(billed, { endTime });
  const edges = [undefined, ...moments, endTime];
  const periods = await Promise.all(
    edges.slice(1).map((end, at) => sums(billed, { beginTime: edges[at], endTime: end })),
  );
  expect(periods.map((period) => total(period, 'turns'))).toEqual([2, 0, 0, 0]);
  for (const period of periods) expect(total(period, 'turnSeconds')).toBeGreaterThan(0);
  expectSame(periods.flat(), whole);
  expect(whole[0].storedGbHours).toBeGreaterThan(0);
  expect(total(periods.flat(), 'storedGbHours') / whole[0].storedGbHours).toBeCloseTo(1, 2);

  const grouped = await sums(billed, { groupBy: ['agent', 'label:plan'] });
  expectSame(grouped, whole);
  const withTurns = grouped.filter(({ turns }) => turns > 0);
  expect(withTurns.map(({ group }) => group)).toEqual([
    ['coder', 'pro'],
    ['default', 'free'],
  ]);
  for (const filter of [{ agentId: 'coder' }, { labels: { plan: 'pro' } }])
    expect(total(await sums(billed, filter), 'turnCpuSeconds')).toBeCloseTo(receipts[1].cpuSeconds, 2);
  const everyones = await sums(cluster, { allTenants: true, groupBy: ['tenant'] });
  expect(everyones.length).toBeGreaterThan(1);
  expectSame(
    everyones.filter(({ group }) => group[0] === billed.id),
    whole,
  );
  expect(total(await sums(cluster), 'turns')).toBe(0);
});

test.each([
  ['an unknown group', { groupBy: ['colour'] }, 'colour'],
  ['a period that ends before it begins', { beginTime: new Date(2000), endTime: new Date(1000) }, 'end_time'],
])('%s gets a clear error', async (_, request, words) => {
  const { reason, message } = await refusal(sums(cluster, request));
  expect([reason, message]).toEqual(['INVALID_ARGUMENT', expect.stringContaining(words)]);
});

test('usage outlasts the turns and computers that --history-retention deletes', async () => {
  const { api } = billed;
  const groupBy = ['agent', 'size', 'label:plan'];
  const before = await sums(billed, { groupBy });
  for (const { id } of (await api.computers.listComputers({})).computers)
    await api.computers.discardComputer({ computerId: id });
  await cluster.coordinator.stop();
  cluster.settings.historyRetention = '1s';
  await cluster.startCoordinator();
  await until('their rows to go', async () => (await api.computers.listComputers({})).computers.length === 0);
  expect((await api.turns.listTurns({})).turns).toEqual([]);
  await cluster.coordinator.stop('SIGKILL');
  await cluster.startCoordinator();
  const after = await sums(billed, { groupBy });
  expect(after.map(({ group }) => group)).toEqual(before.map(({ group }) => group));
  for (const [at, sum] of before.entries()) expectSame([after[at]], [sum]);
  expect(total(after, 'storedGbHours')).toBeGreaterThanOrEqual(total(before, 'storedGbHours') * 0.99);
});
