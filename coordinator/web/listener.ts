import { createServer as createHttpServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import { createServer as createHttpsServer } from 'node:https';
import type { Socket } from 'node:net';
import * as net from '../../shared/rpc/listen.js';
import type { Metrics } from '../metrics.js';
import { sendNotice, sendNoticeRaw, STANDBY } from './notice.js';
import type { Upgrade } from './proxy.js';

const KEEPALIVE_MS = 30_000;

export interface HttpHandler {
  onRequest(request: IncomingMessage, response: ServerResponse): void;
  onUpgrade(upgrade: Upgrade): void;
}

/** The HTTP port, which stays open while the coordinator stands by. */
export class HttpListener {
  url = '';
  private handler?: HttpHandler;
  private readonly upgraded = new Set<Socket>();

  private constructor(
    private readonly server: Server,
    private readonly metrics: Metrics,
  ) {
    // An upload to a preview may take any time.
    server.requestTimeout = 0;
    server.on('request', (request, response) => {
      if (this.handler) this.handler.onRequest(request, response);
      else void this.standBy(request, response);
    });
    server.on('upgrade', (request, socket: Socket, head) => {
      this.upgraded.add(socket);
      socket
        .setKeepAlive(true, KEEPALIVE_MS)
        .on('error', () => undefined)
        .once('close', () => this.upgraded.delete(socket));
      if (this.handler) this.handler.onUpgrade({ request, socket, head });
      else sendNoticeRaw(socket, STANDBY);
    });
  }

  static async open(endpoint: net.Endpoint, { tls }: net.ListenerSecurity, metrics: Metrics): Promise<HttpListener> {
    const listener = new HttpListener(tls ? createHttpsServer(tls) : createHttpServer(), metrics);
    const bound = await net.listenNet(listener.server, '--http-listen', endpoint);
    listener.url = `${tls ? 'https' : 'http'}://${net.formatEndpoint(net.reachedLocally(bound))}`;
    return listener;
  }

  /** Also closes every open connection. */
  setHandler(handler: HttpHandler | undefined): void {
    this.handler = handler;
    this.server.closeAllConnections();
    for (const socket of this.upgraded) socket.destroy();
  }

  close(): void {
    this.setHandler(undefined);
    this.server.close();
  }

  private async standBy({ url }: IncomingMessage, response: ServerResponse): Promise<void> {
    if (url !== '/metrics') return sendNotice(response, STANDBY);
    response.writeHead(200, { 'content-type': this.metrics.contentType }).end(await this.metrics.ofStandby());
  }
}
