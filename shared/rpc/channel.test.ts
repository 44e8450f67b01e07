import { ServerCredentials } from '@grpc/grpc-js';
import { once } from 'node:events';
import { connect } from 'node:http2';
import { createServer } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { until } from '../../test/harness/wait.js';
import { FileServiceDefinition } from '../api.js';
import { CasuloError } from '../errors.js';
import { CHUNK_BYTES, WINDOW_BYTES } from '../limits.js';
import { Channel } from './channel.js';
import { createGrpcServer } from './listen.js';
import { serve } from './serve.js';
import { UPLOADS_HEADER, withWideUploads } from './windows.js';

/** A server with Node's own limits, one stream that waits for a word, and endless files. */
async function setUp() {
  const [server, sockets, word] = [createGrpcServer(), new Set(), new AbortController()];
  const handlers = {
    async *readFile({ path }, signal) {
      yield {};
      if (path === 'silent') return void (await once(signal, 'abort'));
      for (;;) yield { data: Buffer.alloc(CHUNK_BYTES) };
    },
    async *watchFolder() {
      yield {};
      await once(word.signal, 'abort');
      yield { overflowed: true };
    },
  };
  serve(server, FileServiceDefinition, handlers, { onFault: () => {} });
  const injector = withWideUploads(() => server.createConnectionInjector(ServerCredentials.createInsecure()));
  const listener = createServer({ noDelay: true }, (socket) => {
    sockets.add(socket.once('close', () => sockets.delete(socket)));
    // These tests are of gRPC, which a caller uses when it is refused a wire.
    injector.injectConnection(socket);
  });
  await once(listener.listen(0, '127.0.0.1'), 'listening');
  const address = `127.0.0.1:${listener.address().port}`;
  const channel = new Channel({ address, unreachable: (details) => new CasuloError('UNAVAILABLE', details) });
  onTestFinished(() => [channel.close(), server.forceShutdown(), listener.close()]);
  const files = channel.stub(FileServiceDefinition);
  const bystander = files.watchFolder({});
  await bystander.next();
  const heard = bystander.next().catch((error) => error);
  return { address, files, sockets, hears: () => (word.abort(), heard) };
}

test.each([
  ['1,500 calls at once', 'silent', 1, 1500],
  ['60 downloads in full flow', 'endless', 60, 1],
])('cancelling %s breaks no other call, and leaves few connections', async (_, path, rounds, atOnce) => {
  const { files, sockets, hears } = await setUp();
  for (let round = 0; round < rounds; round++) {
    const reads = Array.from({ length: atOnce }, () => files.readFile({ path }));
    await Promise.all(reads.map((read) => read.next()));
    await Promise.all(reads.map((read) => read.return()));
  }
  expect(await hears()).toMatchObject({ value: { overflowed: true } });
  await until('the worn-out connections to close', () => sockets.size <= 6);
});

test.each([
  ['a connection for uploads gets a wide window', { [UPLOADS_HEADER]: '1' }, WINDOW_BYTES],
  ['any other keeps the narrow one', {}, 65_535],
])('%s', async (_, mark, windowBytes) => {
  const session = connect(`http://${(await setUp()).address}`);
  onTestFinished(() => session.destroy());
  const headers = { ':method': 'POST', ':path': '/none/None', 'content-type': 'application/grpc', ...mark };
  await once(session.request(headers), 'response');
  // Its answer follows whatever the server has sent so far.
  await new Promise((resolve) => session.ping(resolve));
  expect(session.remoteSettings.initialWindowSize).toBe(windowBytes);
});
