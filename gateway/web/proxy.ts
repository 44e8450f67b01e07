import { type IncomingHttpHeaders, type IncomingMessage, request as httpRequest, type ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import { hasReason } from '../../shared/errors.js';
import { onAbort } from '../../shared/signals.js';
import { type Admitter, callIn, type Visit, type Way } from '../visit.js';
import { answerFilter, pollOf, socketFilter } from './activity.js';
import { inward, type Origins, outward } from './headers.js';
import { IdleTunnels } from './idle-tunnels.js';
import { noAnswer, noServer } from './notice.js';
import { RequestHold } from './request-hold.js';
import { openTunnel } from './tunnel.js';
import { splice, type Upgrade } from './upgrade.js';

const APP_POLL_MS = 100;
const LONG_POLL_MS = 5000;
const NOTE_POLL_EVERY_MS = 1000;

export interface Preview {
  visit: Visit;
  origins: Origins;
}

/** Carries previews and the browser's debugging socket into computers. Each signal aborts when the visitor has gone. */
export class Proxy {
  private readonly idle = new IdleTunnels();

  constructor(private readonly host: Pick<Admitter, 'clock' | 'idleTimeoutMs'>) {}

  async preview({ visit, origins }: Preview, response: ServerResponse, signal: AbortSignal): Promise<void> {
    const { req: request } = response;
    const poll = pollOf(request);
    // Any request must wake a computer that is not running.
    const repeated = poll && visit.status().state === 'running' && (await visit.longPolls()).includes(poll);
    if (poll) void this.noteWhileLong(visit, poll, signal);
    const hold = new RequestHold(this.host, repeated ? undefined : visit, signal);
    const pass = (tunnel: Duplex): Promise<void> => {
      this.keepOrCut(visit, tunnel, request, signal);
      hold.sent();
      return exchange(tunnel, origins, response, signal, hold);
    };
    try {
      const way = await visit.enter();
      const kept = this.idle.take(visit);
      // Its server may be closing it at this moment, so it is only for a request that can be sent again.
      if (kept && isRepeatable(request)) {
        const failure = await pass(kept).catch((error: unknown) => error as Error);
        if (!failure) return;
        if (response.headersSent || signal.aborted) throw failure;
      }
      // A server with one thread would take no other connection.
      kept?.destroy();
      // The tunnel may outlive this request.
      const [opening, opened] = [new AbortController(), new AbortController()];
      if (signal.aborted) return;
      onAbort(signal, () => opening.abort(), opened.signal);
      await pass(await this.reachServer(visit, way, opening.signal).finally(() => opened.abort()));
    } finally {
      hold.release();
    }
  }

  async previewSocket({ visit, origins }: Preview, upgrade: Upgrade, signal: AbortSignal): Promise<void> {
    const tunnel = await callIn(visit, (way) => this.reachServer(visit, way, signal));
    join(visit, upgrade, tunnel, upgrade.request.url ?? '/', inward(upgrade.request.headers, origins));
  }

  cdpSocket(visit: Visit, upgrade: Upgrade, signal: AbortSignal): Promise<void> {
    // Chromium refuses a socket that comes with an origin. The link has already authorized this one.
    const headers = { ...upgrade.request.headers, host: 'localhost', origin: undefined };
    return callIn(visit, async (way) => {
      const tunnel = await openTunnel(way, visit.grant.computerId, way.cdpPort, signal);
      join(visit, upgrade, tunnel, encodeURI(way.cdpPath), headers);
    });
  }

  private keepOrCut(visit: Visit, tunnel: Duplex, request: IncomingMessage, gone: AbortSignal): void {
    const [{ revision }, cut] = [visit, (): void => void tunnel.destroy()];
    const keep = (): void => {
      gone.removeEventListener('abort', cut);
      this.idle.keep(visit, revision, tunnel);
    };
    // Node says `free` once the exchange is whole, if the server keeps the connection. It may have left a body unread.
    if (isRepeatable(request)) tunnel.once('free', keep);
    gone.addEventListener('abort', cut);
    if (gone.aborted) cut();
  }

  /** Not only at its end, since another gateway may get its repeat at once. */
  private async noteWhileLong(visit: Visit, poll: string, gone: AbortSignal): Promise<void> {
    const { clock, idleTimeoutMs } = this.host;
    await clock.sleep(Math.min(LONG_POLL_MS, idleTimeoutMs / 4), gone);
    for (; !gone.aborted; await clock.sleep(NOTE_POLL_EVERY_MS, gone)) visit.noteLongPoll(poll);
  }

  private async reachServer(visit: Visit, first: Way, signal: AbortSignal): Promise<Duplex> {
    const { computerId, port } = visit.grant;
    for (let way = first; ; way = await visit.enter()) {
      try {
        return await openTunnel(way, computerId, port, signal);
      } catch (error) {
        if (!hasReason(error, 'PORT_CLOSED')) throw error;
        if (!way.appStarting) throw noServer(port);
      }
      await this.host.clock.sleep(APP_POLL_MS, signal);
    }
  }
}

/** Only what the visitor sends counts as use, not the open socket. */
function join(visit: Visit, upgrade: Upgrade, tunnel: Duplex, path: string, headers: IncomingHttpHeaders): void {
  const isUse = socketFilter(upgrade.request);
  upgrade.socket.on('data', (data: Buffer) => isUse(data) && visit.touch());
  splice(upgrade, tunnel, path, headers);
}

function isRepeatable({ method, headers }: IncomingMessage): boolean {
  return (method === 'GET' || method === 'HEAD') && !headers['content-length'] && !headers['transfer-encoding'];
}

/** Passes one request on, and its answer back. */
async function exchange(
  tunnel: Duplex,
  origins: Origins,
  response: ServerResponse,
  signal: AbortSignal,
  hold: RequestHold,
): Promise<void> {
  const { req: request } = response;
  const { method, url: path } = request;
  const headers = { connection: 'keep-alive', ...inward(request.headers, origins) };
  try {
    const answer = await new Promise<IncomingMessage>((resolve, reject) => {
      request.pipe(httpRequest({ method, path, headers, createConnection: () => tunnel }, resolve).on('error', reject));
      request.on('data', () => hold.used());
    });
    hold.answered();
    // This sends the headers at once. So would flushHeaders, but it encodes their bytes as UTF-8 once more.
    response.writeHead(answer.statusCode ?? 502, outward(answer.headers, origins, request.headers)).write('', 'latin1');
    const isNews = answerFilter(answer);
    answer.on('data', (data: Buffer) => isNews(data) && hold.used()).pipe(response);
    // The signal also aborts once the answer has been sent whole.
    await new Promise((resolve, reject) => {
      answer.once('error', reject);
      if (signal.aborted) resolve(undefined);
      signal.addEventListener('abort', resolve);
    });
  } catch {
    throw noAnswer(origins.port);
  }
}
