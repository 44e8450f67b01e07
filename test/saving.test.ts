// One installation for all of these, since its first save sends a whole image. The fleet test loses real hosts.
import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { Casulo, Cause, ComputerState, Recovery, Start } from 'casulo';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { Cluster, removeContainers } from './harness/cluster.js';
import { diskIdsOf } from './harness/disks.js';
import { refusal, until } from './harness/wait.js';

const MIB = 1024 ** 2;
const LISTING = `sudo find /workspace /opt/own -printf '%p %y %m %u %l\\n' 2>/dev/null | sort; sudo find /workspace /opt/own -type f -exec sha256sum {} + 2>/dev/null | sort`;
const TIMERS = { saveInterval: '4s', nodeTimeout: '10s', restoreAfter: '20s' };

let cluster, casulo, api, store;
beforeAll(async () => {
  cluster = await Cluster.start({ store: true, ...TIMERS });
  ({ casulo, api, store } = cluster);
  await (await run(cluster.conversation(), 'true')).saved();
}, 600_000);
afterAll(async () => {
  const faults = cluster?.faults;
  await cluster?.stop();
  expect(faults).toEqual([]);
});

const run = (conversation, line) =>
  casulo.turn(conversation, async (turn) => {
    const result = await turn.exec(`set -e; ${line}`);
    expect(result, result.stderr).toMatchObject({ exitCode: 0 });
    return Object.assign(turn, { stdout: result.stdout });
  });
const listing = async (conversation) => (await run(conversation, `set +e; ${LISTING}`)).stdout;
const noise = (name, mib) => `head -c ${mib}M /dev/urandom >${name}`;
const folderOf = ({ computerId }) => `${cluster.installationId}/computers/${computerId}/`;
const bytesOf = async (turn) => (await store.objects(folderOf(turn))).reduce((sum, { size }) => sum + size, 0);
const archive = ({ computerId }) => casulo.computer(computerId).archive();
const discard = ({ computerId }) => api.computers.discardComputer({ computerId });
const emptied = (turn) => until('its objects to go', async () => (await store.list(folderOf(turn))).length === 0);
const read = (ref, path) => casulo.readCheckpointFile(ref, path, 'utf8');

async function metric(name) {
  const headers = { authorization: `Bearer ${cluster.token}` };
  const text = await (await fetch(`http://${cluster.httpAddress}/metrics`, { headers })).text();
  const line = text.split('\n').find((each) => each.startsWith(`${name} `));
  return line && Number(line.slice(name.length));
}

async function restartCoordinator() {
  await cluster.coordinator.stop('SIGKILL');
  await cluster.startCoordinator();
}

test('a turn is saved by itself, and the next save sends only what changed', async () => {
  const conversation = cluster.conversation();
  const first = await run(conversation, noise('large', 40));
  const { data } = await cluster.event(
    'computer.saved',
    first.computerId,
    (e) => e.data.computer.save.turnId === first.id,
  );
  expect(data.computer.save).toMatchObject({ unsavedSinceTime: undefined, problem: '' });
  expect(await bytesOf(first)).toBeGreaterThan(40 * MIB);

  const before = await metric('casulo_saved_bytes_total');
  const second = await run(conversation, noise('small', 1));
  expect((await second.saved()).save.turnId).toBe(second.id);
  const sent = (await metric('casulo_saved_bytes_total')) - before;
  expect(sent).toBeGreaterThan(MIB);
  expect(sent).toBeLessThan(10 * MIB);

  await (await run(conversation, 'rm large')).saved();
  await api.checkpoints.dropHistory({ computerId: first.computerId });
  await until('the deleted file to leave the store', async () => (await bytesOf(first)) < 15 * MIB);
});

