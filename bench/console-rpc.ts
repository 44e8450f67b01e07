// The console's socket beside nice-grpc-web's WebSocket transport, with both ends in this process. The baseline column
// is nice-grpc-web's. Its server here is the least that speaks its protocol, in place of the proxy that it needs.
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import * as nice from 'nice-grpc-web';
import { WebSocket, WebSocketServer } from 'ws';
import { ConsoleRoutes } from '../coordinator/web/console-routes.js';
import { ConsoleSocket } from '../coordinator/web/console-socket.js';
import { FileServiceDefinition } from '../shared/api.js';
import { ConsoleCall } from '../shared/console-call.js';
import { Frame } from '../shared/console-protocol.js';
import { CHUNK_BYTES } from '../shared/limits.js';
import { encode, pathOf } from '../shared/rpc/definition.js';
import { MIB } from '../shared/units.js';
import { row, sideBySide, timedEach } from './measure.js';

const FILE_BYTES = 64 * MIB;
const { methods } = FileServiceDefinition;
let sentBytes = 0;
const handlers = {
  statFile: () => ({}),
  async *readFile() {
    for (sentBytes = 0; sentBytes < FILE_BYTES;) {
      sentBytes += CHUNK_BYTES;
      yield { data: Buffer.alloc(CHUNK_BYTES) };
    }
  },
};

async function listen(onConnection) {
  const server = new WebSocketServer({ host: '127.0.0.1', port: 0 }).on('connection', onConnection);
  await once(server, 'listening');
  const close = () => (server.clients.forEach((socket) => socket.terminate()), server.close());
  return { url: `http://127.0.0.1:${server.address().port}`, close };
}

async function ours() {
  const tokens = { check: () => ({ row: {}, revoked: new AbortController() }) };
  const routes = new ConsoleRoutes(tokens, { onFault: console.error });
  routes.offer(FileServiceDefinition, handlers);
  const { url, close } = await listen((socket, request) =>
    new ConsoleSocket(socket, tokens, routes, () => {}).serve(request.socket),
  );
  const [socket, calls] = [new WebSocket(url), [undefined]];
  const send = (call, part) => socket.send(encode(Frame, { call, part }));
  socket.on('message', (bytes) => {
    const { call, part } = Frame.decode(bytes);
    calls[call]?.receive(part);
  });
  await once(socket, 'open');
  send(0, { $case: 'authorization', value: 'any' });
  async function* invoke(method) {
    const id = calls.push(new ConsoleCall((part) => send(id, part))) - 1;
    send(id, { $case: 'method', value: pathOf(FileServiceDefinition, method) });
    await calls[id].write(encode(method.requestType, {}));
    send(id, { $case: 'end', value: true });
    for await (const message of calls[id].read()) yield method.responseType.decode(message);
  }
  const statFile = async () => {
    for await (const message of invoke(methods.statFile)) void message;
  };
  return { files: { statFile, readFile: () => invoke(methods.readFile) }, close };
}

async function theirs() {
  const { url, close } = await listen(async (socket, request) => {
    const send = (flag, bytes) => {
      const head = Buffer.from([flag, 0, 0, 0, 0]);
      head.writeUInt32BE(bytes.length, 1);
      return new Promise((resolve) => socket.send(Buffer.concat([head, bytes]), resolve));
    };
    await once(socket, 'message');
    const streams = request.url.endsWith('ReadFile');
    const { responseType } = streams ? methods.readFile : methods.statFile;
    await send(0x80, Buffer.from('content-type: application/grpc-web+proto\r\n'));
    for await (const message of streams ? handlers.readFile() : [{}]) await send(0, encode(responseType, message));
    await send(0x80, Buffer.from('grpc-status: 0\r\n'));
    socket.close();
  });
  return { files: nice.createClient(FileServiceDefinition, nice.createChannel(url, nice.WebsocketTransport())), close };
}

async function heldByUnreadDownload(files) {
  const stream = files.readFile({})[Symbol.asyncIterator]();
  await stream.next();
  for (let before = -1; before < sentBytes; await sleep(500)) before = sentBytes;
  await stream.return();
  return sentBytes;
}

export async function rpcForConsole() {
  const sides = [await ours(), await theirs()];
  const compare = (rounds, work) => sideBySide({ rounds }, ...sides.map((side) => () => work(side.files)));
  const calls = await compare(10, (files) => timedEach(100, () => files.statFile({})));
  const unread = await compare(3, heldByUnreadDownload);
  for (const { close } of sides) close();
  return [
    row("An empty call on the console's socket, beside nice-grpc-web", calls, (ms) => `${ms.toFixed(3)} ms`),
    row('Taken in of a 64 MiB download that is not read', unread, (bytes) => `${(bytes / MIB).toFixed(2)} MiB`),
  ];
}
