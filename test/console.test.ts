import { randomBytes } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Cause, ComputerState } from 'casulo';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { Archive } from '../coordinator/events/archive.js';
import { envelope } from '../coordinator/events/envelope.js';
import { NatsLink } from '../coordinator/events/nats-link.js';
import { connectNats } from '../shared/nats.js';
import { faultyLink } from './harness/faulty-link.js';
import { MIB, useCluster } from './harness/use-cluster.js';
import { refusal, until } from './harness/wait.js';
import { launchChromium, visit } from './harness/web.js';
import { freeze } from './harness/programs.js';

const MARKUP = '<img src=x onerror=alert(1)>';
let cluster, casulo, api, browser, page, address;
const troubles = [];
useCluster({}, async (started) => {
  ({ casulo, api } = cluster = started);
  address = `http://${cluster.httpAddress}`;
  browser = await launchChromium();
  const context = await browser.newContext();
  context.setDefaultTimeout(60_000);
  context.on('dialog', () => troubles.push('a dialog')).on('weberror', (web) => troubles.push(web.error().message));
  page = await context.newPage();
});
afterAll(() => browser?.close());

const click = (role, name, on = page) => on.getByRole(role, { name, exact: true }).click();
const sees = (text, on = page) => on.getByText(text).first().waitFor();
const misses = (text) => page.getByText(text).first().waitFor({ state: 'detached' });
const confirm = (name) => click('button', name, page.getByRole('dialog'));
const exists = (computer, path) => computer.stat(path).catch(() => false);

/** Loads the console anew, signed in, at this place. */
async function open(place, { on = page, at = address } = {}) {
  await on.goto('about:blank');
  await on.goto(`${at}/console/#token=${cluster.token}`);
  await on.goto(`${at}/console/#/${place}`);
}

async function newComputer(conversation = cluster.conversation()) {
  return casulo.computer(await casulo.turn(conversation, (turn) => turn.computerId));
}

function upload(name, bytes) {
  writeFileSync(join(cluster.folder, name), bytes);
  return page.getByLabel('Upload').setInputFiles(join(cluster.folder, name));
}

async function openTerminal({ computerId }, options) {
  await open(`computers/${computerId}/terminal`, options);
  await click('button', 'Open a terminal', options?.on);
  await sees('user@casulo', options?.on);
}

test('without the token nothing shows', async () => {
  await casulo.turn('private', () => {});
  await page.goto(address);
  await page.getByLabel('API token').fill('wrong');
  await page.keyboard.press('Enter');
  await sees('The token is wrong');
  expect(await page.content()).not.toContain('private');
  expect((await visit(`${address}/console/downloads/`, { method: 'POST', body: 'x' })).status).toBe(403);
});

test('from the list to a computer that died of memory, to a larger size, to a terminal', async () => {
  await api.agents.putAgent({ agent: { id: 'builder', size: '1cpu-512mb' } });
  const conversation = { agentId: 'builder', conversationId: `100%_${MARKUP}` };
  const turn = await casulo.beginTurn(conversation);
  const { computerId } = turn;
  await turn.writeFile(MARKUP, `<script>alert(2)</script>`);
  await turn.exec(`echo 1000 | sudo tee /proc/$(pgrep -x casulo-guest)/oom_score_adj; echo 0 >/proc/self/oom_score_adj
    for _ in {1..12}; do python3 -c "import time; held = b'x' * (60 << 20); time.sleep(600)" & sleep 0.1; done; wait`);
  expect((await cluster.event('computer.stopped', computerId)).data.explanation.cause).toBe(Cause.OUT_OF_MEMORY);

  await page.goto(`${address}/console/#token=${cluster.token}`);
  await sees('private');
  expect(page.url()).not.toContain(cluster.token);
  await page.getByLabel('Search').fill('0%_<IMG');
  await page.getByText('private').waitFor({ state: 'detached' });
  await click('link', conversation.conversationId);
  await page
    .getByRole('status')
    .getByText(/ran out of memory: it reached the 512 MB.*Choose size 1cpu-1gb/)
    .waitFor();
  await page.getByRole('img', { name: /at most 512 MB, with a limit of 512 MB. Kills: [1-9]/ }).waitFor();
  await sees('memory.exhausted');
  for (const [tab, button] of [
    ['Files', 'Browse its files'],
    ['Screen', 'Open its browser'],
    ['Overview', 'Latest turns'],
  ]) {
    await click('link', tab);
    await sees(button);
  }
  expect((await cluster.computer(computerId)).state).toBe(ComputerState.STOPPED);

  await click('link', 'Change the size');
  await sees('1 ran out of memory at its size, 1cpu-512mb. The smallest size that fits is 1cpu-1gb');
  expect(await page.getByRole('radio').count()).toBe(8);
  await page.getByLabel('1cpu-512mb', { exact: true }).press('ArrowRight');
  await click('button', 'Save');
  await sees('Saved.');
  await until('the focus', () => page.evaluate(`document.activeElement.tagName === 'MAIN'`));

  await page.goBack();
  await click('button', 'Resize it now');
  await sees('· 1cpu-1gb ·');
  await click('link', 'Terminal');
  await click('button', 'Open a terminal');
  await sees('user@casulo');
  await page.keyboard.type('echo $((6 * 7)) *\n');
  await sees(`42 ${MARKUP}`);
  await click('link', 'Files');
  await click('button', 'Browse its files');
  await click('link', MARKUP);
  await sees('<script>alert(2)</script>');
  expect([await page.locator('main img, main script').count(), troubles]).toEqual([0, []]);
});

