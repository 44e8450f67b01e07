// Every RPC and HTTP route, with a stranger's token and an owner's ids. Every server that a computer reaches is a mock.
import { randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { afterAll, expect, test } from 'vitest';
import { API_ROUTES } from '../coordinator/e2b/api.js';
import { SANDBOX_PATHS } from '../coordinator/e2b/target.js';
import { ROUTES } from '../coordinator/web/routes.js';
import { LINK_ROUTES } from '../gateway/web/link-server.js';
import { TENANT_HEADER } from '../shared/tenants.js';
import { overGrpc, overSocket, RPCS, rpcNamed } from './harness/raw-calls.js';
import { LOOPBACK, Receiver } from './harness/receiver.js';
import { newKey, writeKeyFile } from './harness/secrets-key.js';
import { storedEvents, tracesIn } from './harness/traces.js';
import { useCluster } from './harness/use-cluster.js';
import { collect, refusal, until } from './harness/wait.js';
import { serveFiles } from './harness/web.js';
import { WorldFleet } from './harness/world.js';
import { callApi, callSandbox, E2B_REQUESTS, proofsOf, SANDBOX_CALLS, visitPort } from './tenant-walk-e2b.js';
import { REQUESTS } from './tenant-walk-requests.js';
import { VISITS } from './tenant-walk-visits.js';

/** It is in all the owner's files and settings. */
const SECRET = 'confidential';
const NAMES = ['tenant', 'agentId', 'spareAgentId', 'conversationId', 'label', 'checkpoint', 'spareCheckpoint'];
const MORE_NAMES = ['turnId', 'undoneTurnId', 'openTurnId', 'processId', 'variable', 'credential', 'snapshot'];
const ROUTE_NAMES = [...Object.keys({ ...ROUTES, ...LINK_ROUTES }), 'preview'];
const SANDBOX_PATH_NAMES = /\((.*?)\)/.exec(SANDBOX_PATHS.source)[1].replaceAll('\\', '').split('|');
const hex = (length) => randomBytes(length).toString('hex').slice(0, length);
const newNames = () => ({
  ...Object.fromEntries([...NAMES, ...MORE_NAMES].map((kind) => [kind, `n${hex(12)}`])),
  host: `n${hex(12)}.test`,
});

const [real, never] = [newNames(), newNames()];
let fleet, receiver, owner, stranger, http, before, cursor;
const ways = {};
/** The requests that the stranger got an answer to. */
const answered = new Set();
useCluster({ nodes: [{ nodeMemory: '64gb' }] }, setUp, WorldFleet);
afterAll(async () => {
  for (const { grpc, socket } of Object.values(ways)) [grpc, socket].forEach((way) => way.close());
  await receiver?.stop();
});

async function setUp(started) {
  fleet = started;
  receiver = await Receiver.start();
  const { listen, httpListen } = (await fleet.active()).flags;
  http = `http://${httpListen}`;
  await fleet.api.tenants.putTenant({ tenant: { id: 'default', ...LOOPBACK } });
  [owner, stranger] = await Promise.all([fleet.tenant({ id: real.tenant, ...LOOPBACK }), fleet.tenant(LOOPBACK)]);
  await Promise.all([furnishOwner(), furnishStranger()]);
  never.sandboxId = `s${hex(24).replace(/\d/g, 'x')}`;
  for (const [kind, id] of Object.entries(real)) never[kind] ??= id.replace(/[\da-f]{8}$/, hex(8));
  for (const [who, { token }] of Object.entries({ owner, stranger, admin: fleet }))
    ways[who] = { grpc: overGrpc(listen, token), socket: await overSocket(httpListen, token) };
  before = await ownersState();
  cursor = await markEvents();
}

async function linksOf(turn, url) {
  const { screen, cdpUrl } = await turn.browser.open(url);
  const [preview, download, upload] = await Promise.all([
    turn.exposePort(8000),
    turn.fileLink('note'),
    turn.uploadLink('note'),
  ]);
  return { screen: screen.viewUrl, cdp: cdpUrl, preview: preview.url, download: download.url, upload: upload.url };
}

/** Its ports are private. Returns its computer's id. */
async function openSandbox(who, settings) {
  const body = { timeout: 1800, network: { allowPublicTraffic: false }, ...settings };
  who.sandbox = JSON.parse((await callApi(http, who, 'POST /sandboxes', { body })).text);
  return (await who.api.sandboxes.getSandbox({ sandboxId: who.sandbox.sandboxID })).sandbox.computer.id;
}

async function openOwnersSandbox() {
  const settings = { templateID: real.agentId, metadata: { team: real.label }, envVars: { OWN: SECRET } };
  real.sandboxComputerId = await openSandbox(owner, settings);
  real.sandboxId = owner.sandbox.sandboxID;
}

async function furnishOwner() {
  const { casulo, api } = owner;
  const { agentId, conversationId } = real;
  const credentials = { [real.credential]: { value: `${SECRET} value`, hosts: [`${SECRET}.test`] } };
  const settings = { size: '1cpu-512mb', env: { PLAIN: SECRET }, secretEnv: { [real.variable]: SECRET }, credentials };
  await api.agents.putAgent({ agent: { id: agentId, setup: `echo ${SECRET}`, ...settings } });
  await api.agents.putAgent({ agent: { id: real.spareAgentId } });
  // Its locale would show in the page that refuses a link.
  await api.agents.putAgent({ agent: { id: 'default', size: '2cpu-2gb', network: ['ask'], locale: 'pt-BR' } });
  real.erasureId = (await api.erasures.eraseConversation({ conversationId: 'gone' })).erasure.id;
  const webhook = { url: `${receiver.url}/${SECRET}`, types: ['tenant.created'] };
  real.webhookId = (await api.webhooks.createWebhook({ webhook })).webhook.id;

  await casulo.turn(
    { conversationId, turnId: real.turnId, labels: { team: real.label }, credentials },
    async (turn) => {
      await turn.exec(`echo ${SECRET} >note; touch first second third fourth`);
      for (const name of [real.checkpoint, real.spareCheckpoint]) await turn.checkpoint(name);
    },
  );
  await casulo.turn({ conversationId, turnId: real.undoneTurnId }, (turn) => turn.writeFile('undone', SECRET));
  real.restoreId = (await api.checkpoints.undoTurn({ turnId: real.undoneTurnId })).restore.id;

  const onQuestion = ({ host }) => (host === real.host ? 'conversation' : 'refuse');
  const turn = await casulo.beginTurn({ conversationId, turnId: real.openTurnId, onQuestion });
  expect((await turn.exec(`curl -s http://${real.host}`)).stdout).toBe('reached');
  const terminal = { columns: 80, rows: 24 };
  (await turn.spawn(`echo ${SECRET}; cat`, { processId: real.processId, terminal, background: true })).detach();
  owner.links = await linksOf(turn, await serveFiles(turn, { 'index.html': `${SECRET} <input type=file>` }));
  await casulo.awaitEnvironment(agentId);
  await openOwnersSandbox();
  await serveFiles(casulo.computer(real.sandboxComputerId), { note: SECRET });
  await api.checkpoints.createCheckpoint({ computerId: real.sandboxComputerId, name: real.snapshot });
  await collect(api.erasures.watchErasure({ erasureId: real.erasureId }));
  Object.assign(real, { computerId: turn.computerId, tokenId: owner.actor.tokenId, nodeId: fleet.hosts[0].id });
  owner.own = { ...real, receiver: receiver.url };
}

async function furnishStranger() {
  const turn = await stranger.casulo.beginTurn('own');
  await stranger.api.computers.resizeComputer({ computerId: turn.computerId, size: '1cpu-2gb' });
  await turn.writeFile('note', 'its own');
  stranger.links = await linksOf(turn);
  await openSandbox(stranger, { templateID: 'base' });
  stranger.own = { conversationId: 'own', computerId: turn.computerId, receiver: receiver.url };
}

/** As text, without what the clock or chance changes. */
function steady(value) {
  return JSON.stringify(value, (key, each) => {
    if (/Time$|Seconds$|Hours$|^(storedBytes|peakMemoryBytes|pendingEvents|use|secret)$/.test(key)) return undefined;
    return each?.type === 'Buffer' ? Buffer.from(each.data).toString() : each;
  });
}

async function ownersState() {
  const { api, casulo } = owner;
  const conversation = { agentId: 'default', conversationId: real.conversationId };
  const workspace = casulo.computer(real.computerId);
  const { turns } = await api.turns.listTurns({});
  const { sandboxes } = await api.sandboxes.listSandboxes({});
  const state = await Promise.all([
    api.usage.getCaller({}),
    api.agents.listAgents({}),
    api.agents.listSecrets({ agentId: real.agentId }),
    api.environments.getEnvironment({ agentId: real.agentId }),
    api.computers.listComputers({}),
    // The browser asks about hosts of its own.
    turns.map((turn) => ({ ...turn, hosts: [], questions: turn.questions.filter(({ host }) => host === real.host) })),
    api.checkpoints.listCheckpoints({}),
    sandboxes.map((sandbox) => ({ ...sandbox, endsAt: sandbox.computer.sandbox.endTime })),
    api.webhooks.listWebhooks({}),
    api.network.listCredentials(conversation),
    api.network.listAllowedHosts(conversation),
    collect(api.files.listFolder({ computerId: real.computerId, path: '.' })),
    casulo.readCheckpointFile({ afterTurn: real.turnId }, 'note', 'utf8'),
    workspace.processes(),
    workspace.browser.downloads(),
  ]);
  return JSON.parse(steady(state));
}

/** Causes an event of the owner's, and returns its cursor. Every earlier one is stored by then. */
async function markEvents() {
  const agentId = `mark ${hex(8)}`;
  await owner.api.agents.putAgent({ agent: { id: agentId } });
  await owner.api.agents.deleteAgent({ agentId });
  const isMark = ({ type, data }) => type === 'agent.deleted' && data.agentId === agentId;
  return (await until('the mark', async () => (await storedEvents(owner)).find(isMark))).cursor;
}

/** A refusal may repeat what the request named. */
function withoutGiven(answer, ids, request) {
  const given = Object.entries(ids).filter(([, id]) => JSON.stringify(request).includes(id));
  return given.reduce((text, [kind, id]) => text.replaceAll(id, `<${kind}>`), steady(answer));
}

const ownersDataIn = (text) =>
  [SECRET, ...Object.values(real)].filter((each) => each !== real.nodeId && text.includes(each));
const requestsOf = (name) => [REQUESTS[name] ?? []].flat();

async function askAsStranger(way, rpc, make, ids, namesTenant) {
  const [request, tenant] = [make(ids, stranger.own), namesTenant ? ids.tenant : undefined];
  const answer = await ways.stranger[way].call(rpc, request, tenant);
  const { erasure, webhook } = answer.messages[0] ?? {};
  // What a call has made for the stranger has a new id each time.
  if (erasure && rpc.name.startsWith('Erase')) {
    await collect(stranger.api.erasures.watchErasure({ erasureId: erasure.id }));
    erasure.id = erasure.step = undefined;
  }
  if (webhook && rpc.name === 'CreateWebhook') webhook.id = undefined;
  return { reason: answer.reason, text: withoutGiven(answer, ids, [request, tenant]) };
}

test('the walk knows every RPC and every HTTP route', () => {
  expect(Object.keys(REQUESTS).sort()).toEqual(RPCS.map(({ name }) => name).sort());
  expect(Object.keys(VISITS).sort()).toEqual([...ROUTE_NAMES].sort());
  expect(Object.keys(E2B_REQUESTS).sort()).toEqual(Object.keys(API_ROUTES).sort());
  expect(Object.keys(SANDBOX_CALLS).sort()).toEqual([...SANDBOX_PATH_NAMES].sort());
});

test.each(RPCS.map((rpc) => [rpc.name, rpc]))('%s shows a stranger nothing', async (name, rpc) => {
  expect(requestsOf(name), 'Add it to tenant-walk-requests.ts.').not.toEqual([]);
  for (const [at, make] of requestsOf(name).entries())
    for (const way of ['grpc', 'socket'])
      for (const namesTenant of [false, true]) {
        const what = `request ${at} over ${way}${namesTenant ? ", in the owner's tenant" : ''}`;
        const answer = await askAsStranger(way, rpc, make, real, namesTenant);
        if (!answer.reason) answered.add(`${name} ${at}`);
        expect(ownersDataIn(answer.text), `${what}: ${answer.text}`).toEqual([]);
        const isOffered = way === 'socket' || rpc.service !== 'ConsoleService';
        if (isOffered && (namesTenant || make.forAdmin)) expect(answer.reason, what).toBe('PERMISSION_DENIED');
        if (namesTenant || !isDeepStrictEqual(make(real, stranger.own), make(never, stranger.own)))
          expect(answer, what).toEqual(await askAsStranger(way, rpc, make, never, namesTenant));
      }
});

test.each(ROUTE_NAMES)('the route %s shows a stranger nothing, and works for the owner', async (name) => {
  expect(VISITS[name], 'Add it to tenant-walk-visits.ts.').toBeDefined();
  for (const { visit, strangerGets, ownerGets, forAdmin } of [VISITS[name]].flat()) {
    const asStranger = async (ids) =>
      withoutGiven(await visit({ http, ids, caller: stranger }), ids, [ids.tenant, ids.computerId]);
    const text = await asStranger(real);
    expect(ownersDataIn(text), text).toEqual([]);
    expect(text).toBe(await asStranger(never));
    expect(JSON.parse(text)).toMatchObject(strangerGets);
    expect(await visit({ http, ids: real, caller: forAdmin ? fleet : owner })).toMatchObject(ownerGets);
  }
});

test.each(Object.keys(API_ROUTES))("E2B's %s shows a stranger nothing", async (route) => {
  expect(E2B_REQUESTS[route], 'Add it to tenant-walk-e2b.ts.').toBeDefined();
  for (const make of [E2B_REQUESTS[route]].flat()) {
    const ask = async (ids) => withoutGiven(await callApi(http, stranger, route, make(ids)), ids, make(ids));
    const text = await ask(real);
    expect(ownersDataIn(text), text).toEqual([]);
    if (!isDeepStrictEqual(make(real), make(never))) expect(text).toBe(await ask(never));
    const inOwnersTenant = await callApi(http, stranger, route, make(real), { [TENANT_HEADER]: real.tenant });
    expect(inOwnersTenant.status, inOwnersTenant.text).toBe(403);
  }
});

test.each(SANDBOX_PATH_NAMES)("a sandbox's /%s is closed to a stranger who has its id", async (name) => {
  expect(SANDBOX_CALLS[name] ?? [], 'Add it to tenant-walk-e2b.ts.').not.toEqual([]);
  const asOwners = stranger.sandbox.envdAccessToken.replace(stranger.actor.tokenId, real.tokenId);
  const others = [{}, { 'x-api-key': stranger.token }, { 'x-access-token': asOwners }].map((headers) => ({ headers }));
  for (const call of SANDBOX_CALLS[name])
    for (const proof of [...proofsOf(stranger.sandbox, call), ...others]) {
      const { status, text } = await callSandbox(http, real.sandboxId, call, proof);
      expect(call.needsOnlyId ? call.ownerGets : [401, 403], `${call.line}: ${text}`).toContain(status);
      expect(ownersDataIn(text), text).toEqual([]);
    }
});

test("a port's host opens no private port for a stranger, and no computer that is not a sandbox", async () => {
  expect(await visitPort(real.sandboxId, stranger.sandbox)).toMatchObject({ status: 403 });
  for (const id of [real.computerId, real.conversationId, real.sandboxComputerId])
    expect((await visitPort(id, owner.sandbox)).text).toContain('The sandbox was not found');
});

test("each of the owner's links was an event", async () => {
  const events = await storedEvents(owner, { types: ['link.created'] });
  expect(new Set(events.map(({ data }) => data.link.kind))).toEqual(new Set(Object.keys(owner.links)));
});

test('all that left the owner as it was, with no event but those of its own visits', async () => {
  expect(await ownersState()).toEqual(before);
  await markEvents();
  const events = (await storedEvents(owner, { cursor })).filter(
    ({ type, data }) => !/^turn\.(asked|answered)/.test(type) && !isDeepStrictEqual(data.actor, owner.actor),
  );
  expect(events).toEqual([]);
});

test.each(Object.keys(SANDBOX_CALLS))("a sandbox's /%s is open to the owner", async (name) => {
  for (const call of SANDBOX_CALLS[name])
    for (const proof of proofsOf(owner.sandbox, call)) {
      const { status, text } = await callSandbox(http, real.sandboxId, call, proof);
      expect(call.ownerGets ?? [200], `${call.line}: ${text}`).toContain(status);
    }
});

test('a conversation that is named after a sandbox does not take its place', async () => {
  const { sandboxId } = real;
  await serveFiles(await stranger.casulo.beginTurn(sandboxId), { note: 'an impostor' });
  expect(await visitPort(sandboxId, owner.sandbox)).toEqual({ status: 200, text: expect.stringContaining(SECRET) });
  expect(await refusal(stranger.api.sandboxes.getSandbox({ sandboxId }))).toMatchObject({
    reason: 'SANDBOX_NOT_FOUND',
  });
});

test.each(Object.keys(E2B_REQUESTS))("E2B's %s works for the owner", async (route) => {
  for (const make of [E2B_REQUESTS[route]].flat()) {
    const { status, text } = await callApi(http, owner, route, make(real));
    expect(status, text).toBeLessThan(300);
    if (route.startsWith('GET') && !route.endsWith('metrics')) expect(ownersDataIn(text), text).not.toEqual([]);
  }
});

test("once the sandbox is killed, its port's host does not open the conversation of that name", async () => {
  expect((await visitPort(real.sandboxId, owner.sandbox)).text).toContain('The sandbox was not found');
});

const PREPARATIONS = {
  GetSandbox: openOwnersSandbox,
  // It stands on one of the conversation's checkpoints.
  EraseConversation: () => owner.api.agents.deleteAgent({ agentId: 'seeded' }),
  RotateKey: () => writeKeyFile(fleet.secretsKeyFile, [newKey(), readFileSync(fleet.secretsKeyFile, 'utf8')]),
  // A node agent that is shut out would log that as an error.
  RevokeNode: () => fleet.hosts[0].agent.stop(),
};

test.each(Object.keys(REQUESTS))('%s works for the owner', async (name) => {
  const rpc = rpcNamed(name);
  await PREPARATIONS[name]?.();
  const onlyLooks = /^(Get|List|Watch|Stat|Read|Sum)[A-Z]/.test(name);
  const usable = rpc.service === 'ConsoleService' ? ['socket'] : onlyLooks ? ['grpc', 'socket'] : ['grpc'];
  for (const [at, make] of requestsOf(name).entries())
    for (const way of usable) {
      const answer = await ways[make.forAdmin ? 'admin' : 'owner'][way].call(rpc, make(real, owner.own));
      expect(answer.reason, `request ${at} over ${way}: ${answer.message}`).toBe(make.ownerGets);
      if (answered.has(`${name} ${at}`) && !make.showsNothing)
        expect(ownersDataIn(steady(answer)), `request ${at} over ${way}`).not.toEqual([]);
    }
});

test("the owner's erasure finishes on PostgreSQL too, and leaves the stranger what it had", async () => {
  await until('every erasure', async () => (await fleet.api.erasures.listErasures({})).erasures.length === 0);
  const file = join(fleet.folder, 'backup');
  expect(await fleet.cli(['backup', file, '--database-url', fleet.databaseUrl])).toMatchObject({ code: 0 });
  const names = [...NAMES, ...MORE_NAMES].map((kind) => real[kind]);
  expect(tracesIn([file], [SECRET, real.host, ...names, stranger.id])).toEqual([`${stranger.id} in ${file}`]);
  const { turns } = await stranger.api.turns.listTurns({});
  expect(turns.slice(-2)).toMatchObject([{ conversationId: stranger.sandbox.sandboxID }, { conversationId: 'own' }]);
});
