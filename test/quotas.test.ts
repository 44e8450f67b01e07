import { Cause, ComputerState, TurnState } from 'casulo';
import { expect, test } from 'vitest';
import { GIB, MIB, useCluster } from './harness/use-cluster.js';
import { refusal, until } from './harness/wait.js';

// The node admits 1 × (12 min / 2 / 1 min − 1) = 5 busy computers.
const BUSY_PLACES = 5;
let cluster;
useCluster(
  { idleTimeout: '12m', renewalInterval: '1m', nodes: [{ renewalCapacity: 1 }] },
  (started) => (cluster = started),
);

const useOf = async ({ api }) => (await api.usage.getCaller({})).tenant.use;
const setQuotas = ({ id }, quotas) => cluster.api.tenants.putTenant({ tenant: { id, quotas } });
const hibernate = ({ api }, { computerId }) => api.computers.hibernateComputer({ computerId });
const endAll = (turns) => Promise.all(turns.map((turn) => turn.end()));
const times = (count, call) => Array.from({ length: count }, (_, at) => call(at));

async function race(calls) {
  const results = await Promise.allSettled(calls);
  return { won: results.flatMap(({ value }) => value ?? []), lost: results.flatMap(({ reason }) => reason ?? []) };
}

function expectOver(error, ...patterns) {
  expect(error, error.message).toMatchObject({ reason: 'QUOTA_EXCEEDED', retryable: false });
  for (const pattern of patterns) expect(error.message).toMatch(pattern);
}

test('racing turns never pass the quota of busy turns, and one that waits does not count', async () => {
  const tenant = await cluster.tenant({ quotas: { busyTurns: 2 } });
  const { casulo } = tenant;
  const { won, lost } = await race(times(12, (at) => casulo.beginTurn(`chat ${at}`)));
  expect([won.length, (await useOf(tenant)).busyTurns]).toEqual([2, 2]);
  for (const error of lost) expectOver(error, /busy.turns/, /\b2\b/);
  expect((await tenant.api.computers.listComputers({ excludeDiscarded: true })).computers).toHaveLength(2);

  for (const turn of won) await turn.pause('approval');
  const third = await casulo.beginTurn('third');
  const resumes = await race(won.map(({ id }) => casulo.resumeTurn(id)));
  expect(resumes.won).toHaveLength(1);
  expectOver(resumes.lost[0], /busy.turns/);

  await setQuotas(tenant, { busyTurns: 1 });
  const { turns } = await tenant.api.turns.listTurns({});
  expect(turns.map(({ state }) => state).sort()).toEqual([TurnState.BUSY, TurnState.BUSY, TurnState.WAITING]);
  await endAll([third, ...won]);
  expect((await useOf(tenant)).busyTurns).toBe(0);
});

test('turns on a shared computer count one by one', async () => {
  const tenant = await cluster.tenant({ quotas: { busyTurns: 3 } });
  await tenant.api.agents.putAgent({ agent: { id: 'default', sharedEnvironment: true } });
  const { won, lost } = await race(times(20, (at) => tenant.casulo.beginTurn(`chat ${at}`)));
  expect(won).toHaveLength(3);
  for (const error of lost) expectOver(error, /busy.turns/);
  await endAll(won);
});

test('racing starts, wakes and resizes never pass the memory quota, and sleeping computers do not count', async () => {
  const tenant = await cluster.tenant({ quotas: { memoryBytes: GIB } });
  const { casulo, api } = tenant;
  const memory = async () => (await useOf(tenant)).memoryBytes;
  const starts = await race(times(8, (at) => casulo.beginTurn(`chat ${at}`)));
  expect([starts.won.length, await memory()]).toEqual([2, GIB]);
  for (const error of starts.lost) expectOver(error, /memory/, /1 GB/);
  await endAll(starts.won);
  expectOver(await refusal(casulo.beginTurn('third')), /memory/);

  for (const turn of starts.won) await hibernate(tenant, turn);
  expect(await memory()).toBe(0);
  const third = await casulo.beginTurn('third');
  const wakes = await race(starts.won.map(({ computerId }) => casulo.computer(computerId).exec('true')));
  expect([wakes.won.length, await memory()]).toEqual([1, GIB]);
  expectOver(wakes.lost[0], /memory/);

  await setQuotas(tenant, { memoryBytes: 1.5 * GIB });
  const running = async () =>
    (await api.computers.listComputers({})).computers.filter(({ state }) => state === ComputerState.RUNNING);
  const resizes = await race(
    (await running()).map(({ id }) => api.computers.resizeComputer({ computerId: id, size: '1cpu-1gb' })),
  );
  expect([resizes.won.length, await memory()]).toEqual([1, 1.5 * GIB]);
  expectOver(resizes.lost[0], /memory/);

  await setQuotas(tenant, { memoryBytes: 512 * MIB });
  await until('the idle one to hibernate', async () => (await running()).length === 1);
  expect(await running()).toMatchObject([{ id: third.computerId }]);
  expect((await third.end()).explanation.cause).toBe(Cause.COMPLETED);
});