test('a kill in the terminal is on the overview and in the list, which filters by it', async () => {
  const computer = await newComputer({
    ...(await cluster.conversationOf({ size: '1cpu-512mb' })),
    conversationId: 'greedy',
  });
  await openTerminal(computer);
  await page.keyboard.type(`python3 -c "b'x' * (1 << 30)"\n`);
  await cluster.event('memory.exhausted', computer.computerId);
  await click('link', 'Overview');
  await page.getByRole('status').getByText('ran out of memory').waitFor();
  expect(await page.getByRole('status').allInnerTexts()).not.toContainEqual(expect.stringContaining('finished'));

  await click('link', 'Computers');
  await page.getByRole('row', { name: /greedy.*running.*out of memory/ }).waitFor();
  await sees('private');
  await page.getByLabel('Ran out of memory').check();
  await misses('private');
  await click('link', 'greedy');

  await casulo.turn(
    { agentId: (await cluster.computer(computer.computerId)).agentId, conversationId: 'greedy' },
    () => {},
  );
  await page.getByRole('status').getByText('The turn finished its work').waitFor();
});

test('the overview shows a full disk', async () => {
  const computer = await newComputer(await cluster.conversationOf({ size: '1cpu-512mb', diskBytes: 64 * MIB }));
  await computer.exec('cat /dev/zero >big');
  await open(`computers/${computer.computerId}`);
  await sees("Writes fail because the computer's 64 MB of disk is full.");
  await sees(/^(6\d) MB of \1 MB in use: it is full/);
});

test('the search ignores case in any script, finds a shared computer, and outlasts Back and a reload', async () => {
  await newComputer({ conversationId: 'AÇÃO' });
  await newComputer({ ...(await cluster.conversationOf({ sharedEnvironment: true })), conversationId: 'lodger' });
  await open('computers');
  await sees('private');
  await page.getByLabel('Search').fill('ÇÃO');
  await misses('private');
  await click('link', 'AÇÃO');
  await sees('Latest turns');
  await page.goBack();
  await page.reload();
  expect(await page.getByLabel('Search').inputValue()).toBe('ÇÃO');
  await sees(/AÇÃO/);
  await page.getByLabel('Search').fill('lodger');
  await misses('AÇÃO');
  await sees('Shared by all its conversations');
  await page.getByLabel('Search').fill('ação');
  await misses('Shared by all its conversations');
  await sees(/AÇÃO/);
});

test('the chart draws nothing while the computer is hibernated or stopped', async () => {
  const computer = await newComputer(await cluster.conversationOf({ size: '1cpu-1gb' }));
  const { computerId } = computer;
  const draws = (count) =>
    until(`${count} lines`, async () => (await page.locator('.chart svg .used').count()) === count);
  await open(`computers/${computerId}`);
  await draws(1);
  await api.computers.hibernateComputer({ computerId });
  await computer.exec('true');
  await draws(2);
  await api.computers.resizeComputer({ computerId, size: '1cpu-512mb' });
  await computer.exec('true');
  await draws(3);
});

