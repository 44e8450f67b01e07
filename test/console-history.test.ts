import { ComputerState } from 'casulo';
import { afterAll, afterEach, expect, onTestFinished, test } from 'vitest';
import { faultyLink } from './harness/faulty-link.js';
import { useCluster } from './harness/use-cluster.js';
import { refusal, until } from './harness/wait.js';
import { launchChromium } from './harness/web.js';

const MARKUP = '<img src=x onerror=alert(1)>';
let cluster, casulo, api, browser, page;
const troubles = [];
useCluster({}, async (started) => {
  ({ casulo, api } = cluster = started);
  browser = await launchChromium();
  const context = await browser.newContext();
  context.setDefaultTimeout(60_000);
  context.on('dialog', () => troubles.push('a dialog')).on('weberror', (web) => troubles.push(web.error().message));
  page = await context.newPage();
});
afterEach(async () =>
  expect([await page.locator('main img, main script').count(), troubles.splice(0)]).toEqual([0, []]),
);
afterAll(() => browser?.close());

const button = (name, on = page) => on.getByRole('button', { name, exact: true });
const sees = (text, on = page) => on.getByText(text).first().waitFor();
const dialog = () => page.getByRole('dialog');
const entries = () => page.locator('.history > li');
const entryOf = (turnId) => page.locator('.history > .card').filter({ has: page.getByText(turnId, { exact: true }) });
const read = (computerId, path) => casulo.computer(computerId).readFile(path, 'utf8');

async function confirm(verb) {
  await button(verb, dialog()).click();
  await dialog().waitFor({ state: 'detached' });
}

/** Loads the console anew, signed in, at this place. */
async function open(place, at = `http://${cluster.httpAddress}`) {
  await page.goto('about:blank');
  await page.goto(`${at}/console/#token=${cluster.token}`);
  await page.goto(`${at}/console/#/${place}`);
}

/** One ended turn. */
function run(conversation, command) {
  return casulo.turn(conversation, async (turn) => {
    if (command) expect(await turn.exec(command)).toMatchObject({ exitCode: 0, stderr: '' });
    return { id: turn.id, computerId: turn.computerId };
  });
}

/** Opens a changed file. Gives its diff as "old number|new number|sign|text" for each line, and then any notes. */
async function diffOf(name) {
  const file = button(`/workspace/${name}`);
  const item = page.locator('.changes > li').filter({ has: file });
  await file.press('Enter');
  await item.locator('.diff, p').first().waitFor();
  const shown = await item
    .locator('tr, p')
    .evaluateAll((parts) =>
      parts.map((part) => (part.cells ? [...part.cells].map((cell) => cell.textContent).join('|') : part.textContent)),
    );
  await file.press('Enter');
  return shown;
}

const fitsNarrowWindow = async () => {
  const size = page.viewportSize();
  await page.setViewportSize({ width: 360, height: 700 });
  const width = await page.evaluate('document.documentElement.scrollWidth');
  await page.setViewportSize(size);
  return width <= 360;
};

