// What one caller's cancelled, unread or numerous calls may cost the others.
import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { Agent, get } from 'node:http';
import { connect, constants } from 'node:http2';
import { Casulo, ComputerState } from 'casulo';
import { expect, onTestFinished, test } from 'vitest';
import { FileServiceDefinition, ProcessServiceDefinition } from '../shared/api.js';
import { encode, pathOf } from '../shared/rpc/definition.js';
import { MIB, useCluster } from './harness/use-cluster.js';
import { readUntil, refusal } from './harness/wait.js';

const SERVER = `const big = Buffer.alloc(1 << 20);
require('http').createServer((request, response) => {
  if (request.url !== '/big') return response.end('hello');
  const more = () => response.write(big, (error) => error || more());
  more();
}).listen(3000, () => console.log('listening'));`;

let cluster, casulo, api;
useCluster({}, (started) => ({ casulo, api } = cluster = started));

const times = (count, step) => Promise.all(Array.from({ length: count }, (_, index) => step(index)));
const hash = (data) => createHash('sha256').update(data).digest('hex');

async function smallComputer() {
  const turn = await casulo.beginTurn(await cluster.conversationOf({ size: '1cpu-512mb' }));
  onTestFinished(() => api.computers.discardComputer({ computerId: turn.computerId }));
  return turn;
}

async function preview(turn) {
  await turn.writeFile('server.cjs', SERVER);
  const server = await turn.spawn('node server.cjs', { background: true });
  await readUntil(server, 'listening');
  server.detach();
  const { host, port } = new URL((await turn.exposePort(3000)).url);
  return async (path, agent) =>
    (await once(get({ host: '127.0.0.1', port, path, headers: { host }, agent }), 'response'))[0];
}

/** A watch is not taken up again, so it hears of the change only if no connection under it broke. */
async function bystander({ computerId }) {
  const changes = api.files.watchFolder({ computerId, path: '/mnt' })[Symbol.asyncIterator]();
  await changes.next();
  const change = changes.next().catch((error) => error);
  return async () => {
    await api.files.makeFolder({ computerId, path: '/mnt/new' });
    expect(await change).toMatchObject({ value: { changes: [{ path: 'new' }] } });
    await changes.return();
  };
}

/** Calls whose answers nobody reads, from a client that buffers little. Resolves once each has begun to be answered. */
async function unread(count, service, name, request) {
  const session = connect(`http://${cluster.address}`, { maxSessionMemory: 1000 });
  onTestFinished(() => session.destroy());
  const method = service.methods[name];
  const body = encode(method.requestType, request);
  const head = Buffer.alloc(5);
  head.writeUInt32BE(body.length, 1);
  const headers = {
    ':method': 'POST',
    ':path': pathOf(service, method),
    'content-type': 'application/grpc',
    authorization: `Bearer ${cluster.token}`,
  };
  const framed = Buffer.concat([head, body]);
  return Array.from({ length: count }, () => {
    const stream = session.request(headers).on('error', () => {});
    stream.end(framed);
    return Object.assign(stream, { answered: once(stream, 'response').catch(() => {}) });
  });
}

const answered = (streams) => Promise.all(streams.map((stream) => stream.answered));

/** A refusal has its status among the headers. */
async function expectAccepted(streams) {
  const statuses = (await answered(streams)).map((answer) =>
    answer ? (answer[0]['grpc-message'] ?? answer[0]['grpc-status']) : 'no answer',
  );
  expect(statuses.filter(Boolean)).toEqual([]);
}

/** Returns the function that gives the most that either daemon has grown at any time since. */
function watchDaemons() {
  const daemons = [cluster.coordinator, cluster.nodes[0]];
  // This resets the kernel's figure for the peak.
  for (const { child } of daemons) writeFileSync(`/proc/${child.pid}/clear_refs`, '5');
  const before = daemons.map(({ peakBytes }) => peakBytes);
  return () => Math.max(...daemons.map(({ peakBytes }, index) => peakBytes - before[index]));
}

async function expectUnharmed(turn) {
  expect((await turn.exec('echo alive')).stdout).toBe('alive\n');
  expect((await cluster.computer(turn.computerId)).state).toBe(ComputerState.RUNNING);
  expect(cluster.eventsOf(turn.computerId, 'memory.exhausted')).toEqual([]);
  expect(cluster.eventsOf(turn.computerId, 'computer.stopped')).toEqual([]);
}

test('400 reads that nobody reads cost little, hold up no other read, and can still be read', async () => {
  const turn = await smallComputer();
  const data = randomBytes(12 * MIB);
  await turn.writeFile('big', data);
  const growth = watchDaemons();
  const streams = await unread(400, FileServiceDefinition, 'readFile', { computerId: turn.computerId, path: 'big' });
  await expectAccepted(streams);
  expect(hash(await turn.readFile('big'))).toBe(hash(data));
  const [[trailers], parts] = await Promise.all([once(streams[399], 'trailers'), streams[399].toArray()]);
  expect([trailers['grpc-status'], Buffer.concat(parts).length > data.length]).toEqual(['0', true]);
  await expectUnharmed(turn);
  expect(growth()).toBeLessThan(250 * MIB);
}, 600_000);

