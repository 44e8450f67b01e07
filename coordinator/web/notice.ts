import { type ServerResponse, STATUS_CODES } from 'node:http';
import type { Duplex } from 'node:stream';
import { CasuloError } from '../../shared/errors.js';

/** A refusal, as a page for whoever followed the link. Its texts are Casulo's own, never a user's. */
export class Notice extends Error {
  constructor(
    readonly status: number,
    readonly title: string,
    advice: string,
    /** The page loads itself again, for a cause that may pass. */
    readonly retry = false,
  ) {
    super(advice);
  }
}

export const NOT_FOUND = new Notice(404, 'There is nothing here', "This is Casulo's address for screens and previews.");
export const EXPIRED = new Notice(403, 'This link has expired', 'Ask for a new one where you got it.');
export const INVALID = new Notice(
  403,
  'This link is not valid',
  'It was revoked or altered, or its computer is gone. Ask for a new one.',
);
export const CROWDED = new Notice(
  429,
  'This computer has too many connections',
  'Close some of its pages, and try again.',
);

export const STANDBY = new Notice(503, 'This coordinator is standing by', 'This page tries again by itself.', true);

export function noServer(port: number): Notice {
  const advice = `The computer is running, but no server in it listens on port ${port}. This page tries again by itself.`;
  return new Notice(502, `Nothing is listening on port ${port}`, advice, true);
}

/** Undefined for an error that nobody expected. */
export function noticeFor(error: unknown): Notice | undefined {
  if (error instanceof Notice) return error;
  if (!(error instanceof CasuloError)) return undefined;
  if (error.reason === 'COMPUTER_DISCARDED') return INVALID;
  const why = error.reason === 'NO_CAPACITY' ? 'Its host has no room to wake it.' : 'It is not answering.';
  return new Notice(503, 'The computer cannot be reached', `${why} This page tries again by itself.`, true);
}

const HEADERS = { 'content-type': 'text/html; charset=utf-8', 'cache-control': 'no-store' };

function page({ title, message, retry }: Notice): string {
  return `<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark">${retry ? '<meta http-equiv="refresh" content="3">' : ''}
<title>${title}</title>
<body style="font:16px/1.5 system-ui,sans-serif;display:grid;place-content:center;min-height:90vh;text-align:center">
<h1 style="font-size:1.25rem;margin:0">${title}</h1><p style="max-width:28rem;opacity:.7">${message}</p>
`;
}

export function sendNotice(response: ServerResponse, notice: Notice): void {
  if (response.headersSent) response.destroy();
  else response.writeHead(notice.status, HEADERS).end(page(notice));
}

/** For a request to upgrade, which has no response object. */
export function sendNoticeRaw(socket: Duplex, notice: Notice): void {
  const head = `HTTP/1.1 ${notice.status} ${STATUS_CODES[notice.status]}\r\nconnection: close\r\ncontent-type: ${HEADERS['content-type']}`;
  socket.end(`${head}\r\n\r\n${page(notice)}`, () => socket.destroy());
}
