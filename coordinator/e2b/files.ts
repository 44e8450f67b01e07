// A sandbox's /files, where E2B's SDKs and signed URLs read and write.
import { setMaxListeners } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { posix } from 'node:path';
import { FileServiceDefinition } from '../../shared/api.js';
import { systemClock } from '../../shared/clock.js';
import { quoted } from '../../shared/errors.js';
import { sendFile } from '../../gateway/web/download.js';
import { BadTransfer, Pace, remoteFile } from '../../gateway/web/transfer.js';
import { bodyOf, type FormPart, isForm, partsOf } from '../../gateway/web/upload.js';
import { absolute, type Entry } from './entry.js';
import { Refusal, unsupported } from './errors.js';
import { METADATA } from './file-items.js';
import { sendJson } from './json.js';

/** A program may stream a file as it makes it, so only silence ends a transfer. */
const SILENCE_MS = 60_000;
const FILES_PER_FORM = 10_000;
const WRITES_AT_ONCE = 16;
const METADATA_HEADER = 'x-metadata-';

export async function serveFiles(
  entry: Entry,
  request: IncomingMessage,
  response: ServerResponse,
  url: URL,
): Promise<void> {
  if (url.pathname.endsWith('/compose')) throw unsupported('composing files', 'Join them with a command, such as cat.');
  const pace = new Pace(systemClock, SILENCE_MS);
  const path = url.searchParams.get('path') ?? '';
  try {
    if (request.method === 'POST') return sendJson(response, await upload(entry, request, path, pace));
    if (request.method !== 'GET' && request.method !== 'HEAD') throw new Refusal(405, '/files takes GET and POST.');
    const at = addressOf(entry, path);
    response.appendHeader('vary', 'accept-encoding');
    const gzip = wantsGzip(request.headers['accept-encoding'] ?? '');
    await sendFile(remoteFile(entry.api(FileServiceDefinition), at), response, { path: at.path, pace, gzip });
  } catch (error) {
    throw error instanceof BadTransfer ? new Refusal(error.status, error.message) : error;
  }
}

function addressOf(entry: Entry, path: string | undefined): { computerId: string; path: string } {
  if (!path) throw new Refusal(400, "Name the file, with the query's path or a form's file name.");
  return { computerId: entry.computerId, path: absolute(entry, path) };
}

/** Most clients offer several encodings unasked, and gzip would slow their downloads. One that wants it names it alone. */
function wantsGzip(header: string): boolean {
  const entries = header.toLowerCase().replace(/\s/g, '').split(',');
  const accepted = entries.filter((each) => !/;q=0\.?0*$/.test(each)).map((each) => each.split(';')[0]);
  const named = (name: string): boolean => entries.some((each) => each.split(';')[0] === name);
  const takes = (name: string): boolean => accepted.includes(named(name) ? name : '*');
  if (takes('identity') || !(named('identity') || named('*'))) return accepted.join() === 'gzip';
  if (!takes('gzip')) throw new Refusal(406, 'Accept-Encoding allows neither identity nor gzip.');
  return true;
}

/** Each file is whole or unchanged. When one of a form's fails, others may have been written. */
async function upload(entry: Entry, request: IncomingMessage, path: string, pace: Pace): Promise<object[]> {
  const { headers } = request;
  const { turnId, user } = entry;
  const metadata = metadataOf(request);
  const attributes = Object.fromEntries(metadata.map(([key, value]) => [METADATA + key, value]));
  const shown = metadata.length > 0 ? Object.fromEntries(metadata) : undefined;
  const written = new Map<string, object>();

  async function write(given: string | undefined, data: AsyncIterable<Uint8Array>): Promise<void> {
    const at = addressOf(entry, given);
    if (written.has(at.path))
      throw new Refusal(400, `The form has two files for ${quoted(at.path)}. Only the first was written.`);
    if (written.size >= FILES_PER_FORM)
      throw new Refusal(413, `A form may have ${FILES_PER_FORM} files. Only those were written.`);
    written.set(at.path, { name: posix.basename(at.path), path: at.path, type: 'file', metadata: shown });
    await remoteFile(entry.api(FileServiceDefinition), at, { turnId, user, attributes }).write(data);
  }

  if (isForm(headers)) {
    setMaxListeners(Infinity, entry.signal);
    await writeEach(partsOf(headers, bodyOf(request, pace)), (fileName, data) => write(path || fileName, data));
    if (written.size === 0) throw new Refusal(400, 'The form has no field named "file".');
  } else if (/^application\/octet-stream\b/i.test(headers['content-type'] ?? ''))
    await write(path, bodyOf(request, pace));
  else throw new Refusal(400, 'Content-Type must be multipart/form-data or application/octet-stream.');
  return [...written.values()];
}

/** Most of a small file's time is the wait for the disk, so the next is read meanwhile. */
async function writeEach(
  parts: AsyncIterable<FormPart>,
  write: (fileName: string | undefined, data: FormPart['data']) => Promise<void>,
): Promise<void> {
  const writing: Promise<void>[] = [];
  try {
    for await (const { field, fileName, data } of parts) {
      if (field !== 'file') continue;
      await new Promise<void>((read, failed) => {
        async function* chunks(): AsyncGenerator<Uint8Array> {
          yield* data;
          read();
        }
        const written = write(fileName, chunks());
        writing.push(written);
        written.then(read, failed);
      });
      if (writing.length >= WRITES_AT_ONCE) await writing.shift();
    }
    await Promise.all(writing);
  } finally {
    await Promise.allSettled(writing);
  }
}

/** Of a header that is repeated, the first counts. */
function metadataOf({ headersDistinct }: IncomingMessage): [key: string, value: string][] {
  return Object.entries(headersDistinct)
    .filter(([name]) => name.startsWith(METADATA_HEADER))
    .map(([name, [value = ''] = []]) => {
      if (name === METADATA_HEADER || /[^ -~]/.test(value))
        throw new Refusal(400, `The header ${quoted(name)} needs a key in its name, and a value of printable ASCII.`);
      return [name.slice(METADATA_HEADER.length), value];
    });
}
