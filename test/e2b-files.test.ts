import { createHash, randomBytes } from 'node:crypto';
import { gunzipSync, gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { e2bEnv, e2bOptions, runWithNewest } from './harness/sdks.js';
import { MIB, useCluster } from './harness/use-cluster.js';
import { refusal, until } from './harness/wait.js';
import { visit } from './harness/web.js';
import { FileNotFoundError, Sandbox } from './sdks/index.js';

let cluster, sandbox, files;
useCluster({}, async (started) => {
  cluster = started;
  sandbox = await Sandbox.create({ ...e2bOptions(cluster), timeoutMs: 600_000 });
  ({ files } = sandbox);
});

const run = async (command) => (await sandbox.commands.run(command)).stdout;

/** A request that no SDK would make, or that only the one for Python does. */
async function send(path, { headers, ...options } = {}) {
  const access = { 'e2b-sandbox-id': sandbox.sandboxId, 'x-access-token': sandbox.envdAccessToken };
  const answer = await visit(`http://${cluster.httpAddress}${path}`, {
    ...options,
    headers: { ...access, ...headers },
  });
  return { ...answer, json: answer.headers['content-type'] === 'application/json' && JSON.parse(answer.text) };
}

const post = (path, type, body, headers) =>
  send(path, { method: 'POST', body, headers: { 'content-type': type, ...headers } });
const call = async (method, request) =>
  (await post(`/filesystem.Filesystem/${method}`, 'application/json', JSON.stringify(request))).json;
const part = (name, text) => `--b\r\nContent-Disposition: form-data; name="file"; filename="${name}"\r\n\r\n${text}`;
const FORM = 'multipart/form-data; boundary=b';
const OCTETS = 'application/octet-stream';

test('files have their owner and metadata, and links are described by what they lead to', async () => {
  const metadata = { author: 'Ana', empty: '' };
  const given = [
    { path: 'd/sub/報告.txt', data: 'olá' },
    { path: '~/d/empty', data: '' },
  ];
  expect(await files.write(given, { metadata })).toEqual([
    { name: '報告.txt', path: '/home/user/d/sub/報告.txt', type: 'file', metadata },
    { name: 'empty', path: '/home/user/d/empty', type: 'file', metadata },
  ]);
  const many = Array.from({ length: 40 }, (_, at) => ({ path: `/tmp/many/${at % 3}/${at}`, data: `${at} ` }));
  expect((await files.write(many)).map(({ path }) => path)).toEqual(many.map(({ path }) => path));
  expect(await run(`cat ${many.map(({ path }) => path).join(' ')}`)).toBe(many.map(({ data }) => data).join(''));
  await files.write('/home/user/d/of/root', 'x', { user: 'root' });
  await run(
    `cd d; ln -s sub link; ln -s gone broken; python3 -c "import os; os.setxattr('empty', 'user.other', b'x')"`,
  );
  const listed = await files.list('d', { depth: 5 });
  expect(
    listed.map((entry) => [
      entry.name,
      entry.type,
      entry.owner,
      entry.permissions,
      entry.symlinkTarget,
      entry.metadata,
    ]),
  ).toEqual([
    ['broken', 'symlink', 'user', 'Lrwxrwxrwx', '/home/user/d/gone', undefined],
    ['empty', 'file', 'user', '-rw-r--r--', undefined, metadata],
    ['link', 'dir', 'user', 'Lrwxrwxrwx', '/home/user/d/sub', undefined],
    ['of', 'dir', 'root', 'drwxr-xr-x', undefined, undefined],
    ['root', 'file', 'root', '-rw-r--r--', undefined, undefined],
    ['sub', 'dir', 'user', 'drwxr-xr-x', undefined, undefined],
    ['報告.txt', 'file', 'user', '-rw-r--r--', undefined, metadata],
  ]);
  expect(await files.rename('d/empty', 'd/of/root')).toMatchObject({ name: 'root', size: 0, metadata });
  expect([await files.read('d/link/報告.txt'), await files.read('d/of/root')]).toEqual(['olá', '']);
  expect([await files.makeDir('d/new'), await files.makeDir('d/new'), await files.exists('d/of/root/below')]).toEqual([
    true,
    false,
    false,
  ]);
  expect((await refusal(files.remove(''))).message).toContain('The path is empty');
  await files.remove('d');
  await files.remove('d');
  expect(await refusal(files.read('d/of/root'))).toBeInstanceOf(FileNotFoundError);
});

test('large files stream both ways in bounded memory, also in a form and with gzip', async () => {
  const block = randomBytes(MIB);
  const blocks = Array.from({ length: 200 }, () => block);
  const hash = blocks.reduce((sum, each) => sum.update(each), createHash('sha256')).digest('hex');
  const before = cluster.coordinator.peakBytes;
  await files.write('large', new Blob(blocks), { requestTimeoutMs: 0 });
  const read = createHash('sha256');
  for await (const chunk of await files.read('large', { format: 'stream' })) read.update(chunk);
  expect(read.digest('hex')).toBe(hash);
  const zeros = Buffer.concat(Array(200).fill(gzipSync(Buffer.alloc(MIB))));
  expect((await post('/files?path=large', OCTETS, zeros, { 'content-encoding': 'gzip' })).status).toBe(200);
  expect((await files.getInfo('large')).size).toBe(200 * MIB);
  expect(cluster.coordinator.peakBytes - before).toBeLessThan(150 * MIB);
  await files.remove('large');
});

test('a download is compressed if asked, has ranges, cannot run, and is whole even if its size is false', async () => {
  await files.write('page.html', '<script></script>', { gzip: true });
  const get = (headers) => send('/files?path=page.html', { headers });
  expect(gunzipSync((await get({ 'accept-encoding': 'gzip' })).data).toString()).toBe('<script></script>');
  expect((await get({ 'accept-encoding': 'br, *;q=0' })).status).toBe(406);
  expect(await get({ 'accept-encoding': 'gzip', range: 'bytes=1-6' })).toMatchObject({ status: 206, text: 'script' });
  expect((await get({ 'accept-encoding': 'gzip, deflate' })).headers).toMatchObject({
    'content-length': '17',
    'content-type': OCTETS,
    'content-disposition': 'attachment; filename="page.html"',
    'content-security-policy': expect.stringMatching(/; sandbox$/),
  });
  for (const path of ['/proc/version', '/sys/class/net/lo/mtu'])
    expect(await files.read(path)).toBe(await run(`cat ${path}`));
});

test("a bad upload is refused in E2B's shape, and leaves no part of a file", async () => {
  await files.write('kept', 'before');
  const gzip = { 'content-encoding': 'gzip' };
  const refused = [
    [400, 'not whole gzip', '/files?path=kept', OCTETS, gzipSync('after').subarray(0, -4), gzip],
    [415, 'Content-Encoding', '/files?path=kept', OCTETS, 'after', { 'content-encoding': 'br' }],
    [400, 'not whole', '/files', FORM, `${part('first', 'whole')}\r\n${part('kept', 'half')}`],
    [400, 'not whole', '/files?path=kept', 'multipart/form-data', 'no boundary'],
    [400, 'two files', '/files?path=twice', FORM, `${part('a', '1')}\r\n${part('b', '2')}\r\n--b--`],
    [400, 'is a folder', '/files', FORM, `${part('/tmp', '1')}\r\n${part('b', '2')}\r\n--b--`],
    [400, 'no field named', '/files?path=kept', FORM, '--b--'],
    [400, 'Content-Type', '/files?path=kept', 'text/plain', 'after'],
    [400, 'Name the file', '/files', OCTETS, 'after'],
    [400, 'is a folder', '/files?path=/tmp', OCTETS, Buffer.alloc(8 * MIB)],
    [400, 'printable ASCII', '/files?path=kept', OCTETS, 'after', { 'x-metadata-a': 'é' }],
    [400, 'the limit is 4096', '/files?path=kept', OCTETS, 'after', { 'x-metadata-a': 'x'.repeat(4096) }],
  ];
  for (const [code, words, path, type, body, headers] of refused) {
    const { json } = await post(path, type, body, { connection: 'keep-alive', ...headers });
    expect(json).toMatchObject({ code, message: expect.stringContaining(words) });
  }
  expect([await files.read('kept'), await files.read('first')]).toEqual(['before', 'whole']);
  await until('the drafts to go', async () => !(await run('ls -A')).includes('.casulo-'));
});

test('a watch tells each kind of change, through the newest SDK', async () => {
  const seen = await runWithNewest(
    'e2b',
    e2bEnv(cluster),
    `const { files, commands } = await sdk.Sandbox.connect('${sandbox.sandboxId}');
    await files.makeDir('w');
    const seen = [];
    let heard;
    const watch = await files.watchDir('w', (event) => { seen.push([event.type, event.name, event.entry?.type]); heard(); }, { includeEntry: true });
    for (const [count, step] of [
      [2, () => files.write('w/a', 'x')],
      [3, () => commands.run('chmod 600 w/a')],
      [5, () => files.rename('w/a', 'w/b')],
      [6, () => commands.run('ln -s b w/link')],
      [7, () => files.remove('w/b')],
    ]) await Promise.all([new Promise((resolve) => (heard = () => seen.length >= count && resolve())), step()]);
    await watch.stop();
    return seen.map((event) => event.join(' ').trim());`,
  );
  expect(seen).toEqual([
    'create a file',
    'write a file',
    'chmod a file',
    'rename a',
    'create b file',
    'create link symlink',
    'remove b',
  ]);
});

test('polled watchers keep their changes between calls, are bounded, and end with a pause', async () => {
  await files.makeDir('p');
  expect((await call('CreateWatcher', { path: 'missing' })).code).toBe('not_found');
  const watcher = await call('CreateWatcher', { path: 'p', recursive: true });
  await files.makeDir('p/a/b');
  const events = [];
  await until('the changes', async () => events.push(...((await call('GetWatcherEvents', watcher)).events ?? [])) >= 2);
  expect(events).toEqual(['a', 'a/b'].map((name) => ({ name, type: 'EVENT_TYPE_CREATE' })));
  expect(await call('GetWatcherEvents', watcher)).toEqual({});
  expect(await call('RemoveWatcher', watcher)).toEqual({});
  expect((await call('GetWatcherEvents', watcher)).code).toBe('not_found');

  const made = await Promise.all(Array.from({ length: 40 }, () => call('CreateWatcher', { path: 'p' })));
  expect(made.filter(({ code }) => code === 'resource_exhausted').length).toBeGreaterThanOrEqual(8);
  await sandbox.pause();
  sandbox = await Sandbox.connect(sandbox.sandboxId, e2bOptions(cluster));
  expect(
    (
      await call(
        'GetWatcherEvents',
        made.find(({ watcherId }) => watcherId),
      )
    ).code,
  ).toBe('not_found');
  await until('a free place', async () => (await call('CreateWatcher', { path: 'p' })).watcherId);
});