test('so do 400 attachments that nobody reads', async () => {
  const turn = await smallComputer();
  expect((await turn.exec('head -c 12M /dev/zero', { processId: 'loud' })).exitCode).toBe(0);
  const growth = watchDaemons();
  await expectAccepted(
    await unread(400, ProcessServiceDefinition, 'attach', { computerId: turn.computerId, processId: 'loud' }),
  );
  expect((await turn.exec('head -c 6M /dev/zero')).stdout).toHaveLength(6 * MIB);
  await expectUnharmed(turn);
  expect(growth()).toBeLessThan(250 * MIB);
});

test("so do 400 of a preview's answers that nobody reads", async () => {
  const turn = await smallComputer();
  const visit = await preview(turn);
  const agent = new Agent();
  onTestFinished(() => agent.destroy());
  const growth = watchDaemons();
  const responses = await times(400, async () => (await visit('/big', agent)).on('error', () => {}));
  expect(new Set(responses.map(({ statusCode }) => statusCode))).toEqual(new Set([200]));
  let bytes = 0;
  for await (const data of await visit('/big', agent)) if ((bytes += data.length) > 6 * MIB) break;
  expect(bytes).toBeGreaterThan(6 * MIB);
  await expectUnharmed(turn);
  expect(growth()).toBeLessThan(250 * MIB);
});

test('listings that nobody reads hold up no other token or folder, and those behind them are told why', async () => {
  const turn = await smallComputer();
  const { computerId } = turn;
  await turn.exec('mkdir many; cd many; seq -f %0200.0f 8000 | xargs touch');
  const streams = await unread(400, FileServiceDefinition, 'listFolder', { computerId, path: 'many' });
  await answered(streams);
  const { secret: token } = await api.tokens.createToken({ name: 'other' });
  const other = new Casulo({ address: cluster.address, token });
  onTestFinished(() => other.close());
  expect(await other.computer(computerId).list('many')).toHaveLength(8000);
  expect(await turn.list()).toHaveLength(1);
  expect(await refusal(api.files.listFolder({ computerId, path: 'many' }))).toMatchObject({
    reason: 'RATE_LIMITED',
    message: expect.stringContaining('8 listings of this folder are waiting for their caller'),
  });
  for (const stream of streams) stream.close(constants.NGHTTP2_CANCEL);
  expect(await turn.list('many')).toHaveLength(8000);
  await expectUnharmed(turn);
});

test('more reads and writes at once than a computer carries all succeed', async () => {
  const turn = await smallComputer();
  const data = randomBytes(300_000);
  await times(600, (index) => turn.writeFile(`${index}`, data));
  expect(new Set(await times(600, async (index) => hash(await turn.readFile(`${index}`))))).toEqual(
    new Set([hash(data)]),
  );
  await expectUnharmed(turn);
});

test('writes that are each one large message wait unread for their turn', async () => {
  const turn = await smallComputer();
  const grown = watchDaemons();
  const write = { computerId: turn.computerId, path: 'large', data: Buffer.alloc(3 * MIB) };
  await answered(await unread(256, FileServiceDefinition, 'writeFile', write));
  expect((await turn.stat('large')).sizeBytes).toBe(3 * MIB);
  expect(grown()).toBeLessThan(256 * 3 * MIB);
  await expectUnharmed(turn);
});

test('a preview answers thousands of requests, and no connection that others share breaks', async () => {
  const turn = await smallComputer();
  const [visit, expectUnbroken] = [await preview(turn), await bystander(turn)];
  const agent = new Agent({ keepAlive: true });
  onTestFinished(() => agent.destroy());
  const statuses = new Set();
  await times(6, async () => {
    for (let count = 0; count < 300; count++) {
      const response = await visit('/', agent);
      await response.toArray();
      statuses.add(response.statusCode);
    }
  });
  expect(statuses).toEqual(new Set([200]));
  await expectUnbroken();
}, 600_000);

test('nor does one break when a caller cancels thousands of calls', async () => {
  const turn = await smallComputer();
  const expectUnbroken = await bystander(turn);
  const { id: processId } = await turn.spawn('echo up; sleep 600', { background: true });
  for (let round = 0; round < 32; round++) {
    const cancels = await times(50, async () => {
      const call = new AbortController();
      const messages = api.processes.attach({ computerId: turn.computerId, processId }, { signal: call.signal });
      const iterator = messages[Symbol.asyncIterator]();
      await iterator.next();
      await iterator.next();
      return async () => (call.abort(), (await refusal(iterator.next())).reason);
    });
    expect(new Set(await Promise.all(cancels.map((cancel) => cancel())))).toEqual(new Set(['CANCELLED']));
  }
  await expectUnbroken();
}, 600_000);