test('a long turn, a change outside turns and a background program are all saved', async () => {
  const conversation = cluster.conversation();
  const turn = await casulo.turn(conversation, async (turn) => {
    await turn.exec('echo early >f');
    const wroteAt = Date.now();
    const { data } = await cluster.event(
      'computer.saved',
      turn.computerId,
      (e) => e.data.computer.save.time >= wroteAt,
    );
    expect(data.computer.save.turnId).toBe('');
    return turn;
  });
  const computer = casulo.computer(turn.computerId);
  await turn.saved();
  store.cut();
  try {
    await computer.writeFile('outside', 'turns');
    expect((await cluster.computer(turn.computerId)).save.unsavedSinceTime).toBeInstanceOf(Date);
  } finally {
    store.mend();
  }
  await until('the change to be saved', async () => !(await cluster.computer(turn.computerId)).save.unsavedSinceTime);

  const before = await bytesOf(turn);
  await computer.spawn(noise('background', 8), { background: true });
  await until("the program's file to be saved", async () => (await bytesOf(turn)) > before + 7 * MIB);
});

test('an archived computer leaves its node, and comes back whole with its latest and named checkpoints', async () => {
  const conversation = cluster.conversation();
  const setUp = `echo one >a; ${noise('b', 3)}; ln -s a link; chmod 640 b; sudo mkdir /opt/own; echo root | sudo tee /opt/own/x`;
  const first = await run(conversation, setUp);
  const { computerId } = first;
  await api.checkpoints.createCheckpoint({ computerId, name: 'at one' });
  const second = await run(conversation, 'echo two >a');
  const before = await listing(conversation);
  const last = await run(conversation, 'touch -d 2001-01-01 a');
  const fromNodeId = cluster.nodes[0].id;

  expect(await archive(first)).toMatchObject({ state: ComputerState.ARCHIVED, nodeId: '', save: { turnId: last.id } });
  expect((await cluster.event('computer.archived', computerId)).data).toMatchObject({ fromNodeId });
  expect(diskIdsOf(cluster.nodeDataDir())).not.toContain(computerId);
  await until(
    'its record',
    async () => (await store.list(folderOf(first))).filter((name) => /record/.test(name)).length === 1,
  );
  await restartCoordinator();
  expect(await metric('casulo_computers{state="archived"}')).toBe(1);
  const { turns } = await api.checkpoints.listHistory({ computerId });
  expect(turns[0].after.kept).toBe(true);
  expect(turns.find(({ turn }) => turn.id === second.id).before.kept).toBe(true);
  expect(turns.at(-1).before).toMatchObject({ kept: false, message: expect.stringContaining('archived') });
  expect((await api.checkpoints.getCheckpoint({ name: 'at one' })).checkpoint).toMatchObject({
    nodeId: '',
    saved: true,
  });
  expect((await cluster.computer(computerId)).state).toBe(ComputerState.ARCHIVED);

  const next = await run(conversation, `date -r a +%Y; set +e; ${LISTING}`);
  expect(next).toMatchObject({ computerId, start: Start.RESTARTED, stdout: `2001\n${before}` });
  await cluster.event('computer.retrieved', computerId);
  expect(cluster.eventsOf(computerId, 'computer.retrieving')[0].data.computer.retrieval.nodeId).toBe(fromNodeId);
  expect([await read({ name: 'at one' }, 'a'), await read({ afterTurn: last.id }, 'a')]).toEqual(['one\n', 'two\n']);
  expect((await refusal(casulo.undo(first.id))).reason).toBe('CHECKPOINT_GONE');
  await run(conversation, 'rm a');
  await casulo.undo(next.id);
  expect(await listing(conversation)).toBe(before);
});

test('a file call or a link brings an archived computer back, and a revoked link does not', async () => {
  const conversation = await cluster.conversationOf({ maxComputers: 1 });
  const turn = await run(conversation, 'echo hello >index.html');
  const { computerId } = turn;
  const { url } = await api.screens.exposePort({ computerId, port: 8000 });
  const visit = async () => {
    const { get } = await import('node:http');
    const headers = { host: new URL(url).host };
    return new Promise((resolve) =>
      get(`http://${cluster.httpAddress}/`, { headers }, (r) => resolve(r.resume().statusCode)),
    );
  };
  await archive(turn);
  expect(await casulo.computer(computerId).readFile('index.html', 'utf8')).toBe('hello\n');
  await archive(turn);
  await restartCoordinator();
  expect((await refusal(run(cluster.conversation(conversation.agentId), 'true'))).reason).toBe('LIMIT_EXCEEDED');
  await visit();
  expect((await cluster.computer(computerId)).state).toBe(ComputerState.RUNNING);

  await archive(turn);
  await api.screens.revokeLinks({ computerId });
  expect(await visit()).toBe(403);
  expect((await cluster.computer(computerId)).state).toBe(ComputerState.ARCHIVED);
  await casulo.turn(conversation, async () => expect((await refusal(archive(turn))).reason).toBe('TURN_IN_PROGRESS'));
  await archive(turn);
  await api.agents.deleteAgent({ agentId: conversation.agentId });
  await emptied(turn);
});

