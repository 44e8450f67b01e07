import { ComputerState } from 'casulo';
import { afterAll, expect, test } from 'vitest';
import { Archive } from '../coordinator/events/archive.js';
import { envelope } from '../coordinator/events/envelope.js';
import { connectNats } from '../shared/nats.js';
import { useCluster } from './harness/use-cluster.js';
import { until } from './harness/wait.js';
import { launchChromium, visit } from './harness/web.js';

const MARKUP = '<img src=x onerror=alert(1)>';
let cluster, casulo, api, browser, page, address;
const troubles = [];
useCluster({}, async (started) => {
  ({ casulo, api } = cluster = started);
  address = `http://${cluster.httpAddress}`;
  browser = await launchChromium();
  page = await browser.newPage();
  page.on('dialog', () => troubles.push('a dialog')).on('pageerror', (error) => troubles.push(error.message));
});
afterAll(() => browser?.close());

const click = (role, name) => page.getByRole(role, { name, exact: true }).click();
const sees = (text) => page.getByText(text).first().waitFor();

test('without the token nothing shows', async () => {
  await casulo.turn('private', () => {});
  await page.goto(address);
  await page.getByLabel('API token').fill('wrong');
  await page.keyboard.press('Enter');
  await sees('The token is wrong');
  expect(await page.content()).not.toContain('private');
  for (const call of ['casulo.v1.ComputerService/ListComputers', 'casulo.console.v1.ConsoleService/ListEvents']) {
    expect((await visit(`${address}/console/api/${call}`, { method: 'POST' })).text).toContain('UNAUTHENTICATED');
  }
});

test('from the list to a computer that died of memory, to a larger size, to a terminal', async () => {
  await api.agents.putAgent({ agent: { id: 'builder', size: '1cpu-512mb' } });
  const conversation = { agentId: 'builder', conversationId: `100%_${MARKUP}` };
  const turn = await casulo.beginTurn(conversation);
  const { computerId } = turn;
  await turn.writeFile(MARKUP, `<script>alert(2)</script>`);
  await turn.exec(`echo 1000 | sudo tee /proc/$(pgrep -x casulo-guest)/oom_score_adj; echo 0 >/proc/self/oom_score_adj
    for _ in {1..12}; do python3 -c "import time; held = b'x' * (60 << 20); time.sleep(600)" & sleep 0.1; done; wait`);
  await cluster.event('computer.stopped', computerId);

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
  await sees('1 ran out of memory at 1cpu-512mb. The smallest size that fits is 1cpu-1gb');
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
  await until('its shell to end', async () =>
    (await casulo.computer(computerId).processes()).every(({ exit }) => exit),
  );
  await click('button', 'Browse its files');
  await click('button', MARKUP);
  await sees('<script>alert(2)</script>');
  expect([await page.locator('main img, main script').count(), troubles]).toEqual([0, []]);
});

test('nodes show their headroom to an admin, and an outage is said and recovered from', async () => {
  await click('link', 'Nodes');
  await sees('Room for 288 more busy');
  await cluster.coordinator.stop();
  await sees('The coordinator is not answering');
  await cluster.startCoordinator();
  await page.getByRole('alert').waitFor({ state: 'detached' });

  const { secret, token } = await api.tokens.createToken({ name: 'backend' });
  const { computerId } = await casulo.beginTurn('private');
  await page.goto(`${address}/console/#/computers/${computerId}/terminal`);
  await click('button', 'Open a terminal');
  await sees('user@casulo');
  await click('button', 'Sign out');
  await until('its shell to end', async () =>
    (await casulo.computer(computerId).processes()).every(({ exit }) => exit),
  );
  expect(await page.getByRole('alert').count()).toBe(0);
  await page.getByLabel('API token').fill(secret);
  await click('button', 'Sign in');
  await click('link', 'Nodes');
  await sees('this needs admin');
  await api.tokens.revokeToken({ tokenId: token.id });
  await sees('was revoked');
  expect(await page.getByRole('navigation').count()).toBe(0);
});

test('of a long history, only the latest events are read', async () => {
  const [nats, archive] = [await connectNats({ servers: cluster.natsUrl }), new Archive({ url: cluster.natsUrl })];
  const publish = (id, sequence) =>
    nats
      .jetstream()
      .publish(`casulo.events.turn.began.${id}`, envelope('test', 'turn.began', id, 0, { sequence }).body);
  const sequences = Array.from({ length: 3000 }, (_, at) => at + 1);
  await Promise.all(sequences.map((sequence) => publish('long', sequence)));
  await Promise.all(sequences.map((sequence) => publish('other', sequence)));
  const read = (after) => archive.read('long', after, new AbortController().signal);
  const events = await read(0);
  expect(events.map(({ data }) => data.sequence)).toEqual(sequences.slice(-200));
  expect(await read(events.at(-2).position)).toEqual(events.slice(-1));
  await Promise.all([nats.close(), archive.close()]);
  await expect(read(0)).rejects.toMatchObject({ reason: 'UNAVAILABLE' });
});
