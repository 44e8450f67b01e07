// saving.test.ts erases what is in an object store, since it has already paid for a first save.
import { randomBytes } from 'node:crypto';
import { ErasureKind, ErasureStep, Start } from 'casulo';
import { expect, onTestFinished, test } from 'vitest';
import { diskIdsOf } from './harness/disks.js';
import { overSocket, rpcNamed } from './harness/raw-calls.js';
import { LOOPBACK, Receiver } from './harness/receiver.js';
import { sqliteFilesOf, storedMessages, tracesIn } from './harness/traces.js';
import { useCluster } from './harness/use-cluster.js';
import { collect, refusal, until } from './harness/wait.js';

let cluster;
useCluster({}, (started) => (cluster = started));

const newName = (kind) => `${kind}-${randomBytes(6).toString('hex')}`;
const sums = async ({ api }, request) => (await collect(api.usage.sumUsage(request))).flatMap((each) => each.sums);
const turnTotals = async () => {
  const [{ turns, turnCpuSeconds, turnGbSeconds }] = await sums(cluster, { allTenants: true });
  return { turns, turnCpuSeconds: expect.closeTo(turnCpuSeconds, 5), turnGbSeconds: expect.closeTo(turnGbSeconds, 5) };
};
const expectTotals = async (totals) => expect((await sums(cluster, { allTenants: true }))[0]).toMatchObject(totals);

async function done({ casulo }, { erasure: { id } }) {
  let last;
  const options = { onProgress: (erasure) => (last = erasure), signal: AbortSignal.timeout(60_000) };
  return casulo.awaitErasure(id, options).catch((cause) => {
    throw new Error(`the erasure stopped at ${last?.step}: ${last?.problem}`, { cause });
  });
}

/** A conversation whose names are in every kind of row and event. */
async function converse({ casulo, token }, agentId = 'default') {
  const kinds = ['conversationId', 'turnId', 'label', 'checkpoint', 'path', 'processId', 'host', 'group'];
  const names = Object.fromEntries(kinds.map((kind) => [kind, newName(kind.toLowerCase())]));
  const { conversationId, turnId, path, processId } = names;
  const credentials = { KEY: { value: 'a-value-of-its-own', hosts: [`${names.host}.test`] } };
  const options = { labels: { user: names.label }, credentials, checkpointGroup: names.group };
  const { computerId } = await casulo.turn({ agentId, conversationId, turnId, ...options }, async (turn) => {
    await turn.exec(`echo kept >note; touch ${path}`, { processId });
    await turn.checkpoint(names.checkpoint);
    await turn.exposePort(8000);
    return turn;
  });
  const socket = await overSocket(cluster.httpAddress, token);
  await socket.call(rpcNamed('StatFile'), { computerId, path }).finally(socket.close);
  await cluster.event('console.accessed', undefined, ({ data }) => data.computer.id === computerId);
  return { ...names, agentId, computerId, names: Object.values(names) };
}

/** Each of the names that is still in a list of any tenant, a file of either daemon's database, or the stream. */
async function tracesOf(names) {
  const { tenants } = await cluster.api.tenants.listTenants({});
  const lists = tenants.flatMap(({ id }) => {
    const { api } = cluster.connect({ tenant: id });
    return [
      api.agents.listAgents({}),
      api.turns.listTurns({}),
      api.computers.listComputers({}),
      api.checkpoints.listCheckpoints({}),
      api.webhooks.listWebhooks({}),
    ];
  });
  const usage = sums(cluster, { allTenants: true, groupBy: ['tenant', 'agent', 'label:user'] });
  const places = {
    lists: JSON.stringify(await Promise.all([tenants, cluster.api.tokens.listTokens({}), usage, ...lists])),
    events: JSON.stringify(await storedMessages(cluster)),
  };
  return [
    ...Object.entries(places).flatMap(([place, text]) =>
      names.filter((name) => text.includes(name)).map((name) => `${name} in ${place}`),
    ),
    ...tracesIn([cluster.dataDir, cluster.nodeDataDir()].flatMap(sqliteFilesOf), names),
  ];
}

