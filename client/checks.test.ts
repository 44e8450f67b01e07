// No coordinator runs here, so a call that gets past the checks is UNAVAILABLE.
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { afterAll, expect, test } from 'vitest';
import { refusal } from '../test/harness/wait.js';
import { Casulo, Cause, subscribeToEvents } from './index.js';

const folder = mkdtempSync(join(tmpdir(), 'casulo-test-'));
const target = { address: `unix:${folder}/nobody`, token: 'token', retryForMs: 0 };
const casulo = new Casulo(target);
const { api } = casulo;
const notNats = createServer((socket) => socket.destroy()).listen(0, '127.0.0.1');
await once(notNats, 'listening');
const natsUrl = `nats://127.0.0.1:${notNats.address().port}`;
const computer = casulo.computer('c1');
afterAll(() => {
  casulo.close();
  notNats.close();
  rmSync(folder, { recursive: true });
});

const outcomeOf = async (call) => {
  try {
    return await refusal(call());
  } catch (error) {
    return error;
  }
};

test.each([
  ['agent', () => casulo.beginTurn({ agent: 'offline', conversationId: 'a' })],
  ['clean', () => casulo.turn({ conversationId: 'a', clean: 'false' }, () => {})],
  ['work', () => casulo.turn('a')],
  ['conversationId', () => casulo.beginTurn({ conversationId: {} })],
  ['conversationId', () => casulo.beginTurn('user\ud800')],
  ['agentId', () => casulo.beginTurn({ agentId: '\udbff', conversationId: 'a' })],
  ['version', () => casulo.resumeTurn('t', { version: 2 })],
  ['payload', () => casulo.resumeTurn('t', { payload: { approved: true } })],
  ['signal', () => casulo.watchTurn('t', { signal: AbortSignal.abort() })],
  ['timeout', () => computer.exec('true', { timeout: 500 })],
  ['timeoutMs', () => computer.exec('true', { timeoutMs: '500' })],
  ['timeoutMs', () => computer.exec('true', { timeoutMs: NaN })],
  ['background', () => computer.exec('true', { background: true })],
  ['options', () => computer.exec('ls', ['-l'])],
  ['stdin', () => computer.exec('cat', { stdin: true })],
  ['stdin', () => computer.spawn('cat', { stdin: 'text' })],
  ['onStdout', () => computer.spawn('true', { onStdout: () => {} })],
  ['terminal.cols', () => computer.spawn('bash', { terminal: { cols: 80, rows: 24 } })],
  ['command', () => computer.exec(['ls', '-l'])],
  ['command', () => computer.exec('rm \ud800')],
  ['env.A', () => computer.exec('true', { env: { A: 'hush\ud800' } })],
  ['env.A', () => computer.exec('true', { env: { A: { hush: 1 } } })],
  ['env', () => computer.exec('true', { env: new Map([['A', 'hush']]) })],
  ['replay', () => computer.attach('p', { replay: true })],
  ['offset', () => computer.readFile('f', { offset: -100 })],
  ['length', () => computer.readFileStream('f', { length: 1.5 })],
  ['encoding', () => computer.readFile('f', { encoding: 'utf8' })],
  ['encoding', () => computer.readFile('f', 'utf9')],
  ['path', () => computer.readFile('\udc00')],
  ['flag', () => computer.writeFile('f', 'x', { flag: 'a' })],
  ['data', () => computer.writeFile('f', { a: 1 })],
  ['data', () => computer.writeFile('f', [1, 2])],
  ['mode', () => computer.setMode('f', '755')],
  ['mode', () => computer.setMode('f')],
  ['follow', () => computer.stat('f', { follow: true })],
  ['recursive', () => computer.list('f', { recursive: true })],
  ['mode', () => computer.makeFolder('f', { mode: 0o700 })],
  ['exclude', () => computer.copyIn(folder, 'f', { exclude: ['.env'] })],
  ['force', () => computer.move('f', 'g', { force: true })],
  ['force', () => computer.remove('f', { force: true })],
  ['ignoreNames', () => computer.watchFolder('f', { ignoreNames: 'node_modules' })],
  ['port', () => computer.exposePort(-1)],
  ['checkpointGroup', () => casulo.beginTurn({ conversationId: 'a', checkpointGroup: 1 })],
  ['turnId', () => casulo.undo()],
  ['turnId', () => casulo.undo({ id: 't' })],
  ['checkpoint', () => casulo.restore('saved')],
  ['checkpoint.turnId', () => casulo.restore({ turnId: 't' })],
  ['exactly one', () => casulo.restore({ name: 'saved', afterTurn: 't' })],
  ['exactly one', () => casulo.restore({ name: undefined })],
  ['conversation', () => casulo.restore({ name: 'saved' }, { conversation: 'b' })],
  ['conversationId', () => casulo.fork('t')],
  ['options', () => casulo.fork('t', 'b')],
  ['checkpoint', () => casulo.fork(undefined, { conversationId: 'b' })],
  ['path', () => casulo.changes('t', { path: 'src' })],
  ['pageSize', () => casulo.changes('t', { pageSize: -1 })],
  ['pageToken', () => casulo.eachChange('t', { pageToken: 'p' })],
  ['checkpoint', () => casulo.readCheckpointFile('t', 'f')],
  ['encoding', () => casulo.readCheckpointFile({ afterTurn: 't' }, 'f', 'utf9')],
  ['offset', () => casulo.readCheckpointFileStream({ afterTurn: 't' }, 'f', { offset: -1 })],
  ['name', () => computer.checkpoint()],
  ['name', () => casulo.deleteCheckpoint({ name: 'saved' })],
  ['computerId', () => casulo.listCheckpoints({ computerId: 'c1' })],
  ['agentId', () => casulo.awaitEnvironment()],
  ['onStdout', () => casulo.awaitEnvironment('a', { onStdout: () => {} })],
  ['"KEY" has no value', () => casulo.beginTurn({ conversationId: 'a', credentials: { KEY: { value: undefined } } })],
  ['"KEY" has no value', () => casulo.setCredentials('a', { KEY: { value: '', hosts: ['a.test'] } })],
  ['credentials.KEY', () => casulo.setCredentials('a', { KEY: undefined })],
  ['credentials.KEY', () => casulo.setCredentials('a', { KEY: 'hush' })],
  ['credentials.KEY.hosts', () => casulo.setCredentials('a', { KEY: { value: 'hush', hosts: 'a.test' } })],
  ['credentials.KEY.host', () => api.network.setCredentials({ credentials: { KEY: { value: 'hush', host: 'a' } } })],
  ['owner', () => casulo.listCredentials()],
  ['owner.conversationId', () => casulo.setCredentials({ agentId: 'a' }, { KEY: { value: 'hush' } })],
  ['owner.conversationId', () => casulo.removeCredentials({ conversationId: '' }, ['KEY'])],
  ['names', () => casulo.removeCredentials('a', 'KEY')],
  ['conversation', () => casulo.allowedHosts('a')],
  ['hosts', () => casulo.revokeHosts({ conversationId: 'a' }, 'a.test')],
  ['turn, conversation, refuse', () => casulo.answer('t', 'a.test', true)],
  ['onQuestion', () => casulo.beginTurn({ conversationId: 'a', onQuestion: 'turn' })],
  ['onQuestion', () => casulo.resumeTurn('t', { onQuestion: 'turn' })],
  ['url', () => new Casulo({ ...target, url: 'elsewhere' })],
  ['tls', () => new Casulo({ ...target, tls: 'false' })],
  ['tls.cert', () => new Casulo({ ...target, tls: { ca: '', cert: '' } })],
  ['retryForMs', () => new Casulo({ ...target, retryForMs: '1m' })],
  ['since', () => subscribeToEvents({ natsUrl, since: 0 })],
  ['types', () => subscribeToEvents({ natsUrl, types: [] })],
  ['tenant', () => subscribeToEvents({ natsUrl, tenant: '*' })],
  ['allTenants', () => subscribeToEvents({ natsUrl, tenant: 'acme', allTenants: true })],
  ['tenant', () => new Casulo({ ...target, tenant: '' })],
  ['tenant', () => new Casulo({ ...target, tenant: 'Acme\n' })],
  ['labels.plan', () => casulo.beginTurn({ conversationId: 'a', labels: { plan: 1 } })],
  ['labels.plan', () => api.computers.listComputers({ labels: { plan: undefined } })],
  ['__proto__', () => casulo.usage({ labels: JSON.parse('{"__proto__": "a"}') })],
  ['until', () => casulo.usage({ until: '2027-01-01' })],
  ['cursor or since', () => casulo.events({ cursor: 'c', since: new Date(0) })],
  ['types', () => casulo.events({ types: 'turn.*' })],
  ['memoryBytes', () => casulo.putTenant('acme', { memoryBytes: 1 })],
  ['quotas.memory', () => casulo.putTenant('acme', { quotas: { memory: 1 } })],
  ['url', () => casulo.createWebhook({ url: 'https://a.test' })],
  ['enabled', () => casulo.updateWebhook('w', { enabled: true })],
  ['conversation.agent', () => casulo.eraseConversation({ agent: 'coder', conversationId: 'a' })],
  ['conversation.conversationId', () => casulo.eraseConversation({ agentId: 'coder' })],
  ['agentId', () => casulo.eraseConversation('a', { agentId: 'coder' })],
  ['agentId', () => casulo.eraseAgent()],
  ['wait', () => casulo.eraseTenant('acme', { wait: 'no' })],
  ['agent.secret_env', () => api.agents.putAgent({ agent: { id: 'a', secret_env: { A: 'hush' } } })],
  ['agent.network', () => api.agents.putAgent({ agent: { id: 'a', network: 'none' } })],
  ['agent.kind', () => api.agents.putAgent({ agent: { id: 'a', kind: 'app' } })],
  ['agent.maxComputers', () => api.agents.putAgent({ agent: { id: 'a', maxComputers: 2 ** 32 } })],
  ['updateMask', () => api.agents.putAgent({ agent: { id: 'a' }, updateMask: 'size' })],
  ['request', () => api.agents.getAgent('a')],
  ['lifetime', () => api.tokens.createToken({ name: 'a', lifetime: 60_000 })],
  ['timeout', () => api.agents.listSizes({}, { timeout: 1 })],
  ['content', () => api.files.writeFile([{ computerId: 'c', path: 'f', content: 'x' }])],
  ['data', () => api.processes.writeInput({ data: 'text' })],
  ['actions[0].press', () => api.screens.performActions({ actions: [{ press: 'Enter' }] })],
  ['actions[0].action.$case', () => api.screens.performActions({ actions: [{ action: { $case: 'tap' } }] })],
  [
    'actions[0].action.value.x',
    () => api.screens.performActions({ actions: [{ action: { $case: 'move', value: { x: -1 } } }] }),
  ],
])('%s is refused by name (%#)', async (field, call) => {
  const { reason, message } = await outcomeOf(call);
  expect([reason, message]).toEqual(['INVALID_ARGUMENT', expect.stringContaining(field)]);
  expect(message).not.toContain('hush');
});

