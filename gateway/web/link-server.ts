import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Writable } from 'node:stream';
import { LIMITS } from '../../shared/limits.js';
import { cancelled } from '../../shared/rpc/status.js';
import { fileIn, looksLikeToken, type Purpose, SCREEN_PURPOSES } from '../grant.js';
import type { Admitter, Visit } from '../visit.js';
import { fileCalls } from './file-calls.js';
import { allowAnyOrigin, linkPace, serveFileLink } from './file-link.js';
import { previewLabelOf, previewUrl } from './hosts.js';
import type { HttpHandler } from './listener.js';
import { CROWDED, EXPIRED, INVALID, NOT_FOUND, noticeFor, sendNotice, sendNoticeRaw } from './notice.js';
import { type Preview, Proxy } from './proxy.js';
import { routeOf } from './routes.js';
import { remoteFile } from './transfer.js';
import type { Upgrade } from './upgrade.js';
import { Viewer } from './viewer.js';

/** Node would otherwise make an error, with its stack, at the end of every request. */
const CLOSED = cancelled();

/** Every path of a link, beside those on a preview's own host. The first that matches counts. */
export const LINK_ROUTES = {
  screenFile: /^\/screen\/(main\.js|viewer\.css)$/,
  screenPage: /^\/screen\/([^/]+)$/,
  screenSocket: /^\/screen\/([^/]+)\/(status|picture)$/,
  cdpSocket: /^\/cdp\/([^/]+)$/,
  fileLink: /^\/file\/([^/]+)\/([^/]+)\/[^/]*$/,
};

/** Whoever made a request. The locale is that of their link's computer, once it is known. */
interface Visitor {
  locale?: string;
}

/** Serves links, in a coordinator or a gateway. A preview's host serves that preview and nothing else. */
export class LinkServer implements HttpHandler {
  private readonly openByComputer = new Map<string, number>();
  private readonly proxy: Proxy;
  private readonly viewer: Viewer;

  constructor(private readonly admitter: Admitter) {
    this.proxy = new Proxy(admitter);
    this.viewer = new Viewer(admitter.clock);
  }

  /** Open requests and sockets. */
  get connections(): number {
    return [...this.openByComputer.values()].reduce((sum, count) => sum + count, 0);
  }

  /** Whether the request has the form of a link's. */
  recognises(request: IncomingMessage): boolean {
    const label = this.previewLabel(request);
    if (label !== undefined) return looksLikeToken(label);
    const [route, token] = routeOf(LINK_ROUTES, request);
    return route === 'screenFile' || looksLikeToken(token);
  }

  onRequest(request: IncomingMessage, response: ServerResponse): void {
    const visitor: Visitor = {};
    this.request(visitor, request, response).catch((error: unknown) => {
      const notice = noticeFor(error, this.admitter.log);
      // The origin never works again, but its service worker would go on showing the page.
      if (this.previewLabel(request) && [INVALID, EXPIRED].includes(notice) && !response.headersSent)
        response.setHeader('clear-site-data', '"storage"');
      sendNotice(response, notice, visitor.locale);
    });
  }

  onUpgrade(upgrade: Upgrade): void {
    this.upgrade(upgrade).catch((error: unknown) => sendNoticeRaw(upgrade.socket, noticeFor(error, this.admitter.log)));
  }

  /** These two take a visit that has been admitted. */
  preview(preview: Preview, response: ServerResponse): Promise<void> {
    return this.proxy.preview(preview, response, this.follow(preview.visit, response.req.socket, response));
  }

  previewSocket(preview: Preview, upgrade: Upgrade): Promise<void> {
    return this.proxy.previewSocket(preview, upgrade, this.follow(preview.visit, upgrade.socket));
  }

