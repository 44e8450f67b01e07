// What people see of names, credentials and questions, in the console and the chat example. Every host is a mock.
import { join } from 'node:path';
import { Cause, TurnState } from 'casulo';
import { afterAll, describe, expect, test } from 'vitest';
import { Program } from './harness/programs.js';
import { useCluster } from './harness/use-cluster.js';
import { launchChromium } from './harness/web.js';
import { WorldFleet } from './harness/world.js';

const MARKUP = '<img src=x onerror=alert(1)>';
const [KEY, NEW_KEY] = ['the-first-key', 'the-second-key'];
let fleet, casulo, api, world, browser, context, consoleUrl, chatServer, subscriber;
const troubles = [];
useCluster(
  { nodes: [{ nodeMemory: '64gb' }], askTimeout: '20s' },
  async (started) => {
    ({ casulo, api, world } = fleet = started);
    consoleUrl = `http://${(await fleet.active()).flags.httpListen}/console/`;
    const connection = { CASULO_ADDRESS: fleet.address, CASULO_TOKEN: fleet.token };
    chatServer = new Program('node', ['examples/chat/server.js'], {
      env: { ...connection, PORT: '0', CHAT_API_URL: 'https://api.chat.test/me', CHAT_API_KEY: KEY },
    });
    subscriber = new Program('node', ['examples/nats/subscriber.js'], { env: { NATS_URL: fleet.natsUrl } });
    [browser] = await Promise.all([launchChromium(), chatServer.says('The chat is at'), subscriber.says('Listening')]);
    context = await browser.newContext();
    context.setDefaultTimeout(90_000);
    context.on('dialog', () => troubles.push('a dialog')).on('weberror', (web) => troubles.push(web.error().message));
  },
  WorldFleet,
);
afterAll(async () => {
  await Promise.all([browser?.close(), chatServer?.stop(), subscriber?.stop()]);
  expect(troubles).toEqual([]);
});

const click = (on, name, role = 'button') => on.getByRole(role, { name, exact: true }).click();
const sees = (on, text) => on.getByText(text).first().waitFor();
const line = (on, list, text) => on.getByRole('list', { name: list }).getByRole('listitem').filter({ hasText: text });
async function confirm(page, verb, about) {
  await click(page, `${verb} ${about}`);
  await click(page.getByRole('dialog'), verb);
  await page.getByRole('button', { name: `${verb} ${about}` }).waitFor({ state: 'detached' });
}

/** For a person to look at, in the folder that SCREENSHOTS names. */
async function shoot(page, name) {
  if (!process.env.SCREENSHOTS) return;
  for (const width of [390, 1280]) {
    await page.setViewportSize({ width, height: 720 });
    await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}-${width}.png`), fullPage: true });
  }
}

async function openConsole(place) {
  const page = await context.newPage();
  await page.goto(`${consoleUrl}#token=${fleet.token}`);
  await page.goto(`${consoleUrl}#/${place}`);
  return page;
}

async function answer(page, host, choice) {
  const question = page.getByRole('group', { name: `Question about ${host}` });
  await click(question, choice);
  await question.waitFor({ state: 'detached' });
}

/** It tries again, in case the hold ends before the answer comes. */
const fetching = (host) =>
  `curl -fs http://${host}/bytes/4096 --retry 3 --retry-delay 1 --retry-all-errors -o /dev/null`;

async function openChat() {
  const page = await context.newPage();
  await page.goto(/http:\S+/.exec(chatServer.stdout)[0]);
  const conversation = { agentId: 'chat-example', conversationId: new URL(page.url()).hash.slice(1) };
  // The computer must trust the mocks' certificates, as it does real ones.
  await casulo.turn(conversation, async (turn) => {
    await turn.writeFile('/tmp/world.pem', world.authority.pem);
    await turn.exec('cat /tmp/world.pem | sudo tee -a /etc/ssl/certs/ca-certificates.crt');
  });
  const chat = {
    page,
    idle: () => page.waitForSelector('form button:enabled'),
    last: (kind) => page.locator(`.${kind}`).last().textContent(),
    turn: async () => (await api.turns.listTurns({ ...conversation, pageSize: 1 })).turns[0],
    async say(text) {
      await page.getByLabel('Message').fill(text);
      await click(page, 'Send');
    },
    async choose(name) {
      await click(page, name);
      await chat.idle();
    },
  };
  return chat;
}

