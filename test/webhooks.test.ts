// Every endpoint here is a server of the test's own, on loopback.
import { parseEvent } from 'casulo';
import { connect } from 'nats';
import { Webhook } from 'standardwebhooks';
import { expect, onTestFinished, test } from 'vitest';
import { EVENT_STREAM } from '../shared/events.js';
import { LIMITS } from '../shared/limits.js';
import { LOOPBACK, Receiver } from './harness/receiver.js';
import { storedEvents } from './harness/traces.js';
import { useCluster } from './harness/use-cluster.js';
import { refusal, until } from './harness/wait.js';

let cluster;
useCluster({}, (started) => (cluster = started));

const answering = (status, headers) => (response) => response.writeHead(status, headers).end();
const putAgent = ({ api }, id) => api.agents.putAgent({ agent: { id } });
const about = (agentId) => (event) => event.data.agentId === agentId;
const verify = (secret, { body, headers }) => new Webhook(secret).verify(body, headers);

async function startReceiver(answer) {
  const receiver = await Receiver.start(answer);
  onTestFinished(() => receiver.stop());
  return receiver;
}

/** A webhook with a receiver of its own. */
async function addWebhook({ api }, settings, answer) {
  const receiver = await startReceiver(answer);
  const { webhook, secret } = await api.webhooks.createWebhook({ webhook: { url: receiver.url, ...settings } });
  const webhookId = webhook.id;
  onTestFinished(() => api.webhooks.deleteWebhook({ webhookId }).catch(() => {}));
  const shows = (what, fits) =>
    until(what, async () => [(await api.webhooks.getWebhook({ webhookId })).webhook].find(fits));
  const failed = () => shows('a failure', ({ failures }) => failures.length > 0);
  return Object.assign(receiver, { webhookId, secret, shows, failed });
}

test('a request is a CloudEvent that verifies, of a wanted type and of its own tenant', async () => {
  const [tenant, other] = [await cluster.tenant(LOOPBACK), await cluster.tenant()];
  await putAgent(tenant, 'earlier');
  await until('its event', async () => (await storedEvents(tenant)).some(about('earlier')));
  const hook = await addWebhook(tenant, { types: ['turn.ended', 'agent.*'] });
  await putAgent(other, 'theirs');
  await putAgent(cluster, 'theirs');
  const turn = await tenant.casulo.turn({ conversationId: 'olá 🙂', labels: { plan: 'pro' } }, (begun) => begun);
  await putAgent(tenant, 'later');
  await hook.got(about('later'));
  await hook.shows('nothing to wait', ({ pendingEvents, lastDeliveryTime }) => pendingEvents === 0 && lastDeliveryTime);

  expect(hook.requests.map(({ event }) => event.type).sort()).toEqual(['casulo.agent.created', 'casulo.turn.ended']);
  const request = await hook.got(({ type }) => type === 'casulo.turn.ended');
  expect(verify(hook.secret, request)).toMatchObject({
    specversion: '1.0',
    id: request.headers['webhook-id'],
    tenant: tenant.id,
    timestamp: request.event.time,
  });
  expect(request.headers['content-type']).toMatch(/^application\/(cloudevents\+)?json/);
  expect(parseEvent(request.body).data.turn).toMatchObject({
    id: turn.id,
    conversationId: 'olá 🙂',
    labels: { plan: 'pro' },
    receipt: { caller: tenant.actor },
  });
  expect(() => verify(hook.secret, { ...request, body: request.body.replace('pro', 'pre') })).toThrow('signature');
  expect(JSON.stringify(await tenant.api.webhooks.listWebhooks({}))).not.toContain(hook.secret);

  const { secret } = await tenant.api.webhooks.rotateWebhookSecret({ webhookId: hook.webhookId });
  await putAgent(tenant, 'rotated');
  for (const each of [hook.secret, secret]) verify(each, await hook.got(about('rotated')));
  expect(() => verify(secret, request)).toThrow('signature');
});