test('a command in the terminal outlasts a reload, another view and another tab', async () => {
  const computer = await newComputer();
  await openTerminal(computer);
  // The question to the terminal is answered once, and would be typed again by each replay.
  await page.keyboard.type(
    String.raw`printf '\e[6n'; read -sdR; echo asked $((1 + 1)); read line; echo "got <$line>"` + '\n',
  );
  await sees('asked 2');
  await page.reload();
  await sees('asked 2');
  await click('link', 'Overview');
  await click('link', 'Terminal');
  await sees('asked 2');

  const other = await page.context().newPage();
  await openTerminal(computer, { on: other });
  await sees('Shift+Tab leaves', other);
  await other.keyboard.type('this\n');
  await sees('got <this>');
  await other.close();

  await click('button', 'End this shell');
  await confirm('End it');
  await sees('Open another');
  expect((await computer.processes()).map(({ exit }) => exit !== undefined)).toEqual([true]);
});

test('keys do not wait for answers, and a terminal returns from a dropped connection with all its output', async () => {
  const [computer, link] = [await newComputer(), await faultyLink(cluster.httpAddress)];
  onTestFinished(link.close);
  await openTerminal(computer, { at: link.url });
  link.holdAnswers();
  await page.keyboard.type('touch typed\n');
  await until('the keys to arrive', () => exists(computer, 'typed'));
  link.passAnswers();

  await page.keyboard.type(
    'echo before $((1 + 1)); until [ -e go ]; do sleep .1; done; echo during $((1 + 2)); rm go\n',
  );
  await sees('before 2');
  link.cut();
  await sees('Keys are not sent');
  await computer.writeFile('go', '');
  await until('the command to end', async () => !(await exists(computer, 'go')));
  link.mend();
  await sees('Shift+Tab leaves');
  await page.keyboard.type('echo after $((2 + 2))\n');
  await sees('after 4');
  const screen = await page.locator('.xterm-rows').innerText();
  expect(screen.match(/(before|during|after)\s\d/g)).toHaveLength(3);
});

test('seven terminals, one of which floods, leave the console working', async () => {
  const [computer, tabs] = [await newComputer(), []];
  onTestFinished(() => Promise.all(tabs.map((tab) => tab.close())));
  for (let count = 0; count < 6; count++) {
    tabs.push(await page.context().newPage());
    await openTerminal(computer, { on: tabs.at(-1) });
  }
  await openTerminal(computer);
  await click('button', 'New terminal');
  await page.getByRole('link', { name: 'Shell 2', current: 'page' }).waitFor();
  await page.keyboard.type('seq 150000; echo done $((6 * 7))\n');
  await sees('done 42');
  await click('link', 'Agents', tabs[0]);
  await sees('builder', tabs[0]);
});

test('files are uploaded, downloaded and deleted, and their paths are in the address', async () => {
  const computer = await newComputer();
  const [name, folder, buffer] = ['報告 #1?%.bin', 'a?b #c', randomBytes(5 * MIB + 1)];
  await computer.writeFile(`${folder}/empty`, 'old');
  await open(`computers/${computer.computerId}/files`);
  await click('button', 'Browse its files');
  await page.getByText(`${folder}/`).click();
  await sees('empty');
  await page.reload();
  await sees('empty');

  await upload(name, buffer);
  const downloading = page.waitForEvent('download');
  await click('button', `Download ${name}`);
  const download = await downloading;
  expect(buffer.equals(await computer.readFile(`${folder}/${name}`))).toBe(true);
  expect(buffer.equals(readFileSync(await download.path()))).toBe(true);
  expect(download.suggestedFilename()).toBe(name.replace('?', '_'));
  expect((await visit(download.url())).status).toBe(404);

  await upload('empty', Buffer.alloc(0));
  await page.getByRole('dialog').waitFor();
  expect((await computer.stat(`${folder}/empty`)).sizeBytes).toBe(3);
  await confirm('Replace');
  await page.getByRole('row', { name: /^empty 0 B/ }).waitFor();

  await computer.exec(String.raw`echo latin >$'caf\xe9'`, { cwd: folder });
  await click('button', 'Refresh');
  await click('link', String.raw`caf\xe9`);
  await sees('latin');
  await page.goBack();

  await page.goBack();
  await click('button', `Delete ${folder}`);
  await confirm('Cancel');
  expect(await exists(computer, folder)).toBeTruthy();
  await click('button', `Delete ${folder}`);
  await confirm('Delete');
  await sees('The folder is empty');
  expect(await exists(computer, folder)).toBe(false);
});

