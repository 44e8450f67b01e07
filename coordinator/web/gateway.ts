import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Writable } from 'node:stream';
import { TokenRole } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import { cancelled } from '../../shared/rpc/status.js';
import { type FileHandlers, fileService } from '../api/file-service.js';
import type { Core } from '../core.js';
import { fileIn, type Purpose } from '../links/grant.js';
import type { Links, Visit } from '../links/links.js';
import type { Metrics } from '../metrics.js';
import type { WebConsole } from './console.js';
import { fileCalls } from './file-calls.js';
import { allowAnyOrigin, linkPace, serveFileLink } from './file-link.js';
import { previewLabelOf } from './hosts.js';
import {
  CROWDED,
  EXPIRED,
  FAULT,
  INVALID,
  NOT_FOUND,
  type Notice,
  noticeFor,
  sendNotice,
  sendNoticeRaw,
} from './notice.js';
import { type PreviewVisit, Proxy, type Upgrade } from './proxy.js';
import { remoteFile } from './transfer.js';
import { Viewer } from './viewer.js';

/** Node would otherwise make an error, with its stack, at the end of every request. */
const CLOSED = cancelled();
const SCREEN: Purpose[] = ['view', 'control'];

/** Every path that is served, beside those on a preview's own host. The first that matches counts. */
export const ROUTES = {
  health: /^\/healthz$/,
  metrics: /^\/metrics$/,
  home: /^\/(?:console)?$/,
  consoleSocket: /^\/console\/socket$/,
  consoleDownload: /^\/console\/downloads\/(.*)$/,
  consolePage: /^\/console\/(.*)$/,
  screenFile: /^\/screen\/(main\.js|viewer\.css)$/,
  screenPage: /^\/screen\/([^/]+)$/,
  screenSocket: /^\/screen\/([^/]+)\/(status|picture)$/,
  cdpSocket: /^\/cdp\/([^/]+)$/,
  fileLink: /^\/file\/([^/]+)\/([^/]+)\/[^/]*$/,
};

function routeOf({
  url = '',
}: IncomingMessage): [route: keyof typeof ROUTES | undefined, first: string, second?: string] {
  for (const [route, pattern] of Object.entries(ROUTES)) {
    const [found, first = '', second] = pattern.exec(url.split('?')[0] ?? '') ?? [];
    if (found) return [route as keyof typeof ROUTES, first, second];
  }
  return [undefined, ''];
}

/** What an active coordinator serves over HTTP. A preview's host serves that preview and nothing else. */
export class Gateway {
  private readonly connections = new WeakMap<Visit['computer'], { count: number }>();
  private readonly proxy: Proxy;
  private readonly viewer: Viewer;
  private readonly files: FileHandlers;

  constructor(
    private readonly core: Core,
    private readonly links: Links,
    private readonly metrics: Metrics,
    private readonly console: WebConsole,
  ) {
    this.proxy = new Proxy(core);
    this.viewer = new Viewer(core, links);
    this.files = fileService(core);
  }

  onRequest(request: IncomingMessage, response: ServerResponse): void {
    this.request(request, response).catch((error: unknown) => {
      const notice = this.explain(error);
      const preview = this.previewToken(request);
      // The origin never works again, but its service worker would go on showing the page.
      if (preview && [INVALID, EXPIRED].includes(notice) && !response.headersSent)
        response.setHeader('clear-site-data', '"storage"');
      const [route, token, subject] = routeOf(request);
      const locale = this.links.localeOf(preview ?? token, !preview && route === 'fileLink' ? subject : '');
      sendNotice(response, notice, locale);
    });
  }

  onUpgrade(upgrade: Upgrade): void {
    this.upgrade(upgrade).catch((error: unknown) => sendNoticeRaw(upgrade.socket, this.explain(error)));
  }

  /** These two take a visit that has been admitted. */
  preview(visit: PreviewVisit, request: IncomingMessage, response: ServerResponse): Promise<void> {
    return this.proxy.preview(visit, request, response, this.follow(visit, request.socket, response));
  }

  previewSocket(visit: PreviewVisit, upgrade: Upgrade): Promise<void> {
    return this.proxy.previewSocket(visit, upgrade, this.follow(visit, upgrade.socket));
  }

