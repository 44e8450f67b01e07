import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Site } from '../../gateway/visit.js';
import { previewLabelOf } from '../../gateway/web/hosts.js';
import { type HttpHandler, showing } from '../../gateway/web/listener.js';
import { NOT_FOUND, noticeFor, sendNotice, sendNoticeRaw, STANDBY } from '../../gateway/web/notice.js';
import { type Route, routeOf } from '../../gateway/web/routes.js';
import type { Upgrade } from '../../gateway/web/upgrade.js';
import { TokenRole } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import type { Core } from '../core.js';
import type { Metrics } from '../metrics.js';
import type { WebConsole } from './console.js';

/** Every path that only a coordinator serves, beside those of E2B's API. The first that matches counts. */
export const ROUTES = {
  health: /^\/healthz$/,
  metrics: /^\/metrics$/,
  home: /^\/(?:console)?$/,
  consoleSocket: /^\/console\/socket$/,
  consoleDownload: /^\/console\/downloads\/(.*)$/,
  consolePage: /^\/console\/(.*)$/,
};

type OwnRoute = Route<keyof typeof ROUTES>;

export function standingBy(metrics: Metrics): HttpHandler {
  return {
    ...showing(STANDBY),
    onRequest({ url }, response) {
      if (url !== '/metrics') return sendNotice(response, STANDBY);
      void metrics
        .ofStandby()
        .then((text) => response.writeHead(200, { 'content-type': metrics.contentType }).end(text));
    },
  };
}

/** What an active coordinator serves over HTTP. Any other request is taken for a link's. */
export class Routes implements HttpHandler {
  constructor(
    private readonly core: Core,
    private readonly site: Site,
    private readonly metrics: Metrics,
    private readonly console: WebConsole,
    private readonly links: HttpHandler,
  ) {}

  onRequest(request: IncomingMessage, response: ServerResponse): void {
    const route = this.routeOf(request);
    if (!route[0]) return this.links.onRequest(request, response);
    this.request(route, request, response).catch((error: unknown) =>
      sendNotice(response, noticeFor(error, this.core.context.log)),
    );
  }

  onUpgrade(upgrade: Upgrade): void {
    if (this.routeOf(upgrade.request)[0] !== 'consoleSocket') return this.links.onUpgrade(upgrade);
    try {
      this.console.accept(upgrade);
    } catch (error) {
      sendNoticeRaw(upgrade.socket, noticeFor(error, this.core.context.log));
    }
  }

  private routeOf(request: IncomingMessage): OwnRoute {
    const isPreview = previewLabelOf(request.headers.host, this.site) !== undefined;
    return isPreview ? [undefined, '', ''] : routeOf(ROUTES, request);
  }

  private async request([route, name]: OwnRoute, request: IncomingMessage, response: ServerResponse): Promise<void> {
    if (route === 'health') return void response.writeHead(200, { 'content-type': 'text/plain' }).end('ok\n');
    if (route === 'metrics') return this.sendMetrics(request, response);
    if (route === 'home') return void response.writeHead(302, { location: 'console/' }).end();
    if (route === 'consolePage') return this.console.page.send(response, name || 'index.html');
    if (route !== 'consoleDownload') throw NOT_FOUND;
    const { downloads } = this.console;
    return name === '' && request.method === 'POST'
      ? downloads.issue(request, response)
      : downloads.send(name, response);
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
}
