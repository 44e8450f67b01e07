import { once } from 'node:events';
import { connect, type NetConnectOpts, type Socket } from 'node:net';
import { CasuloError } from '../../../shared/errors.js';
import type { TunnelRequest, TunnelResponse } from '../../../shared/generated/casulo/node/v1/inside.js';
import { Chunks } from '../../../shared/rpc/chunks.js';
import { firstAndRest, writeAll } from '../../../shared/rpc/streams.js';

/** Made by bin/screen. */
const SCREEN_SOCKET = '/tmp/.casulo-screen';

const chunks = new Chunks();

export async function* tunnel(
  messages: AsyncIterable<TunnelRequest>,
  signal: AbortSignal,
): AsyncGenerator<Partial<TunnelResponse>> {
  const [first, rest] = await firstAndRest(messages);
  if (!first) return;
  const socket = await dial(first.port);
  const close = (): void => void socket.destroy();
  signal.addEventListener('abort', close);
  if (signal.aborted) close();
  writeAll(dataOf(rest), socket, signal).then(() => socket.end(), close);
  try {
    yield {};
    for await (const read of chunks.of<Buffer>(socket)) for (const data of chunks.split(read)) yield { data };
  } catch {
    throw new CasuloError('UNAVAILABLE', 'The connection inside the computer broke.');
  } finally {
    close();
  }
}

async function* dataOf(messages: AsyncIterable<TunnelRequest>): AsyncGenerator<Uint8Array> {
  for await (const { data } of messages) yield data;
}

/** A server that says "localhost" may have bound either address. */
async function dial(port: number): Promise<Socket> {
  const places: NetConnectOpts[] =
    port === 0 ? [{ path: SCREEN_SOCKET }] : ['127.0.0.1', '::1'].map((host) => ({ host, port }));
  for (const place of places) {
    const socket = connect({ ...place, noDelay: true }).on('error', () => undefined);
    if (await once(socket, 'connect').catch(() => undefined)) return socket;
  }
  throw new CasuloError('PORT_CLOSED', port === 0 ? 'The screen is not up.' : `Nothing listens on port ${port}.`);
}
