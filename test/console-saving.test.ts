// What people see of saving, in the console and the chat example. They share a store, which gets the image only once.
import { join } from 'node:path';
import { ComputerState } from 'casulo';
import { afterAll, expect, test } from 'vitest';
import { removeContainers } from './harness/cluster.js';
import { Program } from './harness/programs.js';
import { useCluster } from './harness/use-cluster.js';
import { refusal, until } from './harness/wait.js';
import { launchChromium } from './harness/web.js';

const SLOW_MS = 900_000;
const MARKUP = '<img src=x onerror=alert(1)>';
let cluster, casulo, api, browser, page, chat, chatServer;
const troubles = [];
const settings = { store: true, nodes: [{}, {}, {}], nodeTimeout: '6s', restoreAfter: '20s', saveInterval: '10s' };
useCluster(settings, async (started) => {
  ({ casulo, api } = cluster = started);
  for (const { id } of cluster.nodes.slice(1)) await api.fleet.cordonNode({ nodeId: id });
  chatServer = new Program('node', ['examples/chat/server.js'], {
    env: { CASULO_DATA_DIR: cluster.dataDir, PORT: '0' },
  });
  [browser] = await Promise.all([launchChromium(), chatServer.says('\n')]);
  const context = await browser.newContext();
  context.setDefaultTimeout(120_000);
  context.on('dialog', () => troubles.push('a dialog')).on('weberror', (web) => troubles.push(web.error().message));
  [page, chat] = [await context.newPage(), await context.newPage()];
  await page.goto(`http://${cluster.httpAddress}/console/#token=${cluster.token}`);
  await casulo.turn({ conversationId: 'first', waitForSave: true }, () => {});
});
afterAll(() => Promise.all([browser?.close(), chatServer?.stop()]));

const click = (role, name, on = page) => on.getByRole(role, { name, exact: true }).click();
const sees = (text, on = page) => on.getByText(text).first().waitFor();
const confirm = (name) => click('button', name, page.getByRole('dialog'));
const open = (place) => page.goto(`http://${cluster.httpAddress}/console/#/${place}`);
/** For a person to look at, in the folder that SCREENSHOTS names. */
const shoot = (name, on = page) =>
  process.env.SCREENSHOTS && on.screenshot({ path: join(process.env.SCREENSHOTS, `${name}.png`), fullPage: true });

const write = (conversation, text, options) =>
  casulo.turn({ ...conversation, ...options }, (turn) => turn.writeFile('note.txt', text).then(() => turn));

async function say(text) {
  await chat.getByLabel('Message').fill(text);
  await click('button', 'Send', chat);
  await chat.locator('.person').getByText(text).last().waitFor();
}
const chatIdle = () => chat.waitForSelector('form button:enabled');

async function newChat(text) {
  await chat.goto('about:blank');
  await chat.goto(/http:\S+/.exec(chatServer.stdout)[0]);
  await say(text);
  await chatIdle();
  const conversationId = new URL(chat.url()).hash.slice(1);
  const { computers } = await api.computers.listComputers({ agentId: 'chat-example', conversationId });
  return casulo.computer(computers[0].id);
}

test('a computer is saved, archived, looked at without coming back, and retrieved', { timeout: SLOW_MS }, async () => {
  const { computerId } = await write(cluster.conversation(), 'kept', { turnId: MARKUP });
  await casulo.computer(computerId).checkpoint('milestone');
  await open(`computers/${computerId}`);
  await click('button', 'Save now');
  await sees(`Latest saved turn: ${MARKUP}`);
  await sees(`Up to turn ${MARKUP}.`);
  await shoot('saved');
  await click('button', 'Archive');
  await confirm('Archive');
  await sees('It is archived');
  await sees(`It left node ${cluster.nodes[0].id}.`);
  await shoot('archived');

  for (const [place, text] of [
    [`computers/${computerId}/history?turn=${encodeURIComponent(MARKUP)}`, 'milestone'],
    [`computers/${computerId}/files/workspace/note.txt`, 'This brings it back to a node'],
    [`computers/${computerId}/screen`, 'Open its browser'],
    [`computers/${computerId}/terminal`, 'This brings it back to a node'],
    ['nodes', '1 computer archived'],
    ['', /^archived$/],
    ['checkpoints', /^saved$/],
  ]) {
    await open(place);
    await sees(text);
    await shoot(`archived-${/history|files|screen|terminal|nodes|checkpoints/.exec(place) ?? 'list'}`);
  }
  await open(`computers/${computerId}`);
  await sees('computer.archived');
  expect(await cluster.computer(computerId)).toMatchObject({ state: ComputerState.ARCHIVED, retrieval: undefined });
  expect(cluster.eventsOf(computerId, 'computer.retrieving')).toEqual([]);

  cluster.store.cut();
  await click('button', 'Retrieve');
  await page.getByRole('status').getByText('On its way from the object store').waitFor();
  await shoot('retrieving');
  cluster.store.mend();
  await sees('computer.retrieved');
  await open(`computers/${computerId}/files/workspace/note.txt`);
  await click('button', 'Browse its files');
  await sees(/^kept$/);
  expect([await page.locator('main img').count(), troubles]).toEqual([0, []]);
});

