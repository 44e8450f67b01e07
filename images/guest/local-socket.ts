import { randomUUID } from 'node:crypto';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { pathToFileURL } from 'node:url';
import { WaitReason } from '../../shared/generated/casulo/v1/turn.js';
import type { AnswerBrowserAskRequest, AnswerPauseRequest, BrowserAsk, Pause } from '../../shared/guest-protocol.js';
import { LIMITS } from '../../shared/limits.js';
import type { News } from './news.js';

const WAIT_REASONS = new Map([
  ['/pause/approval', WaitReason.APPROVAL],
  ['/pause/credential', WaitReason.CREDENTIAL],
]);

/** Serves `casulo-turn` and `xdg-open`, which are curl on a unix socket. */
export class LocalSocket {
  private readonly opening = new Map<string, { ask: BrowserAsk; response: ServerResponse }>();
  private readonly waiting = new Map<string, { pause: Pause; response: ServerResponse }>();

  constructor(private readonly news: News) {}

  listen(path: string): void {
    const server = createServer((request, response) => this.handle(request, response));
    server.maxConnections = 1000;
    server.listen({ path, readableAll: true, writableAll: true });
  }

  get pauses(): Pause[] {
    return [...this.waiting.values()].map(({ pause }) => pause);
  }

  answer({ pauseId, payload, turnEnded }: AnswerPauseRequest): void {
    const response = this.waiting.get(pauseId)?.response;
    this.waiting.delete(pauseId);
    response?.writeHead(turnEnded ? 410 : 200).end(payload);
  }

  get browserAsks(): BrowserAsk[] {
    return [...this.opening.values()].map(({ ask }) => ask);
  }

  answerBrowserAsk({ id, failure }: AnswerBrowserAskRequest): void {
    this.opening
      .get(id)
      ?.response.writeHead(failure ? 500 : 200)
      .end(failure && `xdg-open: ${failure}\n`);
    this.opening.delete(id);
  }

  private open({ target = '', ...env }: Record<string, string>, response: ServerResponse): void {
    const ask = { id: randomUUID(), url: target.startsWith('/') ? pathToFileURL(target).href : target, env };
    this.opening.set(ask.id, { ask, response });
    response.once('close', () => this.opening.delete(ask.id));
    this.news.browserAsk(ask);
  }

  private handle(request: IncomingMessage, response: ServerResponse): void {
    const url = new URL(`http://guest/${request.url?.slice(1)}`);
    const turnId = url.searchParams.get('turn');
    const reason = WAIT_REASONS.get(url.pathname);
    if (url.pathname === '/open' && this.opening.size >= LIMITS.browserAsks) {
      response.writeHead(429).end('xdg-open: too many pages are being opened at once.\n');
    } else if (url.pathname === '/open') {
      this.open(Object.fromEntries(url.searchParams), response);
    } else if (turnId && url.pathname === '/signal' && Buffer.byteLength(turnId) <= LIMITS.idBytes) {
      this.news.signal(turnId);
      response.end();
    } else if (!turnId || !reason || Buffer.byteLength(turnId) > LIMITS.idBytes) {
      response.writeHead(404).end();
    } else if (this.pauses.some((pause) => pause.turnId === turnId)) {
      response.writeHead(409).end();
    } else {
      const pause = { id: randomUUID(), turnId, reason };
      this.waiting.set(pause.id, { pause, response });
      response.once('close', () => this.waiting.delete(pause.id));
      this.news.pause(pause);
    }
  }
}
