// Any RPC of the .proto files, over gRPC or the console's socket, with no client library between.
import { readdirSync } from 'node:fs';
import { Client, credentials, Metadata } from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';
import { Frame } from '../../shared/console-protocol.js';
import { TENANT_HEADER } from '../../shared/tenants.js';
import { openSocket } from './web.js';

const files = ['casulo/v1', 'casulo/console/v1'].flatMap((folder) =>
  readdirSync(`proto/${folder}`).map((name) => `${folder}/${name}`),
);
const definitions = loadSync(files, { includeDirs: ['proto'], enums: String, longs: Number });

/** Each as proto-loader describes it, with its `service` and `name`. */
export const RPCS = Object.values(definitions)
  .flatMap((each) => (each.format ? [] : Object.values(each)))
  .map((rpc) => ({ ...rpc, service: rpc.path.split(/[./]/).at(-2), name: rpc.path.split('/').pop() }));

export const rpcNamed = (wanted) => RPCS.find(({ name }) => name === wanted);

/** These would never end. */
const isEndless = ({ name }) => name.startsWith('Watch') && name !== 'WatchEvents';

/** Its `call` resolves with `{ messages }`, and also with `reason` and `message` if it was refused. */
export function overGrpc(address, token) {
  const client = new Client(address, credentials.createInsecure(), { 'grpc.enable_http_proxy': 0 });
  function call(rpc, requests, tenant) {
    const metadata = new Metadata();
    metadata.set('authorization', `Bearer ${token}`);
    if (tenant) metadata.set(TENANT_HEADER, tenant);
    const stream = client.makeBidiStreamRequest(rpc.path, rpc.requestSerialize, rpc.responseDeserialize, metadata);
    for (const request of [requests].flat()) stream.write(request);
    const messages = [];
    return new Promise((resolve) => {
      stream.on('data', (message) => messages.push(message) && isEndless(rpc) && resolve({ messages }));
      stream.on('error', ({ code, details, metadata: trailer }) =>
        resolve({ messages, reason: trailer.get('casulo-reason')[0] ?? `status ${code}`, message: details }),
      );
      stream.on('status', ({ code }) => code === 0 && stream.on('end', () => resolve({ messages }))).end();
    }).finally(() => stream.cancel());
  }
  return { call, close: () => client.close() };
}

/** Like `overGrpc`. */
export async function overSocket(httpAddress, token) {
  const socket = await openSocket(`http://${httpAddress}/console/socket`);
  const listeners = new Map();
  const send = (call, $case, value, tenant) =>
    socket.send(Frame.encode(Frame.fromPartial({ call, tenant, part: { $case, value } })).finish());
  socket.on('message', (bytes) => {
    const { call: id, part } = Frame.decode(bytes);
    listeners.get(id)?.(part);
  });
  send(0, 'authorization', `Bearer ${token}`);
  let calls = 0;
  function call(rpc, requests, tenant) {
    const id = ++calls;
    send(id, 'method', rpc.path, tenant);
    for (const request of [requests].flat()) send(id, 'message', rpc.requestSerialize(request));
    send(id, 'end', true);
    const messages = [];
    return new Promise((resolve) => {
      listeners.set(id, ({ $case, value }) => {
        if ($case === 'refusal') resolve({ messages, ...value });
        if ($case === 'end') resolve({ messages });
        if ($case !== 'message') return;
        messages.push(rpc.responseDeserialize(Buffer.from(value)));
        if (!isEndless(rpc)) return;
        send(id, 'refusal', {});
        resolve({ messages });
      });
    }).finally(() => listeners.delete(id));
  }
  return { call, close: () => socket.terminate() };
}
