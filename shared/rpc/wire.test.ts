import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { PassThrough } from 'node:stream';
import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { collect, refusal, until } from '../../test/harness/wait.js';
import { FileServiceDefinition } from '../api.js';
import { CasuloError } from '../errors.js';
import { CHUNK_BYTES, LIMITS, WINDOW_BYTES } from '../limits.js';
import { Channel } from './channel.js';
import { createGrpcServer } from './listen.js';
import { grpcHandler } from './port.js';
import { serve } from './serve.js';
import { GREETING, Kind, Wire } from './wire.js';

const header = (kind, length) => Buffer.from([kind, length >>> 24, length >> 16, length >> 8, length]);

async function setUp(keepaliveMs) {
  const seen = { sockets: [], sentBytes: 0, aborted: 0, written: undefined, left: 0, token: new AbortController() };
  const handlers = {
    async *readFile({ path, length = Infinity }, signal) {
      signal.addEventListener('abort', () => seen.aborted++);
      if (path === 'missing') throw new CasuloError('FILE_NOT_FOUND', 'There is no such file.');
      if (path === 'silent') await once(signal, 'abort');
      try {
        for (let at = 0; at < length; at += CHUNK_BYTES, seen.sentBytes += CHUNK_BYTES)
          yield { data: Buffer.alloc(CHUNK_BYTES, at / CHUNK_BYTES) };
      } finally {
        seen.left++;
      }
    },
    async writeFile(messages) {
      const hash = createHash('sha256');
      for await (const { path, data } of messages) {
        if (path === 'full') throw new CasuloError('DISK_FULL', 'The disk is full.');
        hash.update(data);
      }
      seen.written = hash.digest('hex');
      return {};
    },
  };
  const server = createGrpcServer(keepaliveMs);
  const guard = ({ metadata }) => {
    if (metadata.get('authorization')[0] !== 'Bearer right') throw new CasuloError('UNAUTHENTICATED', 'Wrong.');
    seen.token.signal.throwIfAborted();
    return { withdrawn: seen.token.signal };
  };
  serve(server, FileServiceDefinition, handlers, { guard, onFault: (error) => expect.unreachable(error) });
  const handler = grpcHandler(server);
  const listener = createServer((socket) => (seen.sockets.push(socket), handler(socket)));
  await once(listener.listen(0, '127.0.0.1'), 'listening');
  const { port } = listener.address();
  const filesWith = (options) => {
    const unreachable = (details) => new CasuloError('UNAVAILABLE', details);
    const channel = new Channel({ address: `127.0.0.1:${port}`, token: 'right', keepaliveMs, unreachable, ...options });
    onTestFinished(() => channel.close());
    return channel.stub(FileServiceDefinition);
  };
  onTestFinished(() => [server.forceShutdown(), listener.close(), seen.sockets.forEach((each) => each.destroy())]);
  return { seen, port, files: filesWith(), filesWith };
}

function* endless(first) {
  for (yield first; ;) yield { data: Buffer.alloc(CHUNK_BYTES) };
}

test('frames arrive whole, however their bytes are cut', async () => {
  const payloads = fc.array(fc.uint8Array({ maxLength: 300 }), { minLength: 1 });
  await fc.assert(
    fc.asyncProperty(payloads, fc.infiniteStream(fc.integer({ min: 1, max: 40 })), async (all, cuts) => {
      const socket = new PassThrough();
      const wire = new Wire(socket);
      const bytes = Buffer.concat(all.flatMap((each) => [header(Kind.MESSAGE, each.length), each]));
      for (let at = 0; at < bytes.length;) socket.write(bytes.subarray(at, (at += cuts.next().value)));
      for (const each of all) expect(await wire.next()).toEqual({ kind: Kind.MESSAGE, payload: Buffer.from(each) });
    }),
  );
});

test("calls and refusals share one connection, and a caller's own bytes are left whole", async () => {
  const { files, seen, filesWith } = await setUp();
  const data = Buffer.alloc(3 * WINDOW_BYTES, 'its own');
  for (let round = 0; round < 3; round++) {
    const parts = await collect(files.readFile({ length: 12 * CHUNK_BYTES }));
    expect(parts.map((part) => [part.data.length, part.data.at(-1)])).toEqual(
      Array.from({ length: 12 }, (_, at) => [CHUNK_BYTES, at]),
    );
    expect(await refusal(files.readFile({ path: 'missing' }))).toMatchObject({
      reason: 'FILE_NOT_FOUND',
      retryable: false,
    });
    await files.writeFile([{ data }, { data }]);
    expect(seen.written).toBe(createHash('sha256').update(data).update(data).digest('hex'));
  }
  expect([data.length, seen.sockets.length]).toEqual([3 * WINDOW_BYTES, 1]);
  expect((await refusal(filesWith({ token: 'wrong' }).readFile({}))).reason).toBe('UNAUTHENTICATED');
});

