import { Cause, ComputerState } from 'casulo';
import { chromium } from 'playwright-core';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { useCluster } from './harness/use-cluster.js';
import { refusal, until } from './harness/wait.js';
import { launchChromium, openSocket, serveFiles } from './harness/web.js';

let cluster, casulo, api, person;
useCluster({ idleTimeout: '4s', renewalInterval: '250ms' }, (started) => ({ casulo, api } = cluster = started));
beforeAll(async () => {
  person = await launchChromium();
});
afterEach(async () => {
  await Promise.all(person.contexts().map((context) => context.close()));
  const { computers } = await api.computers.listComputers({ excludeDiscarded: true });
  for (const { id } of computers) await api.computers.discardComputer({ computerId: id });
});
afterAll(() => person?.close());

const coloured = (colour) => `<!doctype html><body style="background:rgb(${colour})">`;
const FORM = `<!doctype html><meta charset="utf-8"><body style="margin:0;height:5000px">
  <form onsubmit="document.body.style.background='rgb(0,200,0)'; return false">
  <input id="name" style="width:100%;height:300px"><button>Send</button></form>`;
const stateOf = async (id) => (await cluster.computer(id)).state;

/** Opens a viewer that notes each frame in which it shows nothing, and each connection that it makes. */
async function view(link) {
  const page = await person.newPage({ viewport: { width: 640, height: 480 } });
  const viewer = { page, pictures: 0, loads: 0, hosts: new Set() };
  page.on('websocket', (socket) => (viewer.pictures += Number(socket.url().endsWith('/picture'))));
  page.on('load', () => viewer.loads++);
  page.on('request', (request) => request.url().startsWith('http') && viewer.hosts.add(new URL(request.url()).host));
  await page.goto(link);
  viewer.is = (state) => page.waitForSelector(`body[data-state=${state}]`);
  await page.evaluate(`window.shown = () => {
    const canvas = document.querySelector('#still:not([hidden])') ?? document.querySelector('#stage div canvas');
    return canvas?.width ? [...canvas.getContext('2d').getImageData(640, 600, 1, 1).data] : [0, 0, 0, 0];
  }`);
  viewer.shows = (colour) =>
    until(`the colour ${colour}`, async () =>
      (await page.evaluate('shown()')).slice(0, 3).every((value, at) => Math.abs(value - colour[at]) < 10),
    );
  viewer.countBlanks = () =>
    page.evaluate(`window.frames_ = { all: 0, blank: 0 };
    (function look() {
      const [red, green, blue, alpha] = shown();
      frames_.all++;
      if (alpha < 255 || red + green + blue < 30) frames_.blank++;
      requestAnimationFrame(look);
    })()`);
  return viewer;
}

test('nothing starts until it is asked for, and ten racing calls start one screen and one browser', async () => {
  const turn = await casulo.beginTurn(cluster.conversation());
  const count = async (pattern) => Number((await turn.exec(`pgrep -fc '${pattern}'`)).stdout);
  expect([await turn.browser.screen(), await count('Xtigervn[c]|chromiu[m]')]).toEqual([undefined, 0]);

  const opened = await Promise.all(Array.from({ length: 10 }, () => turn.browser.open()));
  expect(new Set(opened.map(({ screen }) => screen.id)).size).toBe(1);
  expect(opened.filter(({ reused }) => !reused)).toHaveLength(1);
  expect((await turn.processes()).flatMap(({ service }) => service || [])).toEqual(['screen', 'browser']);
  expect(await count('^/usr/bin/Xtigervn[c]')).toBe(1);
  expect((await (await cluster.container(turn.computerId)).inspect()).NetworkSettings.Ports).toEqual({});
  await turn.end();
  await cluster.turnEnded(turn);
  expect(cluster.eventsOf(turn.computerId, 'screen.started').map(({ data }) => data.screenId)).toEqual([
    opened[0].screen.id,
  ]);
});