  private async request(visitor: Visitor, request: IncomingMessage, response: ServerResponse): Promise<void> {
    const preview = await this.previewOf(visitor, request);
    if (preview) return this.preview(preview, response);
    const [route, name, subject] = routeOf(LINK_ROUTES, request);
    if (route === 'fileLink') {
      if (allowAnyOrigin(request, response)) return;
      return this.fileLink(await this.admit(visitor, name, ['download', 'upload'], subject), subject, response);
    }
    if (route === 'screenFile') return this.viewer.page.send(response, name);
    if (route !== 'screenPage') throw NOT_FOUND;
    // A ticket cannot open a new page. An open page sends HEAD to ask whether its ticket is still valid.
    if ((await this.admit(visitor, name, SCREEN_PURPOSES)).grant.ticket && request.method !== 'HEAD') throw INVALID;
    this.viewer.page.send(response, 'index.html');
  }

  private fileLink(visit: Visit, subject: string, response: ServerResponse): Promise<void> {
    const [{ computerId, purpose }, { locale }, { path, maxBytes }] = [visit.grant, visit.status(), fileIn(subject)];
    const file = remoteFile(fileCalls(visit, this.follow(visit, response.req.socket, response)), { computerId, path });
    const pace = linkPace(this.admitter.clock, this.admitter.idleTimeoutMs);
    return serveFileLink({ path, maxBytes, upload: purpose === 'upload', file, locale }, response, pace);
  }

  private async upgrade(upgrade: Upgrade): Promise<void> {
    const { request, socket } = upgrade;
    const preview = await this.previewOf({}, request);
    if (preview) return this.previewSocket(preview, upgrade);
    const [route, token, part] = routeOf(LINK_ROUTES, request);
    if (route !== 'cdpSocket' && route !== 'screenSocket') throw NOT_FOUND;
    const cdp = route === 'cdpSocket';
    const visit = await this.admit({}, token, cdp ? ['cdp'] : SCREEN_PURPOSES);
    const signal = this.follow(visit, socket);
    if (cdp) return this.proxy.cdpSocket(visit, upgrade, signal);
    return part === 'status' ? this.viewer.status(visit, upgrade, signal) : this.viewer.picture(visit, upgrade, signal);
  }

  private previewLabel({ headers }: IncomingMessage): string | undefined {
    return previewLabelOf(headers.host, this.admitter.site);
  }

  private async previewOf(visitor: Visitor, request: IncomingMessage): Promise<Preview | undefined> {
    const token = this.previewLabel(request);
    if (token === undefined) return undefined;
    const visit = await this.admit(visitor, token, ['preview']);
    return { visit, origins: { outer: previewUrl(token, this.admitter.site), port: visit.grant.port } };
  }

  private async admit(visitor: Visitor, token: string, purposes: Purpose[], subject = ''): Promise<Visit> {
    const visit = await this.admitter.admit(token, subject);
    visitor.locale = ('refused' in visit ? visit : visit.status()).locale;
    if ('refused' in visit) throw visit.refused === 'expired' ? EXPIRED : INVALID;
    const { purpose, ticket } = visit.grant;
    // Tickets for the other purposes are only for gateways to show to the coordinator.
    if (!purposes.includes(purpose) || (ticket && !SCREEN_PURPOSES.includes(purpose))) throw INVALID;
    return visit;
  }

  /** Counts a connection, and cuts it when its link ends. The signal aborts once it has closed. */
  private follow(visit: Visit, connection: Writable, response?: Writable): AbortSignal {
    const { computerId } = visit.grant;
    if (this.count(computerId, 0) >= LIMITS.connectionsPerComputer) throw CROWDED;
    this.count(computerId, 1);
    const closed = new AbortController();
    const close = (): void => closed.abort(CLOSED);
    closed.signal.addEventListener('abort', () => {
      connection.off('close', close);
      this.count(computerId, -1);
    });
    response?.once('close', close);
    // A response that waits behind another on its connection never closes by itself.
    connection.once('close', close);
    // It may have closed while its link was looked up.
    if (connection.destroyed) close();
    void visit.ended(closed.signal).then((ended) => ended && connection.destroy());
    return closed.signal;
  }

  private count(computerId: string, more: number): number {
    const count = (this.openByComputer.get(computerId) ?? 0) + more;
    if (count > 0) this.openByComputer.set(computerId, count);
    else this.openByComputer.delete(computerId);
    return count;
  }
}
