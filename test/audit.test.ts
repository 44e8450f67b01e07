// Who did what, and how a tenant reads its events without NATS.
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { NodeState, TokenRole } from 'casulo';
import { expect, onTestFinished, test } from 'vitest';
import { AUDIT_TYPES } from '../shared/events.js';
import { overSocket, rpcNamed } from './harness/raw-calls.js';
import { LOOPBACK, Receiver } from './harness/receiver.js';
import { storedEvents, storedMessages } from './harness/traces.js';
import { useCluster } from './harness/use-cluster.js';
import { collect, refusal, until } from './harness/wait.js';
import { visit } from './harness/web.js';

const SECRET = 'never-in-an-event';

let cluster, admin, acme;
useCluster({}, async (started) => {
  cluster = started;
  const { token, secret } = await cluster.api.tokens.createToken({ name: 'operator', role: TokenRole.ADMIN });
  const { api } = cluster.connect({ token: secret });
  admin = { api, token: secret, actor: { tokenId: token.id, tokenName: 'operator' } };
  acme = await cluster.tenant({ id: 'acme', ...LOOPBACK });
});

const allEvents = (request) => storedEvents(cluster, { allTenants: true, ...request });
const putAgent = ({ api }, id) => api.agents.putAgent({ agent: { id } });
/** The repeat changes nothing, and so is no event. */
const twice = (call) => call().then(() => call());
let marks = 0;

/** Returns the cursor of an event that comes after all that has happened so far. */
async function mark() {
  const agentId = `mark ${++marks}`;
  await putAgent(cluster, agentId);
  const find = async () => (await allEvents({ types: ['agent.created'] })).find(({ data }) => data.agentId === agentId);
  return (await until('the mark', find)).cursor;
}

/** The audit events that the work causes. Each must name this actor. */
async function auditOf({ actor }, work) {
  const cursor = await mark();
  await work();
  await mark();
  const events = (await allEvents({ cursor, types: AUDIT_TYPES })).slice(0, -1);
  for (const { type, data } of events) expect(data.actor, type).toEqual(actor);
  return events;
}

test('changes to tenants, tokens and the key', async () => {
  const { api } = admin;
  let made;
  const events = await auditOf(admin, async () => {
    await api.tenants.putTenant({ tenant: { id: 'new' } });
    await twice(() => api.tenants.putTenant({ tenant: { id: 'new', quotas: { busyTurns: 2 } } }));
    made = await api.tokens.createToken({ name: 'backend', tenant: 'new' });
    await twice(() => api.tokens.revokeToken({ tokenId: made.token.id }));
    await api.fleet.createJoinToken({});
    await api.keys.rotateKey({});
  });
  const token = { id: made.token.id, name: 'backend' };
  expect(events).toMatchObject([
    { type: 'tenant.created', tenant: 'new' },
    { type: 'tenant.changed', tenant: 'new', data: { tenant: { quotas: { busyTurns: 2 } } } },
    { type: 'token.created', tenant: 'new', data: { token } },
    { type: 'token.revoked', tenant: 'new', data: { token } },
    { type: 'token.created', tenant: '', data: { token: { role: TokenRole.JOIN } } },
    { type: 'key.rotated', tenant: '', data: { key: { id: (await api.keys.getKey({})).key.id, file: '' } } },
  ]);
  expect(events[1].data.changedFields).toEqual([expect.stringMatching(/^quotas/)]);
  expect(JSON.stringify(await storedMessages(cluster))).not.toContain(made.secret);
});

test('changes to an agent, by whichever call, name the fields and never their values', async () => {
  const { casulo, api } = acme;
  const agentId = 'a.b > ç*';
  const events = await auditOf(acme, async () => {
    await api.agents.putAgent({ agent: { id: agentId, env: { PLAIN: SECRET } } });
    await twice(() => api.agents.putAgent({ agent: { id: agentId, size: '1cpu-1gb' } }));
    await casulo.setSecrets(agentId, { KEY: SECRET });
    await casulo.removeSecrets(agentId, ['KEY']);
    await casulo.setCredentials(agentId, { TOKEN: { value: SECRET, hosts: ['mock.test'] } });
    await casulo.removeCredentials(agentId, ['TOKEN']);
    await refusal(api.agents.putAgent({ agent: { id: agentId, size: 'huge' } }));
    await api.agents.deleteAgent({ agentId });
  });
  expect(events.map(({ type, data }) => [type, ...data.changedFields].join(' '))).toEqual([
    'agent.created',
    ...['size', 'secret_env', 'secret_env', 'credentials', 'credentials'].map((field) => `agent.changed ${field}`),
    'agent.deleted',
  ]);
  for (const [at, event] of events.entries())
    expect(event).toMatchObject({ tenant: 'acme', data: { agentId, sequence: at + 1 } });
  expect(JSON.stringify(await storedMessages(cluster))).not.toContain(SECRET);
});