test('a viewer keeps one connection through five turns, and recovers from a hibernation, a restart and a stop', async () => {
  const conversation = cluster.conversation();
  const colours = [
    [200, 0, 0],
    [0, 200, 0],
    [0, 0, 200],
    [200, 200, 0],
    [0, 200, 200],
  ];
  const pages = Object.fromEntries(colours.map((colour, at) => [`${at}.html`, coloured(colour)]));
  const first = await casulo.beginTurn(conversation);
  const { computerId } = first;
  for (const [path, text] of Object.entries(pages)) await first.writeFile(path, text);
  // From the shell, as an agent would.
  expect(await first.exec('$BROWSER 0.html')).toMatchObject({ exitCode: 0, stderr: '' });
  const screen = await until('the screen', () => first.browser.screen());
  const viewer = await view(screen.viewUrl);
  await viewer.is('live');
  await viewer.shows(colours[0]);
  await viewer.countBlanks();
  await first.end();
  const turnShowing = (at) =>
    casulo.turn(conversation, async (turn) => {
      const opened = await turn.browser.open(`file:///workspace/${at}.html`);
      await viewer.shows(colours[at]);
      await viewer.is('live');
      return opened;
    });
  for (const at of [1, 2, 3, 4])
    expect(await turnShowing(at)).toMatchObject({ reused: true, screen: { id: screen.id } });
  expect(await viewer.page.getAttribute('body', 'data-screen-id')).toBe(screen.id);
  expect((await viewer.page.locator('#stage div canvas').boundingBox()).width).toBe(640);

  await viewer.is('hibernated');
  await viewer.shows(colours[4]);
  expect(await viewer.page.textContent('#notice')).toContain('asleep');
  await viewer.page.mouse.click(300, 300);
  await (await view(screen.viewUrl)).is('hibernated');
  expect([(await casulo.computer(computerId).browser.screen()).id, await stateOf(computerId)]).toEqual([
    screen.id,
    ComputerState.HIBERNATED,
  ]);
  await person.contexts()[1].close();
  await turnShowing(0);
  expect(viewer.pictures).toBe(1);

  await cluster.coordinator.stop('SIGKILL');
  await viewer.is('reconnecting');
  await viewer.shows(colours[0]);
  await cluster.startCoordinator();
  expect((await turnShowing(1)).screen.id).toBe(screen.id);
  const frames = await viewer.page.evaluate('frames_');
  expect([frames.all > 50, frames.blank]).toEqual([true, 0]);

  await api.computers.resizeComputer({ computerId, size: '1cpu-1gb' });
  await viewer.is('stopped');
  await viewer.shows(colours[1]);
  expect((await cluster.event('screen.stopped', computerId)).data.screenId).toBe(screen.id);
  expect(await turnShowing(2)).toMatchObject({ reused: false });
  expect([viewer.loads, [...viewer.hosts]]).toEqual([1, [cluster.gateways[0]?.address ?? cluster.httpAddress]]);

  await casulo.computer(computerId).revokeLinks();
  await viewer.is('ended');
});

test('a viewer says that a killed browser is not open, and is live again once it is', async () => {
  const turn = await casulo.beginTurn(cluster.conversation());
  await turn.writeFile('green.html', coloured([0, 200, 0]));
  const { screen } = await turn.browser.open();
  const early = await view(screen.controlUrl);
  await early.is('live');
  await turn.exec('pkill -9 -x chromium');
  await early.is('closed');
  const viewers = [early, await view(screen.viewUrl)];
  for (const { is, page } of viewers) {
    await is('closed');
    expect(await page.textContent('#notice')).toBe('The browser is not open.');
  }
  await turn.browser.open('file:///workspace/green.html');
  for (const viewer of viewers) {
    await viewer.is('live');
    await viewer.shows([0, 200, 0]);
  }
});