test("each kind of change shows as lines or in words, as text, and the computer isn't woken", async () => {
  const conversation = cluster.conversation();
  await run(
    conversation,
    String.raw`seq 20 >lines; echo bye >gone; echo same >mode; printf 'a\nb\n' | tee endings >mixed; echo end >unended
    printf 'a\r\nb\r\n' >dos; printf 'a\0' >binary; seq 300000 >shrunk; mkdir replaced; ln -s lines link
    printf 'caf\xe9\n' >latin`,
  );
  const { id, computerId } = await run(
    conversation,
    String.raw`sed -i 's/^2$/two/; /^19$/d' lines; rm gone; chmod +x mode; printf 'a\r\nb\r\n' >endings
    printf 'a\r\nb\n' >mixed; printf end >unended; printf 'a\r\nc\r\n' >dos; printf 'ab\0' >binary; echo >shrunk
    rmdir replaced; echo file >replaced; ln -sf mode link; printf 'caf\xe8\n' >latin; mkdir folder; touch empty
    seq 300000 >huge; seq 2500 >long; printf '%03000d\n' 0 >wide
    echo '<script>alert(2)</script>' >'${MARKUP}'; printf '\e[2J\xe2\x80\xae\n' >$'a\nb\xff\xe2\x80\xae'`,
  );
  await api.computers.hibernateComputer({ computerId });
  await open(`computers/${computerId}/history`);
  await button('Changes', entryOf(id)).click();
  await page.reload();

  const expected = {
    lines: [
      ...['1|1| |1', '2||-|2', '|2|+|two', '3|3| |3', '4|4| |4', '5|5| |5'],
      ...['16|16| |16', '17|17| |17', '18|18| |18', '19||-|19', '20|19| |20'],
    ],
    gone: ['1||-|bye'],
    mode: [expect.stringContaining('Its contents are the same. Its mode')],
    endings: ['Only its line endings changed, from LF to CRLF.'],
    mixed: ['1||-|a', '|1|+|aCRLF', '2|2| |b'],
    dos: ['1|1| |a', '2||-|b', '|2|+|c'],
    unended: ['1||-|end', '|1|+|endno newline at the end'],
    binary: [expect.stringMatching(/binary file.*had 2 bytes, and has 3/)],
    huge: ['Files of more than 1 MB are not compared.'],
    shrunk: [expect.stringContaining('It was larger before')],
    replaced: ['|1|+|file', expect.stringContaining('It replaced a folder')],
    latin: [String.raw`1||-|caf\xe9`, String.raw`|1|+|caf\xe8`],
    empty: ['The file is empty.'],
    wide: [`|1|+|${'0'.repeat(2000)}and 1,000 more characters`],
    [MARKUP]: ['|1|+|<script>alert(2)</script>'],
    'a\\x0ab\\xff\\u202e': ['|1|+|\\x1b[2J\\u202e'],
  };
  for (const [name, shown] of Object.entries(expected)) expect.soft(await diffOf(name), name).toEqual(shown);
  expect((await diffOf('long')).slice(1999)).toEqual(['|2000|+|2000', 'The diff goes on for 500 more lines.']);
  expect(await page.locator('.change').allTextContents()).toEqual(
    expect.arrayContaining([
      'created/workspace/folderfolder',
      'removed/workspace/gone4 B',
      expect.stringMatching(/^modified\/workspace\/linkIts target.*link$/),
    ]),
  );
  for (const name of ['wide', MARKUP]) await button(`/workspace/${name}`).click();
  await sees('1,000 more characters');
  await sees('<script>');
  expect(await fitsNarrowWindow()).toBe(true);
  expect((await cluster.computer(computerId)).state).toBe(ComputerState.HIBERNATED);
});

test('a turn appears as it ends, is undone, is taken back, and is forked', async () => {
  const conversation = cluster.conversation();
  const first = await run(conversation, 'echo one >file');
  const { computerId } = first;
  await open(`computers/${computerId}/history`);
  const second = await casulo.turn(conversation, async (turn) => {
    await turn.writeFile('file', 'two\n');
    await sees('A turn is busy');
    await sees('Its changes show once it has ended', entryOf(turn.id));
    expect(await button(`Undo turn ${first.id}`).isDisabled()).toBe(true);
    expect(await button(`Fork turn ${turn.id}`).isDisabled()).toBe(true);
    return { id: turn.id };
  });
  await button('Changes', entryOf(second.id)).waitFor();
  const third = await run(conversation);
  await sees('It wrote nothing', entryOf(third.id));

  await button(`Undo turn ${second.id}`).click();
  await sees(/Every later turn is undone too.*processes stop/, dialog());
  await sees(second.id, dialog());
  await page.keyboard.press('Enter');
  await dialog().waitFor({ state: 'detached' });
  expect((await api.checkpoints.listHistory({ computerId })).restores).toEqual([]);
  await button(`Undo turn ${second.id}`).click();
  await confirm('Undo');
  await sees('Undid the turn of', entries().first());
  expect(await page.locator('.undone small').allTextContents()).toEqual([third.id, second.id]);
  expect(await read(computerId, 'file')).toBe('one\n');

  await button('Take back this undo').click();
  await confirm('Take back');
  await sees('Took back the undo of', entries().first());
  expect(await page.locator('.undone').count()).toBe(0);
  expect(await read(computerId, 'file')).toBe('two\n');

  await button(`Fork turn ${first.id}`).click();
  await page.getByLabel("The new conversation's id").fill(conversation.conversationId);
  await page.keyboard.press('Enter');
  await dialog().getByRole('alert').waitFor();
  await page.getByLabel("The new conversation's id").fill(`fork ${MARKUP}`);
  await page.keyboard.press('Enter');
  await page.getByRole('heading', { name: `fork ${MARKUP}` }).waitFor();
  await sees('has had no turns yet');
  expect(await casulo.turn(`fork ${MARKUP}`, (turn) => turn.readFile('file', 'utf8'))).toBe('one\n');
});

