import { createServer as createHttpServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import { createServer as createHttpsServer } from 'node:https';
import type { Socket } from 'node:net';
import * as net from '../../shared/rpc/listen.js';
import type { Metrics } from '../metrics.js';
import type { Gateway } from './gateway.js';
import { sendNotice, sendNoticeRaw, STANDBY } from './notice.js';

const KEEPALIVE_MS = 30_000;

/** The HTTP port, which stays open while the coordinator stands by. */
export class HttpListener {
  url = '';
  private gateway?: Gateway;
  private readonly upgraded = new Set<Socket>();

  private constructor(
    private readonly server: Server,
    private readonly metrics: Metrics,
  ) {
    // An upload to a preview may take any time.
    server.requestTimeout = 0;
    server.on('request', (request, response) => {
      if (this.gateway) this.gateway.onRequest(request, response);
      else void this.standBy(request, response);
    });
    server.on('upgrade', (request, socket: Socket, head) => {
      this.upgraded.add(socket);
      socket
        .setKeepAlive(true, KEEPALIVE_MS)
        .on('error', () => undefined)
        .once('close', () => this.upgraded.delete(socket));
      if (this.gateway) this.gateway.onUpgrade({ request, socket, head });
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
  setHandler(gateway: Gateway | undefined): void {
    this.gateway = gateway;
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
