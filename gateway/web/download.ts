// Sends a computer's file from Casulo's own origin, where it must never run.
import { createHash } from 'node:crypto';
import type { IncomingHttpHeaders, OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { posix } from 'node:path';
import { pipeline } from 'node:stream';
import { constants, createGzip } from 'node:zlib';
import contentDisposition from 'content-disposition';
import { contentType } from 'mime-types';
import parseRange from 'range-parser';
import { type FileInfo, FileType, type ReadFileResponse } from '../../shared/api.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import { firstAndRest } from '../../shared/rpc/streams.js';
import { KIB } from '../../shared/units.js';
import { described, type Pace, type Part, type RemoteFile } from './transfer.js';

/** A tab shows these, and saves any other. */
const PICTURES = /^image\/(?:png|apng|jpeg|gif|webp|avif|bmp|svg\+xml)$/;
/** Any other is sent as plain bytes, so that no page can load it as a script, a worker or a style. */
const NAMED_TYPES =
  /^(?:image\/|audio\/|video\/|text\/(?:plain|csv|markdown)\b|application\/(?:pdf|json|zip|gzip|vnd\.openxmlformats)\b)/;
/** An SVG picture is a document too. With this it has no origin and no script, and loads nothing. */
const POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; font-src data:; sandbox";
/** Files in /proc and /sys give a false size, so this much is read before the length is sent. */
const AHEAD_BYTES = 64 * KIB;

interface Options {
  path: string;
  pace: Pace;
  /** Have a browser save even a picture. */
  save?: boolean;
  /** A range is sent as it is. */
  gzip?: boolean;
}

/** Answers a GET or a HEAD. After a failure with the headers sent, the caller must cut the connection. */
export async function sendFile(file: RemoteFile, response: ServerResponse, options: Options): Promise<void> {
  const { method, headers: asked } = response.req;
  const common = { ...headersFor(options, asked), 'accept-ranges': 'bytes' };
  const answer = (status: number, info: FileInfo, more?: OutgoingHttpHeaders): ServerResponse =>
    response.writeHead(status, { ...common, etag: tagOf(info), ...more });

  const known = method === 'HEAD' || asked.range || asked['if-none-match'] ? requireFile(await file.stat()) : undefined;
  const range = known && rangeOf(asked, known);
  if (known) {
    const status = preconditionStatus(asked, known);
    if (status) return void answer(status, known).end();
    if (method === 'HEAD') return void answer(200, known, { 'content-length': known.sizeBytes }).end();
    if (range === 'beyond') return void answer(416, known, { 'content-range': `bytes */${known.sizeBytes}` }).end();
  }

  let part = range === 'beyond' ? undefined : range;
  let opened = await open(file, part);
  try {
    if (part && opened.info.version !== known?.version) {
      // The range was one of an earlier version.
      await opened.close();
      opened = await open(file, (part = undefined));
    }
    const { info, rest } = opened;
    const status = preconditionStatus(asked, info);
    if (status) return void answer(status, info).end();
    if (part) {
      const span = `bytes ${part.offset}-${part.offset + part.length - 1}/${info.sizeBytes}`;
      answer(206, info, { 'content-range': span, 'content-length': part.length });
      return await send(exactly(part.length, dataOf(rest)), response, options.pace);
    }
    const { length, data } = await measure(info, dataOf(rest));
    if (options.gzip && length !== 0) {
      answer(200, info, { 'content-encoding': 'gzip', etag: `W/${tagOf(info)}` });
      const zipped = pipeline(data, createGzip({ level: constants.Z_BEST_SPEED }), () => undefined);
      return await send(zipped, response, options.pace);
    }
    await send(data, answer(200, info, length === undefined ? {} : { 'content-length': length }), options.pace);
  } finally {
    // A read that is under way ends only with the visitor's connection.
    void opened.close();
  }
}

export function requireFile(info: FileInfo): FileInfo {
  if (info.type === FileType.FILE) return info;
  throw new CasuloError('NOT_A_FILE', `${quoted(info.path)} is a folder or a special file, not a regular file.`);
}

/** For a person. A byte that is not UTF-8, or a character that would break or reverse the text, becomes "_". */
export function fileNameOf(path: string): string {
  return posix.basename(path).replace(/\0..|[\p{Cc}\p{Cs}\p{Bidi_Control}\\]/gu, '_');
}

function headersFor({ path, save }: Options, asked: IncomingHttpHeaders): OutgoingHttpHeaders {
  const name = fileNameOf(path);
  const type = contentType(posix.extname(name)) || '';
  return {
    'content-type': NAMED_TYPES.test(type) ? type : 'application/octet-stream',
    'content-disposition': contentDisposition(name, {
      type: PICTURES.test(type) && !save ? 'inline' : 'attachment',
      // Browsers disagree on what a byte beyond ASCII means in the plain name.
      fallback: name.replace(/[^ -~]/gu, '_'),
    }),
    'content-security-policy': POLICY,
    'x-content-type-options': 'nosniff',
    'referrer-policy': 'no-referrer',
    // A link can end, so a browser must ask each time. Going back, it shows a stored page without asking.
    'cache-control': `${asked['sec-fetch-mode'] === 'navigate' ? 'no-store' : 'private, no-cache'}, no-transform`,
  };
}

/** There is no Last-Modified, since two versions can have the same second. */
function tagOf({ version }: FileInfo): string {
  return `"${createHash('sha256').update(version).digest('base64url').slice(0, 22)}"`;
}

function preconditionStatus(asked: IncomingHttpHeaders, info: FileInfo): 304 | 412 | undefined {
  const names = (list: string): boolean => list === '*' || list.includes(tagOf(info));
  if (!names(asked['if-match'] ?? '*')) return 412;
  return names(asked['if-none-match'] ?? '') ? 304 : undefined;
}

/** Undefined if the whole file is to be sent, as it is for several ranges and for one that cannot be read. */
function rangeOf({ range = '', 'if-range': tag }: IncomingHttpHeaders, info: FileInfo): Part | 'beyond' | undefined {
  if (!/^bytes=\d*-\d*$/.test(range) || (tag !== undefined && tag !== tagOf(info))) return undefined;
  const found = parseRange(info.sizeBytes, range);
  // To ask for more last bytes than there are is to ask for all.
  if (found === -1 && !/=-0*[1-9]/.test(range)) return 'beyond';
  const [only] = Array.isArray(found) ? found : [];
  return only && { offset: only.start, length: only.end - only.start + 1 };
}

interface Opened {
  info: FileInfo;
  rest: AsyncIterable<ReadFileResponse>;
  close(): Promise<unknown>;
}

async function open(file: RemoteFile, part: Part | undefined): Promise<Opened> {
  const [first, rest] = await firstAndRest(file.read(part));
  const close = async (): Promise<unknown> =>
    rest[Symbol.asyncIterator]()
      .return?.()
      .catch(() => undefined);
  return { info: described(first), rest, close };
}

async function* dataOf(messages: AsyncIterable<ReadFileResponse>): AsyncGenerator<Uint8Array> {
  for await (const { data } of messages) if (data.length > 0) yield data;
}

/** The length is unknown if the file has more than its size says. */
async function measure(
  { sizeBytes }: FileInfo,
  chunks: AsyncGenerator<Uint8Array>,
): Promise<{ length?: number; data: AsyncIterable<Uint8Array> }> {
  const ahead: Uint8Array[] = [];
  async function* all(): AsyncGenerator<Uint8Array> {
    yield* ahead.splice(0);
    yield* chunks;
  }
  let bytes = 0;
  while (bytes < AHEAD_BYTES) {
    const next = await chunks.next();
    if (next.done) return { length: bytes, data: all() };
    ahead.push(next.value);
    bytes += next.value.length;
  }
  return bytes > sizeBytes ? { data: all() } : { length: sizeBytes, data: exactly(sizeBytes, all()) };
}

/** A file may grow or shrink while it is read. */
async function* exactly(length: number, chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
  let left = length;
  for await (const chunk of chunks) {
    yield chunk.subarray(0, left);
    if ((left -= chunk.length) <= 0) return;
  }
  throw new CasuloError('FILE_FAILED', 'The file shrank while it was read.');
}

async function send(chunks: AsyncIterable<Uint8Array>, response: ServerResponse, pace: Pace): Promise<void> {
  let taken = (): void => undefined;
  // A write to a connection that has closed may never call back.
  response.once('close', () => taken());
  for await (const chunk of chunks) {
    if (response.req.socket.destroyed) return;
    await pace.wait(new Promise<void>((resolve) => response.write(chunk, (taken = () => resolve()))));
    pace.moved(chunk.length);
  }
  response.end();
}
