import type { IncomingMessage, ServerResponse } from 'node:http';
import type { TokenRole } from '../../shared/api.js';
import { FRAME, FRAME_HEAD_BYTES, type Refusal } from '../../shared/console-protocol.js';
import { CasuloError, type Reason } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import { encode, type Method, pathOf, type Service } from '../../shared/rpc/definition.js';
import { type AnyHandler, decode, type Handlers, refusalFor, type ServeOptions } from '../../shared/rpc/serve.js';
import { cancelled } from '../../shared/rpc/status.js';
import { writeAll } from '../../shared/rpc/streams.js';
import type { Tokens } from '../credentials/tokens.js';
import { NOT_FOUND } from './notice.js';
import { Page } from './page.js';

const PREFIX = '/console/';

/** The console's page, which holds no data, and the calls that it makes with a token. */
export class WebConsole {
  private readonly routes = new Map<string, { method: Method; handler: AnyHandler; role: TokenRole }>();
  private readonly page: Page;

  constructor(
    private readonly tokens: Tokens,
    private readonly options: Omit<ServeOptions, 'guard'>,
    /** Where the live screen's page is. */
    publicUrl: URL,
  ) {
    // The terminal sets styles of its own.
    const policy = `default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; frame-src ${publicUrl.origin}; frame-ancestors 'none'; form-action 'none'; base-uri 'none'`;
    this.page = new Page('dist/pages/console', ['index.html', 'main.js', 'main.css'], policy);
  }

  offer<S extends Service>(service: S, handlers: Handlers<S>, role: TokenRole): void {
    for (const [name, method] of Object.entries(service.methods)) {
      if (!method.requestStream)
        this.routes.set(`api${pathOf(service, method)}`, { method, handler: handlers[name] as AnyHandler, role });
    }
  }

  handles(path: string): boolean {
    return path === '/' || `${path}/`.startsWith(PREFIX);
  }

  async answer(path: string, request: IncomingMessage, response: ServerResponse): Promise<void> {
    if (!path.startsWith(PREFIX)) return void response.writeHead(302, { location: 'console/' }).end();
    const name = path.slice(PREFIX.length);
    if (request.method === 'POST') return this.call(name, request, response);
    this.page.send(response, name || 'index.html');
  }

  private async call(name: string, request: IncomingMessage, response: ServerResponse): Promise<void> {
    const route = this.routes.get(name);
    if (!route) throw NOT_FOUND;
    const { method, handler, role } = route;
    const gone = new AbortController();
    const cut = (): void => void response.destroy();
    response.once('close', () => gone.abort());
    response.writeHead(200, { 'content-type': 'application/octet-stream', 'cache-control': 'no-store' });
    let ended: ((reason?: Reason) => void) | undefined;
    try {
      const { row, revoked } = this.tokens.check(request.headers.authorization, role);
      revoked.signal.addEventListener('abort', cut, { signal: gone.signal });
      ended = this.options.onCall?.(method, row.id);
      const answer = handler(decode(method, await bodyOf(request)), gone.signal, row.id);
      const messages = method.responseStream ? (answer as AsyncIterable<unknown>) : [await answer];
      await writeAll(framed(method, messages), response, gone.signal);
      response.end(frame(FRAME.end, Buffer.alloc(0)));
      ended?.();
    } catch (error) {
      const { reason, message } = gone.signal.aborted ? cancelled() : refusalFor(error, method, this.options);
      response.end(frame(FRAME.refusal, Buffer.from(JSON.stringify({ reason, message } satisfies Refusal))));
      ended?.(reason);
    }
  }
}

async function bodyOf(request: IncomingMessage): Promise<Buffer> {
  if (Number(request.headers['content-length']) <= LIMITS.messageBytes)
    return Buffer.concat((await request.toArray()) as Buffer[]);
  throw new CasuloError('LIMIT_EXCEEDED', `A request must give its length, of at most ${LIMITS.messageBytes} bytes.`);
}

async function* framed(method: Method, messages: AsyncIterable<unknown> | unknown[]): AsyncGenerator<Buffer> {
  for await (const message of messages) yield frame(FRAME.message, encode(method.responseType, message));
}

function frame(kind: number, body: Buffer): Buffer {
  const head = Buffer.alloc(FRAME_HEAD_BYTES, kind);
  head.writeUInt32BE(body.length, 1);
  return Buffer.concat([head, body]);
}
