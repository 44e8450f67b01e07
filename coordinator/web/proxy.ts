import { type IncomingHttpHeaders, type IncomingMessage, request as httpRequest, type ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import { ComputerState } from '../../shared/api.js';
import { hasReason } from '../../shared/errors.js';
import { onAbort } from '../../shared/signals.js';
import { openBrowser } from '../api/browser.js';
import type { Computer } from '../computers/computer.js';
import type { Core } from '../core.js';
import type { Visit } from '../links/links.js';
import { answerFilter, LongPolls, socketFilter } from './activity.js';
import { inward, type Origins, outward } from './headers.js';
import { IdleTunnels } from './idle-tunnels.js';
import { noAnswer, noServer } from './notice.js';
import { openTunnel } from './tunnel.js';

/** How long a request waits for an App's start command to listen, after its computer has started. */
const APP_START_MS = 30_000;
const APP_POLL_MS = 100;
const LONG_POLL_MS = 5000;

export interface Upgrade {
  request: IncomingMessage;
  socket: Duplex;
  /** What arrived after the request. */
  head: Buffer;
}

export interface PreviewVisit extends Visit {
  origins: Origins;
}

/** Carries previews and the browser's debugging socket into computers. Each signal aborts when the visitor has gone. */
export class Proxy {
  private readonly polls = new WeakMap<Computer, LongPolls>();
  private readonly idle = new IdleTunnels();

  constructor(private readonly core: Core) {}

  async preview(
    { computer, origins }: PreviewVisit,
    request: IncomingMessage,
    response: ServerResponse,
    signal: AbortSignal,
  ): Promise<void> {
    const { access, context } = this.core;
    const { clock, timers } = context;
    const isUse = !this.repeatsLongPoll(computer, request, signal);
    const release = isUse ? access.hold(computer) : undefined;
    let holdUntil = Infinity;
    const holdFor = (ms: number): void => void (holdUntil = clock.monotonic() + ms);
    // A long poll may never be answered, and a stream may fall silent. An answer that flows must not be cut by a move.
    const quietMs = timers.idleTimeoutMs / 10;
    const releaseWhenQuiet = async (): Promise<void> => {
      while (!signal.aborted && clock.monotonic() < holdUntil) await clock.sleep(quietMs, signal);
      release?.();
    };
    const on = {
      answered: (): void => holdFor(quietMs),
      used(): void {
        holdUntil = Math.max(holdUntil, clock.monotonic() + quietMs);
        if (isUse) access.touch(computer);
      },
    };
    const pass = async (tunnel: Duplex): Promise<void> => {
      const [{ row }, cut] = [computer, (): void => void tunnel.destroy()];
      const keep = (): void => {
        signal.removeEventListener('abort', cut);
        this.idle.keep(computer, row, origins.port, tunnel);
      };
      // Node says `free` once the exchange is whole, if the server keeps the connection. It may have left a body unread.
      if (isRepeatable(request)) tunnel.once('free', keep);
      signal.addEventListener('abort', cut);
      if (signal.aborted) cut();
      holdFor(timers.idleTimeoutMs - quietMs);
      void releaseWhenQuiet();
      await exchange(tunnel, origins, request, response, signal, on);
    };
    try {
      await access.wake(computer);
      const kept = this.idle.take(computer, origins.port);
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
      await pass(await this.reachServer(computer, origins.port, opening.signal).finally(() => opened.abort()));
    } finally {
      release?.();
    }
  }

  async previewSocket({ computer, origins }: PreviewVisit, upgrade: Upgrade, signal: AbortSignal): Promise<void> {
    const tunnel = await this.core.access.call(computer.row.id, () => this.reachServer(computer, origins.port, signal));
    this.splice(computer, tunnel, upgrade, upgrade.request.url ?? '/', inward(upgrade.request.headers, origins));
  }

  async cdpSocket({ computer }: Visit, upgrade: Upgrade, signal: AbortSignal): Promise<void> {
    const { id } = computer.row;
    const { cdpPort, cdpPath } = await openBrowser(this.core, id, '');
    const tunnel = await this.core.access.call(id, (link) => openTunnel(link, id, cdpPort, signal));
    // Chromium refuses a socket that comes with an origin. The link has already authorized this one.
    this.splice(computer, tunnel, upgrade, encodeURI(cdpPath), {
      ...upgrade.request.headers,
      host: 'localhost',
      origin: undefined,
    });
  }

  /** False if the computer is not running, because any request must then wake it. */
  private repeatsLongPoll(computer: Computer, request: IncomingMessage, gone: AbortSignal): boolean {
    const { clock, timers } = this.core.context;
    const polls = this.polls.get(computer) ?? new LongPolls(Math.min(LONG_POLL_MS, timers.idleTimeoutMs / 4));
    this.polls.set(computer, polls);
    const beganAt = clock.monotonic();
    gone.addEventListener('abort', () => polls.ended(request, beganAt, clock.monotonic()));
    return polls.repeats(request, beganAt) && computer.row.state === ComputerState.RUNNING;
  }

  private async reachServer(computer: Computer, port: number, signal: AbortSignal): Promise<Duplex> {
    const { access, agents, context } = this.core;
    for (;;) {
      try {
        return await openTunnel(await access.wake(computer), computer.row.id, port, signal);
      } catch (error) {
        if (!hasReason(error, 'PORT_CLOSED')) throw error;
        const starting =
          agents.of(computer.row).startCommand && context.clock.monotonic() < computer.bootedAt + APP_START_MS;
        if (!starting) throw noServer(port);
      }
      await context.clock.sleep(APP_POLL_MS, signal);
    }
  }

  /** The server makes the handshake itself. Only what the visitor sends counts as use, not the open socket. */
  private splice(
    computer: Computer,
    tunnel: Duplex,
    { request, socket, head }: Upgrade,
    path: string,
    headers: IncomingHttpHeaders,
  ): void {
    const all = Object.entries({ ...headers, connection: 'Upgrade', upgrade: request.headers.upgrade });
    const lines = all.flatMap(([name, values]) => [values ?? []].flat().map((value) => `${name}: ${value}\r\n`));
    tunnel.write(`${request.method} ${path} HTTP/1.1\r\n${lines.join('')}\r\n`, 'latin1');
    if (head.length > 0) tunnel.write(head);
    const isUse = socketFilter(request);
    socket.on('data', (data: Buffer) => isUse(data) && this.core.access.touch(computer));
    socket.pipe(tunnel).pipe(socket);
    tunnel.once('close', () => socket.end(() => socket.destroy()));
  }
}

function isRepeatable({ method, headers }: IncomingMessage): boolean {
  return (method === 'GET' || method === 'HEAD') && !headers['content-length'] && !headers['transfer-encoding'];
}

/** Passes one request on, and its answer back. */
async function exchange(
  tunnel: Duplex,
  origins: Origins,
  request: IncomingMessage,
  response: ServerResponse,
  signal: AbortSignal,
  on: { answered(): void; used(): void },
): Promise<void> {
  const { method, url: path } = request;
  const headers = { connection: 'keep-alive', ...inward(request.headers, origins) };
  try {
    const answer = await new Promise<IncomingMessage>((resolve, reject) => {
      request.pipe(httpRequest({ method, path, headers, createConnection: () => tunnel }, resolve).on('error', reject));
      request.on('data', () => on.used());
    });
    on.answered();
    // This sends the headers at once. So would flushHeaders, but it encodes their bytes as UTF-8 once more.
    response.writeHead(answer.statusCode ?? 502, outward(answer.headers, origins, request.headers)).write('', 'latin1');
    const isNews = answerFilter(answer);
    answer.on('data', (data: Buffer) => isNews(data) && on.used()).pipe(response);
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