test('an upload that is cut off changes nothing, and says so', async () => {
  const [computer, link] = [await newComputer(), await faultyLink(cluster.httpAddress)];
  onTestFinished(link.close);
  await computer.writeFile('kept', 'old');
  await open(`computers/${computer.computerId}/files/workspace`, { at: link.url });
  await upload('kept', Buffer.alloc(4 * MIB));
  await page.getByRole('dialog').waitFor();
  link.holdAnswers();
  await confirm('Replace');
  await until('the upload to begin', async () => (await computer.list('.')).length > 1);
  link.cut();
  await sees('The upload of kept failed');
  await until('the upload to end', async () => (await computer.list('.')).length === 1);
  expect(Buffer.from(await computer.readFile('kept')).toString()).toBe('old');
});

test('every file of a large folder can be reached', async () => {
  const computer = await newComputer();
  await computer.exec('touch f{0001..1100}');
  await open(`computers/${computer.computerId}/files`);
  await click('button', 'Browse its files');
  const seen = [];
  for (const first of ['f0001', 'f0251', 'f0501', 'f0751', 'f1001']) {
    if (seen.length > 0) await page.locator('.pager').getByText('Next').click();
    await sees(first);
    seen.push(...(await page.locator('td.name').allTextContents()));
  }
  expect(seen).toEqual((await computer.list('.')).map(({ name }) => name));
  await page.getByLabel('Find by name').fill('F0007');
  await sees(/f0007/);
  expect(await page.locator('td.name').count()).toBe(1);
});

test('a computer is discarded, once that is confirmed', async () => {
  const { computerId } = await newComputer();
  await cluster.casulo.computer(computerId).exec('tail /dev/zero');
  await open(`computers/${computerId}`);
  await page.getByRole('status').filter({ hasText: 'ran out of memory' }).waitFor();
  await click('button', 'Discard computer');
  await page.getByRole('dialog').waitFor();
  await page.keyboard.press('Enter');
  await page.getByRole('dialog').waitFor({ state: 'hidden' });
  expect((await cluster.computer(computerId)).state).toBe(ComputerState.RUNNING);
  await click('button', 'Discard computer');
  await confirm('Discard');
  await page.getByRole('heading', { name: /discarded/ }).waitFor();
  const { state, explanation } = await cluster.computer(computerId);
  expect(state).toBe(ComputerState.DISCARDED);
  await page.getByRole('status').filter({ hasText: explanation.message }).waitFor();
});

test('Save does not bring a deleted agent back', async () => {
  const [{ agentId }, link] = [
    await cluster.conversationOf({ network: ['none'] }),
    await faultyLink(cluster.httpAddress),
  ];
  onTestFinished(link.close);
  await open(`agents/${agentId}`, { at: link.url });
  await page.getByLabel('1cpu-512mb', { exact: true }).check();
  // So that the page cannot learn of the deletion first.
  link.holdAnswers();
  await api.agents.deleteAgent({ agentId });
  await click('button', 'Save');
  link.passAnswers();
  await sees(/There is no agent|Saved/);
  expect((await refusal(api.agents.getAgent({ agentId }))).reason).toBe('AGENT_NOT_FOUND');
});

test("an agent's secrets are listed, set and removed by name", async () => {
  const conversation = await cluster.conversationOf({ secretEnv: { KEPT: 'one', GONE: 'two' } });
  await open(`agents/${conversation.agentId}`);
  await click('button', 'Remove GONE');
  await confirm('Remove');
  await misses('GONE');
  await page.getByLabel('Name', { exact: true }).fill('ADDED');
  await page.getByLabel('Value').fill('*hush');
  await click('button', 'Set secret');
  await page.getByRole('button', { name: 'Remove ADDED' }).waitFor();
  expect(await page.getByLabel('Value').inputValue()).toBe('');
  const { stdout } = await casulo.turn(conversation, (turn) => turn.exec('echo "$KEPT,$GONE,$ADDED"'));
  expect(stdout).toBe('one,,*hush\n');
});

test('a coordinator that hangs or stops is said to, and the console recovers', async () => {
  await open('nodes');
  await sees('Room for 288 more busy');
  freeze(cluster.coordinator.child);
  await sees('The coordinator is not answering').finally(() => cluster.coordinator.child.kill('SIGCONT'));
  await page.getByRole('alert').waitFor({ state: 'detached' });

  await cluster.coordinator.stop();
  await sees('The coordinator is not answering');
  await cluster.startCoordinator();
  await page.getByRole('alert').waitFor({ state: 'detached' });
});

