// What a link to one file answers, once it has been admitted.
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Clock } from '../../shared/clock.js';
import { hasReason } from '../../shared/errors.js';
import { KIB } from '../../shared/units.js';
import type { LinkedFile } from '../grant.js';
import { fileNameOf, sendFile } from './download.js';
import * as notices from './file-notices.js';
import { sendNotice } from './notice.js';
import { BadTransfer, Pace, type RemoteFile } from './transfer.js';
import { atMostBytes, bodyOf, dropRest, type FormPart, isForm, partsOf } from './upload.js';

const PATIENCE_MS = 60_000;
/** A whole message of a download must be able to pass within the patience. */
const LEAST_BYTES_PER_SECOND = 5000;
/** What a form may hold beside its file. */
const FORM_BYTES = 64 * KIB;

export interface FileVisit extends LinkedFile {
  upload: boolean;
  file: RemoteFile;
  locale: string | undefined;
}

/** A link is its own secret, so a page of any origin may use it, and read its refusals. True if it has answered. */
export function allowAnyOrigin(request: IncomingMessage, response: ServerResponse): boolean {
  response.once('close', () => dropRest(request));
  response.setHeader('access-control-allow-origin', '*');
  response.setHeader('access-control-expose-headers', '*');
  response.setHeader('cross-origin-resource-policy', 'cross-origin');
  if (request.method !== 'OPTIONS') return false;
  const allowed = { 'access-control-allow-methods': 'GET, HEAD, PUT, POST', 'access-control-allow-headers': '*' };
  response.writeHead(204, { ...allowed, 'access-control-max-age': '3600' }).end();
  return true;
}

/** A visitor who has stalled keeps the computer awake no longer than an idle one would. */
export function linkPace(clock: Clock, idleTimeoutMs: number): Pace {
  return new Pace(clock, Math.min(PATIENCE_MS, idleTimeoutMs), LEAST_BYTES_PER_SECOND);
}

export async function serveFileLink(visit: FileVisit, response: ServerResponse, pace: Pace): Promise<void> {
  const { method = '', url = '' } = response.req;
  const methods = visit.upload ? ['GET', 'HEAD', 'PUT', 'POST'] : ['GET', 'HEAD'];
  if (!methods.includes(method)) {
    response.setHeader('allow', methods.join(', '));
    throw notices.WRONG_METHOD;
  }
  try {
    if (!visit.upload) await sendFile(visit.file, response, { ...visit, pace, save: /[?&]download\b/.test(url) });
    else if (method === 'PUT' || method === 'POST') await receive(visit, response, pace);
    else sendNotice(response, notices.uploadForm(fileNameOf(visit.path), visit.maxBytes), visit.locale);
  } catch (error) {
    throw explain(error, visit);
  }
}

async function receive({ file, maxBytes, locale }: FileVisit, response: ServerResponse, pace: Pace): Promise<void> {
  const { req: request } = response;
  const { headers } = request;
  const form = isForm(headers);
  // Any other kind of form sends only its file's name, and a range only a part of the file.
  if ((!form && request.method === 'POST') || headers['content-range']) throw notices.NOT_ONE_FILE;
  const body = bodyOf(request, pace, maxBytes + (form ? FORM_BYTES : 0));
  const sizeBytes = await file.write(form ? atMostBytes(maxBytes, onlyFile(partsOf(headers, body))) : body);
  if (headers.accept?.includes('text/html')) return sendNotice(response, notices.RECEIVED, locale);
  response.writeHead(200, { 'content-type': 'application/json' }).end(JSON.stringify({ sizeBytes }));
}

/** Ends only once the form has, so that a second file leaves the first unwritten too. */
async function* onlyFile(parts: AsyncIterable<FormPart>): AsyncGenerator<Uint8Array> {
  let files = 0;
  for await (const { fileName, data } of parts) {
    // A browser sends an empty name for a field in which no file was chosen.
    if (!fileName) continue;
    if (++files > 1) break;
    yield* data;
  }
  if (files !== 1) throw new BadTransfer(400, 'The form must hold one file.');
}

function explain(error: unknown, { upload, maxBytes }: FileVisit): unknown {
  if (error instanceof BadTransfer) {
    if (error.status === 413) return notices.tooLarge(maxBytes);
    return error.status === 408 ? notices.TOO_SLOW : notices.NOT_ONE_FILE;
  }
  if (hasReason(error, 'DISK_FULL')) return notices.DISK_FULL;
  if (hasReason(error, 'FILE_NOT_FOUND', 'NOT_A_FILE', 'NOT_A_FOLDER') && !upload) return notices.GONE;
  if (
    hasReason(
      error,
      'FILE_NOT_FOUND',
      'NOT_A_FILE',
      'NOT_A_FOLDER',
      'FILE_EXISTS',
      'FILE_FAILED',
      'PERMISSION_DENIED',
      'INVALID_ARGUMENT',
    )
  )
    return notices.REFUSED;
  return error;
}