describe.concurrent('names, credentials and questions', () => {
  test('the chat pauses over a question with no answer, and tries again once it has one', async () => {
    const chat = await openChat();
    await chat.say('fetch late.test');
    await sees(chat.page, 'I will try again');
    await chat.idle();
    const { id, state } = await chat.turn();
    expect([state, world.requestsTo('late.test')]).toEqual([TurnState.WAITING, []]);
    await chat.page.reload();
    await chat.idle();
    await shoot(chat.page, 'chat-paused');

    await chat.choose('Allow for this conversation');
    expect([await chat.last('output'), await chat.last('answer')]).toEqual(['HTTP 200\n', 'Done.']);
    expect(await chat.turn()).toMatchObject({ id, explanation: { cause: Cause.COMPLETED } });
    await chat.say('fetch late.test');
    await chat.idle();
    expect([await chat.page.locator('.question').count(), world.requestsTo('late.test').length]).toEqual([1, 2]);
  });

  test('the chat asks about a held connection while it works, and uses a key that it never has', async () => {
    const chat = await openChat();
    await chat.say('fetch held.test');
    await chat.choose('Allow for this turn');
    expect(await chat.last('question')).toMatch(/^May I connect to held\.test\?curl .*Allowed for this turn\.$/);
    expect([await chat.last('output'), await chat.last('answer')]).toEqual(['HTTP 200\n', 'Done.']);
    expect(await chat.page.locator('.command').count()).toBe(1);

    await chat.say('fetch held.test');
    await chat.choose('Refuse');
    expect(await chat.last('notice')).toContain('the person said no');
    expect([await chat.last('answer'), world.requestsTo('held.test').length]).toEqual(['That did not go through.', 1]);
    await subscriber.says('held.test ANSWER_REFUSE');

    await chat.say('key');
    await chat.idle();
    expect(world.requestsTo('api.chat.test')).toMatchObject([{ headers: { authorization: `Bearer ${KEY}` } }]);
    expect(await chat.page.locator('main').innerText()).toMatch(/All that I have is casulo-stand-in-.*reached/s);
    await shoot(chat.page, 'chat');
  });

  test("a turn's questions are answered in the console, which then shows its hosts and takes answers back", async () => {
    const conversation = await fleet.conversationOf({ network: ['listed.test', 'ask'] });
    const credentials = { OWN_KEY: { value: KEY, hosts: ['own.test'] } };
    const turn = await casulo.beginTurn({ ...conversation, credentials });
    const page = await openConsole(`computers/${turn.computerId}`);
    await sees(page, 'Latest turns');
    const commands = [
      turn.exec(`${fetching('once.test')} # ${MARKUP}\u202e`),
      turn.exec(fetching('always.test')),
      turn.exec(fetching('never.test')),
      turn.exec(fetching('listed.test')),
    ];
    const first = page.getByRole('group', { name: 'Question about once.test' });
    await first.getByRole('timer').waitFor();
    expect(await first.innerText()).toContain(`${MARKUP}\\u202e`);
    await sees(page, 'A connection to never.test was held');
    await shoot(page, 'asking');
    await answer(page, 'never.test', 'Refuse');
    await answer(page, 'once.test', 'Allow for the turn');
    await answer(page, 'always.test', 'Allow for the conversation');
    expect((await Promise.all(commands)).map(({ exitCode }) => exitCode === 0)).toEqual([true, true, false, true]);
    await turn.end();

    await sees(page, 'once.test was allowed for the turn.');
    await page.getByRole('link', { name: /^Network: 3 reached, \d refused, 3 questions$/ }).waitFor();
    await shoot(page, 'overview');
    await click(page, 'Network', 'link');
    await line(page, 'Hosts', /^listed\.test port 80.*1 connection, \d+ B sent, 4 KB received$/).waitFor();
    await line(page, 'Hosts', /^never\.test.*refused\. The answer was no\.$/).waitFor();
    await line(page, 'Questions', /^always\.test allowed for the conversation/).waitFor();
    await line(page, 'Credentials', /^OWN_KEYFor own\.test, in Authorization/).waitFor();
    expect(await line(page, 'Allowed hosts', '').allTextContents()).toEqual(['always.testRevoke']);
    expect([await page.locator('main img').count(), (await page.content()).includes(KEY)]).toEqual([0, false]);
    await shoot(page, 'network');

    await confirm(page, 'Revoke', 'always.test');
    await confirm(page, 'Remove', 'OWN_KEY');
    expect((await api.network.listAllowedHosts(conversation)).hosts).toEqual([]);
    expect((await api.network.listCredentials(conversation)).credentials).toEqual({});

    await click(page, 'History', 'link');
    await page.getByRole('button', { name: /^Network: 3 reached/ }).click();
    await line(page, 'Questions', /^never\.test refused/).waitFor();
    await shoot(page, 'history');
  });

  test('on a shared computer, the console says whose a question and an allowed host are', async () => {
    const { agentId } = await fleet.conversationOf({ network: ['ask'], sharedEnvironment: true });
    const turn = await casulo.beginTurn({ agentId, conversationId: MARKUP });
    await casulo.turn({ agentId, conversationId: 'later' }, () => {});
    const page = await openConsole(`computers/${turn.computerId}/network`);
    const command = turn.exec(fetching('shared.test'));
    await sees(page.getByRole('group'), `, in ${MARKUP}`);
    await answer(page, 'shared.test', 'Allow for the conversation');
    expect((await command).exitCode).toBe(0);
    await turn.end();
    await line(page, 'Allowed hosts', `shared.testin ${MARKUP}`).waitFor();
    await confirm(page, 'Revoke', 'shared.test');
    expect((await api.network.listAllowedHosts({ agentId, conversationId: MARKUP })).hosts).toEqual([]);
  });

  test("an agent's network is edited, and its credentials are set, rotated and removed", async () => {
    const conversation = await fleet.conversationOf({});
    const { agentId } = conversation;
    const page = await openConsole(`agents/${agentId}`);
    for (const [typed, outcome] of [
      [' , ', 'To allow nothing, write none.'],
      ['internet ask', 'cannot go with "internet"'],
      ['api.agent.test,pypi\nask', 'Saved.'],
    ]) {
      await page.getByLabel('Its computers may reach').fill(typed);
      await click(page, 'Save network');
      await sees(page, outcome);
    }
    expect((await api.agents.getAgent({ agentId })).agent.network).toEqual(['api.agent.test', 'pypi', 'ask']);

    const key = page.getByLabel('Key', { exact: true });
    await page.getByLabel('Variable').fill('SERVICE_KEY');
    await key.fill(KEY);
    await page.getByLabel('Header').fill('x-api-key');
    for (const [hosts, outcome] of [
      ['https://api.agent.test', 'is a URL'],
      ['api.agent.test, other.test', 'For api.agent.test, other.test, in x-api-key'],
    ]) {
      await page.getByLabel('Hosts').fill(hosts);
      await click(page, 'Set credential');
      await sees(page, outcome);
    }
    expect([await key.inputValue(), (await page.content()).includes(KEY)]).toEqual(['', false]);
    await shoot(page, 'agent');

    const turn = await casulo.beginTurn(conversation);
    const use = () => turn.exec('curl -fsS -H "x-api-key: $SERVICE_KEY" https://api.agent.test');
    await use();
    await click(page, 'Rotate SERVICE_KEY');
    await page.getByLabel('New key').fill(NEW_KEY);
    await shoot(page, 'rotate');
    await click(page.getByRole('dialog'), 'Rotate');
    await sees(page, 'SERVICE_KEY has its new key.');
    await use();
    expect(world.requestsTo('api.agent.test').map(({ headers }) => headers['x-api-key'])).toEqual([KEY, NEW_KEY]);
    await confirm(page, 'Remove', 'SERVICE_KEY');
    expect((await api.agents.getAgent({ agentId })).agent.credentials).toEqual({});
    await turn.end();
  });

  test('a turn whose driver was refused says so, and leads to the network', async () => {
    const turn = await casulo.beginTurn(await fleet.conversationOf({ network: ['listed.test'] }));
    (await turn.drive('curl -fs http://unlisted.test')).detach();
    await turn.ended();
    const page = await openConsole(`computers/${turn.computerId}`);
    await sees(page.getByRole('status'), /unlisted\.test.*Change the network/);
    await shoot(page, 'refused');
    await click(page, 'Network', 'link');
    await line(page, 'Hosts', /^unlisted\.test.*lookups? refused\. It is not in the agent's network\.$/).waitFor();
  });
});
