import type { IncomingMessage, ServerResponse } from 'node:http';
import { FileServiceDefinition, ReadFileResponse, TokenRole } from '../../shared/api.js';
import { systemClock as clock } from '../../shared/clock.js';
import { CasuloError } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import { pathOf } from '../../shared/rpc/definition.js';
import { writeAll } from '../../shared/rpc/streams.js';
import { onAbort } from '../../shared/signals.js';
import { TENANT_HEADER } from '../../shared/tenants.js';
import { newSecret } from '../../shared/tokens.js';
import type { Tokens } from '../credentials/tokens.js';
import type { ConsoleRoutes, Sender } from './console-routes.js';
import { INVALID, NOT_FOUND } from '../../gateway/web/notice.js';

const TICKET_MS = 60_000;
/** A ReadFileRequest with the longest path is well under this. */
const REQUEST_BYTES = 32 * 1024;
const READ_FILE = pathOf(FileServiceDefinition, FileServiceDefinition.methods.readFile);
/** A computer's file must never be shown as a page of the console's origin. The page's link gives it its name. */
const HEADERS = {
  'content-type': 'application/octet-stream',
  'content-disposition': 'attachment',
  'content-security-policy': "default-src 'none'; sandbox",
  'x-content-type-options': 'nosniff',
  'cache-control': 'no-store',
};

interface Download extends Sender {
  tokenId: string;
  request: Buffer;
  expiresAt: number;
}

/**
 * The browser saves a file straight to disk, at any size, only if it fetches it itself. It cannot add the token to that
 * request, so the page first gets a ticket that works once.
 */
export class ConsoleDownloads {
  /** Oldest first. */
  private readonly tickets = new Map<string, Download>();
  private readonly countByToken = new Map<string, number>();

  constructor(
    private readonly tokens: Tokens,
    private readonly routes: ConsoleRoutes,
  ) {}

  /** Answers a POST of a ReadFileRequest with its ticket. */
  async issue(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { authorization, [TENANT_HEADER]: tenant, 'content-length': length } = request.headers;
    const answer = (status: number, text: string): void =>
      void response.writeHead(status, { 'content-type': 'text/plain; charset=utf-8' }).end(text);
    try {
      const { id: tokenId } = this.tokens.check(authorization, TokenRole.CALLER).row;
      if (!(Number(length) <= REQUEST_BYTES))
        throw new CasuloError('LIMIT_EXCEEDED', `A request must give its length, of at most ${REQUEST_BYTES} bytes.`);
      answer(
        200,
        this.remember({ authorization, tenant, tokenId }, Buffer.concat((await request.toArray()) as Buffer[])),
      );
    } catch (error) {
      if (error instanceof CasuloError) answer(403, error.message);
      else response.destroy();
    }
  }

  async send(ticket: string, response: ServerResponse): Promise<void> {
    const download = this.tickets.get(ticket);
    this.forget(ticket);
    if (!download || download.expiresAt <= clock.monotonic()) throw NOT_FOUND;
    const gone = new AbortController();
    response.once('close', () => gone.abort());
    onAbort(this.revocationOf(download), () => response.destroy(), gone.signal);
    const messages = this.routes.call(READ_FILE, download, [download.request], gone.signal);
    // A failure from here on cuts the connection, so the browser keeps no part of the file as if it were whole.
    await writeAll(dataOf(messages), response.writeHead(200, HEADERS), gone.signal);
    response.end();
  }

  /** The token may have expired or been revoked since it got its ticket. */
  private revocationOf({ authorization }: Download): AbortSignal {
    try {
      return this.tokens.check(authorization, TokenRole.CALLER).revoked.signal;
    } catch {
      throw INVALID;
    }
  }

  private remember(sender: Sender & Pick<Download, 'tokenId'>, request: Buffer): string {
    for (const [ticket, { expiresAt }] of this.tickets) {
      if (expiresAt > clock.monotonic()) break;
      this.forget(ticket);
    }
    const count = this.countByToken.get(sender.tokenId) ?? 0;
    if (count >= LIMITS.consoleDownloads)
      throw new CasuloError('LIMIT_EXCEEDED', `${count} downloads have yet to begin. Try again in a minute.`);
    const ticket = newSecret();
    this.tickets.set(ticket, { ...sender, request, expiresAt: clock.monotonic() + TICKET_MS });
    this.countByToken.set(sender.tokenId, count + 1);
    return ticket;
  }

  private forget(ticket: string): void {
    const { tokenId = '' } = this.tickets.get(ticket) ?? {};
    const left = (this.countByToken.get(tokenId) ?? 0) - Number(this.tickets.delete(ticket));
    if (left > 0) this.countByToken.set(tokenId, left);
    else this.countByToken.delete(tokenId);
  }
}

async function* dataOf(messages: AsyncIterable<Buffer>): AsyncGenerator<Uint8Array> {
  for await (const message of messages) yield ReadFileResponse.decode(message).data;
}