async function expectNoFiles({ computerId }) {
  expect(diskIdsOf(cluster.nodeDataDir())).not.toContain(computerId);
  expect(await cluster.container(computerId)).toBeUndefined();
}

test('a conversation goes with its earlier computers and named checkpoints, and its fork and neighbour stay', async () => {
  const tenant = await cluster.tenant();
  const { casulo, api } = tenant;
  const [doomed, neighbour] = [await converse(tenant), await converse(tenant)];
  const { conversationId } = doomed;
  // A fork's own history keeps the turn id or name that its caller gave.
  await casulo.turn({ conversationId, turnId: 'forked' }, (turn) => turn.checkpoint('forked'));
  await casulo.fork('forked', { conversationId: 'fork' });
  await casulo.fork({ name: 'forked' }, { conversationId: 'fork by name' });
  await casulo.turn('fork', () => {});
  const second = await casulo.turn({ conversationId, clean: true }, (turn) => turn);
  const totals = await turnTotals();
  const found = (await tracesOf([conversationId])).join();
  for (const place of ['lists', 'events', 'coordinator.db']) expect(found).toContain(place);

  const erasure = await done(tenant, await api.erasures.eraseConversation({ conversationId }));
  expect(erasure).toMatchObject({ kind: ErasureKind.CONVERSATION, step: ErasureStep.DONE, endTime: expect.any(Date) });
  expect(await tracesOf(doomed.names)).toEqual([]);
  for (const each of [doomed, second]) await expectNoFiles(each);
  await expectTotals(totals);
  expect((await refusal(api.turns.getTurn({ turnId: doomed.turnId }))).reason).toBe('TURN_NOT_FOUND');
  expect((await api.erasures.getErasure({ erasureId: erasure.id })).erasure).toEqual(erasure);
  await cluster.event('erasure.finished', erasure.id);

  for (const kept of ['fork', 'fork by name', neighbour.conversationId])
    expect(await casulo.turn(kept, (turn) => turn.readFile('note', 'utf8'))).toBe('kept\n');
  expect((await casulo.listCheckpoints()).map(({ name }) => name)).toEqual([neighbour.checkpoint]);
  expect(await tracesOf([neighbour.turnId])).toContain(`${neighbour.turnId} in events`);
  const again = await casulo.turn({ conversationId, turnId: doomed.turnId }, (turn) => turn);
  expect([again.start, again.explanation, again.info.labels]).toEqual([Start.CLEAN, undefined, {}]);
});

test('an agent goes with its environment and conversations, even after it was deleted', async () => {
  const tenant = await cluster.tenant();
  const { api } = tenant;
  const [agentId, script, shared] = ['agent', 'script', 'shared'].map(newName);
  await api.agents.putAgent({ agent: { id: agentId, size: '1cpu-512mb', setup: `echo ${script}` } });
  await api.agents.putAgent({ agent: { id: shared, size: '1cpu-512mb', sharedEnvironment: true } });
  const doomed = await converse(tenant, agentId);
  const open = await tenant.casulo.beginTurn({ agentId: shared, conversationId: newName('conversation') });
  const { conversationId } = open.info;
  const alone = await refusal(api.erasures.eraseConversation({ agentId: shared, conversationId }));
  expect(alone.reason).toBe('SHARED_ENVIRONMENT');

  await api.agents.deleteAgent({ agentId });
  await Promise.all([agentId, shared].map(async (id) => done(tenant, await api.erasures.eraseAgent({ agentId: id }))));
  open.detach();
  expect(await tracesOf([agentId, script, shared, conversationId, open.id, ...doomed.names])).toEqual([]);
  for (const each of [doomed, open]) await expectNoFiles(each);
  expect((await sums(tenant))[0].turns).toBe(2);
  await done(tenant, await api.erasures.eraseAgent({ agentId: 'default' }));
  expect((await api.agents.listAgents({})).agents).toMatchObject([{ id: 'default', size: '' }]);
});

