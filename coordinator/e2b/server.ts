// E2B's API on the HTTP listener. Every other request goes on to the next handler.
import type { IncomingMessage, ServerResponse } from 'node:http';
import { hasReason } from '../../shared/errors.js';
import type { Pass } from '../../shared/rpc/serve.js';
import { onAbort } from '../../shared/signals.js';
import type { Caller, Gate } from '../api/gate.js';
import type { LocalApi } from '../api/local.js';
import { portDomainOf } from '../api/sandbox-service.js';
import type { Core } from '../core.js';
import { LocalVisit } from '../api/visit.js';
import type { Links } from '../links/links.js';
import type { LinkServer } from '../../gateway/web/link-server.js';
import type { HttpHandler } from '../../gateway/web/listener.js';
import { Notice, sendNoticeRaw } from '../../gateway/web/notice.js';
import type { Preview } from '../../gateway/web/proxy.js';
import type { Upgrade } from '../../gateway/web/upgrade.js';
import { dropRest } from '../../gateway/web/upload.js';
import { RestApi } from './api.js';
import { Bodies } from './bodies.js';
import { ConnectCalls } from './connect.js';
import { Refusal, refusalOf } from './errors.js';
import { serveFiles } from './files.js';
import { Inside, userOf } from './inside.js';
import { serveInterpreter } from './interpreter.js';
import { sendJson } from './json.js';
import { Keys, TRAFFIC_HEADER } from './keys.js';
import { type Target, targetOf } from './target.js';

/** No request is authorized by a cookie, so any page may call. */
const CROSS_ORIGIN = new Map([
  ['access-control-allow-origin', '*'],
  ['access-control-expose-headers', '*'],
]);
const PREFLIGHT = {
  'access-control-allow-methods': '*',
  // The star does not stand for this one.
  'access-control-allow-headers': '*, authorization',
  'access-control-max-age': '7200',
};
/** These bodies go on for as long as their sender has something to say. */
const STREAMED = ['/files', '/process.Process/StreamInput'];

export class E2bServer {
  private readonly keys: Keys;
  private readonly rest: RestApi;
  private readonly inside: Inside;
  private readonly connect = new ConnectCalls((error, signal) => this.explain(error, signal));
  private readonly bodies = new Bodies();

  constructor(
    private readonly core: Core,
    gate: Gate,
    local: LocalApi,
    private readonly links: Links,
    private readonly ports: LinkServer,
    private readonly next: HttpHandler,
  ) {
    this.keys = new Keys(core, gate);
    this.rest = new RestApi(local, this.keys, portDomainOf(links.settings));
    this.inside = new Inside(core, local, this.keys);
  }

  onRequest(request: IncomingMessage, response: ServerResponse): void {
    const target = targetOf(request, this.links.settings);
    if (!target) return this.next.onRequest(request, response);
    const call = new AbortController();
    response.once('close', () => (call.abort(), dropRest(request)));
    this.serve(target, request, response, call).catch((error: unknown) => this.refuse(response, error, call.signal));
  }

  onUpgrade(upgrade: Upgrade): void {
    const { request, socket } = upgrade;
    const target = targetOf(request, this.links.settings);
    if (target?.is !== 'port') return this.next.onUpgrade(upgrade);
    const call = new AbortController();
    socket.once('close', () => call.abort());
    this.visit(target, request, call, socket)
      .then((visit) => this.ports.previewSocket(visit, upgrade))
      .catch((error: unknown) => sendNoticeRaw(socket, new Notice(this.explain(error).status, 'Refused', '')));
  }

  private async serve(
    target: Target,
    request: IncomingMessage,
    response: ServerResponse,
    call: AbortController,
  ): Promise<void> {
    const { signal } = call;
    if (target.is === 'port') return this.ports.preview(await this.visit(target, request, call, response), response);
    response.setHeaders(CROSS_ORIGIN);
    if (request.method === 'OPTIONS') return void response.writeHead(204, PREFLIGHT).end();
    const { url } = target;
    const admitted = ({ caller, withdrawn }: Pass<Caller>): Caller => {
      signal.throwIfAborted();
      const stop = (why: unknown): void => (this.refuse(response, why), call.abort(why));
      onAbort(withdrawn, () => stop(withdrawn?.reason), signal);
      if (!STREAMED.includes(url.pathname)) this.bodies.expect(caller.token.id, request, response, stop);
      return caller;
    };
    if (target.is === 'api')
      return this.rest.serve(admitted(this.keys.admitKey(request.headers)), request, response, url, signal);

    const { inside } = this;
    if (url.pathname === '/health') {
      await inside.requireRunning(await inside.find(target.sandboxId));
      return sendJson(response, undefined);
    }
    const [computer, pass] = await inside.admit(target.sandboxId, request, url);
    const caller = admitted(pass);
    const turnId = await inside.requireRunning(computer, () => caller, signal);
    // The SDKs expect an answer that has begun to be cut.
    inside.cutAtEnd(computer, call, () => response.headersSent && response.destroy());
    const entry = inside.entry(computer, caller, turnId, () => userOf(request, url), signal);
    if (/^\/files\b/.test(url.pathname)) return serveFiles(entry, request, response, url);
    if (/^\/(execute|contexts)\b/.test(url.pathname)) return serveInterpreter(entry, request, response, url);
    return this.connect.serve(entry, request, response, url);
  }

  /** Only a sandbox has an id that can be found, so no other computer's ports are open here. */
  private async visit(
    { sandboxId, port, origin }: Target & { is: 'port' },
    request: IncomingMessage,
    call: AbortController,
    connection: { destroy(): void },
  ): Promise<Preview> {
    const computer = await this.inside.find(sandboxId);
    this.keys.admitTraffic(computer, request.headers);
    delete request.headers[TRAFFIC_HEADER];
    await this.inside.requireRunning(computer, () => this.keys.admitOwner(computer).caller, call.signal);
    this.inside.cutAtEnd(computer, call, () => connection.destroy());
    const grant = {
      computerId: computer.row.id,
      purpose: 'preview',
      port,
      ticket: false,
      expiresAt: Infinity,
    } as const;
    const visit = new LocalVisit(this.core, this.links, { computer, grant, epoch: computer.row.linkEpoch ?? 0 });
    return { visit, origins: { outer: origin, port } };
  }

  private refuse(response: ServerResponse, error: unknown, signal?: AbortSignal): void {
    if (response.writableEnded || response.destroyed) return;
    const { status, message, details } = this.explain(error, signal);
    if (response.headersSent) return void response.destroy();
    sendJson(response, { ...details, code: status, message }, status);
  }

  private explain(error: unknown, signal?: AbortSignal): Refusal {
    if (signal?.aborted) return refusalOf(signal.reason) ?? new Refusal(499, 'The call was cancelled.');
    if (error instanceof Notice) return new Refusal(error.status, `${error.title}.`);
    if (hasReason(error, 'COMPUTER_DISCARDED')) return new Refusal(404, 'The sandbox has been killed.');
    const refusal = refusalOf(error);
    if (!refusal) this.core.context.log.error({ err: error }, "a request to E2B's API failed");
    return refusal ?? new Refusal(500, "The request failed. The coordinator's log says why.");
  }
}