test.each([
  () => casulo.beginTurn({ conversationId: '🙂', agentId: undefined, turnId: null }),
  () => computer.exec('true', { env: { ...process.env, PORT: 3000, UNSET: undefined }, timeoutMs: Infinity }),
  () => computer.exec('true', { env: process.env, timeoutMs: 0.5, stdin: Buffer.from('x') }),
  () => computer.writeFile('f', new Blob(['x']).stream()),
  () => computer.makeFolder('f', { recursive: true }),
  () => casulo.restore({ name: '', beforeTurn: 't', afterTurn: null, beforeRestore: undefined }),
  () => casulo.fork('t', { conversationId: 'b' }),
  () => casulo.eachChange('t', { folder: 'src' }),
  () => casulo.readCheckpointFile({ name: 'saved' }, 'f', 'utf8'),
  () => casulo.listCheckpoints(),
  () => casulo.awaitEnvironment('a', { onLog: () => {} }),
  () => casulo.beginTurn({ conversationId: 'a', credentials: { KEY: { value: 'hush' } }, onQuestion: () => {} }),
  () => casulo.setCredentials({ conversationId: 'a' }, { KEY: { value: 'hush', hosts: ['a.test'], header: 'x-key' } }),
  () => casulo.answer('t', 'a.test', 'refuse'),
  () => casulo.beginTurn({ conversationId: 'a', labels: { plan: '' }, turnLabels: { 'a b': '=' } }),
  () => casulo.usage({ since: new Date(0), groupBy: ['label:plan'] }),
  () => casulo.events(),
  () => casulo.putTenant('acme', { quotas: { busyTurns: 0 }, privateRanges: [] }),
  () => casulo.eraseConversation('a', { wait: false }),
  () => api.agents.listSizes(),
  () => subscribeToEvents({ address: target.address, token: 'token', httpUrl: '', natsUrl, since: new Date(0) }),
  () => api.turns.endTurn({ turnId: 't', cause: Cause.FAILED }, { timeoutMs: 60_000 }),
  () => api.agents.putAgent({ agent: { id: 'a', diskBytes: 2 ** 40 }, updateMask: ['disk_bytes'] }),
  () => api.screens.performActions({ actions: [{ action: { $case: 'scroll', value: { down: -3 } } }] }),
])('a sound call goes out (%#)', async (call) => expect((await outcomeOf(call)).reason).toBe('UNAVAILABLE'));

test('a request either goes out or is refused, whatever its fields hold', async () => {
  const fields = fc.constantFrom('computerId', 'command', 'env', 'timeout', 'role', 'stdin', 'terminal');
  const requests = fc.dictionary(fields, fc.anything({ withBigInt: true, withTypedArray: true }), { maxKeys: 2 });
  await fc.assert(
    fc.asyncProperty(requests, async (request) => {
      const { reason, message } = await outcomeOf(() => api.processes.exec(request));
      expect(`${reason} ${message}`).toMatch(/^INVALID_ARGUMENT|^UNAVAILABLE.*ENOENT/);
    }),
  );
});
