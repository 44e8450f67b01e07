import { TokenRole } from 'casulo';
import { connect } from 'nats';
import { expect, onTestFinished, test } from 'vitest';
import { LIMITS } from '../shared/limits.js';
import { storedEvents } from './harness/traces.js';
import { useCluster } from './harness/use-cluster.js';
import { refusal, until } from './harness/wait.js';

let cluster, api, acme, other;
useCluster({}, async (started) => {
  ({ api } = cluster = started);
  [acme, other] = [await cluster.tenant({ id: 'acme' }), await cluster.tenant({ id: 'other' })];
});

const idsOf = (items) => items.map(({ id }) => id).sort();
const refused = (reason, words = '') => ({ reason, message: expect.stringContaining(words) });

test('the same agent, conversation, turn, checkpoint and request ids are free in two tenants', async () => {
  const same = { agentId: 'support', conversationId: 'chat', turnId: 'message-1' };
  const tenants = [acme, other];
  const turns = await Promise.all(
    tenants.map(async ({ id, casulo }) => {
      await casulo.api.agents.putAgent({ agent: { id: 'support', size: '1cpu-512mb', secretEnv: { WHO: id } } });
      return casulo.beginTurn(same);
    }),
  );
  expect(turns[0].computerId).not.toBe(turns[1].computerId);
  for (const [at, turn] of turns.entries()) {
    await turn.exec('echo -n $WHO >who');
    const request = { computerId: turn.computerId, name: 'good', requestId: 'request-1' };
    await tenants[at].api.checkpoints.createCheckpoint(request);
  }
  await turns[0].end();
  expect((await turns[1].exec('cat who')).stdout).toBe('other');
  await turns[1].end();

  for (const [at, { id, casulo }] of tenants.entries()) {
    const { computerId } = turns[at];
    expect((await casulo.api.turns.getTurn({ turnId: same.turnId })).turn).toMatchObject({ tenant: id, computerId });
    for (const ref of [{ name: 'good' }, { afterTurn: same.turnId }])
      expect(await casulo.readCheckpointFile(ref, 'who', 'utf8')).toBe(id);
    expect((await casulo.api.computers.listComputers({})).computers).toMatchObject([{ id: computerId, tenant: id }]);
  }

  await acme.casulo.undo(same.turnId);
  await acme.casulo.deleteCheckpoint('good');
  await acme.api.agents.deleteAgent({ agentId: 'support' });
  await cluster.coordinator.stop('SIGKILL');
  await cluster.startCoordinator();
  expect(await other.casulo.readCheckpointFile({ name: 'good' }, 'who', 'utf8')).toBe('other');
  const next = await other.casulo.turn({ ...same, turnId: '' }, (turn) => turn.exec('cat who; echo " $WHO"'));
  expect(next.stdout).toBe('other other\n');
  expect(idsOf((await acme.api.agents.listAgents({})).agents)).toEqual(['default']);
});

test('an admin acts in the tenant that it names, and else in "default"', async () => {
  const tenant = await cluster.tenant();
  const admin = cluster.connect({ tenant: tenant.id });
  const { computerId } = await admin.turn('chat', (turn) => turn);
  expect(idsOf((await tenant.api.computers.listComputers({})).computers)).toEqual([computerId]);
  expect((await api.computers.listComputers({})).computers).toEqual([]);
  expect(await refusal(cluster.computer(computerId))).toMatchObject(refused('COMPUTER_NOT_FOUND', tenant.id));
  expect((await admin.api.usage.getCaller({})).tenant.id).toBe(tenant.id);
  expect(await api.usage.getCaller({})).toMatchObject({ token: { role: TokenRole.ADMIN }, tenant: { id: 'default' } });
  expect((await admin.api.tokens.createToken({ name: 'theirs' })).token.tenant).toBe(tenant.id);
  expect((await api.tokens.listTokens({ tenant: tenant.id })).tokens).toHaveLength(2);

  const agentsFor = (options) => cluster.connect(options).api.agents.listAgents({});
  expect((await agentsFor({ token: tenant.token, tenant: tenant.id })).agents).toHaveLength(1);
  expect((await refusal(agentsFor({ token: tenant.token, tenant: 'default' }))).reason).toBe('PERMISSION_DENIED');
  expect(await refusal(agentsFor({ tenant: 'nobody' }))).toMatchObject(refused('TENANT_NOT_FOUND', 'nobody'));
});

