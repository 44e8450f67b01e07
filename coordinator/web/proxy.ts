import { type IncomingHttpHeaders, type IncomingMessage, request as httpRequest, type ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { hasReason } from '../../shared/errors.js';
import { openBrowser } from '../computers/browser.js';
import type { Computer } from '../computers/computer.js';
import type { Core } from '../core.js';
import type { Visit } from '../links/links.js';
import { inward, type Origins, outward } from './headers.js';
import { noServer, Notice } from './notice.js';
import { openTunnel } from './tunnel.js';

/** How long a request waits for an App's start command to listen, after its computer has started. */
const APP_START_MS = 30_000;
const APP_POLL_MS = 100;

export interface Upgrade {
  request: IncomingMessage;
  socket: Duplex;
  /** What arrived after the request. */
  head: Buffer;
}

/** Carries previews and the browser's debugging socket into computers. Each signal aborts when the visitor has gone. */
export class Proxy {
  constructor(private readonly core: Core) {}

  preview(
    { computer }: Visit,
    origins: Origins,
    request: IncomingMessage,
    response: ServerResponse,
    signal: AbortSignal,
  ): Promise<void> {
    return this.core.access.call(computer.row.id, async () => {
      const tunnel = await this.reachServer(computer, origins.port, signal);
      const { method, url: path } = request;
      const headers = inward(request.headers, origins);
      try {
        const answer = await new Promise<IncomingMessage>((resolve, reject) => {
          request.pipe(
            httpRequest({ method, path, headers, createConnection: () => tunnel }, resolve).on('error', reject),
          );
        });
        response.writeHead(answer.statusCode ?? 502, outward(answer.headers, origins)).flushHeaders();
        await pipeline(answer, response, { signal });
      } catch {
        throw new Notice(
          502,
          `The server on port ${origins.port} did not answer`,
          'It closed the connection, or does not speak HTTP.',
        );
      }
    });
  }

  async previewSocket({ computer }: Visit, origins: Origins, upgrade: Upgrade, signal: AbortSignal): Promise<void> {
    const tunnel = await this.core.access.call(computer.row.id, () => this.reachServer(computer, origins.port, signal));
    this.splice(computer, tunnel, upgrade, upgrade.request.url ?? '/', inward(upgrade.request.headers, origins));
  }

  async cdpSocket({ computer }: Visit, upgrade: Upgrade, signal: AbortSignal): Promise<void> {
    const { id } = computer.row;
    const { cdpPort, cdpPath } = await openBrowser(this.core, id, '');
    const tunnel = await this.core.access.call(id, (link) => openTunnel(link, id, cdpPort, signal));
    // Chromium refuses a socket that comes with an origin. Here the link is the proof.
    this.splice(computer, tunnel, upgrade, encodeURI(cdpPath), {
      ...upgrade.request.headers,
      host: 'localhost',
      origin: undefined,
    });
  }

  private async reachServer(computer: Computer, port: number, signal: AbortSignal): Promise<Duplex> {
    const { access, agents, context } = this.core;
    for (;;) {
      try {
        return await openTunnel(await access.wake(computer), computer.row.id, port, signal);
      } catch (error) {
        if (!hasReason(error, 'PORT_CLOSED')) throw error;
        const starting =
          agents.of(computer.row).startCommand && context.clock.monotonic() < computer.bootedAt + APP_START_MS;
        if (!starting) throw noServer(port);
      }
      await context.clock.sleep(APP_POLL_MS, signal);
    }
  }

  /** The server makes the handshake itself. An open socket is no use of the computer, but what the visitor sends is. */
  private splice(
    computer: Computer,
    tunnel: Duplex,
    { request, socket, head }: Upgrade,
    path: string,
    headers: IncomingHttpHeaders,
  ): void {
    const all = Object.entries({ ...headers, connection: 'Upgrade', upgrade: request.headers.upgrade });
    const lines = all.flatMap(([name, values]) => [values ?? []].flat().map((value) => `${name}: ${value}\r\n`));
    tunnel.write(`${request.method} ${path} HTTP/1.1\r\n${lines.join('')}\r\n`, 'latin1');
    if (head.length > 0) tunnel.write(head);
    // Vite's page only ever pings, and would keep the computer awake for as long as a tab is open.
    if (request.headers['sec-websocket-protocol'] !== 'vite-hmr') {
      socket.on('data', (data: Buffer) => isControlFrame(data) || this.core.access.touch(computer));
    }
    socket.pipe(tunnel).pipe(socket);
    tunnel.once('close', () => socket.end(() => socket.destroy()));
  }
}

/** One whole WebSocket ping, pong or close from a browser, which no person sent. */
function isControlFrame(data: Buffer): boolean {
  const [first = 0, second = 0] = data;
  const HEADER_AND_MASK_BYTES = 6;
  return first >= 0x88 && first <= 0x8a && data.length === HEADER_AND_MASK_BYTES + (second & 0x7f);
}
