import { createServer as createHttpServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import { createServer as createHttpsServer } from 'node:https';
import type { Socket } from 'node:net';
import * as net from '../../shared/rpc/listen.js';
import { type Notice, sendNotice, sendNoticeRaw } from './notice.js';
import type { Upgrade } from './upgrade.js';

const KEEPALIVE_MS = 30_000;

export interface HttpHandler {
  onRequest(request: IncomingMessage, response: ServerResponse): void;
  onUpgrade(upgrade: Upgrade): void;
}

export function serveHttp(server: Server, handler: () => HttpHandler): Server {
  // An upload to a preview may take any time.
  server.requestTimeout = 0;
  server.on('request', (request, response) => handler().onRequest(request, response));
  return server.on('upgrade', (request, socket: Socket, head) => {
    socket.setKeepAlive(true, KEEPALIVE_MS).on('error', () => undefined);
    handler().onUpgrade({ request, socket, head });
  });
}

/** The HTTP port, which outlasts the handlers behind it. */
export class HttpListener {
  endpoint!: net.Endpoint;
  url = '';
  private readonly upgraded = new Set<Socket>();

  private constructor(
    private readonly server: Server,
    private handler: HttpHandler,
  ) {
    serveHttp(server, () => this.handler).on('upgrade', (_, socket: Socket) => {
      this.upgraded.add(socket);
      socket.once('close', () => this.upgraded.delete(socket));
    });
  }

  static async open(endpoint: net.Endpoint, { tls }: net.ListenerSecurity, first: HttpHandler): Promise<HttpListener> {
    const listener = new HttpListener(tls ? createHttpsServer(tls) : createHttpServer(), first);
    listener.endpoint = await net.listenNet(listener.server, '--http-listen', endpoint);
    listener.url = `${tls ? 'https' : 'http'}://${net.formatEndpoint(net.reachedLocally(listener.endpoint))}`;
    return listener;
  }

  /** Also closes every open connection. */
  setHandler(handler: HttpHandler): void {
    this.handler = handler;
    this.server.closeAllConnections();
    for (const socket of this.upgraded) socket.destroy();
  }

  close(): void {
    this.setHandler(this.handler);
    this.server.close();
  }
}

/** Answers every request with this notice. */
export function showing(notice: Notice): HttpHandler {
  return {
    onRequest: (_, response) => sendNotice(response, notice),
    onUpgrade: ({ socket }) => sendNoticeRaw(socket, notice),
  };
}