test('a change to a tenant keeps what it does not name', async () => {
  const put = async (tenant, updateMask) =>
    (await api.tenants.putTenant({ tenant: { id: 'edited', ...tenant }, updateMask })).tenant;
  await put({ quotas: { busyTurns: 3, maxSize: '1cpu-1gb' }, privateRanges: ['10.1.0.0/16'] });
  expect(await put({ quotas: { busyTurns: 4 } })).toMatchObject({
    quotas: { busyTurns: 4, maxSize: '1cpu-1gb' },
    privateRanges: ['10.1.0.0/16'],
  });
  expect((await put({}, ['quotas.busy_turns'])).quotas).toMatchObject({ busyTurns: 0, maxSize: '1cpu-1gb' });
  const first = await api.tenants.listTenants({ pageSize: 2 });
  const second = await api.tenants.listTenants({ pageSize: 2, pageToken: first.nextPageToken });
  expect([...first.tenants, ...second.tenants].map(({ id }) => id)).toEqual(['acme', 'default', 'edited', 'other']);
});

test('only an admin lets a tenant open private ranges', async () => {
  const tenant = await cluster.tenant();
  const put = ({ api: own }, network) => own.agents.putAgent({ agent: { id: 'reaching', network } });
  const inside = ['10.99.0.10', '10.99.0.0/24'];
  const outside = ['10.0.0.0/8', '10.98.0.1', '192.168.0.0/16', 'fd99::/64'];
  const expectRefused = async (entries) => {
    for (const entry of entries)
      expect(await refusal(put(tenant, [entry])), entry).toMatchObject(refused('PERMISSION_DENIED', tenant.id));
  };
  await expectRefused([...inside, ...outside]);
  await put(tenant, ['internet', '203.0.113.0/24']);
  await put(cluster, outside);

  const opened = { tenant: { id: tenant.id, privateRanges: ['10.99.0.0/16'] } };
  expect((await refusal(tenant.api.tenants.putTenant(opened))).reason).toBe('PERMISSION_DENIED');
  await api.tenants.putTenant(opened);
  expect((await put(tenant, inside)).agent.network).toHaveLength(2);
  await expectRefused(outside);
});

test("a tenant's events have subjects of their own, and those of the default tenant are as before", async () => {
  const nats = await connect({ servers: cluster.natsUrl });
  onTestFinished(() => nats.close());
  const heard = [];
  nats.subscribe('casulo.>', { callback: (_, message) => heard.push([message.subject, message.json().tenant]) });
  await nats.flush();
  const turns = await Promise.all([acme, cluster].map(({ casulo }) => casulo.turn('subjects', (turn) => turn)));
  const began = () => heard.filter(([subject]) => subject.includes('turn.began')).sort();
  await until('both events', () => began().length >= 2);
  expect(began()).toEqual([
    [`casulo.events.turn.began.${turns[1].computerId}`, 'default'],
    [`casulo.tenants.acme.turn.began.${turns[0].computerId}`, 'acme'],
  ]);
});

