import { readFileSync } from 'node:fs';
import { Cause, TurnState } from 'casulo';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { Program } from './harness/programs.js';
import { useCluster } from './harness/use-cluster.js';
import { refusal, until } from './harness/wait.js';
import { launchChromium, visit } from './harness/web.js';

const SIGNAL_TIMEOUT_SECONDS = 10;

let cluster, person, chatUrl;
const programs = [];
useCluster({ signalTimeout: `${SIGNAL_TIMEOUT_SECONDS}s` }, (started) => (cluster = started));
beforeAll(async () => {
  const chat = shell(`exec ${example('A chat backend')}`, { PORT: '0' });
  [person] = await Promise.all([launchChromium(), chat.says('\n')]);
  [chatUrl] = /http:\S+/.exec(chat.stdout);
});
afterAll(() => Promise.all([person?.close(), ...programs.map((program) => program.stop())]));

/** The first block of shell under a heading. */
const linesIn = (path, heading) => /```sh\n(.*?)```/s.exec(readFileSync(path, 'utf8').split(`## ${heading}\n`)[1])[1];
const example = (heading) => linesIn('examples/README.md', heading);

function shell(lines, env) {
  const common = { CASULO_DATA_DIR: cluster.dataDir, PATH: `${process.env.PATH}:${process.cwd()}/node_modules/.bin` };
  const program = new Program('bash', ['-euo', 'pipefail', '-c', lines], { env: { ...common, ...env } });
  programs.push(program);
  return program;
}
const connected = (lines) => shell(example('Connecting') + lines);
const subscribe = () => connected(`exec ${example('A NATS subscriber')}`).says('Listening');

async function lastTurn(agentId, conversationId) {
  return (await cluster.api.turns.listTurns({ agentId, conversationId, pageSize: 1 })).turns[0];
}

async function openChat(url = chatUrl) {
  const page = await person.newPage();
  page.setDefaultTimeout(120_000);
  await page.goto(url);
  const chat = {
    page,
    conversationId: new URL(page.url()).hash.slice(1),
    box: page.getByLabel('Message'),
    idle: () => page.waitForSelector('form button:enabled'),
    all: (kind) => page.locator(`.${kind}`).allTextContents(),
    last: (kind) => page.locator(`.${kind}`).last().textContent(),
    turn: () => lastTurn('chat-example', chat.conversationId),
    click: (name, at = -1) => page.getByRole('button', { name }).nth(at).click(),
    async press(name, at) {
      const posted = page.waitForRequest('**/chat');
      await chat.click(name, at);
      const post = (await posted).postDataJSON();
      await chat.idle();
      return post;
    },
    async say(text) {
      await chat.box.fill(text);
      await chat.press('Send');
    },
    async edit(at, text) {
      await chat.click('Edit', at);
      await chat.say(text);
    },
    /** The page must come back as it was. */
    async reload() {
      const before = await page.locator('main').innerHTML();
      await page.reload();
      await chat.idle();
      expect(await page.locator('main').innerHTML()).toBe(before);
    },
  };
  await chat.idle();
  return chat;
}

const post = (body, origin = chatUrl) => visit(`${chatUrl}/chat`, { method: 'POST', headers: { origin }, body });

