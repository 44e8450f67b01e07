// Objects behind signed S3 links. Redirects are not followed.
import http, { type IncomingMessage, type OutgoingHttpHeaders } from 'node:http';
import https from 'node:https';
import { Readable } from 'node:stream';
import { finished } from 'node:stream/promises';
import { KIB } from '../../shared/units.js';
import { type Attempt, BadObject, type Links, stalled } from './links.js';

const SLICE_BYTES = 512 * KIB;
const REFUSAL_BYTES = 8 * KIB;

export const httpLinks: Links = {
  put: (attempt, data) =>
    exchange(attempt, { 'content-length': data.length }, data, async (response) => {
      const body = await bodyOf(response, REFUSAL_BYTES, attempt);
      if (response.statusCode !== 200) throw refusal(response, body);
    }),

  get(attempt, wanted) {
    const range = 'length' in wanted ? `${wanted.offset}-${wanted.offset + wanted.length - 1}` : undefined;
    return exchange(attempt, range ? { range: `bytes=${range}` } : {}, undefined, async (response) => {
      const { statusCode } = response;
      if (statusCode === (range ? 206 : 200)) {
        const mostBytes = 'length' in wanted ? wanted.length : wanted.mostBytes;
        const body = await bodyOf(response, mostBytes, attempt, 'room' in wanted ? wanted.room : undefined);
        if (body) return body;
        throw range ? new Error('it sent more than was asked for') : new BadObject('is too long');
      }
      const body = await bodyOf(response, REFUSAL_BYTES, attempt);
      if (statusCode === 404 && codeIn(body) !== 'NoSuchBucket') throw new BadObject('is missing');
      // Some servers ignore a range of an empty object.
      if (statusCode === 416 || (statusCode === 200 && body?.length === 0)) return Buffer.alloc(0);
      throw statusCode === 200 ? new Error('it does not serve parts of objects') : refusal(response, body);
    });
  },
};

/** Node's own agents keep connections open for the next request. */
function exchange<T>(
  { url, headers, signal, stallMs, onData }: Attempt,
  own: OutgoingHttpHeaders,
  data: Buffer | undefined,
  read: (response: IncomingMessage) => Promise<T>,
): Promise<T> {
  return new Promise((resolve, reject) => {
    const options = { method: data ? 'PUT' : 'GET', headers: { ...headers, ...own }, signal, timeout: stallMs };
    const request = (url.protocol === 'https:' ? https : http).request(url, options);
    const fail = (error: Error): void => {
      reject(error);
      request.destroy();
    };
    request.on('error', fail).on('timeout', () => fail(stalled(stallMs)));
    request.on('response', (response) => void read(response).then(resolve, fail));
    if (data) Readable.from(slicesOf(data, onData)).pipe(request);
    else request.end();
  });
}

function* slicesOf(data: Buffer, onData: () => void): Generator<Buffer> {
  for (let at = 0; at < data.length; at += SLICE_BYTES) {
    yield data.subarray(at, at + SLICE_BYTES);
    onData();
  }
}

/** Undefined if it is longer than `mostBytes`. It throws if the connection ends before the body does. */
async function bodyOf(
  response: IncomingMessage,
  mostBytes: number,
  { onData }: Attempt,
  room?: Buffer,
): Promise<Buffer | undefined> {
  const parts: Buffer[] = [];
  let bytes = 0;
  // Iterating over the response would take nearly twice the CPU.
  response.on('data', (part: Buffer) => {
    if (bytes + part.length > mostBytes) response.destroy();
    else if (room) part.copy(room, bytes);
    else parts.push(part);
    bytes += part.length;
    onData();
  });
  await finished(response).catch((error: unknown) => {
    if (bytes <= mostBytes) throw error;
  });
  if (bytes > mostBytes) return undefined;
  return room?.subarray(0, bytes) ?? Buffer.concat(parts);
}

/** The rest of S3's answer may repeat the link's signature. */
const codeIn = (body?: Buffer): string | undefined => /<Code>(\w{1,64})<\/Code>/.exec(body?.toString() ?? '')?.[1];

function refusal({ statusCode = 0 }: IncomingMessage, body?: Buffer): Error {
  return new Error(`it answered ${statusCode} ${codeIn(body) ?? http.STATUS_CODES[statusCode] ?? ''}`.trim());
}
