// shared/rpc beside nice-grpc, with both ends in this process. The baseline column is nice-grpc's.
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { ServerCredentials } from '@grpc/grpc-js';
import * as nice from 'nice-grpc';
import { FileServiceDefinition } from '../shared/api.js';
import { CHUNK_BYTES, WINDOW_BYTES } from '../shared/limits.js';
import { Channel } from '../shared/rpc/channel.js';
import { createGrpcServer } from '../shared/rpc/listen.js';
import { serve } from '../shared/rpc/serve.js';
import { MIB } from '../shared/units.js';
import { row, sideBySide, timed, timedEach } from './measure.js';

const UNREAD_STREAMS = 64;
const handlers = {
  ...Object.fromEntries(Object.keys(FileServiceDefinition.methods).map((name) => [name, async () => ({})])),
  async *readFile({ path }) {
    for (let sent = 0; sent < Number(path); sent += CHUNK_BYTES) yield { data: Buffer.alloc(CHUNK_BYTES) };
  },
};

async function ours() {
  const server = createGrpcServer();
  serve(server, FileServiceDefinition, handlers, { onFault: console.error });
  const port = await promisify(server.bindAsync).call(server, '127.0.0.1:0', ServerCredentials.createInsecure());
  const channel = new Channel({ address: `127.0.0.1:${port}`, unreachable: (details) => new Error(details) });
  return { files: channel.stub(FileServiceDefinition), close: () => (channel.close(), server.forceShutdown()) };
}

async function theirs() {
  const server = nice.createServer({ 'grpc.enable_channelz': 0 });
  server.add(FileServiceDefinition, handlers);
  const options = {
    'grpc.enable_channelz': 0,
    'grpc.enable_retries': 0,
    'grpc-node.flow_control_window': WINDOW_BYTES,
  };
  const channel = nice.createChannel(`127.0.0.1:${await server.listen('127.0.0.1:0')}`, undefined, options);
  return {
    files: nice.createClient(FileServiceDefinition, channel),
    close: () => (channel.close(), server.forceShutdown()),
  };
}

/** Of buffers, once the streams have filled all that they can. */
async function heldByUnreadStream(files) {
  setFlagsFromString('--expose-gc');
  const buffers = async () => {
    await sleep(1000);
    runInNewContext('gc')();
    await sleep(100);
    return process.memoryUsage().arrayBuffers;
  };
  const before = await buffers();
  const open = () => files.readFile({ path: 'Infinity' })[Symbol.asyncIterator]();
  const streams = Array.from({ length: UNREAD_STREAMS }, open);
  await Promise.all(streams.map((stream) => stream.next()));
  const held = (await buffers()) - before;
  await Promise.all(streams.map((stream) => stream.return()));
  return held / UNREAD_STREAMS;
}

export async function rpcLibrary() {
  const sides = [await ours(), await theirs()];
  const compare = (rounds, work) => sideBySide({ rounds }, ...sides.map((side) => () => work(side.files)));
  const calls = await compare(10, (files) => timedEach(500, () => files.statFile({})));
  const stream = await compare(5, (files) =>
    timed(async () => {
      for await (const message of files.readFile({ path: `${256 * MIB}` })) void message;
    }),
  );
  const unread = await compare(3, heldByUnreadStream);
  for (const { close } of sides) close();
  return [
    row('An empty call, beside nice-grpc', calls, (ms) => `${ms.toFixed(3)} ms`),
    row('A stream of 256 MiB', stream),
    row('Held by a stream that is not read', unread, (bytes) => `${(bytes / MIB).toFixed(2)} MiB`),
  ];
}