describe.concurrent('the examples', () => {
  test('the Python client runs a turn, signals through a long one, and passes on codes and refusals', async () => {
    expect(await connected(example('A Python client')).finish()).toMatchObject({ code: 0, stdout: 'Linux\n' });

    const client = '/usr/bin/python3 examples/python/client.py hello';
    const failing = connected(`${client} 'echo olá; echo no >&2; exit 3'`);
    // No command is open, which would count as a signal.
    const thinking = connected(`cd examples/python; /usr/bin/python3 -B -c 'from client import *; import time
auth = [("authorization", "Bearer " + os.environ["CASULO_TOKEN"])]
with open_turn(grpc.insecure_channel(os.environ["CASULO_ADDRESS"]), auth, "thinking"):
    time.sleep(${SIGNAL_TIMEOUT_SECONDS + 3})'`);
    const stubs = connected(
      `cd examples/python; /usr/bin/python3 -B -c 'from casulo.v1.network_pb2_grpc import NetworkServiceStub'`,
    );
    const refused = await connected(`CASULO_TOKEN=wrong ${client} true`).finish();
    expect(refused).toMatchObject({ code: 125, stderr: expect.stringMatching(/^UNAUTHENTICATED: /) });
    expect(await failing.finish()).toMatchObject({ code: 3, stdout: 'olá\n', stderr: 'no\n' });
    expect(await stubs.finish()).toMatchObject({ code: 0, stderr: '' });
    expect(await thinking.finish()).toMatchObject({ code: 0, stderr: '' });
    expect((await lastTurn('default', 'thinking')).explanation.cause).toBe(Cause.COMPLETED);
  });

  test("the AI SDK's agent works in two turns, is shown its chart, and links to it", async () => {
    const { code, stdout, stderr } = await shell(example("An agent on Vercel's AI SDK")).finish();
    expect({ code, stdout, stderr }).toEqual({
      code: 0,
      stdout: expect.stringMatching(
        /^You sold 16 in all\.\nI looked at the chart \(image\/png\)\. Download it at http\S+\n$/,
      ),
      stderr: '',
    });
    expect((await fetch(/http\S+/.exec(stdout)[0])).headers.get('content-type')).toBe('image/png');
    expect((await lastTurn('default', 'ai-sdk-example')).explanation.cause).toBe(Cause.COMPLETED);
  });

  test('the chat streams output, keeps text as text, and waits for an approval', async () => {
    const chat = await openChat();
    await chat.page.evaluate(`window.outputs = new Set();
      new MutationObserver(() => outputs.add(document.querySelector('.output')?.textContent ?? ''))
        .observe(document.body, { childList: true, subtree: true })`);
    await chat.say('count');
    expect(await chat.last('output')).toBe('step 1\nstep 2\nstep 3\nstep 4\nstep 5\n');
    expect((await chat.page.evaluate('[...outputs]')).filter(Boolean)[0]).not.toContain('step 5');

    const note = `<img src=x> '"; $(echo olá) <b>`;
    await chat.say(note);
    expect([await chat.last('person'), await chat.last('output')]).toEqual([note, note]);
    expect(await chat.page.locator('main img, main b').count()).toBe(0);

    const computer = cluster.casulo.computer((await chat.turn()).computerId);
    const hasNote = async () => (await computer.exec('test -e note.txt')).exitCode === 0;
    await chat.say('delete');
    expect((await chat.turn()).state).toBe(TurnState.WAITING);
    const refused = await chat.press('Refuse');
    expect([await chat.last('answer'), await hasNote()]).toEqual(['That did not go through.', true]);

    await chat.say('delete');
    const late = { ...refused, action: { ...refused.action, approved: true } };
    expect((await post(JSON.stringify(late))).text).toContain('no longer open');
    expect(await hasNote()).toBe(true);
    await chat.press('Approve');
    expect([await chat.last('answer'), await hasNote()]).toEqual(['Done.', false]);
    expect((await chat.turn()).explanation.cause).toBe(Cause.COMPLETED);

    await computer.makeFolder('note.txt');
    await chat.say('a note that cannot be written');
    expect(await chat.last('notice')).toContain('note.txt');
    expect((await chat.turn()).explanation.cause).toBe(Cause.COMPLETED);
  });

  test('the chat says why a build died, and embeds the screen', async () => {
    const chat = await openChat();
    await chat.say('build');
    expect(await chat.last('notice')).toMatch(/ran out of memory.*1cpu-1gb.*Choose size/);

    await chat.say('browse');
    const canvas = chat.page.frameLocator('.screen').locator('#stage div canvas');
    const pixel = () => canvas.evaluate((element) => [...element.getContext('2d').getImageData(640, 600, 1, 1).data]);
    await until('the teal page', async () =>
      (await pixel()).every((value, at) => Math.abs(value - [0, 128, 128, 255][at]) < 10),
    );
  });

  test('the chat keeps one screen, in sight, through later browsing and talk', async () => {
    const chat = await openChat();
    await chat.say('browse');
    const viewer = chat.page.frameLocator('.screen').locator('body[data-state=live]');
    await viewer.evaluate((body) => (body.dataset.first = 'yes'));
    await chat.say('browse');
    expect(await viewer.getAttribute('data-first')).toBe('yes');

    await chat.say('many words '.repeat(400));
    for (const size of [
      { width: 1280, height: 720 },
      { width: 390, height: 700 },
    ]) {
      await chat.page.setViewportSize(size);
      await chat.say('one more');
      for (const part of ['.screen', 'form', '.answer']) {
        const { y, height } = await chat.page.locator(part).last().boundingBox();
        expect([part, y >= 0, y + height <= size.height]).toEqual([part, true, true]);
      }
    }

    const { computerId } = await chat.turn();
    await cluster.casulo.computer(computerId).revokeLinks();
    await chat.page.frameLocator('.screen').locator('body[data-state=ended]').waitFor();
    await chat.say('browse');
    await viewer.waitFor();
  });

  test('an approval that fails can be tried again', async () => {
    const chat = await openChat();
    await chat.say('a note');
    await chat.say('delete');
    const lost = { kind: 'notice', text: 'The coordinator is away.' };
    for (const fail of [(route) => route.abort(), (route) => route.fulfill({ body: `${JSON.stringify(lost)}\n` })]) {
      await chat.page.route('**/chat', fail, { times: 1 });
      await chat.press('Approve');
      expect(await chat.page.locator('.approval button:enabled').count()).toBe(2);
    }
    await chat.press('Approve');
    expect([await chat.last('answer'), await chat.page.locator('.approval button').count()]).toEqual(['Done.', 0]);

    await chat.say('delete');
    await cluster.api.computers.discardComputer({ computerId: (await chat.turn()).computerId });
    await chat.press('Approve');
    expect(await chat.last('notice')).toContain('discarded');
    expect(await chat.page.locator('.approval button').count()).toBe(0);
  });

  test('edit and regenerate take back the text and the files, also after a reload', async () => {
    const chat = await openChat();
    await chat.say('first');
    await chat.say('second');
    await chat.say('delete');
    await chat.press('Approve');
    await chat.reload();

    await chat.box.fill('a draft');
    await chat.edit(2, 'read');
    expect(await chat.all('person')).toEqual(['first', 'second', 'read']);
    expect([await chat.last('output'), await chat.box.inputValue()]).toEqual(['second', 'a draft']);

    // This time the question is still open.
    await chat.say('delete');
    const waiting = await chat.turn();
    await chat.reload();
    await chat.edit(1, 'read');
    expect([await chat.all('person'), await chat.all('approval')]).toEqual([['first', 'read'], []]);
    expect(await chat.last('output')).toBe('first');
    expect((await cluster.api.turns.getTurn({ turnId: waiting.id })).turn.state).toBe(TurnState.ENDED);

    const computer = cluster.casulo.computer(waiting.computerId);
    await computer.writeFile('later.txt', 'x');
    await chat.press('Regenerate', 0);
    expect([await chat.all('person'), await chat.all('answer')]).toEqual([['first'], ['Done.']]);
    expect((await computer.list()).map(({ name }) => name)).toEqual(['note.txt']);
    await chat.reload();
  });

  test('an edit whose checkpoint is gone is refused, and loses nothing', async () => {
    const chat = await openChat();
    await chat.say('first');
    await chat.say('second');
    await chat.say('delete');
    const computer = cluster.casulo.computer((await chat.turn()).computerId);
    await computer.dropHistory();

    await chat.edit(1, 'instead');
    expect(await chat.last('notice')).toContain('too late to go back');
    expect([await chat.all('person'), await chat.box.inputValue()]).toEqual([['first', 'second', 'delete'], 'instead']);
    expect(await computer.readFile('note.txt', 'utf8')).toBe('second');
    await chat.click('Cancel');
    expect([await chat.all('editing'), await chat.box.inputValue()]).toEqual([[], 'instead']);
    await chat.press('Approve');
    expect(await chat.last('output')).toContain('removed');
  });

  test('a busy turn outlasts a reload, and is not undone, nor is one that the page has not shown', async () => {
    const chat = await openChat();
    await chat.say('first');
    const [early, late] = await Promise.all([openChat(chat.page.url()), openChat(chat.page.url())]);
    // Reading a pipe keeps the turn busy until the test writes to it.
    const computer = cluster.casulo.computer((await chat.turn()).computerId);
    await computer.exec('rm note.txt; mkfifo note.txt');
    await chat.box.fill('read');
    await chat.click('Send');
    await chat.page.locator('.command').nth(1).waitFor();
    await chat.page.reload();
    await chat.page.locator('.command').nth(1).waitFor();
    expect(await chat.page.locator('button:enabled').count()).toBe(0);

    await early.click('Regenerate');
    expect(await early.last('notice')).toContain('still working');
    await computer.exec('printf piped > note.txt');
    await Promise.all([chat.idle(), early.idle()]);
    await late.press('Regenerate');
    expect(await late.last('notice')).toContain('out of date');
    for (const each of [chat, early, late]) expect(await each.all('output')).toEqual(['first', 'piped']);

    // Casulo itself refuses under a turn that the chat did not begin.
    await cluster.casulo.turn({ agentId: 'chat-example', conversationId: chat.conversationId }, () =>
      chat.press('Regenerate', 0),
    );
    expect([await chat.all('person'), await chat.last('notice')]).toEqual([
      ['first', 'read'],
      expect.stringContaining('turn'),
    ]);
  });

  test('the chat refuses other origins and bad posts', async () => {
    const message = (text) => JSON.stringify({ conversationId: crypto.randomUUID(), action: { kind: 'say', text } });
    const answers = await Promise.all([
      post(message('count'), 'http://other.example'),
      post('{'),
      post(message('')),
      post(message('x'.repeat(100_000))),
      visit(`${chatUrl}/server.js`),
    ]);
    expect(answers.map(({ status }) => status)).toEqual([403, 400, 400, 413, 404]);
  });

  test('the subscriber prints events, also those from while it was down', async () => {
    const first = await subscribe();
    const turn = await cluster.casulo.beginTurn('heard');
    await first.says('turn.began "heard"');
    expect(await first.stop()).toBe(0);

    await turn.end();
    await cluster.turnEnded(turn);
    const second = await (await subscribe()).says('turn.ended "heard"');
    expect(second.stdout).not.toContain('turn.began "heard"');
    await second.stop();
  });

  test("buf curl lists the services and runs a turn, with the API page's lines", async () => {
    const describeAll = 'rpc --list-methods "http://$CASULO_ADDRESS" >/dev/null';
    const { code, stdout, stderr } = await shell(linesIn('docs/api.md', 'From a shell') + describeAll).finish();
    expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
    expect(stdout).toContain('casulo.v1.TurnService\n');
    expect(stdout).toMatch(/\nLinux\nCAUSE_COMPLETED\n$/);
  });
});