test("an agent's keeping time is set in its form, and shows on its computers", async () => {
  const conversation = await cluster.conversationOf({});
  const { computerId } = await write(conversation, 'kept');
  await open(`computers/${computerId}`);
  await sees('its files are discarded at');
  await click('link', 'Change how long');
  await page.getByLabel('Keep unused files for').fill('soon');
  await page.keyboard.press('Enter');
  await page.getByRole('alert').getByText('keep_files').waitFor();
  await shoot('agent');
  await page.getByLabel('Keep unused files for').fill('forever');
  await page.keyboard.press('Enter');
  await sees('Saved.');
  await page.goBack();
  await sees('Its files are kept for ever.');
});

test('the chat shows an archived computer coming back', { timeout: SLOW_MS }, async () => {
  await (await newChat('before the holiday')).archive();
  cluster.store.cut();
  await say('read');
  await chat.locator('.progress').waitFor();
  await shoot('chat-progress', chat);
  cluster.store.mend();
  await chatIdle();
  expect(await chat.locator('.output').last().textContent()).toBe('before the holiday');
  expect(await chat.locator('.progress').count()).toBe(0);
});

test('a store that fails is shown, and a turn waits to be saved until it is back', { timeout: SLOW_MS }, async () => {
  await open('nodes');
  await click('button', 'Check');
  await sees(/^worked$/);
  expect(await page.getByText(/^worked$/).count()).toBe(4);
  await shoot('nodes-working');

  await cluster.store.kill();
  const turn = await write(cluster.conversation(), 'late');
  const saved = turn.saved();
  await sees(/^failing$/);
  await sees('Unsaved work on');
  await shoot('nodes-failing');
  await open(`computers/${turn.computerId}`);
  await sees('The last try failed.');
  await shoot('failing');
  const { problem } = (await cluster.computer(turn.computerId)).save;
  expect(await refusal(turn.saved({ timeoutMs: 100 }))).toMatchObject({
    reason: 'DEADLINE_EXCEEDED',
    message: expect.stringContaining(`within 100 ms. ${problem.slice(0, 10)}`),
  });
  const stop = new AbortController();
  const stopped = refusal(turn.saved({ signal: stop.signal }));
  stop.abort();
  expect((await stopped).reason).toBe('CANCELLED');

  await cluster.store.restart();
  expect((await saved).save.turnId).toBe(turn.id);
  await sees(`Latest saved turn: ${turn.id}`);
});

test('a lost host: restores are let go, and each loss is accepted by a person', { timeout: SLOW_MS }, async () => {
  const [one, other] = [cluster.conversation(), cluster.conversation()];
  for (const each of [one, other]) await write(each, 'saved', { waitForSave: true });
  await (await newChat('a saved note')).save();
  await cluster.store.kill();
  const [lost] = [await write(one, 'unsaved'), await write(other, 'unsaved')];
  await say('an unsaved note');
  await chatIdle();
  const [dead, survivor, alsoDead] = cluster.nodes;
  await Promise.all([dead.stop('SIGKILL'), alsoDead.stop('SIGKILL')]);
  await removeContainers(`casulo.installation=${cluster.installationId}`);
  await api.fleet.uncordonNode({ nodeId: survivor.id });
  await cluster.store.restart();

  await open('nodes');
  const row = page.getByRole('row', { name: dead.id });
  await sees('Restores are held', row);
  await shoot('nodes-held');
  await click('button', `Recover ${dead.id}`);
  await confirm('Recover');
  await sees('restored on another node at its next use', row);

  await open(`computers/${lost.computerId}`);
  await click('button', 'Retrieve');
  await sees('Go on without that work?');
  await shoot('accept-loss');
  expect((await cluster.computer(lost.computerId)).state).toBe(ComputerState.UNREACHABLE);
  await confirm('Accept the loss');
  await sees(`on node ${survivor.id}`);
  await sees('computer.recovered');
  await shoot('recovered');
  expect(await casulo.computer(lost.computerId).readFile('note.txt', 'utf8')).toBe('saved');
  expect(await refusal(lost.saved())).toMatchObject({ reason: 'WORK_LOST', retryable: false });

  await chat.getByRole('button', { name: 'Regenerate' }).last().click();
  await sees('Send a new message to choose', chat);
  await say('read');
  await click('button', 'Try again', chat);
  await sees('not back yet', chat);
  await chat.reload();
  await chatIdle();
  await shoot('chat-held', chat);
  await click('button', 'Go on without them', chat);
  await until('the note', async () => (await chat.locator('.output').count()) === 3);
  await chatIdle();
  await shoot('chat-recovered', chat);
  expect(await chat.locator('.output').last().textContent()).toBe('a saved note');
  expect(await chat.locator('.notice').last().textContent()).toMatch(/lost/);
  expect(await chat.locator('.loss button').count()).toBe(0);

  expect(await refusal(casulo.beginTurn(other))).toMatchObject({ reason: 'UNSAVED_WORK', retryable: false });
  await open('nodes');
  await click('button', `Accept the loss of ${dead.id}`);
  await confirm('Accept the loss');
  await page.getByRole('dialog').waitFor({ state: 'detached' });
  const { explanation } = await casulo.turn(other, (turn) => turn);
  expect([explanation.lostWork.finishedTurns, troubles]).toEqual([1, []]);
});