test("forks and an environment's computers share what is saved, which outlasts its first owner", async () => {
  const conversation = await cluster.conversationOf({ setup: noise('tools', 30) });
  const parent = await run(conversation, noise('own', 30));
  await parent.saved();
  expect(await bytesOf(parent)).toBeLessThan(45 * MIB);
  const before = await listing(conversation);
  const forked = cluster.conversation(conversation.agentId);
  await casulo.fork(parent.id, forked);
  const fork = await run(forked, 'true');
  await fork.saved();
  expect(await bytesOf(fork)).toBeLessThan(10 * MIB);
  await api.checkpoints.createCheckpoint({ computerId: parent.computerId, name: 'of the parent' });
  await (await run(conversation, noise('later', 30))).saved();

  await archive(fork);
  await discard(parent);
  await until('what only the parent needed to go', async () => (await bytesOf(parent)) < 50 * MIB);
  await api.agents.putAgent({ agent: { id: conversation.agentId }, updateMask: ['setup'] });
  expect(await listing(forked)).toBe(before);
  await discard(fork);
  await emptied(fork);
  const revived = cluster.conversation();
  await casulo.fork({ name: 'of the parent' }, { ...revived, agentId: 'default' });
  expect(await listing(revived)).toBe(before);
});

test('a store that is down stops no turn, says so, and gets the work when it is back', async () => {
  const conversation = cluster.conversation();
  const archived = await run(cluster.conversation(), 'true');
  await archive(archived);
  const impatient = new Casulo({ address: cluster.address, token: cluster.token, retryForMs: 0 });
  await until('earlier work to be saved', async () => (await metric('casulo_unsaved_computers')) === 0);
  const since = cluster.events.length;
  await store.kill();
  let turn;
  try {
    turn = await run(conversation, 'echo kept >f');
    const failing = await until('store.failing', () =>
      cluster.events.slice(since).find((e) => e.type === 'store.failing'),
    );
    expect(failing.data.store.problem).toContain(store.bucket);
    expect((await run(conversation, 'cat f')).stdout).toBe('kept\n');
    await until('its problem', async () => (await cluster.computer(turn.computerId)).save.problem);
    expect([await metric('casulo_store_up'), await metric('casulo_unsaved_computers')]).toEqual([0, 1]);
    expect(await metric('casulo_oldest_unsaved_seconds')).toBeGreaterThan(0);
    expect((await refusal(impatient.computer(turn.computerId).archive())).reason).toBe('STORE_UNAVAILABLE');
    expect((await refusal(impatient.computer(archived.computerId).retrieve())).reason).toBe('STORE_UNAVAILABLE');
    await restartCoordinator();
    expect((await run(conversation, 'true')).start).toBe(Start.CONTINUED);
  } finally {
    impatient.close();
    await store.restart();
  }
  await turn.saved();
  await until('store.working', () => cluster.events.slice(since).find((e) => e.type === 'store.working'));
  expect((await casulo.computer(archived.computerId).retrieve()).state).toBe(ComputerState.STOPPED);
});

test('a coordinator that is not given its store says what it lacks, and loses nothing', async () => {
  const conversation = cluster.conversation();
  const turn = await run(conversation, 'echo kept >f');
  await archive(turn);
  const { settings } = cluster;
  cluster.settings = TIMERS;
  await restartCoordinator().finally(() => (cluster.settings = settings));
  expect((await refusal(run(conversation, 'true'))).reason).toBe('NO_OBJECT_STORE');
  expect((await cluster.cli(['store'])).stdout).toContain('cannot come back until');
  await restartCoordinator();
  expect((await run(conversation, 'cat f')).stdout).toBe('kept\n');
});