test('Playwright and the actions drive one browser, and the viewer shows it', async () => {
  const turn = await casulo.beginTurn(cluster.conversation());
  const site = await serveFiles(turn, { 'form.html': FORM });
  const { cdpUrl, screen } = await turn.browser.open(`${site}/form.html`);
  const viewer = await view(screen.viewUrl);
  const remote = await chromium.connectOverCDP(cdpUrl);
  const [page] = remote.contexts()[0].pages();
  await page.fill('#name', 'from Playwright');
  await page.click('button');
  await viewer.shows([0, 200, 0]);

  const text = 'Não há coração sem ação: áéíóú àâêô ÇÃ ñ ü ß 日本 🙂';
  await turn.browser.click(600, 250, { count: 3 });
  await turn.browser.type(text);
  await turn.browser.type(` -- Plain "ASCII" <&> $~^\``);
  await turn.browser.press('Backspace');
  await until('the text', async () => (await page.inputValue('#name')).endsWith('^'));
  expect(await page.inputValue('#name')).toBe(`${text} -- Plain "ASCII" <&> $~^`);
  await turn.browser.drag({ x: 3, y: 240 }, { x: 60, y: 240 });
  await until('a selection', () => page.evaluate('getSelection().toString().length > 3'));
  await turn.browser.scroll({ at: { x: 600, y: 600 }, down: 5 });
  await until('the page to scroll', () => page.evaluate('scrollY > 100'));
  await turn.browser.press('ctrl+L');
  const query = 'açãoÇÃáéíóúàâêôñ日本🙂';
  await turn.browser.type(`${site}/form.html?q=${query}\n`);
  await page.waitForURL(`${site}/form.html?q=${encodeURIComponent(query)}`);
  expect((await refusal(turn.browser.press('NoSuchKey'))).reason).toBe('INVALID_ARGUMENT');

  const png = await turn.browser.screenshot();
  expect([png.toString('latin1', 1, 4), png.readUInt32BE(16), png.readUInt32BE(20)]).toEqual([
    'PNG',
    screen.width,
    screen.height,
  ]);
  await remote.close();
  expect((await turn.browser.open()).reused).toBe(true);
});

test('the control link wakes the computer and types, and the view link cannot, whatever it sends', async () => {
  const turn = await casulo.beginTurn(cluster.conversation());
  const { computerId } = turn;
  await turn.writeFile('form.html', FORM);
  const { screen, cdpUrl } = await turn.browser.open('file:///workspace/form.html');
  await turn.browser.click(600, 250);
  const controller = await view(screen.controlUrl);
  await controller.is('live');

  /** Speaks RFB by hand: the handshake, a key down and up, and a request for one pixel. */
  async function typeRaw(link, letter) {
    const socket = await openSocket(`${link}/picture`);
    const key = (down) => [4, down, 0, 0, 0, 0, 0, letter.charCodeAt(0)];
    for (const message of ['RFB 003.008\n', [1], [0], [...key(1), ...key(0), 3, 0, 0, 0, 0, 0, 0, 1, 0, 1]]) {
      await until('the screen to answer', () => socket.received.splice(0).length);
      socket.send(Buffer.from(message));
    }
    await until('the pixel', () => socket.received.length);
    socket.close();
  }
  await typeRaw(screen.viewUrl, 'v');
  await typeRaw(screen.controlUrl, 'c');

  await turn.pause('credential');
  await controller.is('hibernated');
  await controller.page.mouse.click(300, 170);
  await controller.is('live');
  // Two idle timeouts of slow typing.
  await controller.page.keyboard.type('hunter2!', { delay: 1000 });
  expect(cluster.eventsOf(computerId, 'computer.hibernated')).toHaveLength(1);
  expect(controller.pictures).toBe(1);

  // Accents as keys, as a Portuguese keyboard sends them, then as composed text, then a paste.
  const { keyboard } = controller.page;
  const session = await controller.page.context().newCDPSession(controller.page);
  for (const key of 'aêbõ') {
    await session.send('Input.dispatchKeyEvent', { type: 'keyDown', key, text: key, code: 'KeyA' });
    await session.send('Input.dispatchKeyEvent', { type: 'keyUp', key, code: 'KeyA' });
  }
  await keyboard.type('Çãox');
  await keyboard.press('Backspace');
  await controller.page.context().grantPermissions(['clipboard-write', 'clipboard-read']);
  await controller.page.evaluate(`navigator.clipboard.writeText('Pasted 1')`);
  await keyboard.press('Control+v');
  await keyboard.type('.');
  (await openSocket(`${screen.viewUrl}/status`)).send('watcher');

  await turn.resume();
  const remote = await chromium.connectOverCDP(cdpUrl);
  const typed = () => remote.contexts()[0].pages()[0].inputValue('#name');
  await until('the last key', async () => (await typed()).endsWith('.'));
  expect(await typed()).toBe('chunter2!aêbõÇãoPasted 1.');
  await remote.close();
});