test('links, and each access to a computer from the console', async () => {
  const turn = await acme.casulo.beginTurn('chat');
  const { computerId } = turn;
  await turn.writeFile('note', SECRET);
  let link;
  const computer = { id: computerId };
  expect(
    await auditOf(acme, async () => {
      link = await turn.exposePort(8000);
      await turn.revokeLinks();
      await turn.readFile('note');
    }),
  ).toMatchObject([
    { type: 'link.created', data: { computer, link: { kind: 'preview', port: 8000, expireTime: link.expireTime } } },
    { type: 'link.revoked', data: { computer } },
  ]);

  const socket = await overSocket(cluster.httpAddress, admin.token);
  onTestFinished(socket.close);
  const events = await auditOf(admin, async () => {
    const call = async (name, request) =>
      expect((await socket.call(rpcNamed(name), { computerId, ...request }, 'acme')).message).toBeUndefined();
    for (const path of ['note', 'note', '.']) await call('StatFile', { path });
    for (const command of [`echo ${SECRET}`, 'true']) await call('Exec', { command });
    const downloads = `http://${cluster.httpAddress}/console/downloads/`;
    const { text: ticket } = await visit(downloads, {
      method: 'POST',
      headers: { authorization: `Bearer ${admin.token}`, 'casulo-tenant': 'acme' },
      body: rpcNamed('ReadFile').requestSerialize({ computerId, path: 'note' }),
    });
    expect((await visit(downloads + ticket)).text).toBe(SECRET);
  });
  expect(events).toMatchObject(
    [
      ['StatFile', 'note'],
      ['StatFile', '.'],
      ['Exec', ''],
      ['Exec', ''],
      ['ReadFile', 'note'],
    ].map(([method, path]) => ({
      type: 'console.accessed',
      tenant: 'acme',
      data: { computer, access: { method, path } },
    })),
  );
  const stored = JSON.stringify(await storedMessages(cluster));
  for (const text of [SECRET, new URL(link.url).hostname.split('.')[0]]) expect(stored).not.toContain(text);
  expect(await storedEvents(acme, { types: ['turn.began'] })).toMatchObject([{ data: { actor: acme.actor } }]);
  await turn.end();
});

test('webhooks and erasures', async () => {
  const { api } = acme;
  const receiver = await Receiver.start();
  onTestFinished(() => receiver.stop());
  let made;
  const events = await auditOf(acme, async () => {
    made = await api.webhooks.createWebhook({ webhook: { url: `${receiver.url}?key=${SECRET}` } });
    const webhookId = made.webhook.id;
    await api.webhooks.updateWebhook({ webhook: { id: webhookId, types: ['turn.*'] } });
    await api.webhooks.rotateWebhookSecret({ webhookId });
    await api.webhooks.deleteWebhook({ webhookId });
    const { erasure } = await api.erasures.eraseConversation({ conversationId: 'chat' });
    await collect(api.erasures.watchErasure({ erasureId: erasure.id }));
  });
  expect(events.map(({ type }) => type)).toEqual([
    ...['created', 'changed', 'changed', 'deleted'].map((what) => `webhook.${what}`),
    'erasure.began',
    'erasure.finished',
  ]);
  const stored = JSON.stringify(await storedMessages(cluster));
  for (const text of [SECRET, made.secret.slice('whsec_'.length)]) expect(stored).not.toContain(text);
});

