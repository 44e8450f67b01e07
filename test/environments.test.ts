import { Admission, BuildState, Start } from 'casulo';
import { expect, test } from 'vitest';
import { AWAIT_GATE } from './harness/cluster.js';
import { diskIdsOf } from './harness/disks.js';
import { useCluster } from './harness/use-cluster.js';
import { refusal, until } from './harness/wait.js';

const SECRET = 'hunter2-is-a-secret';
let cluster, casulo, api;
useCluster({ nodes: [{ warm: 1 }, {}] }, async (started) => {
  ({ casulo, api } = cluster = started);
  await only(0);
});

async function only(index) {
  await api.fleet.uncordonNode({ nodeId: cluster.nodes[index].id });
  await api.fleet.cordonNode({ nodeId: cluster.nodes[1 - index].id });
}
const put = (agent) => api.agents.putAgent({ agent });
const stdout = (conversation, line) => casulo.turn(conversation, async (turn) => (await turn.exec(line)).stdout);
const inNew = (agentId, line) => stdout(cluster.conversation(agentId), line);
const environmentOf = async (agentId) => (await api.environments.getEnvironment({ agentId })).environment;

test('a script runs once, with its agent’s network and secrets, and conversations on any node start from it', async () => {
  const setup = `\ufeffecho 'echo tool' >/tmp/tool && sudo install /tmp/tool /usr/local/bin\r
cat /proc/sys/kernel/random/uuid >run\r
echo "$GREETING \${#TOKEN} $TOKEN"\r
curl -m 2 -s -o /dev/null http://192.0.2.1 || echo "no network: $?"\r
mkdir -p ~/.config/casulo-browser && echo "$TOKEN" >~/.config/casulo-browser/Cookies`;
  await put({ id: 'tools', setup, env: { GREETING: 'hello' }, secretEnv: { TOKEN: SECRET }, network: ['none'] });
  // The first conversation waits for the first build.
  const first = casulo.turn(cluster.conversation('tools'), async (turn) => {
    expect(turn.start).toBe(Start.CLEAN);
    return { id: turn.id, ...(await turn.exec('tool; cat run; ls ~/.config')) };
  });
  let log = '';
  const { buildId } = await casulo.awaitEnvironment('tools', { onLog: (text) => (log += text) });
  expect(log).toBe(`hello ${SECRET.length} ***\nno network: 7\n`);
  const { stdout: expected, id } = await first;
  expect(expected).toMatch(/^tool\n[\da-f-]{36}\nmatplotlib\n$/);
  expect((await casulo.changes(id)).changes).toEqual([]);
  await cluster.event('environment.ready', buildId);
  expect((await api.computers.listComputers({ agentId: 'tools' })).computers).toHaveLength(1);

  await put({ id: 'tools', setup, locale: 'pt-BR' });
  await only(1);
  await casulo.turn(cluster.conversation('tools'), async (turn) => {
    expect(turn.computer.nodeId).toBe(cluster.nodes[1].id);
    expect((await turn.exec('tool; cat run; ls ~/.config')).stdout).toBe(expected);
  });
  expect((await environmentOf('tools')).buildId).toBe(buildId);
  await only(0);
});

test('an environment that is in use has warm computers, and a conversation gets one', async () => {
  await until(
    'one warm computer of each kind',
    async () => (await cluster.node(cluster.nodes[0].id)).warmComputers === 2,
  );
  const before = diskIdsOf(cluster.nodeDataDir());
  await casulo.turn(cluster.conversation('tools'), async (turn) => {
    expect(before).toContain(turn.computerId);
    expect((await turn.exec('tool; curl -m 2 -s http://192.0.2.1; echo $?')).stdout).toBe('tool\n7\n');
  });
  expect(await inNew(undefined, 'command -v tool || echo plain')).toBe('plain\n');
});

test('a failed build has the end of its log, the previous one serves, and existing computers keep what they have', async () => {
  const old = cluster.conversation('tools');
  await stdout(old, 'true');
  const { buildId } = await environmentOf('tools');
  await put({ id: 'tools', setup: 'seq 5000\nnonesuch | cat\ntouch never' });
  const { reason, message } = await refusal(casulo.awaitEnvironment('tools'));
  expect(reason).toBe('SETUP_FAILED');
  expect(message).toMatch(
    /código 127[^]*\n5000\n.*line 2: nonesuch: command not found\nsetup: line 2 failed \(last command: cat\)$/,
  );
  expect(await environmentOf('tools')).toMatchObject({ state: BuildState.FAILED, servingBuildId: buildId });
  expect((await cluster.event('environment.failed')).data.environment.error).toBe(message.split('\n')[0]);
  expect(await inNew('tools', 'tool')).toBe('tool\n');

  await put({ id: 'tools', setup: 'echo newer >run' });
  await casulo.awaitEnvironment('tools');
  expect(await inNew('tools', 'cat run; command -v tool')).toBe('newer\n');
  expect(await stdout(old, 'tool')).toBe('tool\n');
});

