import { randomUUID } from 'node:crypto';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { WaitReason } from '../../shared/generated/casulo/v1/turn.js';
import type { AnswerPauseRequest, Pause } from '../../shared/guest-protocol.js';
import type { News } from './news.js';

const WAIT_REASONS = new Map([
  ['/pause/approval', WaitReason.APPROVAL],
  ['/pause/credential', WaitReason.CREDENTIAL],
]);

/** Serves `casulo-turn`, which is curl on a unix socket. */
export class TurnSocket {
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

  private handle(request: IncomingMessage, response: ServerResponse): void {
    const url = new URL(`http://guest/${request.url?.slice(1)}`);
    const turnId = url.searchParams.get('turn');
    const reason = WAIT_REASONS.get(url.pathname);
    if (turnId && url.pathname === '/signal') {
      this.news.signal(turnId);
      response.end();
    } else if (!turnId || !reason) {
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
