import { chromium } from 'playwright-core';
import { afterAll, afterEach, beforeAll, beforeEach, expect, test } from 'vitest';
import { useCluster } from './harness/use-cluster.js';
import { refusal, until } from './harness/wait.js';
import { launchChromium, openSocket } from './harness/web.js';

/** Each part is a quarter of the screen's width, so that a click finds it under any toolbar. */
const FORM = `<!doctype html><meta charset="utf-8">
  <style>body { margin: 0 } form { display: flex } form > * { width: 25%; height: 100vh; box-sizing: border-box }</style>
  <form onsubmit="sent.push(this.secret.value); return false">
    <input id="secret" type="password"><textarea id="notes"></textarea>
    <input id="strict" onpaste="return false"><button>Send</button>
  </form>
  <script>
    var sent = [], heard = [], down = new Set();
    onkeydown = (event) => { down.add(event.code); heard.push('keydown ' + event.key) };
    onkeyup = (event) => { down.delete(event.code); heard.push('keyup ' + event.key) };
    onmousedown = onmouseup = (event) => { heard.push(event.type + ' ' + event.button + (event.shiftKey ? ' shift' : '')) };
  </script>`;
const PARTS = ['secret', 'notes', 'strict', 'send'];
const middleOf = (part) => ({ x: 160 + 320 * PARTS.indexOf(part), y: 500 });
const [ALT, CTRL, META, SHIFT] = [1, 2, 4, 8];

let cluster, person, turn, screen, cdpUrl, remote, form;
useCluster({ idleTimeout: '3s', renewalInterval: '250ms' }, (started) => (cluster = started));
beforeAll(async () => {
  [person, turn] = await Promise.all([launchChromium(), cluster.casulo.beginTurn(cluster.conversation())]);
  await turn.writeFile('form.html', FORM);
  ({ screen, cdpUrl } = await turn.browser.open('file:///workspace/form.html'));
  await watchForm();
  await formTakesInput();
}, 300_000);
beforeEach(() => form.evaluate('document.forms[0].reset(); document.activeElement.blur(); sent = []; heard = []'));
afterEach(() => Promise.all(person.contexts().map((context) => context.close())));
afterAll(() => Promise.all([person?.close(), remote?.close()]));

async function watchForm() {
  remote = await chromium.connectOverCDP(cdpUrl);
  [form] = remote.contexts()[0].pages();
}

/** Chromium drops input until it has painted a new page. */
function formTakesInput() {
  return until('the form to hear a click', async () => {
    await turn.browser.click(middleOf('notes').x, middleOf('notes').y);
    return form.evaluate('heard.length');
  });
}

const eventually = (expression) => expect.poll(() => form.evaluate(expression), { timeout: 60_000 });

/** The person's side of a link, at half the screen's size. */
async function open(link, { state = 'live', platform } = {}) {
  const page = await person.newPage({
    viewport: { width: 640, height: 400 },
    permissions: ['clipboard-read', 'clipboard-write'],
  });
  if (platform) await page.addInitScript(`Object.defineProperty(navigator, 'platform', { value: '${platform}' })`);
  await page.goto(link);
  const session = await page.context().newCDPSession(page);
  const viewer = {
    page,
    session,
    keyboard: page.keyboard,
    is: (wanted) => page.waitForSelector(`body[data-state=${wanted}]`),
    click: (part) => page.mouse.click(middleOf(part).x / 2, middleOf(part).y / 2),
    async paste(text) {
      await page.evaluate((copied) => navigator.clipboard.writeText(copied), text);
      await page.keyboard.press('Control+v');
    },
    /** A key of a layout that Playwright lacks. */
    async press(key, code, modifiers = 0) {
      const text = key.length === 1 && !(modifiers & (CTRL | META)) ? key : undefined;
      await session.send('Input.dispatchKeyEvent', { type: 'keyDown', key, code, modifiers, text });
      await session.send('Input.dispatchKeyEvent', { type: 'keyUp', key, code, modifiers });
    },
    complaint: () => page.getByRole('alertdialog').textContent({ timeout: 60_000 }),
  };
  await viewer.is(state);
  return viewer;
}

test('pastes, keys and clicks arrive in the order in which they were made, also at a busy page', async () => {
  const viewer = await open(screen.controlUrl);
  await form.evaluate(`notes.addEventListener('mousedown', () => {
    for (const end = Date.now() + 1500; Date.now() < end; );
  }, { once: true })`);
  const password = 'correct horse battery stäple '.repeat(8);
  await viewer.click('notes');
  await viewer.paste('first');
  await viewer.click('secret');
  await viewer.paste(password);
  await viewer.keyboard.type('é!');
  await viewer.click('send');
  await eventually('[notes.value, sent]').toEqual(['first', [`${password}é!`]]);
});

