// One installation, which goes from SQLite to PostgreSQL and at last loses its key.
import { readFileSync, renameSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { Webhook } from 'standardwebhooks';
import { afterAll, expect, test } from 'vitest';
import { Postgres } from './harness/postgres.js';
import { LOOPBACK, Receiver } from './harness/receiver.js';
import { newKey, writeKeyFile } from './harness/secrets-key.js';
import { sqliteFilesOf, tracesIn } from './harness/traces.js';
import { useCluster } from './harness/use-cluster.js';
import { refusal } from './harness/wait.js';

const [VARIABLE, AGENTS, CONVERSATIONS, IN_URL] = ['variable', 'agent', 'conversation', 'url'].map(
  (of) => `secret-of-the-${of}`,
);
const PLAIN = 'a-plain-setting';
const CONVERSATION = { agentId: 'keeper', conversationId: 'chat' };

let cluster, casulo, api, receiver, postgres, webhookSecret, firstKey, firstBackup;
useCluster({}, async (started) => {
  ({ casulo, api } = cluster = started);
  receiver = await Receiver.start();
  await api.tenants.putTenant({ tenant: { id: 'default', ...LOOPBACK } });
  const webhook = { url: `${receiver.url}/${IN_URL}`, types: ['turn.ended'] };
  webhookSecret = (await api.webhooks.createWebhook({ webhook })).secret;
  const credential = (value) => ({ value, hosts: ['mock.test'] });
  const agent = { id: 'keeper', size: '1cpu-512mb', env: { PLAIN }, secretEnv: { KEY: VARIABLE } };
  await api.agents.putAgent({ agent: { ...agent, credentials: { AGENTS: credential(AGENTS) } } });
  const credentials = { OWN: credential(CONVERSATIONS) };
  await casulo.turn({ ...CONVERSATION, credentials }, (turn) => turn.writeFile('note', 'kept'));
});
afterAll(() => Promise.all([receiver?.stop(), postgres?.stop()]));

const inFolder = (name) => join(cluster.folder, name);
const keysIn = (file) => readFileSync(file, 'utf8').match(/^[^#\s]\S+/gm);
const keyId = async () => (await api.keys.getKey({})).key.id;

function expectSealed(files) {
  expect(tracesIn(files, [PLAIN])).not.toEqual([]);
  const secrets = [VARIABLE, AGENTS, CONVERSATIONS, IN_URL, webhookSecret.slice('whsec_'.length), 'PRIVATE KEY'];
  expect(tracesIn(files, [...secrets, ...keysIn(cluster.secretsKeyFile)])).toEqual([]);
}

/** The node's certificate is accepted, and the variable, the credentials and the webhook's secret are all there. */
async function expectSecretsWork() {
  const turn = await casulo.beginTurn(CONVERSATION);
  expect((await turn.exec('echo $KEY ${AGENTS:+one} ${OWN:+two}')).stdout).toBe(`${VARIABLE} one two\n`);
  await turn.end();
  const { body, headers } = await receiver.got(({ data }) => data.turn.id === turn.id);
  new Webhook(webhookSecret).verify(body, headers);
}

async function backUp(name, ...flags) {
  const { code, stdout } = await cluster.cli(['backup', inFolder(name), ...flags]);
  expect([code, stdout]).toEqual([0, expect.stringContaining(await keyId())]);
  expectSealed([inFolder(name)]);
  return inFolder(name);
}

/** What a coordinator says as it refuses to start. */
async function refusedStart() {
  await refusal(cluster.startCoordinator());
  const { stderr, closed } = cluster.daemons.pop();
  expect(await closed).toBeGreaterThan(0);
  return stderr;
}

test("neither the database's files nor a backup hold a secret or the key, which only its owner can read", async () => {
  const file = cluster.secretsKeyFile;
  expect((await api.keys.getKey({})).key).toMatchObject({ file, otherIds: [] });
  expect(statSync(file).mode & 0o777).toBe(0o600);
  expectSealed(sqliteFilesOf(cluster.dataDir));
  firstBackup = await backUp('first backup');
  firstKey = { id: await keyId(), text: keysIn(file)[0] };
});

test('after a rotation only the new key opens the database, and a missing key is not made anew', async () => {
  const file = cluster.secretsKeyFile;
  const { key } = await api.keys.rotateKey({});
  expect(key.id).not.toBe(firstKey.id);
  expect(key.otherIds).toEqual([firstKey.id]);
  expect(keysIn(file)).toEqual([expect.any(String), firstKey.text]);
  expectSealed(sqliteFilesOf(cluster.dataDir));
  await cluster.coordinator.stop('SIGKILL');

  renameSync(file, inFolder('both keys'));
  expect(await refusedStart()).toContain(key.id);
  writeKeyFile(file, [firstKey.text]);
  const wrong = await refusedStart();
  expect(wrong).toContain(key.id);
  expect(wrong).not.toContain(firstKey.text);
  writeKeyFile(file, ['# the newest alone', keysIn(inFolder('both keys'))[0]]);
  await cluster.startCoordinator();
  await expectSecretsWork();
});

test("a restore refuses without its backup's key, names it, and leaves the folder fit for the next try", async () => {
  const newest = cluster.secretsKeyFile;
  await cluster.coordinator.stop();
  cluster.dataDir = inFolder('restored');
  for (const flags of [[], ['--secrets-key-file', newest]]) {
    const { code, stderr } = await cluster.cli(['restore', firstBackup, ...flags]);
    expect(code).toBeGreaterThan(0);
    for (const words of [firstKey.id, '--drop-secrets']) expect(stderr).toContain(words);
  }
  cluster.settings.secretsKeyFile = inFolder('both keys');
  expect(await cluster.restore(firstBackup)).toMatchObject({ code: 0 });
  await cluster.startCoordinator();
  expect(await keyId()).toBe(firstKey.id);
  await expectSecretsWork();
});

test('on PostgreSQL a coordinator must be given the key, and rotates to the first in its file', async () => {
  const backup = await backUp('second backup');
  await cluster.coordinator.stop();
  postgres = await Postgres.start();
  const databaseUrl = (cluster.settings.databaseUrl = await postgres.newDatabase());
  const file = (cluster.settings.secretsKeyFile = writeKeyFile(inFolder('given key'), [firstKey.text]));
  expect(await cluster.restore(backup, 'on PostgreSQL')).toMatchObject({ code: 0 });
  delete cluster.settings.secretsKeyFile;
  expect(await refusedStart()).toContain('--secrets-key-file');
  cluster.settings.secretsKeyFile = file;
  await cluster.startCoordinator();

  const next = newKey();
  for (const keys of [[firstKey.text], ['short', firstKey.text], [next]]) {
    writeKeyFile(file, keys);
    expect((await refusal(api.keys.rotateKey({}))).reason).toBe('KEY_UNUSABLE');
  }
  writeKeyFile(file, [next, firstKey.text]);
  expect(await keyId()).toBe(firstKey.id);
  expect((await api.keys.rotateKey({})).key.otherIds).toEqual([firstKey.id]);
  expect(keysIn(file)).toEqual([next, firstKey.text]);
  await cluster.coordinator.stop('SIGKILL');
  writeKeyFile(file, [next]);
  await cluster.startCoordinator();
  await expectSecretsWork();
  await backUp('last backup', '--database-url', databaseUrl);
});

test('--drop-secrets keeps agents and conversations, and a node that joins again brings its computers', async () => {
  const [nodeId, lostKey] = [cluster.nodes[0].id, await keyId()];
  await Promise.all([cluster.coordinator.stop(), cluster.nodes[0].stop()]);
  cluster.settings = {};
  cluster.dataDir = inFolder('keyless');
  expect(await cluster.cli(['restore', inFolder('last backup'), '--drop-secrets'])).toMatchObject({ code: 0 });
  await cluster.startCoordinator();
  expect(await keyId()).not.toBe(lostKey);
  expect(await casulo.listSecrets('keeper')).toEqual([]);
  expect((await api.webhooks.listWebhooks({})).webhooks).toEqual([]);
  for (const owner of ['keeper', CONVERSATION]) expect(await casulo.listCredentials(owner)).toEqual({});

  const { caFingerprint } = cluster.ticket;
  cluster.ticket = await api.fleet.createJoinToken({});
  expect(cluster.ticket.caFingerprint).not.toBe(caFingerprint);
  await cluster.startNode();
  expect(cluster.nodes[0].id).toBe(nodeId);
  const { stdout } = await casulo.turn(CONVERSATION, (turn) => turn.exec('echo $PLAIN $KEY $AGENTS $OWN; cat note'));
  expect(stdout).toBe(`${PLAIN}\nkept`);
});
