// Passes a server's answer on to the computer, with no credential in it.
import { type IncomingMessage, type ServerResponse } from 'node:http';
import { type Duplex, pipeline, Transform } from 'node:stream';
import { createBrotliDecompress, createUnzip } from 'node:zlib';
import { type Refusal, RefusalReason } from '../../shared/api.js';
import { formatHost } from '../../shared/hosts.js';
import { Body } from './body.js';
import type { Reader } from './buffers.js';
import type { Mask } from './credentials.js';

/** These are about one connection, and each side of the proxy has its own. */
export const HOP_HEADERS = ['connection', 'keep-alive', 'proxy-connection', 'te', 'trailer', 'upgrade'];
/** For a server that compresses though it was asked not to. */
const DECODERS = new Map<string, () => Duplex>([
  ...['gzip', 'x-gzip', 'deflate'].map((name) => [name, createUnzip] as const),
  ['br', createBrotliDecompress],
]);

/** For the person in front of a browser, or the model that reads a command's output. Its exit says more. */
const REFUSALS: Partial<Record<RefusalReason, [status: number, why: string]>> = {
  [RefusalReason.PENDING]: [403, 'approval is pending. Try again once the person has answered'],
  [RefusalReason.DECLINED]: [403, 'the person said no'],
  [RefusalReason.NO_TURN]: [403, "it is not in the agent's network, and outside a turn nobody can be asked"],
  [RefusalReason.TOO_MANY_QUESTIONS]: [403, 'the turn already has as many questions as it may'],
  [RefusalReason.PROTECTED_ADDRESS]: [403, "its address is private, and in no range of the agent's network"],
  [RefusalReason.OTHER_HOST]: [421, 'the connection was made for another name'],
  [RefusalReason.BAD_CERTIFICATE]: [502, "its certificate is not one that the computer's host trusts"],
};

export type Header = [name: string, value: string];

export function headersOf({ rawHeaders }: IncomingMessage, without: string[]): Header[] {
  return rawHeaders.flatMap((name, at): Header[] =>
    at % 2 === 0 && !without.includes(name.toLowerCase()) ? [[name, rawHeaders[at + 1] ?? '']] : [],
  );
}

export function sendRefusal(response: ServerResponse, { host: name, port, reason }: Refusal): void {
  const [status, why] = REFUSALS[reason] ?? [403, "it is not in the agent's network"];
  sendText(response, status, `Casulo refused the request to ${formatHost({ name, port })}: ${why}.`);
}

export function sendText(response: ServerResponse, status: number, text: string): void {
  const headers = { 'content-type': 'text/plain; charset=utf-8', 'cache-control': 'no-store', connection: 'close' };
  response.writeHead(status, headers).end(`${text}\n`);
}

export function sendHead(answer: IncomingMessage, response: ServerResponse, headers: Header[], mask?: Mask): void {
  const clean = (text = ''): string => mask?.text(text) ?? text;
  response.sendDate = false;
  response.writeHead(answer.statusCode ?? 502, clean(answer.statusMessage), headers.flat().map(clean));
}

export function sendAnswer(
  answer: IncomingMessage,
  response: ServerResponse,
  { mask, reader, over }: { mask?: Mask; reader?: Reader; over: AbortSignal },
): void {
  const { 'content-encoding': coding = 'identity', 'transfer-encoding': transfer = 'chunked' } = answer.headers;
  const hasBody =
    response.req.method !== 'HEAD' &&
    ![204, 304].includes(answer.statusCode ?? 0) &&
    answer.headers['content-length'] !== '0';
  const encoded = !!mask && hasBody && coding.toLowerCase() !== 'identity';
  const decoder = encoded ? DECODERS.get(coding.toLowerCase())?.() : undefined;
  if ((encoded && !decoder) || transfer.toLowerCase() !== 'chunked') {
    sendText(response, 502, 'Casulo withheld the answer, since it cannot read its encoding.');
    return void answer.resume();
  }
  // Alt-Svc would send a browser to HTTP/3, which goes nowhere.
  const dropped = [
    ...HOP_HEADERS,
    'transfer-encoding',
    'alt-svc',
    ...(decoder ? ['content-encoding', 'content-length'] : []),
  ];
  sendHead(answer, response, headersOf(answer, dropped), mask);
  // A stream's first event may be a long time coming.
  response.flushHeaders();
  const body = new Body(response, mask, over);
  body.readFrom(decoder ? pipeline(answer, decoder, () => undefined) : answer);
  if (reader && hasBody && !decoder) body.readDirectly(answer, reader);
}

export function masking(mask: Mask): Transform {
  return new Transform({
    transform: (data: Buffer, _, done) => done(null, mask.push(data)),
    flush: (done) => done(null, mask.end()),
  });
}