test('an undo that is tried again after its answer was lost happens once', async () => {
  const [{ id, computerId }, link] = [
    await run(cluster.conversation(), 'touch file'),
    await faultyLink(cluster.httpAddress),
  ];
  onTestFinished(link.close);
  const restores = async () => (await api.checkpoints.listHistory({ computerId })).restores.length;
  await open(`computers/${computerId}/history`, link.url);
  await button(`Undo turn ${id}`).click();
  link.holdAnswers();
  await button('Undo', dialog()).click();
  await until('the undo', restores);
  link.cut();
  await sees('The connection to the coordinator was lost', dialog());
  link.mend();
  await page.locator('.banner').waitFor({ state: 'detached' });
  await confirm('Undo');
  expect(await restores()).toBe(1);
});

test('every turn, undo and change can be reached, each on one page', async () => {
  const conversation = cluster.conversation();
  const oldest = await run(conversation, 'touch f{01..60} /var/tmp/outside');
  const older = await run(conversation, 'touch one');
  await casulo.undo(older.id);
  const last = await run(conversation, 'touch two');
  await casulo.undo(last.id);
  const newer = [];
  while (newer.length < 20) newer.unshift((await run(conversation)).id);
  const shown = () => page.locator('.history .head small').allTextContents();

  await open(`computers/${oldest.computerId}/history`);
  await entryOf(newer[0]).waitFor();
  expect(await shown()).toEqual([...newer, last.id]);
  await button('Next').click();
  await entryOf(oldest.id).waitFor();
  expect(await shown()).toEqual([last.id, older.id, older.id, oldest.id]);
  expect(await page.locator('.undone small').allTextContents()).toEqual([last.id, older.id]);

  await button('Changes', entryOf(oldest.id)).click();
  await sees('/var/tmp/outside');
  await page.getByLabel('Only in the workspace').check();
  await sees('/workspace/f50');
  const paths = await page.locator('.change .path').allTextContents();
  await button('Next', entryOf(oldest.id)).click();
  await sees('/workspace/f60');
  paths.push(...(await page.locator('.change .path').allTextContents()));
  expect(paths).toEqual(Array.from({ length: 60 }, (_, at) => `/workspace/f${String(at + 1).padStart(2, '0')}`));
});

