import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer, request } from 'node:http';
import { ComputerState } from 'casulo';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { MIB, useCluster } from './harness/use-cluster.js';
import { refusal, until } from './harness/wait.js';
import { beginVisit, launchChromium, visit } from './harness/web.js';

const PNG = Buffer.from(
  'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==',
  'base64',
);
const BYTES = randomBytes(MIB + 17);

let cluster, computer, computerId, person, chat, chatUrl;
useCluster({ idleTimeout: '3s', renewalInterval: '250ms' }, (started) => (cluster = started));

async function newComputer(settings = {}) {
  const conversation = await cluster.conversationOf({ size: '1cpu-512mb', ...settings });
  return cluster.casulo.computer(await cluster.casulo.turn(conversation, (turn) => turn.computerId));
}

beforeAll(async () => {
  chat = createServer((_, response) => response.setHeader('content-type', 'text/html').end('<body>'));
  [person, computer] = await Promise.all([
    launchChromium(),
    newComputer(),
    once(chat.listen(0, '127.0.0.1'), 'listening'),
  ]);
  ({ computerId } = computer);
  chatUrl = `http://127.0.0.1:${chat.address().port}/`;
});
afterAll(async () => {
  await person?.close();
  chat?.close();
});

async function linkTo(path, data) {
  await computer.writeFile(path, data);
  return (await computer.fileLink(path)).url;
}

async function openPage(url) {
  const page = await person.newPage();
  onTestFinished(() => page.close());
  if (url) await page.goto(url);
  return page;
}

/** Follows a link as a person does from the chat. */
async function saved(page, url) {
  const [download] = await Promise.all([
    page.waitForEvent('download'),
    page.evaluate((to) => void (location.href = to), url),
  ]);
  return { name: download.suggestedFilename(), data: readFileSync(await download.path()) };
}

/** An upload that the test feeds by hand. */
function beginUpload(url, headers) {
  const upload = request(url, { method: 'PUT', headers, agent: false }).on('error', () => undefined);
  onTestFinished(() => upload.destroy());
  upload.flushHeaders();
  const status = new Promise((resolve) =>
    upload.on('response', ({ statusCode }) => resolve(statusCode)).on('close', () => resolve('cut')),
  );
  return Object.assign(upload, { status });
}

function formWith(...files) {
  const form = new FormData();
  form.append('note', 'not a file');
  for (const file of files) form.append('chosen', new Blob([file]), 'any name');
  return { method: 'POST', body: form };
}

const drafts = async (of = computer) => (await of.list()).filter(({ name }) => name.startsWith('.casulo-'));
const text = async (path) => Buffer.from(await computer.readFile(path)).toString();
const hibernated = () =>
  until('hibernation', async () => (await cluster.computer(computerId)).state === ComputerState.HIBERNATED);

test('a browser saves the same bytes under the same name, in any script', async () => {
  const page = await openPage(chatUrl);
  for (const name of ['relatório (final).bin', '報告 😀.zip', 'تقرير.csv', "50% a;b's #1.txt"]) {
    const file = await saved(page, await linkTo(name, BYTES));
    expect([file.name, file.data.equals(BYTES)]).toEqual([name, true]);
  }
  const odd = await visit(await linkTo('a\r\nb\0e9\u202e"\\.txt', ''));
  expect(odd.headers).toMatchObject({
    'content-length': '0',
    'content-disposition': 'attachment; filename="a__b__\\"_.txt"',
  });
});

test("a picture shows in a chat and in a tab, and no file runs script on Casulo's origin", async () => {
  const script = '<script>localStorage.ran = 1; document.title = "ran"</script>';
  const svg = `<svg xmlns="http://www.w3.org/2000/svg" width="7" height="7">${script}</svg>`;
  const [png, drawing] = [await linkTo('chart.png', PNG), await linkTo('chart.svg', svg)];
  const page = await openPage(chatUrl);
  const widthOf = (src) =>
    page.evaluate(
      (url) => ((image) => image.decode().then(() => image.width))(Object.assign(new Image(), { src: url })),
      src,
    );
  expect([await widthOf(png), await widthOf(drawing)]).toEqual([1, 7]);
  expect(await saved(page, `${png}?download`)).toEqual({ name: 'chart.png', data: PNG });
  for (const name of ['page.html', 'page.xhtml', 'page.xml', 'paper.pdf', 'page', 'mail.mhtml'])
    expect((await saved(page, await linkTo(name, script))).name).toBe(name);
  const loaded = page.addScriptTag({ url: await linkTo('code.js', 'document.title = "ran"') });
  await expect(loaded).rejects.toThrow();

  await page.goto(png);
  expect(await page.evaluate(() => document.images[0].naturalWidth)).toBe(1);
  for (const url of [drawing, await linkTo('page.png', `<!doctype html>${script}`)]) {
    await page.goto(url);
    expect(await page.evaluate(() => [origin, document.title === 'ran'])).toEqual(['null', false]);
  }
  await page.goto(`http://${cluster.httpAddress}/healthz`);
  expect(await page.evaluate(() => localStorage.length)).toBe(0);
});