test('labels stay with a computer, are given to its later turns, filter lists and travel in events', async () => {
  const tenant = await cluster.tenant();
  const { casulo } = tenant;
  const run = (conversationId, labels, turnLabels) =>
    casulo.turn({ conversationId, labels, turnLabels }, (turn) => turn.info);
  const odd = { 'ação %_"': "=1+1, 'a' \\ 🙂" };
  const first = await run('one', { plan: 'pro', user: 'ana', ...odd }, { feature: 'search' });
  const second = await run('one');
  const third = await run('one', { plan: 'free', user: '' });
  const apart = await run('two', { plan: 'pro' });
  await other.casulo.turn({ conversationId: 'one', labels: { plan: 'pro' } }, () => {});
  expect([first, second, third].map(({ labels }) => labels)).toEqual([
    { plan: 'pro', user: 'ana', feature: 'search', ...odd },
    { plan: 'pro', user: 'ana', ...odd },
    { plan: 'free', ...odd },
  ]);

  const turns = async (labels, more) => (await casulo.api.turns.listTurns({ labels, ...more })).turns;
  const computers = async (labels) => idsOf((await casulo.api.computers.listComputers({ labels })).computers);
  expect((await turns({ plan: 'pro' })).map(({ id }) => id)).toEqual([apart.id, second.id, first.id]);
  expect(idsOf(await turns({ plan: 'pro', user: 'ana' }))).toEqual(idsOf([first, second]));
  expect(idsOf(await turns({ feature: 'search', ...odd }))).toEqual([first.id]);
  expect(idsOf(await turns({ plan: 'pro' }, { agentId: 'default', conversationId: 'two' }))).toEqual([apart.id]);
  expect(await turns({ plan: 'pr' })).toEqual([]);
  const { nextPageToken: pageToken } = await casulo.api.turns.listTurns({ labels: { plan: 'pro' }, pageSize: 2 });
  expect(idsOf(await turns({ plan: 'pro' }, { pageToken }))).toEqual([first.id]);
  expect(await computers({ plan: 'pro' })).toEqual([apart.computerId]);
  expect(await computers({ plan: 'free', ...odd })).toEqual([first.computerId]);
  for (const labels of [{ user: 'ana' }, { feature: 'search' }]) expect(await computers(labels)).toEqual([]);

  const ended = async () => (await storedEvents(tenant, { types: ['turn.ended'] }))[0];
  const { data } = await until('the event', ended);
  expect([data.turn.labels, data.computer.labels]).toEqual([first.labels, second.labels]);
});

const { count, nameBytes, valueBytes } = LIMITS.labels;
const begin = (labels) => acme.api.turns.beginTurn({ conversationId: 'never', labels });
const put = (tenant, updateMask) => api.tenants.putTenant({ tenant: { id: 'never', ...tenant }, updateMask });
const MANY = Object.fromEntries(Array.from({ length: count + 1 }, (_, at) => [`name${at}`, 'value']));

test.each([
  ['a label with "=" in its name', () => begin({ 'a=b': 'c' }), 'INVALID_ARGUMENT', '='],
  ['a label with no name', () => begin({ '': 'c' }), 'INVALID_ARGUMENT', 'name'],
  ['a long name', () => begin({ ['n'.repeat(nameBytes + 1)]: 'c' }), 'INVALID_ARGUMENT', `${nameBytes}`],
  ['a long value', () => begin({ a: 'v'.repeat(valueBytes + 1) }), 'INVALID_ARGUMENT', `${valueBytes}`],
  ['too many labels', () => begin(MANY), 'INVALID_ARGUMENT', `${count}`],
  ['a tenant id with a dot', () => put({ id: 'a.b' }), 'INVALID_ARGUMENT', 'lower-case'],
  ['an unknown largest size', () => put({ quotas: { maxSize: 'huge' } }), 'UNKNOWN_SIZE', 'huge'],
  ['a range that is none', () => put({ privateRanges: ['10.0.0.0/33'] }), 'INVALID_ARGUMENT', '10.0.0.0/33'],
  ['an unknown field', () => put({}, ['colour']), 'INVALID_ARGUMENT', 'colour'],
  ['a token of no tenant', () => api.tokens.createToken({ name: 'a', tenant: 'never' }), 'TENANT_NOT_FOUND', 'never'],
  ['erasing "default"', () => api.tenants.eraseTenant({ tenantId: 'default' }), 'INVALID_ARGUMENT', 'default'],
])('%s gets a clear error and makes nothing', async (_, call, reason, words) => {
  expect(await refusal(call())).toMatchObject(refused(reason, words));
  expect((await refusal(api.tenants.getTenant({ tenantId: 'never' }))).reason).toBe('TENANT_NOT_FOUND');
  expect((await acme.api.computers.listComputers({ search: 'never' })).computers).toEqual([]);
});