// Subscribers share one consumer, so this waits for the test above to stop its own.
test("the client page's examples of checkpoints and environments run, and the subscriber reads their events", async () => {
  const section = readFileSync('docs/client.md', 'utf8')
    .split('## Checkpoints and environments\n')[1]
    .split('\n## ')[0];
  const blocks = [...section.matchAll(/```js\n(.*?)```/gs)].map(([, block]) => block);
  const SCRIPT = ["import { Casulo } from 'casulo'; const casulo = new Casulo();", ...blocks].join('\n');
  const subscriber = await subscribe();
  expect(await shell('node --input-type=module -e "$SCRIPT"', { SCRIPT }).finish()).toMatchObject({
    code: 0,
    stdout: 'CHANGE_KIND_MODIFIED /workspace/plan.txt\nA\nA\nBe brief.\n',
    stderr: '',
  });
  await subscriber.says('computer.restored "plans"');
  await subscriber.says('environment.ready "writer"');
});

test("a wait for an environment outlasts the coordinator's restart, and throws if the build fails", async () => {
  const { api, casulo } = cluster;
  await api.agents.putAgent({ agent: { id: 'slow', setup: 'echo one; sleep 3; echo two; exit 7' } });
  let log = '';
  async function onLog(text) {
    log += text;
    if (log !== text) return;
    await cluster.coordinator.stop('SIGKILL');
    await cluster.startCoordinator();
  }
  const { reason, message } = await refusal(casulo.awaitEnvironment('slow', { onLog }));
  expect([reason, message, log]).toEqual(['SETUP_FAILED', expect.stringContaining('two'), 'one\ntwo\n']);
});