test('no key overtakes a click while the window manager is slow', async () => {
  const viewer = await open(screen.controlUrl);
  await viewer.click('notes');
  await viewer.keyboard.type('name');
  await eventually('notes.value').toBe('name');
  expect((await turn.exec('pkill -STOP -x openbox')).exitCode).toBe(0);
  try {
    await viewer.click('secret');
    await viewer.keyboard.type('password');
    await eventually('[notes.value, secret.value]').toEqual(['name', 'password']);
  } finally {
    await turn.exec('pkill -CONT -x openbox');
  }
});

test('a pasted tab or newline is text, in a field and in the address bar', async () => {
  const viewer = await open(screen.controlUrl);
  await viewer.click('secret');
  await viewer.paste('pass\tword\n');
  await viewer.click('notes');
  await viewer.paste('a\tb\r\n日本 🙂\n');
  await eventually('[secret.value, notes.value, sent]').toEqual(['pass\tword', 'a\tb\n日本 🙂\n', []]);

  await viewer.page.mouse.click(320, 31);
  await viewer.keyboard.press('Control+a');
  await viewer.paste('file:///workspace/form.html?q=ação\n');
  await viewer.keyboard.type('-2\n');
  await expect.poll(() => form.url(), { timeout: 60_000 }).toContain(`?q=${encodeURIComponent('ação')}-2`);
  await form.waitForLoadState();
  await formTakesInput();
});

test('a long paste arrives as one, and one past the limit is refused with what followed it', async () => {
  const viewer = await open(screen.controlUrl);
  const long = `${'ação 0123456789 '.repeat(111)}.\n`.repeat(128);
  expect(Buffer.byteLength(long)).toBe(256_000);
  await form.evaluate('var inputs = 0; notes.oninput = () => inputs++');
  await viewer.click('notes');
  await viewer.paste(long);
  await eventually('[notes.value.length, inputs]').toEqual([long.length, 1]);
  expect((await form.inputValue('#notes')) === long).toBe(true);

  await viewer.click('secret');
  await viewer.paste(`${long}x`);
  await viewer.keyboard.type('y\n');
  await viewer.click('send');
  expect(await viewer.complaint()).toContain('256,000 bytes');
  await viewer.page.getByRole('button', { name: 'OK' }).click();
  await viewer.keyboard.type('z\n');
  await eventually('sent').toEqual(['z']);
});

test('a paste that the page blocks is reported, holds back what follows, and can be typed instead', async () => {
  const viewer = await open(screen.controlUrl);
  await viewer.click('strict');
  await viewer.paste('Señha 1');
  await viewer.keyboard.press('Enter');
  expect(await viewer.complaint()).toContain('did not take the paste');
  await viewer.page.getByRole('button', { name: 'Type it instead' }).click();
  await eventually('[strict.value, sent]').toEqual(['Señha 1', []]);
});

test("Caps Lock changes no paste and none of the agent's typing", async () => {
  const viewer = await open(screen.controlUrl);
  await viewer.click('notes');
  await viewer.press('A', 'KeyA');
  await viewer.keyboard.press('CapsLock');
  await viewer.paste(' Pasted');
  await eventually('notes.value').toBe('A Pasted');
  await turn.browser.press('Caps_Lock');
  await viewer.keyboard.type(' Keys');
  await eventually('notes.value').toBe('A Pasted Keys');
  await viewer.paste(' Again');
  await eventually('notes.value').toBe('A Pasted Keys Again');
  await turn.browser.type(' Agent');
  await turn.browser.press('Caps_Lock');
  await turn.browser.type(' Twice');
  await eventually('notes.value').toBe('A Pasted Keys Again Agent Twice');
});

test("a Mac's shortcuts do what they do on a Mac", async () => {
  const viewer = await open(screen.controlUrl, { platform: 'MacIntel' });
  await viewer.click('notes');
  await viewer.keyboard.type('wrong');
  await viewer.keyboard.press('Meta+a');
  await viewer.keyboard.type('two three');
  await viewer.keyboard.press('Alt+ArrowLeft');
  await viewer.press('@', 'KeyL', ALT);
  await viewer.keyboard.press('Meta+ArrowLeft');
  await viewer.keyboard.type('one ');
  await eventually('notes.value').toBe('one two @three');
});

test('what was copied on the screen is pasted there, until the person copies something of their own', async () => {
  const viewer = await open(screen.controlUrl);
  await viewer.click('notes');
  await viewer.paste('mine');
  await viewer.keyboard.type('!');
  for (const chord of ['Control+a', 'Control+c', 'End', 'Control+v']) await viewer.keyboard.press(chord);
  await eventually('notes.value').toBe('mine!mine!');
  await viewer.paste(' again');
  await eventually('notes.value').toBe('mine!mine! again');
});