test('a download can be resumed, but never with a part of another version', async () => {
  const url = await linkTo('data', BYTES);
  const { headers, data } = await visit(url, { method: 'HEAD' });
  expect([headers['content-length'], headers['accept-ranges'], data.length]).toEqual([`${BYTES.length}`, 'bytes', 0]);
  const ask = async (asked) => {
    const answer = await visit(url, { headers: asked });
    return [answer.status, answer.headers['content-range'], answer.data.toString('base64')];
  };
  const part = (from, to) => [206, `bytes ${from}-${to - 1}/${BYTES.length}`, BYTES.toString('base64', from, to)];
  const resume = { range: 'bytes=1000-', 'if-range': headers.etag };
  expect(await ask(resume)).toEqual(part(1000, BYTES.length));
  expect(await ask({ range: 'bytes=3-4' })).toEqual(part(3, 5));
  expect(await ask({ range: 'bytes=-5' })).toEqual(part(BYTES.length - 5, BYTES.length));
  expect(await ask({ range: `bytes=${BYTES.length}-` })).toEqual([416, `bytes */${BYTES.length}`, '']);
  for (const range of ['bytes=0-1,5-6', 'bytes=x', 'bytes=-', 'lines=1-2', 'bytes=-99999999'])
    expect(await ask({ range }), range).toEqual([200, undefined, BYTES.toString('base64')]);
  expect((await ask({ 'if-none-match': headers.etag }))[0]).toBe(304);

  // It keeps its inode, its size and its time.
  await computer.exec('touch -r data time; printf new | dd of=data conv=notrunc; touch -r time data');
  const changed = Buffer.concat([Buffer.from('new'), BYTES.subarray(3)]);
  expect(await ask(resume)).toEqual([200, undefined, changed.toString('base64')]);
  expect((await ask({ range: resume.range, 'if-match': headers.etag }))[0]).toBe(412);
  await computer.remove('data');
  expect(await visit(url)).toMatchObject({ status: 404, text: expect.stringContaining('no longer there') });
});

test('a link is for one file and one purpose, expires, and is on record without its URL', async () => {
  const [url, other] = [await linkTo('mine', 'secret'), await linkTo('other', 'other')];
  const subject = (link) => link.split('/').at(-2);
  expect((await visit(url.replace(subject(url), subject(other)))).status).toBe(403);
  expect((await visit(url, { method: 'PUT', body: 'x' })).status).toBe(405);
  const upload = await computer.uploadLink('mine');
  expect(await visit(upload.url)).toMatchObject({ status: 200, text: expect.not.stringContaining('secret') });
  const { data, raw } = await cluster.event('link.created', undefined, (event) => event.data.link.kind === 'upload');
  expect(data.link).toMatchObject({ path: 'mine', expireTime: upload.expireTime });
  expect(JSON.stringify(raw)).not.toContain(upload.url.split('/').at(-3));

  const brief = await computer.fileLink('mine', { lifetimeMs: 1 });
  await until('the expiry', async () => (await visit(brief.url)).text.includes('This link has expired'));
  const reasonFor = async (asked) => (await refusal(cluster.api.links.createFileLink({ computerId, ...asked }))).reason;
  expect(await reasonFor({ path: 'missing' })).toBe('FILE_NOT_FOUND');
  for (const asked of [{ path: '/tmp' }, { path: '/dev/zero' }, { path: 'a/..', upload: true }])
    expect(await reasonFor(asked)).toBe('NOT_A_FILE');
  for (const asked of [{ path: '' }, { path: 'mine', maxBytes: 1 }, { path: 'mine', lifetime: { seconds: -1 } }])
    expect(await reasonFor(asked)).toBe('INVALID_ARGUMENT');
});