test('damaged or missing data is a named error, and a node that has the files mends it', async () => {
  const conversation = cluster.conversation();
  const turn = await run(conversation, noise('f', 4));
  const before = await listing(conversation);
  const largest = async () => (await store.objects(folderOf(turn))).sort((a, b) => b.size - a.size)[0].name;
  await casulo.computer(turn.computerId).save();
  await store.delete(await largest());
  await archive(turn);
  expect(await listing(conversation)).toBe(before);

  await archive(turn);
  const name = await largest();
  const whole = Buffer.from(await store.get(name));
  await store.put(name, Buffer.from(whole).fill(1, 2 * MIB, 2 * MIB + 100));
  expect(await refusal(listing(conversation))).toMatchObject({
    reason: 'SAVE_DAMAGED',
    message: expect.stringContaining(name),
  });
  await store.delete(name);
  expect((await refusal(listing(conversation))).reason).toBe('SAVE_DAMAGED');
  await store.put(name, whole);
  expect(await listing(conversation)).toBe(before);
});

test("an archived computer is warned, and expires, by its agent's keeping time as that is now", async () => {
  const conversation = await cluster.conversationOf({ keepFiles: 'forever' });
  const turn = await run(conversation, 'true');
  expect((await archive(turn)).expireTime).toBeUndefined();
  await restartCoordinator();
  await api.agents.putAgent({ agent: { id: conversation.agentId, keepFiles: '2s' } });
  const warning = await cluster.event('computer.expiring', turn.computerId);
  const discarded = await cluster.event('computer.discarded', turn.computerId);
  expect(warning.data.computer.expireTime - warning.time).toBeGreaterThanOrEqual(1000);
  expect(discarded.time >= warning.data.computer.expireTime).toBe(true);
  await emptied(turn);
  expect(await run(conversation, 'true')).toMatchObject({ start: Start.CLEAN, explanation: { cause: Cause.EXPIRED } });
});

test('the bucket holds no contents, names or secrets in clear', async () => {
  const [contents, name, secret] = [0, 1, 2].map(() => randomBytes(12).toString('hex'));
  const conversation = { ...(await cluster.conversationOf({ env: { KEY: secret } })), conversationId: name };
  // Among noise, which no compression hides it in.
  const turn = await run(
    conversation,
    `${noise(name, 1)}; echo ${contents} >>${name}; head -c 1M /dev/urandom >>${name}`,
  );
  await turn.saved();
  let read = 0;
  for (const object of await store.list(folderOf(turn))) {
    const data = Buffer.from((await store.get(object).catch(() => undefined)) ?? []);
    read += data.length;
    expect(
      [contents, name, secret, 'workspace'].filter((text) => data.includes(text) || object.includes(text)),
    ).toEqual([]);
  }
  expect(read).toBeGreaterThan(2 * MIB);
});