test('a caller sees no nodes, and a revoked token is signed out of its terminal', async () => {
  const { secret, token } = await api.tokens.createToken({ name: 'backend' });
  const { computerId } = await newComputer();
  await open('nodes');
  await click('button', 'Sign out');
  await page.getByLabel('API token').fill(secret);
  expect(await page.getByRole('alert').count()).toBe(0);
  await click('button', 'Sign in');
  await sees("This page needs an admin's token");
  await page.goto(`${address}/console/#/computers/${computerId}/terminal`);
  await click('button', 'Open a terminal');
  await sees('user@casulo');
  await api.tokens.revokeToken({ tokenId: token.id });
  await sees('was revoked');
  expect([await page.getByRole('navigation').count(), troubles]).toEqual([0, []]);
});

test('Python runs and shows only text and pictures, its kernel is among the processes, and a file gets a link', async () => {
  const computer = await newComputer();
  await computer.writeFile('chart.png', readFileSync('docs/viewer.png'));
  await open(`computers/${computer.computerId}/python`);
  await page.getByRole('textbox').fill(`from IPython.display import *
print('${MARKUP}')
display(HTML('${MARKUP}'), Image('chart.png'))
__import__('time').sleep(600)`);
  await click('button', 'Run');
  await page.getByAltText('A chart').waitFor();
  expect(await page.getByLabel('Output').textContent()).toContain(MARKUP);
  expect(await page.locator('main img').count()).toBe(1);
  await click('button', 'Interrupt');
  await sees('The code was interrupted.');

  await click('link', 'Processes');
  await click('button', 'List its processes');
  await sees('Python kernel');

  await open(`computers/${computer.computerId}/files/workspace`);
  await click('button', 'Copy link to chart.png');
  const linked = await fetch(await page.getByRole('dialog').getByRole('textbox').inputValue());
  expect(Buffer.from(await linked.arrayBuffer()).equals(readFileSync('docs/viewer.png'))).toBe(true);
});

test('a node that is cordoned or lost has no room, and its computers say that it is lost', async () => {
  const [node] = cluster.nodes;
  const { computerId } = await newComputer();
  const listed = async () => (await cluster.cli(['node', 'ls'])).stdout;
  await cluster.coordinator.stop();
  Object.assign(cluster.settings, { nodeTimeout: '6s', takeoverAfter: '2s' });
  await cluster.startCoordinator();
  await open('nodes');
  await sees('Room for 288 more busy');
  expect(await listed()).toContain('0 of 288');

  await api.fleet.cordonNode({ nodeId: node.id });
  await sees('cordoned');
  expect.soft(await page.getByRole('table').innerText()).not.toContain('288');
  expect.soft(await listed()).not.toContain('of 288');
  await api.fleet.uncordonNode({ nodeId: node.id });

  await node.stop();
  await page.getByText('lost', { exact: true }).waitFor();
  expect.soft(await page.getByRole('table').innerText()).not.toMatch(/of 288|for 288|used|running/);
  expect.soft(await listed()).not.toMatch(/of 288|free|running/);
  await open(`computers/${computerId}`);
  await page.getByRole('status').getByText('Its node is lost').waitFor();
});

test('of a long history, only the latest events are read', async () => {
  const [nats, link] = [await connectNats({ servers: cluster.natsUrl }), new NatsLink({ url: cluster.natsUrl })];
  const publish = (id, sequence) =>
    nats
      .jetstream({ timeout: 60_000 })
      .publish(`casulo.events.turn.began.${id}`, envelope('test', 'turn.began', { id }, 0, { sequence }).body);
  const sequences = Array.from({ length: 3000 }, (_, at) => at + 1);
  await Promise.all(sequences.map((sequence) => publish('long', sequence)));
  await Promise.all(sequences.map((sequence) => publish('other', sequence)));
  const read = (after) => new Archive(link).read({ id: 'long' }, after, new AbortController().signal);
  const events = await read(0);
  expect(events.map(({ data }) => data.sequence)).toEqual(sequences.slice(-200));
  expect(await read(events.at(-2).position)).toEqual(events.slice(-1));
  await Promise.all([nats.close(), link.close()]);
  await expect(read(0)).rejects.toMatchObject({ reason: 'UNAVAILABLE' });
});