test('an erasure waits for a node and for NATS, says so, and goes on after kill -9', async () => {
  const [tenant, other] = [await cluster.tenant(), await cluster.tenant()];
  const { casulo, api } = tenant;
  const doomed = await converse(tenant);
  const { conversationId } = doomed;
  await Promise.all([cluster.nodes[0].stop('SIGKILL'), cluster.nats.stop('SIGKILL')]);
  const begun = await api.erasures.eraseConversation({ conversationId });
  const erasureId = begun.erasure.id;
  const waitsAt = (wanted, words) =>
    until(`a problem at ${wanted} that names ${words}`, async () => {
      const { step, problem } = (await api.erasures.getErasure({ erasureId })).erasure;
      return step === wanted && problem.includes(words);
    });
  await waitsAt(ErasureStep.FILES, cluster.nodes[0].id);
  const listed = async (client) => (await client.api.erasures.listErasures({})).erasures.map(({ id }) => id);
  expect(await Promise.all([tenant, other, cluster].map(listed))).toEqual([[erasureId], [], [erasureId]]);

  await cluster.coordinator.stop('SIGKILL');
  await cluster.startCoordinator();
  expect((await refusal(casulo.beginTurn(conversationId))).reason).toBe('BEING_ERASED');
  expect((await api.erasures.eraseConversation({ conversationId })).erasure.id).toBe(erasureId);
  await cluster.startNode();
  await waitsAt(ErasureStep.EVENTS, 'NATS');
  await cluster.coordinator.stop('SIGKILL');
  await cluster.startNats();
  await cluster.startCoordinator();
  expect(await done(tenant, begun)).toMatchObject({ step: ErasureStep.DONE, problem: '' });
  expect(await tracesOf(doomed.names)).toEqual([]);
  await expectNoFiles(doomed);
  expect(await listed(cluster)).toEqual([]);
});

test('a tenant goes with all that it has, its totals stay under no name, and its id is free again', async () => {
  const tenant = await cluster.tenant({ id: newName('tenant'), ...LOOPBACK });
  const [agentId, hook] = ['agent', 'hook'].map(newName);
  const receiver = await Receiver.start();
  onTestFinished(() => receiver.stop());
  await tenant.api.webhooks.createWebhook({ webhook: { url: `${receiver.url}/${hook}` } });
  await tenant.api.agents.putAgent({ agent: { id: agentId, size: '1cpu-512mb' } });
  const doomed = await converse(tenant, agentId);
  const fork = await tenant.casulo.fork(doomed.turnId, { conversationId: newName('fork') });
  const earlier = await tenant.api.erasures.eraseConversation({ conversationId: 'earlier' });
  const totals = await turnTotals();

  const begun = await cluster.api.tenants.eraseTenant({ tenantId: tenant.id });
  expect((await refusal(tenant.api.agents.listAgents({}))).reason).toBe('UNAUTHENTICATED');
  await cluster.coordinator.stop('SIGKILL');
  await cluster.startCoordinator();
  expect(await done(cluster, begun)).toMatchObject({ kind: ErasureKind.TENANT, step: ErasureStep.DONE, tenant: '' });
  expect(await done(cluster, earlier)).toMatchObject({ step: ErasureStep.DONE, tenant: '' });
  await cluster.event('erasure.finished', begun.erasure.id);
  expect(await tracesOf([tenant.id, agentId, hook, fork.conversationId, ...doomed.names])).toEqual([]);
  for (const each of [doomed, { computerId: fork.id }]) await expectNoFiles(each);
  await expectTotals(totals);
  expect((await sums(cluster, { allTenants: true, groupBy: ['tenant'] }))[0]).toMatchObject({ group: [''], turns: 1 });

  const heir = await cluster.tenant({ id: tenant.id });
  expect((await refusal(tenant.api.agents.listAgents({}))).reason).toBe('UNAUTHENTICATED');
  expect((await heir.api.computers.listComputers({})).computers).toEqual([]);
  expect((await refusal(heir.api.computers.getComputer({ computerId: fork.id }))).reason).toBe('COMPUTER_NOT_FOUND');
  expect((await sums(heir)).filter(({ turns }) => turns > 0)).toEqual([]);
});