test('a backup and the store rebuild the installation on empty machines, with all that was saved since', async () => {
  const [old, gone] = [cluster.conversation(), cluster.conversation()];
  await run(old, 'echo before >f');
  const doomed = await run(gone, 'true');
  await archive(doomed);
  const file = join(cluster.folder, 'backup');
  expect((await cluster.cli(['backup', file])).code).toBe(0);

  await discard(doomed);
  await api.agents.putAgent({ agent: { id: 'default', keepFiles: 'forever' } });
  const [young, sleeping] = [await cluster.conversationOf({ env: { MADE: 'since' } }), cluster.conversation()];
  const turns = [
    await run(old, 'echo after >f'),
    await run(young, 'echo young >f'),
    await run(sleeping, 'echo asleep >f'),
  ];
  await api.checkpoints.createCheckpoint({ computerId: turns[1].computerId, name: 'since the backup' });
  await Promise.all(turns.map(({ computerId }) => casulo.computer(computerId).save()));
  const records = () => store.list(`${folderOf(turns[2])}record`);
  await archive(turns[2]);
  const archivedAt = Date.now();
  await until('its record', async () => (await records()).some((name) => name.split('.').at(-1) > archivedAt));
  await emptied(doomed);

  const nodeId = cluster.nodes[0].id;
  await cluster.coordinator.stop('SIGKILL');
  await cluster.nodes[0].stop();
  await removeContainers(`casulo.installation=${cluster.installationId}`);
  expect(await cluster.restore(file)).toMatchObject({ code: 0 });
  await cluster.startCoordinator();
  cluster.nodeSettings.push({});
  await cluster.startNode(1);

  expect(await run(sleeping, 'cat f')).toMatchObject({ computerId: turns[2].computerId, stdout: 'asleep\n' });
  expect((await cluster.computer(turns[2].computerId)).expireTime).toBeUndefined();
  expect((await run(gone, 'true')).start).toBe(Start.CLEAN);
  await until('the old node to be given up', async () => (await cluster.node(nodeId)).recovery === Recovery.OPEN);
  expect((await refusal(run(old, 'true'))).reason).toBe('UNSAVED_WORK');
  const accepted = await run({ ...old, acceptLoss: true }, 'cat f');
  expect(accepted).toMatchObject({ stdout: 'after\n', start: Start.RESTARTED });
  expect(accepted.explanation.lostWork).toMatchObject({ savedTurnId: turns[0].id, unrecorded: true });
  await api.fleet.removeNode({ nodeId, discardComputers: true });
  expect((await run(young, 'cat f; echo $MADE')).stdout).toBe('young\nsince\n');
  expect(await read({ name: 'since the backup' }, 'f')).toBe('young\n');
});

test('only its own tenant can save, archive or retrieve a computer, and erasing takes its saved data', async () => {
  const [tenant, stranger] = [await cluster.tenant(), await cluster.tenant()];
  const turn = await tenant.casulo.turn('doomed', async (begun) => (await begun.writeFile('f', 'kept'), begun));
  const { computerId } = turn;
  await turn.checkpoint('named');
  const fork = { computerId: (await tenant.casulo.fork(turn.id, { conversationId: 'fork' })).id };
  for (const call of ['saveComputer', 'archiveComputer', 'retrieveComputer', 'archiveComputer']) {
    expect((await refusal(stranger.api.computers[call]({ computerId }))).reason).toBe('COMPUTER_NOT_FOUND');
    await tenant.api.computers[call]({ computerId });
  }
  await tenant.api.computers.archiveComputer(fork);
  await tenant.casulo.eraseConversation({ conversationId: 'doomed' });
  expect(await store.list(`${folderOf(turn)}record`)).toEqual([]);
  expect(await tenant.casulo.listCheckpoints()).toEqual([]);
  expect(await tenant.casulo.turn('fork', (next) => next.readFile('f', 'utf8'))).toBe('kept');

  store.cut();
  const { erasure } = await api.tenants
    .eraseTenant({ tenantId: tenant.id })
    .finally(() => cluster.coordinator.stop('SIGKILL'));
  store.mend();
  await cluster.startCoordinator();
  await until('the erasure', async () => (await api.erasures.getErasure({ erasureId: erasure.id })).erasure.endTime);
  for (const each of [turn, fork]) expect(await store.list(folderOf(each))).toEqual([]);
});

test('once every computer and checkpoint is deleted, the bucket has nothing of them', async () => {
  const all = () => store.list(`${cluster.installationId}/computers/`);
  expect((await all()).length).toBeGreaterThan(10);
  const { computers } = await api.computers.listComputers({ excludeDiscarded: true, pageSize: 1000 });
  for (const { id: computerId } of computers) await discard({ computerId });
  for (const { name } of (await api.checkpoints.listCheckpoints({})).checkpoints)
    await api.checkpoints.deleteCheckpoint({ name });
  await until('the bucket to be empty', async () => (await all()).length === 0);
  await store.put(`${cluster.installationId}/computers/${computers[0].id}/late.0`, Buffer.from('late'));
  await until('a write that landed late to go', async () => (await all()).length === 0, 90_000);
  const left = new Set((await store.list()).map((name) => name.split('/')[1]));
  expect([...left].sort()).toEqual(['images', 'store']);
});