test('nothing is missed through a restart of the receiver and kill -9 of the coordinator, beside an endpoint that hangs', async () => {
  const tenant = await cluster.tenant(LOOPBACK);
  const types = ['agent.created'];
  const hanging = await addWebhook(tenant, { types }, () => {});
  const hook = await addWebhook(tenant, { types });
  const made = [];
  async function make(count) {
    for (let left = count; left > 0; left--) made.push((await putAgent(tenant, `agent ${made.length}`)).agent.id);
  }
  const allArrive = () => Promise.all(made.map((id) => hook.got(about(id))));

  await make(3 * LIMITS.webhooks.atOnce);
  await allArrive();
  await hanging.got();
  expect(new Set(hanging.requests.map(({ event }) => event.id)).size).toBeLessThan(made.length);

  await hook.stop();
  await make(10);
  await hook.failed();
  await cluster.coordinator.stop('SIGKILL');
  await cluster.startCoordinator();
  await make(10);
  await hook.listen();
  await allArrive();

  hook.answer = () => {};
  await make(1);
  const { event: unanswered } = await hook.got(about(made.at(-1)));
  await cluster.coordinator.stop('SIGKILL');
  hook.answer = answering(204);
  await cluster.startCoordinator();
  await until('its repeat', () => hook.requests.filter(({ event }) => event.id === unanswered.id).length > 1);
  await hook.shows(
    'nothing to wait',
    ({ pendingEvents, failingSinceTime }) => pendingEvents === 0 && !failingSinceTime,
  );
  const ids = hook.requests.map((request) => verify(hook.secret, request).id);
  expect(new Set(ids)).toEqual(new Set((await storedEvents(tenant, { types })).map(({ id }) => id)));
});

test('failures show, newest first, and a redirect is one that is not followed', async () => {
  const tenant = await cluster.tenant(LOOPBACK);
  const elsewhere = await startReceiver();
  const hook = await addWebhook(tenant, { types: ['agent.created'] }, (response) => {
    const status = [307, 500][hook.requests.length - 1];
    if (status) response.writeHead(status, { location: elsewhere.url }).end();
    else hook.held = response;
  });
  await putAgent(tenant, 'new');
  await until('the third try', () => hook.held);
  const failing = await hook.shows('both failures', ({ failures }) => failures.length === 2);
  const event = { eventId: hook.requests[0].event.id, eventType: 'agent.created' };
  expect(failing).toMatchObject({
    failures: [
      { ...event, attempt: 2, status: 500 },
      { ...event, attempt: 1, status: 307 },
    ],
    failingSinceTime: failing.failures[1].time,
    lastDeliveryTime: undefined,
    pendingEvents: 1,
  });
  hook.held.end();
  expect(
    (await hook.shows('the delivery', ({ lastDeliveryTime }) => lastDeliveryTime)).failingSinceTime,
  ).toBeUndefined();
  expect(elsewhere.connections).toBe(0);
});

test('410 disables it, and its events wait for its new URL', async () => {
  const tenant = await cluster.tenant(LOOPBACK);
  const types = ['agent.created'];
  const [gone, witness] = [await addWebhook(tenant, { types }, answering(410)), await addWebhook(tenant, { types })];
  await putAgent(tenant, 'first');
  await gone.shows('it to be disabled', ({ disabled }) => disabled);
  await putAgent(tenant, 'second');
  await witness.got(about('second'));

  const moved = await startReceiver();
  const webhook = { id: gone.webhookId, url: moved.url };
  await tenant.api.webhooks.updateWebhook({ webhook, updateMask: ['url', 'disabled'] });
  for (const id of ['first', 'second']) verify(gone.secret, await moved.got(about(id)));
  expect(gone.requests).toHaveLength(1);
});