test('a dropped history, a discarded computer and a shared environment say why nothing can be undone', async () => {
  const conversation = cluster.conversation();
  const { id, computerId } = await run(conversation, 'touch file');
  await open(`computers/${computerId}/history`);
  await button('Changes').waitFor();
  await button('Drop history').click();
  await confirm('Drop history');
  const { before } = (await api.checkpoints.listHistory({ computerId })).turns[0];
  await sees(/deleted at [^Z]+, when the computer's history was dropped/, entryOf(id));
  await entryOf(id).locator(`p time[datetime="${before.goneTime.toISOString()}"]`).waitFor();
  expect(await entryOf(id).getByRole('button', { disabled: false }).count()).toBe(0);

  const later = await run(conversation, 'touch other');
  await button('Changes', entryOf(later.id)).waitFor();
  await api.computers.discardComputer({ computerId });
  await sees('Only its named checkpoints are kept');
  await sees('discarded', entryOf(later.id));
  expect(await entries().getByRole('button', { disabled: false }).count()).toBe(0);

  const shared = await run({ ...(await cluster.conversationOf({ sharedEnvironment: true })), conversationId: MARKUP });
  await open(`computers/${shared.computerId}/history`);
  await sees('This is a shared environment');
  await sees(`${shared.id} in ${MARKUP}`);
  expect(await entries().getByRole('button').count()).toBe(0);
});

test('a named checkpoint is taken, restored, started from, counted and deleted', async () => {
  const [conversation, name] = [cluster.conversation(), `good ${MARKUP}`];
  const { computerId } = await run(conversation, 'echo good >file');
  await open(`computers/${computerId}/history`);
  await button('Take a checkpoint').click();
  await page.getByLabel('Name', { exact: true }).fill(name);
  await confirm('Take it');
  await sees(`Checkpoint ${name}`, entries().first());
  const spoiler = await run(conversation, 'echo bad >file');

  await page.getByRole('link', { name: 'Nodes' }).click();
  await sees('1 named checkpoint');
  await page.getByRole('link', { name: 'Checkpoints' }).click();
  await button(`Restore ${name}`).waitFor();
  expect(await fitsNarrowWindow()).toBe(true);
  await button(`Restore ${name}`).click();
  await confirm('Restore');
  await sees(`Restored the checkpoint ${name}`, entries().first());
  expect(await page.locator('.undone small').allTextContents()).toEqual([spoiler.id]);
  expect(await read(computerId, 'file')).toBe('good\n');

  await page.goBack();
  await button(`Start from ${name}`).click();
  await page.getByLabel("The new conversation's id").fill('started');
  await confirm('Start');
  await page.getByRole('heading', { name: 'started' }).waitFor();
  expect(await casulo.turn('started', (turn) => turn.readFile('file', 'utf8'))).toBe('good\n');

  const { agentId } = await cluster.conversationOf({});
  await open(`agents/${agentId}`);
  await page.getByLabel('New conversations start from').selectOption('A named checkpoint');
  await page.getByLabel('Checkpoint', { exact: true }).fill(name);
  await button('Save environment').click();
  await sees('New conversations start from it.');
  await open('checkpoints');
  await button(`Delete ${name}`).click();
  await button('Delete', dialog()).click();
  await sees(agentId, dialog().getByRole('alert'));
  await api.agents.deleteAgent({ agentId });
  await confirm('Delete');
  await sees('There are none');
  expect(await casulo.listCheckpoints()).toEqual([]);
});

test("an agent's checkpoints and setup are saved, and its build shows as it runs, fails and is run again", async () => {
  const { agentId } = await cluster.conversationOf({});
  const agent = async () => (await api.agents.getAgent({ agentId })).agent;
  await open(`agents/${agentId}`);
  for (const [typed, count] of [
    ['0', 0],
    ['', undefined],
  ]) {
    await page.getByLabel('Turns that keep their checkpoints').fill(typed);
    await button('Save').click();
    await sees('Saved. Each computer');
    await button('Save').and(page.locator(':disabled')).waitFor();
    expect((await agent()).checkpoints).toBe(count);
  }

  const save = async (script) => {
    await page.getByLabel('Setup script').last().fill(script);
    await button('Save environment').click();
  };
  await page.getByLabel('New conversations start from').selectOption('A setup script');
  await save(String.raw`printf '10%%\r\e[32m%s\e[0m\n' '${MARKUP}'; sleep 600`);
  await sees(MARKUP, page.getByRole('log'));
  expect(await page.getByRole('log').textContent()).toBe(`${MARKUP}\n`);
  await sees('New conversations wait for it');
  expect(await button('Rebuild').isDisabled()).toBe(true);

  await save('echo broke $((6 * 7)); false');
  await sees('broke 42', page.getByRole('alert'));
  await sees('New conversations are refused');
  await page.getByRole('link', { name: 'Agents' }).click();
  await sees('failed', page.getByRole('row').filter({ hasText: agentId }));
  await page.goBack();
  await sees('One computer, shared by all its conversations');
  await sees('broke 42', page.getByRole('alert'));
  expect(await fitsNarrowWindow()).toBe(true);
  await api.agents.putAgent({ agent: { id: agentId, setup: 'echo built $((6 * 7))' } });
  await sees('built 42', page.getByRole('log'));
  await sees('New conversations start from it.');
  const buildId = async () => (await api.environments.getEnvironment({ agentId })).environment.buildId;
  const built = await buildId();
  await button('Rebuild').click();
  await confirm('Rebuild');
  expect(await buildId()).not.toBe(built);

  await page.getByLabel('New conversations start from').selectOption('The plain image');
  await button('Save environment').click();
  await button('Rebuild').waitFor({ state: 'detached' });
  expect((await refusal(buildId())).reason).toBe('NO_ENVIRONMENT');
});
