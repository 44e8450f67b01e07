// E2B's published packages, unchanged, against Casulo. Their files and interpreter have tests of their own.
import { connect } from 'node:net';
import { join } from 'node:path';
import { Cause, ComputerState, TurnState } from 'casulo';
import { readdirSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { LIMITS } from '../shared/limits.js';
import { Program } from './harness/programs.js';
import { e2bEnv, e2bOptions, NEWER_NODE, runWithNewest, SDKS } from './harness/sdks.js';
import { tracesIn } from './harness/traces.js';
import { MIB, useCluster } from './harness/use-cluster.js';
import { refusal, until } from './harness/wait.js';
import { visit } from './harness/web.js';
import { Sandbox, Template } from './sdks/index.js';

const SIGNAL_TIMEOUT_MS = 2000;
let cluster, options;
useCluster({ signalTimeout: `${SIGNAL_TIMEOUT_MS}ms` }, async (started) => {
  [cluster, options] = [started, e2bOptions(started)];
  await cluster.api.agents.putAgent({ agent: { id: 'default', size: '1cpu-512mb' } });
});

const create = (more) => Sandbox.create({ ...options, ...more });
const output = async (sandbox, line, more) => (await sandbox.commands.run(line, more)).stdout.trim();
const computerOf = async ({ sandboxId }) => (await cluster.api.sandboxes.getSandbox({ sandboxId })).sandbox.computer;
const port = (sandbox, number, more) => visit(`http://${sandbox.getHost(number)}/`, more);

async function serve(sandbox) {
  await sandbox.commands.run('exec python3 -m http.server 8000', { background: true, timeoutMs: 0 });
  const headers = { 'e2b-traffic-access-token': sandbox.trafficAccessToken ?? '' };
  await until('the server', async () => (await port(sandbox, 8000, { headers })).status === 200);
}

async function call(method, path, body, headers = { 'x-api-key': options.apiKey }) {
  const { status, text } = await visit(options.sandboxUrl + path, { method, body, headers });
  return { status, ...(text && JSON.parse(text)) };
}

test('a sandbox is one busy turn that needs no signals, with its metadata as labels and its variables kept secret', async () => {
  const metadata = { team: 'a b&c=%20', 'not=label': 'x'.repeat(1000) };
  const sandbox = await create({ metadata, envs: { HIDDEN: 'a-variable-of-the-sandbox' } });
  const { id, labels, expireTime, sandbox: status } = await computerOf(sandbox);
  expect(expireTime).toEqual(status.endTime);
  expect(labels).toEqual({ team: metadata.team });
  expect(await output(sandbox, 'echo $HIDDEN $USER $PWD')).toBe('a-variable-of-the-sandbox user /home/user');
  expect(await output(sandbox, 'echo $(id -u) $HOME $PWD', { user: 'root' })).toBe('0 /root /root');
  expect(await refusal(sandbox.commands.run('true', { user: 'nobody' }))).toMatchObject({
    name: 'AuthenticationError',
    message: expect.stringContaining('no user "nobody"'),
  });
  for (const [name, value] of Object.entries(metadata))
    expect(await Sandbox.list({ ...options, query: { metadata: { [name]: value } } }).nextItems()).toMatchObject([
      { sandboxId: sandbox.sandboxId, metadata, state: 'running', cpuCount: 1, memoryMB: 512 },
    ]);

  // An ordinary turn that began later has ended for lack of signals.
  const { turn } = await cluster.api.turns.beginTurn(cluster.conversation());
  expect((await cluster.turnEnded(turn)).data.explanation.cause).toBe(Cause.NO_SIGNAL);
  expect((await cluster.turn(status.turnId)).state).toBe(TurnState.BUSY);
  expect(await sandbox.getMetrics()).toContainEqual(expect.objectContaining({ cpuCount: 1, memTotal: 512 * MIB }));
  const files = readdirSync(cluster.dataDir).map((name) => join(cluster.dataDir, name));
  expect(tracesIn(files, [metadata.team])).not.toEqual([]);
  expect(tracesIn(files, ['a-variable-of-the-sandbox'])).toEqual([]);

  await sandbox.setTimeout(0);
  const { data } = await cluster.event('computer.discarded', id);
  expect(data.explanation).toMatchObject({ cause: Cause.TIMED_OUT, message: expect.stringContaining('timeout') });
  expect((await cluster.turn(status.turnId)).receipt.commands).toBe(2);
  expect([await sandbox.isRunning(), await sandbox.kill()]).toEqual([false, false]);
});

test('commands give all their output, their true cause of death, and end at their timeout', async () => {
  const sandbox = await create();
  const slowly = () => new Promise(setImmediate);
  const { stdout } = await sandbox.commands.run('seq 2000000', { onStdout: slowly });
  expect(stdout === `${Array.from({ length: 2_000_000 }, (_, at) => at + 1).join('\n')}\n`).toBe(true);
  expect(await refusal(sandbox.commands.run('exit 3'))).toMatchObject({ exitCode: 3, message: 'exit status 3' });
  expect(await refusal(sandbox.commands.run(`python3 -c "b'x' * (900 << 20)"`))).toMatchObject({
    name: 'CommandExitError',
    exitCode: 137,
    message: expect.stringMatching(/ran out of memory.*512 MB/),
  });
  expect(await refusal(sandbox.commands.run('sleep 601', { timeoutMs: 300 }))).toMatchObject({ name: 'TimeoutError' });
  await until('its end', async () => (await sandbox.commands.list()).length === 0);

  // Nobody reads this one, and it is not held up.
  const unread = await sandbox.commands.run('read; seq 3000000; touch done', { background: true, stdin: true });
  await unread.disconnect();
  await sandbox.commands.sendStdin(unread.pid, '\n');
  await until('its last step', () => sandbox.files.exists('done'));

  const waiting = await sandbox.commands.run('sleep 600', { background: true });
  await sandbox.kill();
  expect((await refusal(waiting.wait())).message).toContain('killed or reached its end of life');
});

test('a pause ends the turn and hibernates, and keeps processes unless asked not to, also through a restart', async () => {
  const sandbox = await create({ lifecycle: { onTimeout: 'pause' } });
  const { id, sandbox: first } = await computerOf(sandbox);
  const { pid } = await sandbox.commands.run('echo kept >note; exec sleep 600', { background: true, timeoutMs: 0 });
  const listening = await sandbox.commands.connect(pid);
  expect([await sandbox.pause(), await sandbox.pause()]).toEqual([true, false]);
  expect(await refusal(listening.wait())).toMatchObject({ name: 'TimeoutError' });
  expect(await cluster.computer(id)).toMatchObject({ state: ComputerState.HIBERNATED, sandbox: { turnId: '' } });
  expect((await cluster.turn(first.turnId)).explanation.cause).toBe(Cause.COMPLETED);
  expect((await refusal(sandbox.files.read('note'))).message).toContain('paused');

  await sandbox.connect();
  await cluster.coordinator.stop('SIGKILL');
  await cluster.startCoordinator();
  expect(await output(sandbox, `kill -0 ${pid} && cat note`)).toBe('kept');
  await sandbox.setTimeout(0);
  await until('the pause', async () => (await cluster.computer(id)).state === ComputerState.HIBERNATED);
  await sandbox.connect();
  expect(await sandbox.commands.list()).toMatchObject([{ pid }]);

  await sandbox.pause({ keepMemory: false });
  expect(await cluster.computer(id)).toMatchObject({
    state: ComputerState.STOPPED,
    explanation: { cause: Cause.REBOOTED },
  });
  await sandbox.connect();
  expect([await sandbox.commands.list(), await output(sandbox, 'cat note')]).toEqual([[], 'kept']);

  await cluster.api.turns.endTurn({ turnId: (await computerOf(sandbox)).sandbox.turnId, cause: Cause.CANCELLED });
  expect((await refusal(sandbox.files.read('note'))).message).toMatch(/cancelled|stopped/);
  await sandbox.kill();
});

test("a port opens only on a sandbox, may be private, and resumes it while the sandbox's key works", async () => {
  const tenant = await cluster.tenant({ quotas: { busyTurns: 1 } });
  const own = e2bOptions(cluster, tenant.token);
  const lifecycle = { onTimeout: 'pause', autoResume: true };
  const sandbox = await Sandbox.create({ ...own, lifecycle, network: { allowPublicTraffic: false } });
  expect(await refusal(Sandbox.create(own))).toMatchObject({
    name: 'RateLimitError',
    message: expect.stringMatching(/busy_turns/),
  });
  await serve(sandbox);
  const signed = { headers: { 'e2b-traffic-access-token': sandbox.trafficAccessToken } };
  await sandbox.pause();
  expect((await port(sandbox, 8000)).status).toBe(403);
  expect(await sandbox.isRunning()).toBe(false);
  expect((await port(sandbox, 8000, signed)).text).toContain('.bashrc');
  expect(JSON.parse((await port(sandbox, 8001, signed)).text)).toMatchObject({
    code: 502,
    message: expect.stringMatching(/port 8001/),
  });

  const [{ id: computerId }] = (await tenant.api.computers.listComputers({})).computers;
  const byComputerId = await visit(`http://${sandbox.getHost(8000).replace(sandbox.sandboxId, computerId)}/`, signed);
  expect(JSON.parse(byComputerId.text)).toMatchObject({ code: 502, message: 'The sandbox was not found' });

  const waiting = await sandbox.commands.run('sleep 600', { background: true });
  await cluster.api.tokens.revokeToken({ tokenId: tenant.actor.tokenId });
  await refusal(waiting.wait());
  expect(await refusal(sandbox.commands.run('true'))).toMatchObject({ name: 'AuthenticationError' });
  await cluster.connect({ tenant: tenant.id }).api.sandboxes.pauseSandbox({ sandboxId: sandbox.sandboxId });
  expect((await port(sandbox, 8000, signed)).status).toBe(502);
});

test('a template is an agent or a snapshot, and a snapshot replaces one of its name', async () => {
  await cluster.api.agents.putAgent({ agent: { id: 'tools', size: '1cpu-512mb', env: { FROM: 'the agent' } } });
  const sandbox = await Sandbox.create('tools', { ...options, envs: { OWN: 'its own' } });
  for (const text of ['first', 'second']) {
    await sandbox.files.write('note', text);
    await sandbox.createSnapshot({ name: 'a/b c' });
  }
  expect((await refusal(cluster.casulo.beginTurn(sandbox.sandboxId))).message).toContain('the agent "tools"');
  const [fork] = await sandbox.fork();
  await sandbox.kill();
  expect(await Sandbox.listSnapshots({ ...options, sandboxId: sandbox.sandboxId }).nextItems()).toEqual([
    { snapshotId: 'a/b c', names: ['a/b c'] },
  ]);
  const copy = await Sandbox.create('a/b c', options);
  expect(await output(copy, 'echo $(cat note), $FROM, $OWN.')).toBe('second, the agent, .');
  expect(await output(fork, 'echo $(cat note), $FROM, $OWN.')).toBe('second, the agent, its own.');
  await Promise.all([copy.kill(), fork.kill()]);
  const exists = () => Promise.all(['base', 'tools', 'a/b c'].map((name) => Template.exists(name, options)));
  expect(await exists()).toEqual([true, true, true]);
  expect(await Sandbox.deleteSnapshot('a/b c', options)).toBe(true);
  expect(await exists()).toEqual([true, true, false]);
});

test('what Casulo cannot do is refused, and makes no sandbox', async () => {
  const computers = async () => (await cluster.api.computers.listComputers({})).computers.length;
  const before = await computers();
  for (const [more, words] of [
    [{ template: 'missing' }, 'no template "missing"'],
    [{ volumeMounts: { '/data': 'volume' } }, 'does not support volumes'],
    [{ network: { rules: { 'a.test': [{ transform: { headers: { a: 'b' } } }] } } }, 'credential'],
    [{ network: { egressProxy: { address: 'a.test:1080' } } }, 'egress proxy'],
    [{ network: { maskRequestHost: 'a.test' } }, 'localhost'],
    [{ network: { denyOut: ['a.test'] } }, 'only an address or a range'],
    [{ iam: { tokens: { a: { audience: 'b', tokenType: 'JWT-SVID' } } } }, 'workload identity'],
    [{ envs: { 'not a name': '' } }, 'no variable name'],
    [{ timeoutMs: 31 * 86_400_000 }, '30 days'],
  ])
    expect((await refusal(create(more))).message).toContain(words);
  const build = Template.build(Template().fromBaseImage(), 'built', options);
  expect((await refusal(build)).message).toContain('does not support building');
  expect(await computers()).toBe(before);
});

test('the newest SDK works, with its other routes', async () => {
  const found = await runWithNewest(
    'e2b',
    e2bEnv(cluster),
    `const { Sandbox } = sdk;
    const [sandbox, again] = await Promise.all([1, 2].map(() => Sandbox.create({ idempotencyKey: 'once' })));
    const cat = await sandbox.commands.run('cat', { background: true, stdin: true });
    const input = sandbox.commands.streamInput(cat.pid);
    for (const text of ['a', 'b']) await input.send(text);
    await input.close();
    await cat.closeStdin();
    await sandbox.files.write('note', (await cat.wait()).stdout);
    await sandbox.commands.run('sleep 600', { background: true });
    await sandbox.pause();
    const resumed = await Sandbox.connect(sandbox.sandboxId, { onResume: 'reboot' });
    const full = await sandbox.createSnapshot({ mode: 'full' }).catch((error) => error.message);
    return [sandbox.sandboxId === again.sandboxId, await resumed.files.read('note'), await resumed.commands.list(), full, await sandbox.kill()];`,
  );
  expect(found).toEqual([true, 'ab', [], expect.stringContaining('files, not memory'), true]);
});

test("E2B's command lists, runs a command in and kills a sandbox, with what `casulo e2b env` prints", async () => {
  const { stdout: lines } = await cluster.cli(['e2b', 'env']);
  const e2b = async (...args) => {
    const main = join(SDKS, 'node_modules/@e2b/cli/dist/index.js');
    const env = { HOME: cluster.folder, NO_UPDATE_NOTIFIER: '1' };
    const script = `${lines}exec "$@"`;
    return new Program('bash', ['-c', script, 'bash', NEWER_NODE, main, 'sandbox', ...args], { env }).finish();
  };
  const sandbox = await create();
  expect((await e2b('list')).stdout).toContain(sandbox.sandboxId);
  expect(await e2b('exec', sandbox.sandboxId, 'echo olá; exit 4')).toMatchObject({ code: 4, stdout: 'olá\n' });
  expect((await e2b('kill', sandbox.sandboxId)).code).toBe(0);
  expect(await sandbox.isRunning()).toBe(false);
});

describe('bad requests', () => {
  const START = '/process.Process/Start';
  const inside = (sandbox, type) => ({
    ...{ 'e2b-sandbox-id': sandbox.sandboxId, 'x-access-token': sandbox.envdAccessToken },
    'content-type': `application/${type}`,
  });

  /** Sends the head of a request, and `body` for as long as that is taken. Resolves with the answer's status and JSON. */
  async function raw(path, headers, body = []) {
    const socket = connect(Number(cluster.httpAddress.split(':')[1]), '127.0.0.1').on('error', () => {});
    const lines = Object.entries({ host: 'localhost', ...headers }).map((pair) => `${pair.join(': ')}\r\n`);
    socket.write(`POST ${path} HTTP/1.1\r\n${lines.join('')}\r\n`);
    let text = '';
    socket.on('data', (data) => (text += data));
    for (const part of body) {
      await new Promise((sent) => socket.write(part, () => setImmediate(sent)));
      if (text) break;
    }
    await until('an answer', () => text.includes('}'));
    socket.destroy();
    return { status: Number(text.split(' ')[1]), ...JSON.parse(/\{.*\}/s.exec(text)[0]) };
  }

  function* endless() {
    const chunk = Buffer.concat([Buffer.from('10000\r\n'), Buffer.alloc(0x10000, ' '), Buffer.from('\r\n')]);
    for (let sent = 0; sent < 256 * MIB; sent += chunk.length) yield chunk;
    throw new Error('it took all that was sent');
  }

  test("malformed, huge and slow ones get an error in E2B's shape", async () => {
    const sandbox = await create();
    const key = { 'x-api-key': options.apiKey };
    const slow = Promise.all([
      raw('/e2b/sandboxes', { ...key, 'content-length': 100 }, ['{']),
      raw('/process.Process/List', { ...inside(sandbox, 'json'), 'content-length': 100 }, ['{']),
    ]);
    const refused = (code, words) => ({ status: code, code, message: expect.stringMatching(words) });
    for (const [answer, expected] of [
      [call('POST', '/e2b/sandboxes', '{}', {}), refused(401, /X-API-Key/)],
      [call('POST', '/e2b/sandboxes', '{}', { 'x-api-key': 'e2b_00' }), refused(401, /token is wrong/)],
      [call('POST', '/e2b/sandboxes', '{"envVars": "a secret'), refused(400, /^The request's body is not JSON\.$/)],
      [call('POST', '/e2b/sandboxes', '['.repeat(100_000) + ']'.repeat(100_000)), refused(400, /expected object/)],
      [call('POST', '/e2b/sandboxes', '{"templateID":"base","timeout":"1"}'), refused(400, /^timeout/)],
      [call('POST', '/e2b/sandboxes', '{"templateID":"base","gpu":1}'), refused(400, /does not know gpu/)],
      [call('GET', '/e2b/v2/sandboxes?state=asleep'), refused(400, /^state/)],
      [call('GET', '/e2b/v2/sandboxes?nextToken=x'), refused(400, /page_token/)],
      [call('GET', '/e2b/sandboxes/%ff'), refused(404, /no sandbox/)],
      [call('GET', '/e2b/sandboxes/%00'), refused(400, /NUL/)],
      [call('PATCH', '/e2b/nothing'), refused(400, /does not have/)],
      [call('POST', START, '', {}), refused(400, /names no sandbox/)],
      [call('POST', START, '', { 'e2b-sandbox-id': sandbox.sandboxId }), refused(401, /X-Access-Token/)],
      [call('POST', START, '', inside(sandbox, 'xml')), refused(415, /Connect/)],
      [call('GET', `/files?path=a&signature=v1_${'a'.repeat(43)}`, undefined, {}), refused(401, /signature/)],
      [call('POST', '/process.Process/List', '{', inside(sandbox, 'json')), { status: 400, code: 'invalid_argument' }],
      [raw('/e2b/sandboxes', { ...key, 'content-length': 2 ** 40 }), refused(413, /limit/)],
      [raw('/e2b/sandboxes', { ...key, 'transfer-encoding': 'chunked' }, endless()), refused(413, /limit/)],
      [
        raw('/process.Process/List', { ...inside(sandbox, 'json'), 'transfer-encoding': 'chunked' }, endless()),
        { status: 429, code: 'resource_exhausted' },
      ],
      [
        raw(START, { ...inside(sandbox, 'connect+json'), 'content-length': 2 ** 31 }, [Buffer.from([0, 127, 0, 0, 0])]),
        { error: { code: 'resource_exhausted' } },
      ],
    ])
      expect(await answer).toMatchObject(expected);

    const { largeRequests } = LIMITS.e2b;
    const crowd = Array.from({ length: largeRequests + 1 }, () =>
      raw('/e2b/sandboxes', { ...key, 'content-length': MIB }),
    );
    expect(await Promise.race(crowd)).toMatchObject(refused(429, /large requests/));
    expect(await output(sandbox, 'echo served')).toBe('served');
    expect((await sandbox.getInfo()).state).toBe('running');
    expect(await slow).toMatchObject([refused(408, /did not arrive/), refused(408, /did not arrive/)]);
    await Promise.all(crowd);
    expect(cluster.coordinator.peakBytes).toBeLessThan(400 * MIB);
  });
});