test('a private address is refused until an admin allows it, and again once that is taken back', async () => {
  const tenant = await cluster.tenant();
  const receiver = await startReceiver();
  const { port } = receiver;
  const allow = (webhookRanges) =>
    cluster.api.tenants.putTenant({ tenant: { id: tenant.id, webhookRanges }, updateMask: ['webhook_ranges'] });
  for (const client of [tenant, cluster])
    for (const host of ['127.0.0.1', '2130706433', '[::ffff:127.0.0.1]', 'localhost']) {
      const { reason, message } = await refusal(
        client.api.webhooks.createWebhook({ webhook: { url: `http://${host}:${port}/` } }),
      );
      expect([reason, message], host).toEqual(['PERMISSION_DENIED', expect.stringContaining('private')]);
    }

  await allow(['127.0.0.0/8', '::1']);
  const types = ['agent.created'];
  const byAddress = await addWebhook(tenant, { types });
  const byName = await addWebhook(tenant, { types, url: `http://localhost:${port}/` });
  await putAgent(tenant, 'allowed');
  await Promise.all([receiver.got(), byAddress.got()]);

  await allow([]);
  await putAgent(tenant, 'refused');
  for (const hook of [byAddress, byName])
    expect((await hook.failed()).failures[0]).toMatchObject({ status: 0, message: expect.stringContaining('private') });
  expect([receiver.requests.length, byAddress.requests.length]).toEqual([1, 1]);
  const update = tenant.api.webhooks.updateWebhook({ webhook: { id: byName.webhookId, url: receiver.url } });
  expect((await refusal(update)).reason).toBe('PERMISSION_DENIED');
});

test("an admin's webhook gets every tenant's events, and a caller of its tenant does not see it", async () => {
  await cluster.api.tenants.putTenant({ tenant: { id: 'default', ...LOOPBACK } });
  const hook = await addWebhook(cluster, { allTenants: true });
  const tenant = await cluster.tenant();
  await cluster.api.keys.rotateKey({});
  await putAgent(tenant, 'theirs');
  expect(verify(hook.secret, await hook.got(about('theirs'))).tenant).toBe(tenant.id);
  await hook.got(({ type }) => type === 'casulo.key.rotated');

  const { api } = cluster.connect({ token: (await cluster.api.tokens.createToken({ name: 'backend' })).secret });
  expect((await api.webhooks.listWebhooks({})).webhooks).toEqual([]);
  for (const call of ['getWebhook', 'rotateWebhookSecret', 'deleteWebhook'])
    expect((await refusal(api.webhooks[call]({ webhookId: hook.webhookId }))).reason).toBe('WEBHOOK_NOT_FOUND');
});

test('bad settings get a clear error', async () => {
  const { api } = await cluster.tenant(LOOPBACK);
  const { url } = await startReceiver();
  for (const [webhook, words] of [
    [{}, 'url'],
    [{ url: 'nonsense' }, 'http'],
    [{ url: url.replace('http', 'ftp') }, 'http'],
    [{ url: url + 'x'.repeat(LIMITS.webhooks.urlBytes) }, `${LIMITS.webhooks.urlBytes}`],
    [{ url, types: ['turn.finished'] }, 'turn.finished'],
  ]) {
    const { reason, message } = await refusal(api.webhooks.createWebhook({ webhook }));
    expect([reason, message]).toEqual(['INVALID_ARGUMENT', expect.stringContaining(words)]);
  }
  expect((await api.webhooks.listWebhooks({})).webhooks).toEqual([]);
});

test('a deleted webhook leaves no consumer on NATS', async () => {
  const nats = await connect({ servers: cluster.natsUrl });
  onTestFinished(() => nats.close());
  const { consumers } = await nats.jetstreamManager();
  const durables = async () => (await consumers.list(EVENT_STREAM).next()).filter(({ config }) => config.durable_name);
  const tenant = await cluster.tenant(LOOPBACK);
  const { webhookId } = await addWebhook(tenant);
  await until('its consumer alone', async () => (await durables()).length === 1);
  await tenant.api.webhooks.deleteWebhook({ webhookId });
  await until('its consumer to go', async () => (await durables()).length === 0);
});
