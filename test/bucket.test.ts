// Both kinds of object store keep one contract.
import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { createServer, request } from 'node:http';
import { dirname, join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { inBatches } from '../shared/batches.js';
import { openBucket } from '../coordinator/bucket/open.js';
import { scratchFolder } from './harness/cluster.js';
import { ObjectStore } from './harness/object-store.js';
import { collect, refusal, until } from './harness/wait.js';

const md5 = (data) => createHash('md5').update(data).digest('base64');
const sorted = async (names) => (await collect(names)).sort();
const DATA = Buffer.from('data');
let store, scratch;
let places = 0;

beforeAll(async () => {
  scratch = scratchFolder();
  store = await ObjectStore.start();
  for (const [name, value] of Object.entries(store.env)) vi.stubEnv(name, value);
});

afterAll(async () => {
  await store?.stop();
  rmSync(scratch, { recursive: true });
});

async function opened(settings) {
  const bucket = await openBucket(settings);
  onTestFinished(() => bucket.close());
  return bucket;
}

const inS3 = (own) => opened({ url: `s3://${store.bucket}/place/${++places}`, endpoint: store.endpoint, ...own });

function inFolder() {
  const folder = join(scratch, `place ${++places}`);
  mkdirSync(folder);
  return opened({ url: pathToFileURL(folder).href });
}

async function expectEveryCallToFail(bucket, cause) {
  const calls = [
    () => bucket.get('a/b'),
    () => bucket.put('a/b', DATA),
    () => bucket.delete(['a/b']),
    () => bucket.list('a'),
    () => bucket.folders('a'),
  ];
  const failure = { reason: 'STORE_UNAVAILABLE', retryable: true, message: expect.stringContaining(cause) };
  expect(await Promise.all(calls.map((call) => refusal(call())))).toMatchObject(calls.map(() => failure));
}

describe.each([
  ['s3://', inS3],
  ['file://', inFolder],
])('%s', (_, open) => {
  test('an object is read as it was last written, until it is deleted', async () => {
    const bucket = await open();
    expect(await bucket.get('i/computers/c/one.m')).toBeUndefined();
    for (const data of [randomBytes(5_000_000), Buffer.alloc(0), DATA]) {
      await bucket.put('i/computers/c/one.m', data);
      expect((await bucket.get('i/computers/c/one.m')).equals(data)).toBe(true);
    }
    await bucket.delete([]);
    await bucket.delete(['i/computers/c/one.m', 'i/computers/c/never', 'i/computers/never/never']);
    expect(await bucket.get('i/computers/c/one.m')).toBeUndefined();
  });

  test('a folder lists what is directly in it', async () => {
    const bucket = await open();
    for (const name of ['i/store', 'i/c/a/1', 'i/c/a/2', 'i/c/ab/1', 'i/cd/1']) await bucket.put(name, DATA);
    expect(await sorted(bucket.list('i'))).toEqual(['i/store']);
    expect(await sorted(bucket.list('i/c/a'))).toEqual(['i/c/a/1', 'i/c/a/2']);
    expect(await sorted(bucket.folders('i/c/'))).toEqual(['i/c/a', 'i/c/ab']);
    expect(await sorted(bucket.folders(''))).toEqual(['i']);
    expect(await sorted(bucket.list('i/none'))).toEqual([]);
  });

  test('more objects than one request holds are listed and deleted', async () => {
    const bucket = await open();
    const names = Array.from({ length: 1010 }, (_, at) => `i/computers/c/pack.${at}`).sort();
    await inBatches(names, (name) => bucket.put(name, DATA));
    expect(await sorted(bucket.list('i/computers/c'))).toEqual(names);
    await bucket.delete(names.slice(1));
    expect(await sorted(bucket.list('i/computers/c'))).toEqual(names.slice(0, 1));
  });

  test('a name cannot leave the place', async () => {
    const bucket = await open();
    for (const call of [bucket.get('../a'), bucket.put('/a', DATA), bucket.delete(['a/..']), bucket.sign('a//b')].map(
      refusal,
    ))
      expect(await call).toMatchObject({ reason: 'INVALID_ARGUMENT' });
  });
});

describe('in S3', () => {
  /** The store behind a service with other habits. `answer` may give a status and a body in place of the store's. */
  async function behind(answer) {
    const server = createServer((asked, response) => {
      const own = answer(asked);
      if (own) return asked.resume().on('end', () => response.writeHead(own[0]).end(own[1]));
      const { method, headers } = asked;
      const pass = (given) => given.pipe(response.writeHead(given.statusCode, given.headers));
      asked.pipe(request(store.endpoint + asked.url, { method, headers }, pass));
    }).listen(0, '127.0.0.1');
    await once(server, 'listening');
    onTestFinished(() => void server.close());
    return inS3({ endpoint: `http://127.0.0.1:${server.address().port}` });
  }

  test('a link writes only the contents that it was signed for', async () => {
    const bucket = await inS3();
    const { url, headers } = await bucket.sign('i/pack.0', md5(DATA));
    const write = async (body, headers, to = url) => (await fetch(to, { method: 'PUT', body, headers })).status;
    expect(await write('else', headers)).toBe(400);
    expect(await write('else', { 'content-md5': md5('else') })).toBe(403);
    expect(await write('else', {})).toBe(403);
    expect(await write(DATA, headers, url.replace('pack.0', 'pack.1'))).toBe(403);
    expect(await sorted(bucket.list('i'))).toEqual([]);
    expect(await write(DATA, headers)).toBe(200);
    expect(await bucket.get('i/pack.0')).toEqual(DATA);
  });

  test('a link reads one object, in ranges too, and nothing is read without one', async () => {
    const bucket = await inS3();
    await bucket.put('i/pack.0', Buffer.from('0123456789'));
    const { url, headers } = await bucket.sign('i/pack.0');
    expect(await (await fetch(url, { headers })).text()).toBe('0123456789');
    expect(await (await fetch(url, { headers: { ...headers, range: 'bytes=2-4' } })).text()).toBe('234');
    expect((await fetch(url, { method: 'DELETE' })).status).toBe(403);
    expect((await fetch(url.split('?')[0])).status).toBe(403);
  });

  test("objects are under the prefix, at the endpoint of AWS's variable, with no region set", async () => {
    vi.stubEnv('AWS_ENDPOINT_URL_S3', store.endpoint).stubEnv('AWS_REGION', '');
    onTestFinished(() => void vi.stubEnv('AWS_ENDPOINT_URL_S3', undefined).stubEnv('AWS_REGION', store.env.AWS_REGION));
    await (await opened({ url: `s3://${store.bucket}/some/prefix/` })).put('i/store', DATA);
    expect(await store.list('some/')).toEqual(['some/prefix/i/store']);
  });

  test('a missing bucket is not taken for a missing object', async () => {
    const bucket = await inS3({ url: 's3://no-such-bucket' });
    for (const call of [() => bucket.get('a'), () => bucket.list('a')])
      expect((await refusal(call())).message).toContain('s3://no-such-bucket: the bucket does not exist.');
  });

  test('wrong credentials are named', async () => {
    vi.stubEnv('AWS_SECRET_ACCESS_KEY', 'wrong');
    onTestFinished(() => void vi.stubEnv('AWS_SECRET_ACCESS_KEY', store.env.AWS_SECRET_ACCESS_KEY));
    await expectEveryCallToFail(await inS3(), 'SignatureDoesNotMatch');
  });

  test("a web server's 404 is not taken for a missing object", async () => {
    await expectEveryCallToFail(await behind(() => [404, 'Not Found']), 'HTTP 404');
  });

  test.each([
    ['has no bulk delete', 2, ({ method }) => method === 'POST' && [501, '<Error><Code>NotImplemented</Code></Error>']],
    ['needs Content-MD5', 0, ({ method, headers }) => method === 'POST' && !headers['content-md5'] && [400, '']],
  ])('objects are deleted on a service that %s', async (_, singles, answer) => {
    const methods = [];
    const bucket = await behind((asked) => (methods.push(asked.method), answer(asked)));
    for (const name of ['i/a', 'i/b', 'i/c']) await bucket.put(name, DATA);
    await bucket.delete(['i/a', 'i/b']);
    expect(await sorted(bucket.list('i'))).toEqual(['i/c']);
    expect(methods.filter((method) => method === 'DELETE')).toHaveLength(singles);
  });

  test('one refused key fails a delete', async () => {
    const refused = '<Error><Key>i/b</Key><Code>AccessDenied</Code><Message>Access Denied</Message></Error>';
    const bucket = await behind(() => [200, `<DeleteResult>${refused}</DeleteResult>`]);
    expect((await refusal(bucket.delete(['i/a', 'i/b']))).message).toContain('AccessDenied for "i/b"');
  });

  test('calls end while the store is silent or down, and its objects are there afterwards', async () => {
    const bucket = await inS3();
    await bucket.put('i/kept', DATA);
    store.cut();
    await expectEveryCallToFail(bucket, 'no answer').finally(() => store.mend());
    await until('the store to take writes', () =>
      bucket.put('i/later', DATA).then(
        () => true,
        () => false,
      ),
    );
    await store.kill();
    await expectEveryCallToFail(bucket, 'ECONNREFUSED');
    await store.restart();
    expect([await bucket.get('i/kept'), await bucket.get('i/later')]).toEqual([DATA, DATA]);
  });
});

describe('in a folder', () => {
  test('only its owner can read what is written, and a link is the path', async () => {
    const bucket = await inFolder();
    await bucket.put('i/computers/c/pack.0', DATA);
    const path = fileURLToPath((await bucket.sign('i/computers/c/pack.0')).url);
    expect(readFileSync(path)).toEqual(DATA);
    expect([path, dirname(path)].map((each) => statSync(each).mode & 0o777)).toEqual([0o600, 0o700]);
    writeFileSync(fileURLToPath((await bucket.sign('i/computers/d/pack.0', md5(DATA))).url), DATA);
    expect(await bucket.get('i/computers/d/pack.0')).toEqual(DATA);
  });

  test("a computer's folder goes with its last file, even one that an interrupted write left", async () => {
    const bucket = await inFolder();
    const computers = join(fileURLToPath(bucket.url), 'i/computers');
    await bucket.put('i/computers/c/pack.0', DATA);
    writeFileSync(join(computers, 'c/pack.1.0a1b.tmp'), 'half');
    await bucket.delete(await collect(bucket.list('i/computers/c')));
    expect(readdirSync(computers)).toEqual([]);
  });

  test('a folder that has vanished fails every call, and is not made again', async () => {
    const bucket = await inFolder();
    rmSync(fileURLToPath(bucket.url), { recursive: true });
    await expectEveryCallToFail(bucket, 'the folder does not exist');
    expect(await refusal(bucket.sign('a/b', md5(DATA)))).toMatchObject({ reason: 'STORE_UNAVAILABLE' });
    expect(existsSync(fileURLToPath(bucket.url))).toBe(false);
  });
});