test('a tenant that goes on from its cursor misses and repeats nothing, through restarts of the coordinator and NATS', async () => {
  const tenant = await cluster.tenant();
  await mark();
  const heard = [];
  let cursor;
  /** Makes agents while it listens, and stops listening once it has heard of them. */
  async function listenFor(...ids) {
    let making;
    for await (const response of tenant.api.events.watchEvents({ cursor, types: ['agent.*'] })) {
      making ??= (async () => {
        for (const id of ids) await Promise.all([putAgent(tenant, id), putAgent(acme, `not ${id}`)]);
      })();
      ({ cursor } = response);
      if (response.event) heard.push(response.event.data.agentId);
      if (heard.includes(ids.at(-1))) return making;
    }
  }
  await listenFor('1', '2');
  await putAgent(tenant, '3');
  await cluster.nats.stop('SIGKILL');
  await putAgent(tenant, '4');
  await cluster.coordinator.stop('SIGKILL');
  await cluster.startNats();
  await cluster.startCoordinator();
  await putAgent(tenant, '5');
  await listenFor('6');
  expect(heard).toEqual(['1', '2', '3', '4', '5', '6']);

  const all = await storedEvents(tenant);
  expect(new Set(all.map((event) => event.tenant))).toEqual(new Set([tenant.id]));
  expect(await storedEvents(tenant, { cursor: all.at(-3).cursor })).toEqual(all.slice(-2));
});

test("the installation's own events are for an admin, and a revoked token's stream ends", async () => {
  const { token, secret } = await cluster.api.tokens.createToken({ name: 'backend' });
  const caller = cluster.connect({ token: secret });
  await mark();
  const tenantsIn = async (client) => [...new Set((await storedEvents(client)).map(({ tenant }) => tenant))].sort();
  expect([await tenantsIn(cluster), await tenantsIn(caller)]).toEqual([['', 'default'], ['default']]);

  const stream = caller.api.events.watchEvents({})[Symbol.asyncIterator]();
  await stream.next();
  await cluster.api.tokens.revokeToken({ tokenId: token.id });
  expect((await refusal(collect({ [Symbol.asyncIterator]: () => stream }))).reason).toBe('UNAUTHENTICATED');
  for (const request of [{ cursor: 'next' }, { types: ['turn.finished'] }])
    expect((await refusal(storedEvents(cluster, request))).reason).toBe('INVALID_ARGUMENT');
});

test('changes to a node', async () => {
  const nodeId = cluster.nodes[0].id;
  const [joinToken, joined] = await allEvents({ types: ['token.created', 'node.joined'] }).then((events) => [
    events.find(({ data }) => data.token?.role === TokenRole.JOIN).data.token,
    events.find(({ type }) => type === 'node.joined'),
  ]);
  expect(joined.data).toMatchObject({ nodeId, actor: { tokenId: joinToken.id } });

  await Promise.all([cluster.coordinator.stop(), cluster.nodes[0].stop()]);
  mkdirSync(join(cluster.folder, 'store'));
  Object.assign(cluster.settings, { objectStore: `file://${cluster.folder}/store`, nodeTimeout: '1s' });
  await cluster.startCoordinator();
  await until('the node to be lost', async () => (await cluster.node(nodeId)).state === NodeState.LOST);
  const events = await auditOf(admin, async () => {
    for (const verb of ['cordon', 'cordon', 'uncordon', 'drain', 'recover', 'revoke', 'remove'])
      await admin.api.fleet[`${verb}Node`]({ nodeId });
  });
  expect(events).toMatchObject(
    ['cordoned', 'uncordoned', 'draining', 'recovery_allowed', 'revoked', 'removed'].map((what) => ({
      type: `node.${what}`,
      subject: nodeId,
      tenant: '',
    })),
  );
});

test('the tests above have seen every type of audit event', async () => {
  await cluster.event('node.removed', cluster.nodes[0].id);
  const seen = new Set(cluster.events.filter(({ data }) => data.actor).map(({ type }) => type));
  expect(AUDIT_TYPES.filter((type) => !seen.has(type))).toEqual([]);
});

test('a cursor that is older than --event-retention is refused', async () => {
  const cursor = await mark();
  await cluster.coordinator.stop();
  cluster.settings.eventRetention = '1s';
  await cluster.startCoordinator();
  const expired = () =>
    allEvents({ cursor }).then(
      () => false,
      ({ reason }) => reason === 'CURSOR_EXPIRED',
    );
  await until('the cursor to be refused', expired);
});
