import { once } from 'node:events';
import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from 'node:http';
import { Agent, request as httpsRequest } from 'node:https';
import type { Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { connect, type ConnectionOptions } from 'node:tls';
import { COORDINATOR_NAME } from '../shared/certificates.js';
import { parseEndpoint } from '../shared/rpc/listen.js';
import { onAbort } from '../shared/signals.js';
import type { Uplink } from './uplink.js';
import type { HttpHandler } from './web/listener.js';
import { NO_COORDINATOR, sendNotice, sendNoticeRaw } from './web/notice.js';
import { splice, type Upgrade } from './web/upgrade.js';

/** Less than the coordinator keeps an idle connection for. */
const IDLE_MS = 3000;

/** Passes what is not a link on to the active coordinator, so that one public address serves the console and E2B too. */
export class Relay implements HttpHandler {
  private readonly agent = new Agent({ keepAlive: true, timeout: IDLE_MS });

  constructor(private readonly uplink: Pick<Uplink, 'coordinator'>) {}

  onRequest(request: IncomingMessage, response: ServerResponse): void {
    this.request(request, response).catch(() => sendNotice(response, NO_COORDINATOR));
  }

  onUpgrade(upgrade: Upgrade): void {
    this.upgrade(upgrade).catch(() => sendNoticeRaw(upgrade.socket, NO_COORDINATOR));
  }

  close(): void {
    this.agent.destroy();
  }

  private async request(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { method, url: path } = request;
    const [target, gone] = await this.target(request.socket, response);
    const options = { ...target, method, path, headers: endToEnd(request.headers), agent: this.agent, signal: gone };
    const answer = await new Promise<IncomingMessage>((resolve, reject) =>
      request.pipe(httpsRequest(options, resolve).on('error', reject)),
    );
    // This sends the headers at once.
    response.writeHead(answer.statusCode ?? 502, endToEnd(answer.headers)).write('', 'latin1');
    await pipeline(answer, response);
  }

  private async upgrade(upgrade: Upgrade): Promise<void> {
    const { request, socket } = upgrade;
    const [target, gone] = await this.target(socket, socket);
    const server = connect(target).on('error', () => undefined);
    gone.addEventListener('abort', () => server.destroy());
    await once(server, 'secureConnect', { signal: gone });
    splice(upgrade, server.setNoDelay(), request.url ?? '/', request.headers);
  }

  /** The signal aborts when the visitor has gone, or the coordinator has. */
  private async target(connection: Writable, exchange: Writable): Promise<[ConnectionOptions, AbortSignal]> {
    const { session, credentials } = await this.uplink.coordinator();
    if (connection.destroyed) throw NO_COORDINATOR;
    const gone = new AbortController();
    const abort = (): void => gone.abort();
    exchange.once('close', abort);
    onAbort(session.over.signal, abort, gone.signal);
    return [{ ...parseEndpoint(session.address), ...credentials, servername: COORDINATOR_NAME }, gone.signal];
  }
}

function endToEnd(headers: IncomingHttpHeaders): IncomingHttpHeaders {
  const hopByHop = ['connection', 'keep-alive', 'expect'];
  return Object.fromEntries(Object.entries(headers).filter(([name]) => !hopByHop.includes(name)));
}