test('on 1cpu-1gb the browser comes back with its logins after a crash and a stop, and a kill for memory is called that', async () => {
  const conversation = await cluster.conversationOf({ size: '1cpu-1gb' });
  const files = {
    'login.html': `<script>document.cookie = 'session=1'; document.cookie = 'lasting=2; max-age=9999'</script>`,
    'hog.html': '<script>window.held = []; setInterval(() => held.push(new Uint8Array(50 << 20).fill(1)), 20)</script>',
    'index.html': '',
  };
  async function cookies(turn) {
    const remote = await chromium.connectOverCDP((await turn.browser.open(`${site}/`)).cdpUrl);
    const found = await remote.contexts()[0].pages()[0].evaluate('document.cookie');
    await remote.close();
    return found.split('; ').sort();
  }
  let turn = await casulo.beginTurn(conversation);
  const site = await serveFiles(turn, files);
  const { screen } = await turn.browser.open(`${site}/login.html`);
  await turn.exec('until sudo grep -qs lasting ~/.config/casulo-browser/cookies.json; do sleep 0.1; done', {
    timeoutMs: 60_000,
  });

  expect((await turn.exec('pgrep chromium')).exitCode).toBe(0);
  await turn.exec('pkill -9 chromium; while pgrep chromium; do sleep 0.05; done');
  expect(await cookies(turn)).toEqual(['lasting=2', 'session=1']);
  expect((await turn.browser.screen()).id).toBe(screen.id);

  await (await cluster.container(turn.computerId)).kill();
  await turn.ended();
  turn = await casulo.beginTurn(conversation);
  await serveFiles(turn, {});
  expect(await cookies(turn)).toEqual(['lasting=2', 'session=1']);

  const bystander = await turn.spawn('cat', { stdin: true });
  await turn.browser.open(`${site}/hog.html`);
  const { explanation } = (await cluster.event('memory.exhausted', turn.computerId)).data;
  expect(explanation).toMatchObject({
    cause: Cause.OUT_OF_MEMORY,
    memoryKill: { processId: expect.stringMatching(/^browser-/) },
  });
  expect(explanation.message).toMatch(/^The browser.*ran out of memory.*1cpu-2gb/);
  expect((await cluster.turn(turn.id)).lastMemoryKill).toEqual(explanation);
  await bystander.closeInput();
  expect((await bystander.wait()).exitCode).toBe(0);
  expect(await cookies(turn)).toEqual(['lasting=2', 'session=1']);
});

test('the command opens, drives and photographs the browser', async () => {
  const cli = (...args) => cluster.cli(['browser', ...args]);
  expect((await cli('open', 'hello', 'about:blank')).stdout).toMatch(/^Watch +http.*\nControl +http.*\nCDP +ws/);
  for (const [action, ...args] of [
    ['click', '0', '400'],
    ['scroll', 'up'],
    ['type', 'olá'],
    ['press', 'Escape'],
  ]) {
    expect(await cli(action, 'hello', ...args)).toMatchObject({ code: 0, stderr: '' });
  }
  expect((await cli('screenshot', 'hello', '-')).out.toString('latin1', 1, 4)).toBe('PNG');
});
