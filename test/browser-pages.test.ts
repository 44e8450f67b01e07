// What the browser does with pages, windows and files. One computer serves many tests, since a browser is slow to start.
import { mkdir, mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { chromium } from 'playwright-core';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { FIRST, REPORT, SERVER, SITE } from './harness/site.js';
import { useCluster } from './harness/use-cluster.js';
import { readUntil, refusal, until } from './harness/wait.js';

let cluster, casulo;
useCluster({}, (started) => ({ casulo } = cluster = started));

let conversation,
  computer,
  browser,
  visits = 0;

async function begin(settings = {}, prepare = 'true') {
  conversation = await cluster.conversationOf({ size: '1cpu-2gb', network: ['none'], ...settings });
  const turn = await casulo.beginTurn(conversation);
  ({ browser } = computer = turn);
  await computer.writeFile('server.cjs', SERVER);
  expect((await computer.exec(`touch notes && ${prepare}`)).exitCode).toBe(0);
  const server = await computer.spawn('exec node server.cjs', { background: true });
  await readUntil(server, 'Serving');
  server.detach();
}
const discard = () => casulo.api.computers.discardComputer({ computerId: computer.computerId });
const notes = async () => (await computer.readFile('notes', 'utf8')).split('\n').filter(Boolean);
const noted = (text, timeoutMs = 30_000) =>
  until(`the note ${text}`, async () => (await notes()).includes(text), timeoutMs);

/** Opens a page, and checks that it was requested once by the time of the answer, and that it can be seen. */
async function visit(path = '/', name = `visit${++visits}`) {
  await computer.writeFile('notes', '');
  const opened = await browser.open(`${SITE}${path}?${name}`);
  expect((await notes()).filter((note) => note.startsWith('requested'))).toEqual([`requested ${name}`]);
  await noted(`shown ${name}`);
  return opened;
}

async function playwright(url) {
  const remote = await chromium.connectOverCDP(url);
  onTestFinished(() => remote.close());
  return { remote, page: remote.contexts()[0].pages()[0] };
}

/** The windows on the screen that have this role. */
async function windows(role) {
  const { stdout } = await computer.exec(
    `for id in $(xdotool search --onlyvisible --class chromium); do
       xprop -id $id WM_WINDOW_ROLE | grep -q '"${role}"' && xwininfo -id $id
     done`,
    { env: { DISPLAY: ':0' } },
  );
  return [...stdout.matchAll(/Absolute upper-left X: +(\S+).*?Y: +(\S+).*?Width: (\S+).*?Height: (\S+)/gs)].map(
    (match) => {
      const [x, y, width, height] = match.slice(1).map(Number);
      return { x, y, width, height };
    },
  );
}
const windowOf = (role) => until(`a window that is a ${role}`, async () => (await windows(role))[0], 30_000);
const gone = (role) => until(`no ${role}`, async () => (await windows(role)).length === 0, 30_000);

async function localFolder() {
  const folder = await mkdtemp(join(tmpdir(), 'casulo-browser-'));
  onTestFinished(() => rm(folder, { recursive: true }));
  return folder;
}

describe('pages', () => {
  beforeAll(() => begin({ env: { TZ: 'America/Sao_Paulo', LANGUAGE: 'pt_BR:en' } }));
  afterAll(discard);

  test("a browser that has just started gets to the page, with the agent's time zone and languages", async () => {
    const { page } = await playwright((await visit()).cdpUrl);
    expect(await page.evaluate('[new Date(0).getTimezoneOffset(), navigator.language]')).toEqual([180, 'pt-BR']);
  });

  test.each(['/unsaved', '/alert', '/loop', '/loop-on-leaving', '/opener'])('OpenBrowser leaves %s', async (path) => {
    await visit();
    await browser.open(SITE + path);
    if (path === '/unsaved' || path === '/opener') await browser.click(FIRST.x, FIRST.y);
    await noted('armed');
    if (path === '/opener') await windowOf('pop-up');
    await visit();
    await gone('pop-up');
  });

  test('OpenBrowser leaves a page that hangs once the next one has been requested', async () => {
    await visit('/loop-on-hiding');
    await browser.open(`${SITE}/?unhidden`);
    await noted('shown unhidden');
  });

  test('OpenBrowser leaves a crashed tab', async () => {
    await visit();
    expect((await computer.exec(`pkill -9 -f 'type=rendere[r]'`)).exitCode).toBe(0);
    await visit();
  });

  test('OpenBrowser waits for a slow server in the same tab, and says why a page cannot be had', async () => {
    const { page } = await playwright((await visit()).cdpUrl);
    await visit('/', 'slow');
    await page.waitForURL(`${SITE}/?slow`);
    for (const [url, why] of [
      ['http://localhost:8001/', /refused.*ERR_CONNECTION_REFUSED/],
      ['http://nowhere.invalid/', /ERR_NAME_.* A lookup of nowhere.invalid was refused/],
      ['file:///workspace/missing.html', /ERR_FILE_NOT_FOUND/],
      [`${SITE}/nothing`, /no page/],
    ]) {
      expect(await refusal(browser.open(url))).toMatchObject({
        reason: 'PAGE_NOT_LOADED',
        message: expect.stringMatching(why),
      });
    }
    expect(await computer.exec('xdg-open http://localhost:8001')).toMatchObject({
      exitCode: 4,
      stderr: expect.stringContaining('refused'),
    });
    // The server's own answer is the page, whatever its status.
    for (const path of ['/missing', '/private']) await browser.open(SITE + path);
    await visit();
    await browser.open(`${page.url()}#part`);
    await page.waitForURL(/#part$/);
  });

  test('a button and a key can be held down', async () => {
    await visit('/input');
    await browser.keyDown('shift');
    await browser.mouseDown({ at: FIRST });
    await browser.keyUp('shift');
    await browser.mouseUp({ at: { x: 300, y: 250 } });
    await browser.hold('a', 200);
    await noted('keyup a false');
    expect((await notes()).slice(2)).toEqual([
      'keydown Shift true',
      'mousedown 200 true',
      'keyup Shift false',
      'mouseup 300 false',
      'keydown a false',
      'keyup a false',
    ]);
    for (const call of [
      () => browser.hold('a', 0),
      () => browser.hold('a', 100_001),
      () => browser.keyDown('a b'),
      () => browser.mouseDown({ at: { x: 1280, y: 0 } }),
    ])
      expect((await refusal(call())).reason).toBe('INVALID_ARGUMENT');
  });

  test('a button that was left down is let go of before a click, a drag and typing', async () => {
    for (const next of [
      () => browser.click(300, 250),
      () => browser.drag({ x: 300, y: 250 }, { x: 400, y: 250 }),
      () => browser.type('a'),
    ]) {
      await visit('/input');
      await browser.mouseDown({ at: FIRST });
      await next();
      await noted('mouseup 200 false');
    }
  });

  test('a triple click is one on a screen that stalls', async () => {
    const { page } = await playwright((await visit('/editor')).cdpUrl);
    expect((await computer.exec('kill -0 $(pgrep -x Xtigervnc)')).exitCode).toBe(0);
    const stalls = await computer.spawn(
      'x=$(pgrep -x Xtigervnc); until [ -e calm ]; do kill -STOP $x; sleep 0.08; kill -CONT $x; sleep 0.002; done',
    );
    try {
      for (const x of [100, 200, 300]) await browser.click(x, FIRST.y, { count: 3 });
    } finally {
      await computer.writeFile('calm', '');
      await stalls.wait();
    }
    await until('the clicks', () => page.evaluate('clicks.length === 9'));
    expect(await page.evaluate('clicks')).toEqual([1, 2, 3, 1, 2, 3, 1, 2, 3]);
  });

  test('long text reaches a field at once, and short text and other elements get keys', async () => {
    const { page } = await playwright((await visit('/editor')).cdpUrl);
    const line = 'Some "plain" text. '.repeat(150);
    await browser.click(FIRST.x, FIRST.y);
    await browser.type(`${line}\n\n${line}\t${line}`);
    await browser.type('ok');
    await until('the last key', async () => (await page.inputValue('input')).endsWith('ok'));
    expect([await page.inputValue('textarea'), await page.inputValue('input')]).toEqual([
      `${line}\n\n${line}`,
      `${line}ok`,
    ]);
    expect(await page.evaluate(`keys.splice(0).join(' ').slice(0, 99)`)).toBe('Enter Enter Tab o k');

    await browser.click(600, 700);
    await browser.type('x'.repeat(250));
    await until('every key', () => page.evaluate('keys.length === 250'));
  });

  test('any text reaches the address bar of a browser that stalls', async () => {
    const { page } = await playwright((await visit()).cdpUrl);
    await browser.press('ctrl+l');
    expect((await computer.exec('kill -0 $(pgrep -o -x chromium)')).exitCode).toBe(0);
    const stalls = await computer.spawn(
      'b=$(pgrep -o -x chromium); until [ -e typed ]; do kill -STOP $b; sleep 1.5; kill -CONT $b; sleep 0.5; done',
    );
    const [first, second] = ['açãoÇÃáéíóúàâêôñ ', 'абвгдежзийклмнопрстуфхцчшщ日本🙂.'];
    try {
      await browser.type(`${SITE}/#${first}`);
      await browser.type(second);
    } finally {
      await computer.writeFile('typed', '');
      await stalls.wait();
    }
    await browser.press('Enter');
    await page.waitForURL(/#/);
    expect(decodeURI(page.url())).toBe(`${SITE}/#${first}${second}`);
  });

  test('nothing asks to save a password or for a permission', async () => {
    const { page } = await playwright((await visit('/login')).cdpUrl);
    await page.type('#password', 'hunter2');
    await Promise.all([page.waitForURL(`${SITE}/`), page.press('#password', 'Enter')]);
    await visit('/login');
    await browser.click(FIRST.x, FIRST.y);
    await noted('denied');
    await page.goto('chrome://prefs-internals');
    const prefs = JSON.parse(await page.innerText('body'));
    const offers = [prefs.credentials_enable_service, prefs.translate.enabled, prefs.autofill.profile_enabled];
    expect(offers.map(({ value }) => value)).toEqual([false, false, false]);
  });

  test('a download is a file of the computer, whoever began it', async () => {
    const { cdpUrl } = await visit('/link');
    const clicked = await browser.download(() => browser.click(FIRST.x, FIRST.y));
    expect(clicked).toMatchObject({ path: '/home/user/Downloads/relatório.csv', receivedBytes: REPORT.length });
    const opened = await browser.download(`${SITE}/report`);
    // Playwright tells the browser to use a folder and names of its own.
    const { remote, page } = await playwright(cdpUrl);
    const driven = await browser.download(() => page.click('a'));
    await remote.close();
    const after = await browser.download(`${SITE}/report`);
    const all = [clicked, opened, driven, after];
    expect(await browser.downloads()).toEqual(all);
    expect(all.map(({ path }) => path.replace(/.*relatório/, ''))).toEqual([
      '.csv',
      ' (1).csv',
      ' (2).csv',
      ' (3).csv',
    ]);
    for (const { path } of all) expect((await computer.readFile(path, 'utf8')) === REPORT).toBe(true);

    for (const [start, why] of [
      [() => undefined, /No download began/],
      [`${SITE}/endless`, /has not finished/],
    ])
      expect((await refusal(browser.download(start, { timeoutMs: 1500 }))).message).toMatch(why);
  });

  test('a URL that the browser could show is saved with its logins', async () => {
    const { page } = await playwright((await visit()).cdpUrl);
    const shown = page.url();
    await page.evaluate(`document.cookie = 'who=ana; SameSite=Strict'`);
    for (const [start, name] of [
      [`${SITE}/moved`, 'my-file.json'],
      [`${SITE}/file.png`, 'my-file.png'],
      [`${SITE}/file.pdf`, 'my-file.pdf'],
    ]) {
      const { path } = await browser.download(start);
      expect([path, await computer.readFile(path, 'utf8')]).toEqual([`/home/user/Downloads/${name}`, 'for who=ana']);
    }
    for (const [url, why] of [
      [`${SITE}/missing`, /404/],
      ['http://localhost:8001/', /refused/],
    ])
      expect(await refusal(browser.download(url))).toMatchObject({
        reason: 'PAGE_NOT_LOADED',
        message: expect.stringMatching(why),
      });
    await until('one tab', () => page.context().pages().length === 1);
    expect(page.url()).toBe(shown);
  });

  test("Playwright saves downloads to its own machine, and uploads that machine's files and folders", async () => {
    const folder = await localFolder();
    await visit('/link');
    const url = await browser.localCdpUrl();
    await expect(chromium.connectOverCDP(new URL('/guess', url).href)).rejects.toThrow('401');
    const { remote, page } = await playwright(url);
    const other = await (await remote.newContext()).newPage();
    await other.goto(`${SITE}/link`);
    for (const each of [other, page]) {
      const [download] = await Promise.all([each.waitForEvent('download'), each.click('a')]);
      await download.saveAs(join(folder, download.suggestedFilename()));
      expect((await readFile(join(folder, 'relatório.csv'), 'utf8')) === REPORT).toBe(true);
      await rm(join(folder, 'relatório.csv'));
      const { path } = (await browser.downloads()).at(-1);
      expect((await computer.stat(path)).sizeBytes).toBe(REPORT.length);
      await other.close();
    }

    await mkdir(join(folder, 'album/inner'), { recursive: true });
    await writeFile(join(folder, 'album/inner/é.txt'), 'local');
    await page.goto(`${SITE}/picker`);
    await page.setInputFiles('input', join(folder, 'album/inner/é.txt'));
    await noted('é.txt=local');
    await page.goto(`${SITE}/folder`);
    await page.setInputFiles('input', join(folder, 'album'));
    await noted('album/inner/é.txt=local');
  });

  test("a page is given the computer's files, by a selector or by a click", async () => {
    await computer.exec('echo -n one >ação.txt; echo -n two >b.txt; sudo install -m 600 b.txt root.txt');
    await visit('/picker');
    await browser.upload('ação.txt');
    await noted('ação.txt=one');
    for (const [paths, options, reason] of [
      ['missing.txt', {}, 'FILE_NOT_FOUND'],
      ['root.txt', {}, 'PERMISSION_DENIED'],
      ['.', {}, 'INVALID_ARGUMENT'],
      [[], {}, 'INVALID_ARGUMENT'],
      [['ação.txt', 'b.txt'], {}, 'INVALID_ARGUMENT'],
      ['b.txt', { selector: '#none' }, 'INVALID_ARGUMENT'],
      ['b.txt', { selector: '"]' }, 'INVALID_ARGUMENT'],
      ['b.txt', { selector: 'body' }, 'INVALID_ARGUMENT'],
    ])
      expect([paths, (await refusal(browser.upload(paths, options))).reason]).toEqual([paths, reason]);

    // As a model does, which clicks first and then sees the picker.
    await visit('/hidden-picker');
    await browser.click(FIRST.x, FIRST.y);
    await windowOf('GtkFileChooserDialog');
    await browser.upload(['ação.txt', 'b.txt'], { at: FIRST });
    await noted('ação.txt=one');
    await noted('b.txt=two');
    await gone('GtkFileChooserDialog');

    await visit('/framed-picker');
    await noted('armed');
    await browser.upload('b.txt', { at: { x: 40, y: 100 } });
    await noted('b.txt=two');
  });

  test('the command downloads, uploads and holds', async () => {
    const { agentId, conversationId } = conversation;
    async function cli(action, ...args) {
      const { code, stdout, stderr } = await cluster.cli([
        'browser',
        action,
        '--agent',
        agentId,
        conversationId,
        ...args,
      ]);
      expect([code, stderr]).toEqual([0, '']);
      return stdout;
    }
    const path = (await cli('download', `${SITE}/report`)).trim();
    const listed = await cli('downloads');
    expect(listed.replace(/ +/g, ' ')).toContain(`completed ${REPORT.length} ${path}`);
    await computer.writeFile('c.txt', 'three');
    await visit('/picker');
    await cli('upload', 'c.txt', '--at', `${FIRST.x},${FIRST.y}`);
    await noted('c.txt=three');
    await visit('/input');
    await cli('mouse', 'down', '210', '250');
    await cli('press', 'b', '--hold', '50ms');
    await noted('mousedown 210 false');
    await noted('keyup b false');
  });
});

describe.each([
  ['with a window manager', 'command -v openbox', ({ x, y, width }) => browser.click(x + width - 12, y - 12)],
  ['on an image that has no window manager', 'sudo rm -f /usr/bin/openbox', () => browser.press('ctrl+w')],
])('windows, %s', (_, prepare, closeWindow) => {
  beforeAll(() => begin({}, prepare));
  afterAll(discard);

  test('a browser that xdg-open starts has the variables of that command', async () => {
    expect((await computer.exec(`TZ=Asia/Tokyo xdg-open ${SITE}`)).exitCode).toBe(0);
    const { page } = await playwright((await browser.open()).cdpUrl);
    expect(await page.evaluate('new Date(0).getTimezoneOffset()')).toBe(-540);
  });

  test('the file picker fits the screen and picks a file, and OpenBrowser closes it', async () => {
    await computer.writeFile('a.txt', 'picked');
    await visit('/picker');
    await browser.click(FIRST.x, FIRST.y);
    const { x, y, width, height } = await windowOf('GtkFileChooserDialog');
    expect([x >= 0, y >= 0, x + width <= 1280, y + height <= 800]).toEqual([true, true, true, true]);
    // The first file of /workspace, once the picker has listed it.
    await until('the file to be picked', async () => {
      await browser.click(x + 300, y + 82);
      await browser.click(x + width - 50, y + height - 24);
      return noted('a.txt=picked', 15_000).catch(() => false);
    });
    await gone('GtkFileChooserDialog');

    await browser.click(FIRST.x, FIRST.y);
    await windowOf('GtkFileChooserDialog');
    await visit();
    await gone('GtkFileChooserDialog');
  });

  test('the address bar takes letters that no key has, also under Caps Lock', async () => {
    const { page } = await playwright((await visit()).cdpUrl);
    for (const keys of ['ctrl+l', 'Caps_Lock']) await browser.press(keys);
    await browser.type(`${SITE}/#Ação 日本\n`);
    await browser.press('Caps_Lock');
    await page.waitForURL(/#/);
    expect(decodeURI(page.url())).toBe(`${SITE}/#Ação 日本`);
  });

  test('a pop-up can be closed', async () => {
    await visit('/opener');
    await browser.click(FIRST.x, FIRST.y);
    await noted('armed');
    await closeWindow(await windowOf('pop-up'));
    await gone('pop-up');
  });

  test('closing the last tab leaves an empty one in the same browser, and a browser that crashes comes back', async () => {
    const { remote, page } = await playwright((await visit()).cdpUrl);
    const [context] = remote.contexts();
    await page.evaluate(`document.cookie = 'login=1'`);
    await computer.exec('until sudo grep -qs login ~/.config/casulo-browser/cookies.json; do sleep 0.1; done');
    await Promise.all(context.pages().map((each) => each.close()));
    await until('a new tab', () => context.pages().find((each) => each !== page), 30_000);
    await until('it to fill the screen', async () => (await windows('browser'))[0]?.width >= 1280);
    await visit();
    expect((await context.cookies()).map(({ name }) => name)).toEqual(['login']);

    const running = async () =>
      (await computer.processes()).find(({ service, exit }) => service === 'browser' && !exit);
    const { id } = await running();
    await computer.exec('pkill -ABRT -o -x chromium');
    await until('another browser', async () => ![id, undefined].includes((await running())?.id));
    await windowOf('browser');

    // One that is killed stays closed, and viewers are told so.
    const named = (name) =>
      until(`the screen to be named ${name}`, async () => {
        return (await computer.exec('DISPLAY=:0 tigervncconfig -get desktop')).stdout.trim() === name;
      });
    await named('casulo');
    await computer.exec('pkill -9 -x chromium');
    await named('casulo:browser-closed');
  });
});
