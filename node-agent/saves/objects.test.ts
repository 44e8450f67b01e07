// Links of both kinds. The end-to-end tests use a real S3 server; this one misbehaves on request.
import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { afterAll, beforeAll, beforeEach, expect, test } from 'vitest';
import { refusal } from '../../test/harness/wait.js';
import { Objects } from './objects.js';

const SIGNATURE = 'X-Amz-Signature=0123456789abcdef';
const PART = { offset: 2, length: 4 };
let server, folder, answer, requests, links;
beforeAll(async () => {
  folder = fs.mkdtempSync(join(tmpdir(), 'casulo-test-'));
  server = createServer((request, response) => (requests.push(request), answer(response, request)));
  await once(server.listen(0, '127.0.0.1'), 'listening');
});
beforeEach(() => void ([requests, links] = [[], 0]));
afterAll(() => {
  server.closeAllConnections();
  server.close();
  fs.rmSync(folder, { recursive: true });
});

const httpLink = (port) => async (name, md5) => ({
  url: `http://127.0.0.1:${port}/${name}?${SIGNATURE}&try=${++links}`,
  headers: md5 ? { 'content-md5': md5 } : {},
});
const fileLink = async (name) => ({ url: pathToFileURL(join(folder, name)).href, headers: {} });
function using(work, { stallMs = 60_000, ...own } = {}) {
  const job = { link: httpLink(server.address().port), progress() {}, signal: new AbortController().signal, ...own };
  return Objects.during(job, work, { pausesMs: [0, 0], stallMs });
}
const get = (objects) => objects.get('pack', PART);
const put = (objects) => objects.put('pack', randomBytes(2 << 20));
const status =
  (code, body = '', headers = {}) =>
  (response, request) =>
    request.resume().on('end', () => response.writeHead(code, headers).end(body));
const s3Error = (code, name) => status(code, `<Error><Code>${name}</Code><Message>${SIGNATURE}</Message></Error>`);

test('a write that fails is tried again with a new link, and the connection is kept', async () => {
  const data = randomBytes(3 << 20);
  let stored;
  answer = async (response, request) => {
    stored = Buffer.concat(await request.toArray());
    response.writeHead(requests.length < 3 ? 503 : 200).end();
  };
  expect(await using(async (objects) => (await objects.put('pack', data), objects.sentBytes))).toBe(data.length);
  expect(stored.equals(data)).toBe(true);
  expect(requests.map(({ url }) => url.at(-1))).toEqual(['1', '2', '3']);
  expect(new Set(requests.map(({ socket }) => socket)).size).toBe(1);
  const md5 = createHash('md5').update(data).digest('base64');
  expect(requests[2].headers).toMatchObject({ 'content-md5': md5, 'content-length': `${data.length}` });
});

test('a part is asked for by its range', async () => {
  answer = status(206, '2345');
  expect(`${await using(get)}`).toBe('2345');
  expect(requests[0].headers.range).toBe('bytes=2-5');
});

const cutShort = (response) => response.writeHead(206, { 'content-length': 4 }).write('23', () => response.destroy());

test.each([
  ['it answered 403 AccessDenied', put, s3Error(403, 'AccessDenied')],
  ['it answered 404 NoSuchBucket', get, s3Error(404, 'NoSuchBucket')],
  ['it answered 404 Not Found', put, status(404)],
  ['it answered 507 Insufficient Storage', put, status(507)],
  ['it answered 307 Temporary Redirect', get, status(307, '', { location: '/elsewhere' })],
  ['it does not serve parts of objects', get, status(200, '0123456789')],
  ['it sent more than was asked for', get, status(206, '23456')],
  ['it closed the connection', get, cutShort],
  ['it closed the connection', put, (response) => response.destroy()],
])('the store is unavailable if %s', async (cause, work, misbehave) => {
  answer = misbehave;
  const message = `The object store failed to ${work === put ? 'write' : 'read'} pack: ${cause}.`;
  expect(await refusal(using(work))).toMatchObject({ reason: 'STORE_UNAVAILABLE', message });
  expect(links).toBe(3);
});

test.each([
  ['before it answers', put, () => {}],
  ['within its answer', get, (response) => response.writeHead(206, { 'content-length': 4 }).write('23')],
])('a store that stalls %s is given up', async (_, work, misbehave) => {
  answer = misbehave;
  expect((await refusal(using(work, { stallMs: 50 }))).message).toContain('it did not answer for 0.05 s');
});

test('a store that is down is named as the cause', async () => {
  const closed = createServer();
  await once(closed.listen(0, '127.0.0.1'), 'listening');
  const link = httpLink(closed.address().port);
  await once(closed.close(), 'close');
  expect((await refusal(using(put, { link }))).message).toContain('it refused the connection');
});

test.each([
  ['is missing', get, s3Error(404, 'NoSuchKey')],
  ['is too short', get, s3Error(416, 'InvalidRange')],
  ['is too short', get, status(206, '23')],
  ['is too long', (objects) => objects.get('pack', { mostBytes: 4 }), status(200, '01234')],
])('an object that %s is damage, and is not asked for again', async (what, work, misbehave) => {
  answer = misbehave;
  const message = expect.stringContaining(`the object pack ${what}`);
  expect(await refusal(using(work))).toMatchObject({ reason: 'SAVE_DAMAGED', message });
  expect(links).toBe(1);
});

test('a job that is cancelled ends its request', async () => {
  const stop = new AbortController();
  let closed;
  answer = (response) => ((closed = once(response, 'close')), stop.abort(new Error('cancelled')));
  await expect(using(get, { signal: stop.signal })).rejects.toThrow('cancelled');
  await closed;
  expect(links).toBe(1);
});

test('in a folder, a missing object is damage, and a missing share is not', async () => {
  const name = 'installation/computers/one/pack';
  const [write, read] = [(objects) => objects.put(name, Buffer.from('0123456')), (objects) => objects.get(name, PART)];
  const link = fileLink;
  for (const work of [write, read]) {
    const message = expect.stringContaining('may not be mounted');
    expect(await refusal(using(work, { link }))).toMatchObject({ reason: 'STORE_UNAVAILABLE', message });
  }
  expect(fs.readdirSync(folder)).toEqual([]);

  fs.mkdirSync(join(folder, name, '..'), { recursive: true });
  expect(await refusal(using(read, { link }))).toMatchObject({ reason: 'SAVE_DAMAGED' });
  await using(write, { link });
  expect(`${await using(read, { link })}`).toBe('2345');
  expect(fs.readdirSync(join(folder, name, '..'))).toEqual(['pack']);
});