test("a person uploads from the link's own page, and a chat's page does from another origin", async () => {
  const { url } = await computer.uploadLink('in/<i>&amp;.csv', { maxBytes: 2 * MIB });
  const page = await openPage(url);
  expect(await page.innerText('p')).toBe('It will be saved as <i>&amp;.csv, and may have up to 2 MB.');
  await page.setInputFiles('input', { name: '../mine', mimeType: 'text/csv', buffer: BYTES });
  await page.getByRole('button', { name: 'Send', exact: true }).click();
  await page.getByText('The file was received').waitFor();
  expect(BYTES.equals(await computer.readFile('in/<i>&amp;.csv'))).toBe(true);

  await page.goto(chatUrl);
  const put = (size) =>
    page.evaluate(
      async ([to, bytes]) => {
        const answer = await fetch(to, {
          method: 'PUT',
          body: new Blob([new Uint8Array(bytes)], { type: 'image/png' }),
        });
        return answer.ok ? answer.json() : answer.status;
      },
      [url, size],
    );
  expect([await put(2 * MIB), await put(8 * MIB)]).toEqual([{ sizeBytes: 2 * MIB }, 413]);
});

test('an upload that is too large, malformed or broken changes nothing', async () => {
  await computer.writeFile('kept', 'before');
  const { url } = await computer.uploadLink('kept', { maxBytes: 10 });
  expect(await beginUpload(url, { 'content-length': 1e12 }).status).toBe(413);
  const endless = beginUpload(url);
  endless.write('x'.repeat(11));
  expect(await endless.status).toBe(413);
  const cutShort = '--b\r\nContent-Disposition: form-data; name="f"; filename="f"\r\n\r\nhalf';
  const refused = [
    [413, formWith('x'.repeat(11))],
    [400, formWith()],
    [400, formWith('one', 'two')],
    [400, { method: 'POST', body: new URLSearchParams({ a: 'b' }) }],
    [400, { method: 'POST', body: cutShort, headers: { 'content-type': 'multipart/form-data; boundary=b' } }],
    [400, { method: 'PUT', body: 'x', headers: { 'content-range': 'bytes 0-0/5' } }],
  ];
  for (const [status, options] of refused) expect((await fetch(url, options)).status).toBe(status);
  const broken = beginUpload(url, { 'content-length': 10 });
  await until('the earlier drafts to go', async () => (await drafts()).length === 0);
  broken.write('half');
  await until('its draft', async () => (await drafts()).length > 0 || broken.destroyed);
  broken.destroy();
  await until('its draft to go', async () => (await drafts()).length === 0);
  expect(await text('kept')).toBe('before');
  expect(await (await fetch(url, formWith('0123456789'))).json()).toEqual({ sizeBytes: 10 });
  expect(await text('kept')).toBe('0123456789');
  expect((await fetch((await computer.uploadLink('/tmp')).url, formWith('x'))).status).toBe(409);
});

test('visitors who stall or trickle do not keep the computer awake, and the next one wakes it', async () => {
  await computer.exec('truncate -s 1G large');
  const url = await linkTo('small', 'awake');
  const stalled = await beginVisit((await computer.fileLink('large')).url);
  const trickle = beginUpload((await computer.uploadLink('never')).url);
  const dripping = setInterval(() => trickle.write('x'), 100);
  onTestFinished(() => clearInterval(dripping));
  expect(await trickle.status).toBe(408);
  await hibernated();
  await expect(stalled.toArray()).rejects.toThrow('aborted');
  expect((await visit(url)).text).toBe('awake');
  expect((await refusal(computer.stat('never'))).reason).toBe('FILE_NOT_FOUND');
});

test("revoking or discarding ends links in mid-transfer, and their pages are in the computer's locale", async () => {
  const own = await newComputer({ locale: 'pt-BR' });
  await own.exec('truncate -s 100G large');
  for (const end of [
    () => own.revokeLinks(),
    () => cluster.api.computers.discardComputer({ computerId: own.computerId }),
  ]) {
    const [down, up] = [await own.fileLink('large'), await own.uploadLink('never')];
    expect((await visit(up.url)).text).toContain('Envie um arquivo');
    const upload = beginUpload(up.url);
    const feeding = setInterval(() => upload.write(Buffer.alloc(4096)), 20);
    onTestFinished(() => clearInterval(feeding));
    await until('its draft', async () => (await drafts(own)).length > 0);
    const cut = once((await beginVisit(down.url)).resume(), 'error');
    await end();
    await cut;
    expect(await upload.status).toBe('cut');
    const { status, text: page } = await visit(down.url);
    expect(status).toBe(403);
    if ((await cluster.computer(own.computerId)).state === ComputerState.DISCARDED) break;
    expect(page).toContain('Este link não é válido');
    await until('only the one file', async () => (await own.list()).length === 1);
  }
});
