// Requests of every type, made from the .proto files, with values that mean something mixed among those that do not.
import { readdirSync } from 'node:fs';
import { credentials, Client, Metadata } from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';
import fc from 'fast-check';
import { afterAll, expect, test } from 'vitest';
import { REASONS } from '../shared/errors.js';
import { useCluster } from './harness/use-cluster.js';

const RUNS = Number(process.env.RUNS ?? 40);
const files = readdirSync('proto/casulo/v1').map((name) => `casulo/v1/${name}`);
const definitions = loadSync(files, { includeDirs: ['proto'], keepCase: true });
const methods = Object.values(definitions).flatMap((each) => (each.format ? [] : Object.values(each)));

let cluster, client, turn;
useCluster({}, (started) => {
  cluster = started;
  client = new Client(cluster.address, credentials.createInsecure(), { 'grpc.enable_http_proxy': 0 });
});
afterAll(() => client?.close());

const ODD = [
  '',
  ' ',
  '\0',
  '..',
  '/',
  '~',
  '-rf',
  '__proto__',
  'constructor',
  '*',
  'a.b>',
  '\n',
  'é'.repeat(600),
  'x'.repeat(5000),
  '\ud800',
  '%',
  "';--",
];
const MEANT = {
  computer_id: ['$computer'],
  turn_id: ['$turn'],
  process_id: ['held', 'ended'],
  id: ['fuzzed'],
  agent_id: ['fuzzed'],
  conversation_id: ['one'],
  size: ['1cpu-512mb', '2cpu-4gb'],
  max_size: ['4cpu-8gb'],
  command: ['true', 'exit 300'],
  path: ['note', 'folder', 'folder/a', 'fifo', 'loop', '/dev/zero', '/proc/self/mem', '/sys/kernel'],
  signal: ['SIGCONT', 'term'],
  network: ['none', 'internet', '10.0.0.0/8', '::/129', '*.mock.test:22', 'ask'],
  hosts: ['mock.test', '*.mock.test'],
  paths: ['*', 'size', 'network', 'env', 'quotas', 'quotas.busy_turns', 'private_ranges', 'types'],
  tenant: ['', 'fuzzed'],
  tenant_id: ['fuzzed'],
  private_ranges: ['any', '10.0.0.0/8', '::/129'],
  group_by: ['tenant', 'agent', 'size', 'label:a', 'label:'],
  types: ['turn.*', 'turn.ended'],
  press: ['ctrl+a'],
};
MEANT.target = MEANT.cwd = MEANT.path;
MEANT.webhook_ranges = MEANT.private_ranges;
/** Free text here would be run, fetched or let loose on the system's own files. */
const ONLY = { command: ['\0', ''], start_command: ['', '\0'], url: ['', 'about:blank', 'nonsense', '\0'] };
const NUMBERS = [0, 1, 2, 7, 0o644, 65_536, 2 ** 31 - 1, -1, 2 ** 32 - 1, 2 ** 53 - 1, '18446744073709551615'];

function valueOf({ name, type, typeName }, parent) {
  if (type === 'TYPE_MESSAGE') {
    const nested = parent.nestedType.find((each) => each.name === typeName);
    const found = Object.entries(definitions).find(([full]) => full.endsWith(`.${typeName.split('.').pop()}`));
    return messageOf(nested ?? found[1].type);
  }
  if (type === 'TYPE_BOOL') return fc.boolean();
  if (type === 'TYPE_BYTES') return fc.uint8Array();
  if (type === 'TYPE_ENUM') return fc.integer({ min: -1, max: 20 });
  if (type !== 'TYPE_STRING') return fc.oneof(fc.constant(0), fc.constantFrom(...NUMBERS));
  const odd = ONLY[name]
    ? fc.constantFrom(...ONLY[name])
    : fc.oneof(fc.constantFrom(...ODD), fc.string({ unit: 'binary' }));
  return MEANT[name]
    ? fc.oneof({ weight: 5, arbitrary: fc.constantFrom(...MEANT[name]) }, { weight: 1, arbitrary: odd })
    : fc.oneof(fc.constant(''), odd);
}

function messageOf(message) {
  const fields = message.field.map((field) => {
    const value = valueOf(field, message);
    if (field.label !== 'LABEL_REPEATED') return [field.name, value];
    const list = fc.array(value, { maxLength: 3 });
    const entry = message.nestedType.find(({ name }) => name === field.typeName);
    const blank = entry?.field[1].type === 'TYPE_MESSAGE' ? {} : '';
    const toMap = (pairs) => Object.fromEntries(pairs.map(({ key = '', value = blank }) => [key, value]));
    return [field.name, entry ? list.map(toMap) : list];
  });
  const needed = ['computer_id', 'command', 'path'];
  return fc.record(Object.fromEntries(fields), {
    requiredKeys: needed.filter((name) => fields.some(([each]) => each === name)),
  });
}

/** A stream that is still open after a moment has been accepted. */
function call({ path, responseStream }, bytes) {
  const metadata = new Metadata();
  metadata.set('authorization', `Bearer ${cluster.token}`);
  const stream = client.makeBidiStreamRequest(path, Buffer.from, Buffer.from, metadata, {
    deadline: Date.now() + 100_000,
  });
  stream.on('error', () => {}).end(bytes);
  return new Promise((resolve) => {
    stream.on('data', () => responseStream && resolve({ code: 0 })).on('status', resolve);
  }).finally(() => stream.cancel());
}

async function freshTurn() {
  if (turn) await cluster.api.computers.discardComputer({ computerId: turn.computerId });
  turn = await cluster.casulo.beginTurn(cluster.conversation());
  const line = 'echo x >note && mkdir folder && mkfifo fifo && ln -s loop loop';
  expect((await turn.exec(line, { processId: 'ended' })).exitCode).toBe(0);
  (await turn.spawn('cat', { processId: 'held', stdin: true, background: true })).detach();
}

/** After these the next request would find no open turn, or no sound computer. */
const SPOILERS = /EndTurn|Discard|RemoveFile|MoveFile|SetFileMode|ResizeComputer|PauseTurn/;

test('a sound request gets a result, so the errors below are not all one refusal', async () => {
  await freshTurn();
  const method = methods.find(({ path }) => path.endsWith('/StatFile'));
  const { code, details } = await call(method, method.requestSerialize({ computer_id: turn.computerId, path: 'note' }));
  expect(code, details).toBe(0);
});

test.each(methods.map((method) => [method.path.split('/').pop(), method]))(
  '%s ends in a result or a named error',
  async (name, method) => {
    if (!turn) await freshTurn();
    const filled = (request) => ({
      ...request,
      ...(request.computer_id === '$computer' && { computer_id: turn.computerId }),
      ...(request.turn_id === '$turn' && { turn_id: turn.id }),
    });
    const requests = fc.oneof(
      {
        weight: 9,
        arbitrary: messageOf(method.requestType.type).map((request) => method.requestSerialize(filled(request))),
      },
      { weight: 1, arbitrary: fc.uint8Array() },
    );
    const property = fc.asyncProperty(requests, async (bytes) => {
      const { code, details, metadata } = await call(method, bytes);
      if (code === 0) return;
      const [reason] = metadata.get('casulo-reason');
      expect([reason, code], details).toEqual([
        expect.not.stringMatching(/INTERNAL|UNAVAILABLE|DEADLINE/),
        REASONS[reason],
      ]);
    });
    await fc.assert(property, { numRuns: RUNS, endOnFailure: true });
    if (SPOILERS.test(name)) await freshTurn();
  },
);