test('a stream that is not read holds one window, and leaving it ends its handler', async () => {
  const { files, seen } = await setUp();
  const read = files.readFile({});
  await read.next();
  await until('a full window', () => seen.sentBytes >= WINDOW_BYTES);
  // A later call has gone there and back meanwhile.
  await refusal(files.readFile({ path: 'missing' }));
  expect(seen.sentBytes).toBeLessThanOrEqual(WINDOW_BYTES + 2 * CHUNK_BYTES);
  await read.return();
  await until('its abort', () => seen.aborted === 1);
});

const revoke = ({ token }) => token.abort(new CasuloError('UNAUTHENTICATED', 'Revoked.'));

test('a revocation ends a handler that waits for credit', async () => {
  const { files, seen } = await setUp();
  const read = files.readFile({});
  await read.next();
  await until('a full window', () => seen.sentBytes >= WINDOW_BYTES);
  revoke(seen);
  await until('its end', () => seen.left === 1);
  expect((await refusal(read)).reason).toBe('UNAUTHENTICATED');
});

test('a request that is held back until its token is revoked is refused', async () => {
  const { port, seen } = await setUp();
  const socket = connect(port, '127.0.0.1');
  socket.write(GREETING);
  await once(socket, 'data');
  const wire = new Wire(socket, {});
  const head = { path: '/casulo.v1.FileService/StatFile', headers: { authorization: 'Bearer right' } };
  await Promise.all([once(seen.sockets[0], 'data'), wire.send(Kind.CALL, Buffer.from(JSON.stringify(head)))]);
  await new Promise(setImmediate);
  revoke(seen);
  await wire.send(Kind.MESSAGE);
  expect(String((await wire.next()).payload)).toContain('Revoked.');
});

test('streams that are cancelled and never read again leave their wires to others', async () => {
  const { files, seen } = await setUp();
  for (let count = 1; count <= 20; count++) {
    const cancel = new AbortController();
    await files.readFile({}, { signal: cancel.signal }).next();
    cancel.abort();
    await until('its end', () => seen.left === count);
  }
  // Over gRPC the last ones would have shared a connection.
  expect(seen.sockets).toHaveLength(20);
});

test('an upload that is refused, fails or is too large completes nothing, and the next call works', async () => {
  const { files, seen } = await setUp();
  const broken = new Error('the source broke');
  async function* breaking() {
    yield { data: Buffer.alloc(10) };
    throw broken;
  }
  expect((await refusal(files.writeFile(endless({ path: 'full' })))).reason).toBe('DISK_FULL');
  expect(await refusal(files.writeFile(breaking()))).toBe(broken);
  expect((await refusal(files.writeFile([{ data: Buffer.alloc(LIMITS.messageBytes) }]))).reason).toBe('LIMIT_EXCEEDED');
  expect((await refusal(files.writeFile(endless({}), { timeoutMs: 20 }))).reason).toBe('DEADLINE_EXCEEDED');
  expect((await refusal(files.writeFile(endless({}), { signal: AbortSignal.timeout(20) }))).reason).toBe('CANCELLED');
  expect(await collect(files.readFile({ length: 1 }))).toHaveLength(1);
  expect(seen.written).toBeUndefined();
});

test('each side gives up on a peer that falls silent', async () => {
  const { files, seen } = await setUp(500);
  await collect(files.readFile({ length: 1 }));
  const [socket] = seen.sockets;
  const failure = refusal(files.readFile({ path: 'silent' }));
  await once(socket, 'data');
  // The server hears nothing more, and what it says goes nowhere.
  Object.assign(socket.pause(), { write: () => true, destroy: () => {} });
  expect(await failure).toMatchObject({ reason: 'UNAVAILABLE', message: 'no answer in time' });
  await until('its abort', () => seen.aborted === 1);
  delete socket.destroy;
});

test.each([
  ['an unknown frame', [header(9, 0)]],
  ['a message past the limit', [header(Kind.MESSAGE, LIMITS.messageBytes + 1)]],
  ['credit for what was never sent', [header(Kind.CREDIT, WINDOW_BYTES)]],
  ['a call that is not JSON', [header(Kind.CALL, 1), '{']],
])('a server hangs up on %s', async (_, parts) => {
  const socket = connect((await setUp()).port, '127.0.0.1').on('error', () => {});
  socket.write(GREETING);
  expect(String(await once(socket, 'data'))).toBe(GREETING);
  for (const part of parts) socket.write(part);
  await once(socket, 'close');
});

test('a peer that sends without credit is cut off within a window', async () => {
  const socket = new PassThrough();
  const wire = new Wire(socket);
  for (let count = 0; count < 8; count++)
    socket.write(Buffer.concat([header(Kind.MESSAGE, CHUNK_BYTES), Buffer.alloc(CHUNK_BYTES)]));
  expect(await until('its end', () => wire.failure)).toBe('the peer broke the protocol');
});