test('a computer that may grow counts at the size that it may grow to, after a restart too', async () => {
  const tenant = await cluster.tenant({ quotas: { memoryBytes: 2 * GIB } });
  await tenant.api.agents.putAgent({ agent: { id: 'growing', size: '1cpu-512mb', maxSize: '1cpu-2gb' } });
  const turn = await tenant.casulo.beginTurn({ agentId: 'growing', conversationId: 'chat' });
  expect(await useOf(tenant)).toMatchObject({ memoryBytes: 2 * GIB, busyTurns: 1 });
  await cluster.coordinator.stop('SIGKILL');
  await cluster.startCoordinator();
  expectOver(await refusal(tenant.casulo.beginTurn('another')), /memory/, /2 GB/);
  expect(await useOf(tenant)).toMatchObject({ memoryBytes: 2 * GIB, busyTurns: 1 });
  await turn.end();

  await hibernate(tenant, turn);
  await tenant.casulo.turn('another', () => {});
  const growing = tenant.casulo.computer(turn.computerId);
  expectOver(await refusal(growing.exec('true')), /memory/);
  expectOver(await refusal(tenant.casulo.beginTurn({ agentId: 'growing', conversationId: 'chat' })), /memory/);
  expect((await useOf(tenant)).memoryBytes).toBe(512 * MIB);
});

test('no computer is started at, or resized to, more than the largest size', async () => {
  const tenant = await cluster.tenant();
  const { casulo, api } = tenant;
  await api.agents.putAgent({ agent: { id: 'large', size: '2cpu-4gb' } });
  await setQuotas(tenant, { maxSize: '1cpu-1gb' });
  const over = async (call) => expectOver(await refusal(call), /1cpu-1gb/, /2cpu-4gb/);
  await over(casulo.beginTurn({ agentId: 'large', conversationId: 'chat' }));
  await over(api.agents.putAgent({ agent: { id: 'new', size: '2cpu-4gb' } }));
  await over(api.agents.putAgent({ agent: { id: 'default', maxSize: '2cpu-4gb' } }));
  for (const id of ['no size given', 'no size given', 'large'])
    expect((await api.agents.putAgent({ agent: { id }, updateMask: ['size'] })).agent.size).toBe('1cpu-1gb');
  const { computerId } = await casulo.turn('chat', (turn) => turn);
  await over(api.computers.resizeComputer({ computerId, size: '2cpu-4gb' }));
  expect((await api.computers.resizeComputer({ computerId, size: '1cpu-1gb' })).computer.size).toBe('1cpu-1gb');
});

test('stored bytes cap a disk, and past them turns and copies are refused until files go', async () => {
  const tenant = await cluster.tenant({ quotas: { storedBytes: 128 * MIB } });
  const { casulo, api } = tenant;
  const full = await casulo.turn('full', async (turn) => {
    expect((await turn.exec('head -c 400M /dev/zero >large')).explanation.cause).toBe(Cause.DISK_FULL);
    await turn.exec('truncate -s 80M large; sync');
    return turn;
  });
  const stored = async () => (await useOf(tenant)).storedBytes;
  await until('its disk to be measured', async () => (await stored()) >= 80 * MIB);

  // Each copy counts in full, so there is room for one.
  await setQuotas(tenant, { storedBytes: 230 * MIB });
  await casulo.turn('small', () => {});
  const { computerId } = full;
  const copies = await race([
    ...times(4, (at) => casulo.fork(full.id, { conversationId: `fork ${at}` })),
    ...times(4, (at) => api.checkpoints.createCheckpoint({ computerId, name: `copy ${at}` })),
  ]);
  expect(copies.won.length).toBe(1);
  const restore = await refusal(casulo.restore({ afterTurn: full.id }, { conversationId: 'small' }));
  for (const error of [...copies.lost, restore]) expectOver(error, /stored/, /230 MB/);
  expect(await stored()).toBeLessThanOrEqual(230 * MIB);

  await setQuotas(tenant, { storedBytes: 64 * MIB });
  expectOver(await refusal(casulo.beginTurn('another')), /stored/, /64 MB/);
  expect((await casulo.computer(computerId).exec('stat -c %s large')).stdout).toBe(`${80 * MIB}\n`);
  for (const { name } of await casulo.listCheckpoints()) await casulo.deleteCheckpoint(name);
  for (const { id } of (await api.computers.listComputers({})).computers)
    await api.computers.discardComputer({ computerId: id });
  await until('its files to count no more', async () => (await stored()) === 0);
  await casulo.turn('another', () => {});
});

test("one tenant's burst leaves busy places for the others", async () => {
  const [greedy, modest] = [await cluster.tenant(), await cluster.tenant()];
  expect((await cluster.node(cluster.nodes[0].id)).busyLimit).toBe(BUSY_PLACES);
  const { won, lost } = await race(times(3 * BUSY_PLACES, (at) => greedy.casulo.beginTurn(`chat ${at}`)));
  expect(won).toHaveLength(BUSY_PLACES - 1);
  expect(new Set(lost.map(({ reason }) => reason))).toEqual(new Set(['NO_CAPACITY']));
  await endAll([...won, await modest.casulo.beginTurn('chat')]);
});
