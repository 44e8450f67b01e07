import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type IncomingMessage } from 'node:http';
import type { AddressInfo } from 'node:net';
import type { Duplex } from 'node:stream';
import { WebSocket, WebSocketServer } from 'ws';
import { messageOf } from '../shared/errors.js';
import { LIMITS, WINDOW_BYTES } from '../shared/limits.js';
import { MIB } from '../shared/units.js';
import { CdpFiles, type RemoteBrowser } from './cdp-files.js';

const UNUSED_MS = 60_000;
/** Of events that wait for a download's copy. Chromium sends a few hundred bytes for each. */
const MAX_HELD_BYTES = 8 * MIB;
const OPTIONS = { maxPayload: LIMITS.cdpMessageBytes, perMessageDeflate: false };

/**
 * Serves a computer's DevTools socket on loopback, and returns its URL. With a signal it does so until that aborts.
 * Without one it keeps no process alive, and ends after a minute with no connection.
 */
export async function relayCdp(browser: RemoteBrowser, signal?: AbortSignal): Promise<string> {
  signal?.throwIfAborted();
  const path = `/${randomUUID()}`;
  const sockets = new WebSocketServer({ noServer: true, ...OPTIONS });
  const server = createServer((_, response) => response.writeHead(404).end());
  const connections = new Set<Duplex>();
  const close = (): void => {
    server.close();
    for (const connection of connections) connection.destroy();
  };
  const unused = setTimeout(() => !signal && connections.size === 0 && close(), UNUSED_MS).unref();

  async function admit(request: IncomingMessage, socket: Duplex, head: Buffer): Promise<void> {
    const remote = new WebSocket(await browser.cdpUrl(), OPTIONS).on('error', () => undefined);
    if (socket.destroyed) return remote.terminate();
    socket.once('close', () => remote.terminate());
    await once(remote, 'open');
    sockets.handleUpgrade(request, socket, head, (local) => join(local, remote, new CdpFiles(browser)));
  }

  server.on('upgrade', (request, socket, head) => {
    const refuse = (status: string, text: string): unknown =>
      socket.end(`HTTP/1.1 ${status}\r\nconnection: close\r\n\r\n${text}`, () => socket.destroy());
    socket.on('error', () => undefined);
    if (request.url !== path) return refuse('401 Unauthorized', 'This is not the URL that was given out.');
    connections.add(socket);
    socket.once('close', () => connections.delete(socket) && unused.refresh());
    return admit(request, socket, head).catch((error: unknown) => refuse('502 Bad Gateway', messageOf(error)));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address() as AddressInfo;
  if (!signal) server.unref();
  signal?.addEventListener('abort', close);
  if (signal?.aborted) close();
  return `ws://127.0.0.1:${port}${path}`;
}

function join(local: WebSocket, remote: WebSocket, files: CdpFiles): void {
  let heldBytes = 0;
  let sending = Promise.resolve();
  local.on('error', () => undefined);
  local.on('message', (data: Buffer) => {
    // In order, so that no call overtakes one whose files are still being copied.
    sending = sending.then(async () => {
      const { call, answer } = await files.outward(data);
      if (call) pass(call, local, remote);
      if (answer) local.send(answer);
    });
  });
  remote.on('message', (data: Buffer) => {
    const held = files.inward(data);
    if (!held) return pass(data, remote, local);
    // Pausing instead would stall the driver's other work for as long as a copy takes.
    if ((heldBytes += data.length) > MAX_HELD_BYTES) remote.terminate();
    void held.then((event) => {
      heldBytes -= data.length;
      pass(event, remote, local);
    });
  });
  remote.once('close', () => local.close());
  local.once('close', () => files.close());
}

/** A slow reader slows the writer. */
function pass(message: Buffer | string, from: WebSocket, to: WebSocket): void {
  if (to.bufferedAmount > WINDOW_BYTES) from.pause();
  to.send(message, { binary: false }, () => from.resume());
}