test('other layouts, dead keys and input methods give the letters that the person sees, and no key stays down', async () => {
  const viewer = await open(screen.controlUrl);
  const compose = (text) =>
    viewer.session.send('Input.imeSetComposition', { text, selectionStart: 1, selectionEnd: 1 });
  await viewer.click('notes');
  await viewer.keyboard.type('wrong');
  await viewer.press('ф', 'KeyA', CTRL);
  await viewer.press('a', 'KeyQ');
  await viewer.press('1', 'Digit1', SHIFT);
  await viewer.press('Dead', 'BracketLeft');
  await compose('´');
  await viewer.keyboard.insertText('é');
  await compose('にほん');
  await viewer.press('Enter', 'Enter');
  await viewer.keyboard.insertText('日本');
  // As when the person leaves with Alt+Tab, or with a key held.
  await viewer.keyboard.down('Shift');
  await viewer.keyboard.down('X');
  await viewer.keyboard.up('Shift');
  await viewer.keyboard.down('Alt');
  await viewer.page.evaluate('document.activeElement.blur()');
  await viewer.press('.', 'Period');
  await eventually('[notes.value, down.size]').toEqual(['a1é日本X.', 0]);

  await viewer.keyboard.up('Alt');
  await viewer.keyboard.down('Shift');
  await viewer.click('notes');
  await eventually('[heard.findLast((each) => /mousedown/.test(each)), down.size]').toEqual(['mousedown 0 shift', 0]);
});

test('a view link sends nothing, from its page or by hand', async () => {
  await turn.browser.click(middleOf('notes').x, middleOf('notes').y);
  const watcher = await open(screen.viewUrl);
  await watcher.click('send');
  await watcher.keyboard.type('wé');
  await watcher.paste('watcher');
  for (const kind of ['type', 'paste']) {
    const socket = await openSocket(`${screen.viewUrl}/picture`);
    socket.send(JSON.stringify({ kind, text: 'by hand' }));
    await until('the socket to close', () => socket.readyState === socket.CLOSED);
  }
  await turn.browser.type('agent');
  await eventually('[notes.value, sent]').toEqual(['agent', []]);
});

test('what is typed at a hibernated computer arrives once it is awake, with no click first', async () => {
  await turn.browser.click(middleOf('secret').x, middleOf('secret').y);
  await remote.close();
  await turn.pause('credential');
  await cluster.event('computer.hibernated', turn.computerId);
  const viewer = await open(screen.controlUrl, { state: 'hibernated' });
  await viewer.keyboard.type('Hunter');
  await viewer.paste(' pasted ');
  await viewer.keyboard.type('é2\n');
  await viewer.is('live');
  await turn.resume();
  await watchForm();
  await eventually('sent').toEqual(['Hunter pasted é2']);
});

test('a lost connection is reported to one who was typing, and what is done while it is away arrives', async () => {
  const [typist, other] = [await open(screen.controlUrl), await open(screen.controlUrl)];
  await typist.click('secret');
  await typist.keyboard.type('half');
  await eventually('secret.value').toBe('half');
  await cluster.coordinator.stop('SIGKILL');
  await other.is('reconnecting');
  await other.click('notes');
  await other.keyboard.type('kept');
  await cluster.startCoordinator();
  await Promise.all([typist.is('live'), other.is('live'), watchForm()]);
  expect(await typist.complaint()).toContain('may not have arrived');
  await eventually('[secret.value, notes.value]').toEqual(['half', 'kept']);
});

test('the agent holds buttons and keys down, and nothing that it forgets spoils its typing', async () => {
  const { browser, computerId } = turn;
  await browser.mouseDown({ at: middleOf('notes') });
  await eventually('heard').toEqual(['mousedown 0']);
  await browser.keyDown('shift');
  await browser.mouseUp();
  await browser.keyUp('shift');
  await eventually('heard.slice(1)').toEqual(['keydown Shift', 'mouseup 0 shift', 'keyup Shift']);

  await browser.hold('x', 1500);
  await eventually('[/^xx+$/.test(notes.value), down.size]').toEqual([true, 0]);
  expect((await refusal(browser.keyDown('ctrl+NoSuchKey'))).reason).toBe('INVALID_ARGUMENT');
  await eventually('down.size').toBe(0);

  await form.fill('#notes', '');
  await browser.keyDown('ctrl');
  await browser.type('a\nB');
  await eventually('[notes.value, down.size]').toEqual(['a\nB', 0]);

  const cancel = new AbortController();
  const hold = { $case: 'hold', value: { keys: 'F9', duration: { seconds: 100, nanos: 0 } } };
  const request = { computerId, actions: [{ action: hold }] };
  const held = refusal(cluster.api.screens.performActions(request, { signal: cancel.signal }));
  await eventually('[...down]').toEqual(['F9']);
  await browser.click(middleOf('send').x, middleOf('send').y);
  expect(await form.evaluate('[...down]')).toEqual(['F9']);
  cancel.abort();
  await held;
  await eventually('down.size').toBe(0);
});