test('one that contains a secret fails, naming the file, and can be built again', async () => {
  await put({ id: 'leaky', setup: 'echo "token=$TOKEN" >~/.netrc', secretEnv: { TOKEN: SECRET } });
  const { reason, message } = await refusal(casulo.beginTurn(cluster.conversation('leaky')));
  expect(reason).toBe('SETUP_FAILED');
  expect(message).toContain('The file "/home/user/.netrc" contains the value of the secret TOKEN');
  expect(message).not.toContain(SECRET);

  await put({ id: 'named by one', setup: 'touch "key-$TOKEN"', secretEnv: { TOKEN: SECRET } });
  expect((await refusal(casulo.awaitEnvironment('named by one'))).message).toContain('"/workspace/key-***"');

  await casulo.removeSecrets('leaky', ['TOKEN']);
  const rebuild = () => api.environments.rebuildEnvironment({ agentId: 'leaky', requestId: 'again' });
  const { environment } = await rebuild();
  expect(await inNew('leaky', 'cat ~/.netrc')).toBe('token=\n');
  expect((await rebuild()).environment).toMatchObject({ buildId: environment.buildId, state: BuildState.READY });
});

test('a secret that is replaced during a build is still masked and searched for, after a restart too', async () => {
  const setup = `echo $TOKEN | tee leak; echo waiting; ${AWAIT_GATE}`;
  await put({ id: 'rotated', setup, secretEnv: { TOKEN: SECRET } });
  for await (const { log } of api.environments.watchEnvironment({ agentId: 'rotated' }))
    if (log.includes('waiting')) break;
  await casulo.setSecrets('rotated', { TOKEN: 'a newer value' });
  await cluster.coordinator.stop();
  await cluster.startCoordinator();
  let log = '';
  const failure = refusal(casulo.awaitEnvironment('rotated', { onLog: (text) => (log += text) }));
  for (const { Labels } of await cluster.containers())
    await cluster.openGate(Labels['casulo.computer']).catch(() => {});
  expect((await failure).message).toContain('"/workspace/leak" contains the value of the secret TOKEN');
  expect(log).toBe('***\nwaiting\n');
});

test('an agent can name a checkpoint, which is then kept, and is searched for its own agent’s secrets', async () => {
  const source = await cluster.conversationOf({ secretEnv: { TOKEN: SECRET } });
  await casulo.turn(source, async (turn) => {
    await turn.exec('echo made >made; mkdir -p ~/.config/casulo-browser');
    await turn.checkpoint('clean');
    await turn.exec('echo $TOKEN >leak');
    await turn.checkpoint('leaky');
  });
  expect((await refusal(put({ id: 'named', checkpoint: 'nonesuch' }))).reason).toBe('CHECKPOINT_NOT_FOUND');
  expect((await refusal(put({ id: 'named', checkpoint: 'clean', setup: 'true' }))).reason).toBe('INVALID_ARGUMENT');
  await put({ id: 'named', checkpoint: 'clean' });
  expect(await inNew('named', 'ls . ~/.config')).toBe('.:\nmade\n\n/home/user/.config:\nmatplotlib\n');
  expect((await refusal(casulo.deleteCheckpoint('clean'))).reason).toBe('CHECKPOINT_IN_USE');
  await put({ id: 'named', checkpoint: 'leaky' });
  expect((await refusal(casulo.awaitEnvironment('named'))).message).toContain('"/workspace/leak"');
});

test('a drain keeps an environment without building it again, and deleting its agent leaves nothing', async () => {
  for (const agentId of ['tools', 'leaky', 'named']) await api.agents.deleteAgent({ agentId });
  for (const { name } of await casulo.listCheckpoints()) await casulo.deleteCheckpoint(name);
  for (const { id } of (await api.computers.listComputers({})).computers)
    await api.computers.discardComputer({ computerId: id });
  await put({ id: 'drained', setup: 'touch made' });
  const { buildId } = await casulo.awaitEnvironment('drained');
  await only(1);
  await api.fleet.drainNode({ nodeId: cluster.nodes[0].id });
  await until(
    'the drain',
    async () => (await cluster.node(cluster.nodes[0].id)).admission === Admission.DRAINED,
    150_000,
  );
  expect(await inNew('drained', 'ls')).toBe('made\n');
  expect((await environmentOf('drained')).buildId).toBe(buildId);

  await api.agents.deleteAgent({ agentId: 'drained' });
  expect(diskIdsOf(cluster.nodeDataDir(1))).toEqual([]);
  await until('only the plain warm computer to be left', () => diskIdsOf(cluster.nodeDataDir()).length === 1);
  expect((await refusal(environmentOf('default'))).reason).toBe('NO_ENVIRONMENT');
});
