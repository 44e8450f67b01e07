// Reads the files in a request, no faster than they are written.
import type { IncomingHttpHeaders, IncomingMessage } from 'node:http';
import { pipeline } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { createGunzip } from 'node:zlib';
import { Busboy, type BusboyInstance } from '@fastify/busboy';
import { KIB } from '../../shared/units.js';
import { BadTransfer, type Pace } from './transfer.js';

const PART_HEADER_BYTES = 16 * KIB;
const LINGER_MS = 5000;

type Chunks = AsyncIterable<Uint8Array>;

export interface FormPart {
  field: string | undefined;
  /** As it was sent, with its folders. */
  fileName: string | undefined;
  /** Ends in an error unless the part is whole. What is unread when the next part is asked for is skipped. */
  data: Chunks;
}

export const isForm = ({ 'content-type': type = '' }: IncomingHttpHeaders): boolean =>
  /^multipart\/form-data\b/i.test(type);

/** The body without its encoding. Throws at once if the headers show that it cannot be taken. */
export function bodyOf(request: IncomingMessage, pace: Pace, mostBytes = Infinity): Chunks {
  const { 'content-encoding': encoding = 'identity', 'content-length': length } = request.headers;
  if (!/^(?:identity|gzip)$/i.test(encoding)) throw new BadTransfer(415, 'Content-Encoding must be gzip, or left out.');
  if (Number(length) > mostBytes) throw tooLarge();
  const sent = atMostBytes(mostBytes, received(request, pace));
  return /gzip/i.test(encoding) ? atMostBytes(mostBytes, unzipped(sent)) : sent;
}

export async function* atMostBytes(mostBytes: number, chunks: Chunks): AsyncGenerator<Uint8Array> {
  let bytes = 0;
  for await (const chunk of chunks) {
    if ((bytes += chunk.length) > mostBytes) throw tooLarge();
    yield chunk;
  }
}

/** To close a connection that is still sending would lose its answer. So the rest is thrown away, for a while. */
export function dropRest(request: IncomingMessage): void {
  if (!request.complete) setTimeout(() => request.complete || request.socket.destroy(), LINGER_MS).unref();
  // The listener makes it flow even if a reader lets go of it only later.
  request
    .unpipe()
    .on('data', () => undefined)
    .resume();
}

const tooLarge = (): BadTransfer => new BadTransfer(413, 'The file is too large.');
const malformed = (): BadTransfer => new BadTransfer(400, 'The form is not whole, or is not multipart/form-data.');

async function* received(request: IncomingMessage, pace: Pace): AsyncGenerator<Uint8Array> {
  // The connection must outlast a refusal, to carry it.
  const chunks = request.iterator({ destroyOnReturn: false }) as AsyncIterator<Buffer>;
  try {
    for (let next; !(next = await pace.wait(chunks.next())).done;) {
      pace.moved(next.value.length);
      yield next.value;
    }
  } catch (error) {
    throw error instanceof BadTransfer ? error : new BadTransfer(400, "The request's body was cut short.");
  } finally {
    void chunks.return?.();
  }
}

async function* unzipped(chunks: Chunks): AsyncGenerator<Uint8Array> {
  try {
    yield* pipeline(chunks, createGunzip({ chunkSize: 64 * KIB }), () => undefined);
  } catch (error) {
    throw error instanceof BadTransfer ? error : new BadTransfer(400, "The request's body is not whole gzip.");
  }
}

interface Parsed extends Omit<FormPart, 'data'> {
  chunks: Uint8Array[];
  whole: boolean;
}

/** The parser would read any number of small parts ahead, so it is given a chunk only when the last is used up. */
export async function* partsOf(headers: IncomingHttpHeaders, body: Chunks): AsyncGenerator<FormPart> {
  const parser = parserFor(headers);
  const source = body[Symbol.asyncIterator]();
  const parsed: Parsed[] = [];
  const state = { failed: false, ended: false };
  const fail = (): void => void (state.failed = true);
  parser.on('error', fail).on('file', (field, stream, fileName) => {
    const part: Parsed = { field, fileName, chunks: [], whole: false };
    parsed.push(part);
    stream.on('data', (chunk: Buffer) => part.chunks.push(chunk)).on('error', fail);
    stream.on('end', () => (part.whole = !state.failed));
  });

  async function feed(): Promise<void> {
    if (state.ended || state.failed) throw malformed();
    const next = await source.next();
    state.ended = !!next.done;
    if (next.done) parser.end();
    else parser.write(next.value);
    await nextTurn();
  }

  async function* dataOf(part: Parsed): AsyncGenerator<Uint8Array> {
    while (part.chunks.length > 0 || !part.whole) {
      if (part.chunks.length > 0) yield Buffer.concat(part.chunks.splice(0));
      else await feed();
    }
  }

  try {
    while (parsed.length > 0 || !state.ended || state.failed) {
      const part = parsed.shift();
      if (part) yield { field: part.field, fileName: part.fileName, data: dataOf(part) };
      else await feed();
      for (; part && !part.whole; part.chunks.length = 0) await feed();
    }
  } finally {
    void source.return?.();
  }
}

function parserFor({ 'content-type': type = '' }: IncomingHttpHeaders): BusboyInstance {
  const options = { preservePath: true, isPartAFile: () => true, limits: { headerSize: PART_HEADER_BYTES } };
  try {
    return new Busboy({ headers: { 'content-type': type }, ...options });
  } catch {
    throw malformed();
  }
}