  private async request(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const preview = await this.previewOf(request);
    if (preview) return this.preview(preview, request, response);
    const [route, name, subject = ''] = routeOf(request);
    if (route === 'fileLink') return this.fileLink(name, subject, request, response);
    if (route === 'health') return void response.writeHead(200, { 'content-type': 'text/plain' }).end('ok\n');
    if (route === 'metrics') return this.sendMetrics(request, response);
    if (route === 'home') return void response.writeHead(302, { location: 'console/' }).end();
    if (route === 'consolePage') return this.console.page.send(response, name || 'index.html');
    if (route === 'consoleDownload') {
      const { downloads } = this.console;
      return name === '' && request.method === 'POST'
        ? downloads.issue(request, response)
        : downloads.send(name, response);
    }
    if (route === 'screenFile') return this.viewer.page.send(response, name);
    if (route !== 'screenPage') throw NOT_FOUND;
    // A ticket cannot open a new page. An open page sends HEAD to ask whether its ticket is still valid.
    if ((await this.admit(name, SCREEN)).grant.ticket && request.method !== 'HEAD') throw INVALID;
    this.viewer.page.send(response, 'index.html');
  }

  private async fileLink(
    token: string,
    subject: string,
    request: IncomingMessage,
    response: ServerResponse,
  ): Promise<void> {
    if (allowAnyOrigin(request, response)) return;
    const visit = await this.admit(token, ['download', 'upload'], subject);
    const { id: computerId, tenant, locale } = visit.computer.row;
    const { path, maxBytes } = fileIn(subject);
    const calls = fileCalls(this.files, tenant, this.follow(visit, request.socket, response));
    const file = remoteFile(calls, { computerId, path });
    const { clock, timers } = this.core.context;
    const upload = visit.grant.purpose === 'upload';
    await serveFileLink({ path, maxBytes, upload, file, locale }, response, linkPace(clock, timers.idleTimeoutMs));
  }

  private async sendMetrics({ headers }: IncomingMessage, response: ServerResponse): Promise<void> {
    try {
      this.core.tokens.check(headers.authorization, TokenRole.METRICS);
    } catch (error) {
      if (!(error instanceof CasuloError)) throw error;
      const status = error.reason === 'PERMISSION_DENIED' ? 403 : 401;
      return void response
        .writeHead(status, { 'content-type': 'text/plain', 'www-authenticate': 'Bearer' })
        .end(`${error.message}\n`);
    }
    const text = await this.metrics.ofActive(this.core);
    response.writeHead(200, { 'content-type': this.metrics.contentType }).end(text);
  }

  private async upgrade(upgrade: Upgrade): Promise<void> {
    const { request, socket } = upgrade;
    const preview = await this.previewOf(request);
    if (preview) return this.previewSocket(preview, upgrade);
    const [route, token, part] = routeOf(request);
    if (route === 'consoleSocket') return this.console.accept(upgrade);
    if (route !== 'cdpSocket' && route !== 'screenSocket') throw NOT_FOUND;
    const cdp = route === 'cdpSocket';
    const visit = await this.admit(token, cdp ? ['cdp'] : SCREEN);
    const signal = this.follow(visit, socket);
    if (cdp) return this.proxy.cdpSocket(visit, upgrade, signal);
    return part === 'status' ? this.viewer.status(visit, upgrade, signal) : this.viewer.picture(visit, upgrade, signal);
  }

  private previewToken({ headers }: IncomingMessage): string | undefined {
    return previewLabelOf(headers.host, this.links.settings);
  }

  private async previewOf(request: IncomingMessage): Promise<PreviewVisit | undefined> {
    const token = this.previewToken(request);
    if (token === undefined) return undefined;
    const visit = await this.admit(token, ['preview']);
    return { ...visit, origins: { outer: this.links.previewUrl(token), port: visit.grant.port } };
  }

  private async admit(token: string, purposes: Purpose[], subject = ''): Promise<Visit> {
    const visit = await this.links.admit(token, purposes, subject);
    if (typeof visit === 'string') throw visit === 'expired' ? EXPIRED : INVALID;
    return visit;
  }

  /** Counts a connection, and cuts it when its link ends. The signal aborts once it has closed. */
  private follow(visit: Visit, connection: Writable, response?: Writable): AbortSignal {
    const { computer } = visit;
    const open = this.connections.get(computer) ?? { count: 0 };
    if (open.count >= LIMITS.connectionsPerComputer) throw CROWDED;
    this.connections.set(computer, open);
    open.count++;
    const closed = new AbortController();
    const close = (): void => closed.abort(CLOSED);
    closed.signal.addEventListener('abort', () => {
      connection.off('close', close);
      open.count--;
    });
    response?.once('close', close);
    // A response that waits behind another on its connection never closes by itself.
    connection.once('close', close);
    // It may have closed while its link was looked up.
    if (connection.destroyed) close();
    void this.links.ended(visit, closed.signal).then((ended) => ended && connection.destroy());
    return closed.signal;
  }

  private explain(error: unknown): Notice {
    const notice = noticeFor(error);
    if (!notice) this.core.context.log.error({ err: error }, 'an HTTP request failed');
    return notice ?? FAULT;
  }
}
