// `ask` in an agent's network. Every server and resolver here is a mock, in namespaces that have no route out.
import { Answer, Cause, ComputerState, RefusalReason, Start, TurnState } from 'casulo';
import { expect, test } from 'vitest';
import { LIMITS } from '../shared/limits.js';
import { AWAIT_GATE } from './harness/cluster.js';
import { refusalsOf, sayTo } from './harness/proxies.js';
import { useCluster } from './harness/use-cluster.js';
import { readUntil, refusal, until } from './harness/wait.js';
import { GREETING, PRIVATE, WorldFleet } from './harness/world.js';

const { DECLINED, NO_TURN, PENDING, PROTECTED_ADDRESS, TOO_MANY_QUESTIONS } = RefusalReason;

let fleet, casulo, api, host, world;
useCluster(
  { nodes: [{ nodeMemory: '64gb' }], signalTimeout: '12s' },
  (started) => {
    ({ casulo, api, world } = fleet = started);
    [host] = fleet.hosts;
  },
  WorldFleet,
);

const begin = (options) => fleet.beginWith({ network: ['listed.test', 'ask'] }, options);
const questionsOf = async ({ id }) => (await fleet.turn(id)).questions;
const asked = (turn, name) =>
  until(`the question about ${name}`, async () => (await questionsOf(turn)).find((each) => each.host === name));
const lookupsOf = (name) => world.queries.filter((query) => query.name === name);

/** Runs a command, and gives its question this answer. */
async function answering(turn, line, name, answer) {
  const result = turn.exec(line);
  await asked(turn, name);
  await casulo.answer(turn.id, name, answer);
  return result;
}

async function killCoordinators(settings) {
  await Promise.all(fleet.coordinators.map(({ program }) => program.stop('SIGKILL')));
  Object.assign(fleet.settings, settings);
  await Promise.all(fleet.coordinators.map((each) => fleet.startCoordinator(each)));
  await fleet.active();
}

test('a request is held, with its name not looked up, until it is allowed', async () => {
  const turn = await begin();
  expect((await turn.exec('curl -s https://listed.test; getent hosts only-looked-up.test')).stdout).toMatch(/^reached/);
  const bystanders = [await turn.spawn(AWAIT_GATE), await turn.spawn(AWAIT_GATE, { background: true })];
  const line = 'curl -s -d words https://held.test:8443';
  const command = await turn.spawn(line);
  bystanders.push(await turn.spawn(AWAIT_GATE));
  const { question } = (await fleet.event('turn.asked', turn.computerId)).data;
  expect(question).toMatchObject({ host: 'held.test', port: 8443, command: line, processId: command.id });
  expect(question.holdEndTime - question.askTime).toBe(120_000);
  expect(await fleet.turn(turn.id)).toMatchObject({ state: TurnState.BUSY, questions: [question] });
  expect([...lookupsOf('held.test'), ...lookupsOf('only-looked-up.test')]).toEqual([]);
  expect((await refusal(turn.answer('listed.test', 'turn'))).reason).toBe('QUESTION_NOT_FOUND');

  await turn.answer('held.test', 'turn');
  await readUntil(command, 'reached');
  expect((await fleet.event('turn.answered', turn.computerId)).data.question.answer).toBe(Answer.ALLOW_TURN);
  await turn.end();
});

test('one callback decides: for the turn, for the conversation, or no', async () => {
  const answers = { 'once.test': 'turn', 'always.test': 'conversation', 'never.test': 'refuse' };
  let heard = [];
  const onQuestion = ({ host }) => (heard.push(host), answers[host]);
  const visit = async (turn) => {
    heard = [];
    for (const attempt of [1, 2]) {
      const result = await turn.exec('curl -fs https://once.test http://always.test https://never.test');
      expect(result, `attempt ${attempt}`).toMatchObject({
        stdout: 'reachedreached',
        explanation: { cause: Cause.NETWORK_REFUSED },
      });
      expect(result.explanation.message).toContain('because the person said no');
      expect(refusalsOf(result)).toEqual([['never.test', expect.any(Number), DECLINED]]);
    }
    await turn.end();
    return heard;
  };
  const first = await begin({ onQuestion });
  const { conversation } = first;
  expect(await visit(first)).toEqual(['once.test', 'always.test', 'never.test']);
  expect(await visit(await casulo.beginTurn({ ...conversation, onQuestion }))).toEqual(['once.test', 'never.test']);
  expect(lookupsOf('never.test')).toEqual([]);

  const another = await casulo.beginTurn(fleet.conversation(conversation.agentId));
  expect((await answering(another, 'curl -f http://always.test', 'always.test', 'refuse')).exitCode).toBe(22);
  await another.end();
});

test('outside a turn the answer is no, but for what the conversation was allowed, until that is revoked', async () => {
  const turn = await begin();
  const { conversation } = turn;
  await answering(turn, 'curl https://kept.test', 'kept.test', 'conversation');
  await answering(turn, 'curl https://passing.test', 'passing.test', 'turn');
  const stream = (name) => turn.spawn(`curl -sN https://${name}/endless`, { background: true });
  const [kept, passing] = [await stream('kept.test'), await stream('passing.test')];
  for (const each of [kept, passing]) await readUntil(each, 'first');
  await turn.end();
  expect((await passing.wait()).exitCode).toBe(56);

  const computer = casulo.computer(turn.computerId);
  const result = await computer.exec('curl -s https://kept.test https://passing.test');
  expect([result.stdout, refusalsOf(result)]).toEqual(['reached', [['passing.test', 0, NO_TURN]]]);
  expect(await casulo.allowedHosts(conversation)).toEqual(['kept.test']);
  await casulo.revokeHosts(conversation, ['kept.test']);
  expect((await kept.wait()).exitCode).toBe(56);
  expect(refusalsOf(await computer.exec('curl https://kept.test'))).toEqual([['kept.test', 0, NO_TURN]]);
});

test('a protocol with no name is asked about with its port, and a yes opens no private address', async () => {
  const turn = await begin();
  expect((await answering(turn, sayTo('raw.test', 7000), 'raw.test:7000', 'turn')).stdout).toBe('hello\n');
  const listen = 'exec 3<>/dev/tcp/raw.test/22 && head -1 <&3';
  expect((await answering(turn, listen, 'raw.test:22', 'turn')).stdout).toBe(GREETING);
  world.records.set('intranet.test', PRIVATE);
  const result = await answering(turn, 'curl -f http://intranet.test', 'intranet.test', 'turn');
  expect(refusalsOf(result)).toEqual([['intranet.test', 80, PROTECTED_ADDRESS]]);
  await turn.end();
});

test('many connections to one host are one question, and questions are bounded', async () => {
  const turn = await begin();
  const all = 'curl -fs --parallel --parallel-immediate';
  const many = await answering(
    turn,
    `${all} "https://busy.test/[1-20]" "http://busy.test/[1-20]"`,
    'busy.test',
    'turn',
  );
  expect([many.stdout, (await questionsOf(turn)).length]).toEqual(['reached'.repeat(40), 1]);

  const { unanswered } = LIMITS.questions;
  const flood = await turn.spawn(`${all} -w '%{stderr}.' "https://host-[1-${unanswered + 10}].test"`);
  await until('the bound', async () => (await questionsOf(turn)).length > unanswered);
  await readUntil(flood, '.'.repeat(10));
  const late = await turn.exec('curl https://late.test');
  expect(refusalsOf(late)).toEqual([['late.test', 0, TOO_MANY_QUESTIONS]]);
  const questions = await questionsOf(turn);
  expect(questions).toHaveLength(1 + unanswered);
  await turn.answer(questions.at(-1).host, 'refuse');
  await flood.kill();
  expect((await answering(turn, 'curl -s https://late.test', 'late.test', 'turn')).stdout).toBe('reached');
  await turn.end();
});

test('questions that are answered at once do not use up the room for more', async () => {
  const turn = await begin({ onQuestion: () => 'turn' });
  const count = 2 * LIMITS.questions.unanswered;
  const { stdout } = await turn.exec(`curl -s --fail-early -m 30 "http://next-[1-${count}].test"`);
  expect(stdout).toBe('reached'.repeat(count));
  await turn.end();
});

test('the browser asks for a page’s host, and for none of its own', async () => {
  const heard = [];
  const turn = await begin({ onQuestion: ({ host, command }) => (heard.push([host, command]), 'turn') });
  world.sites.set('page.test', (_, response) =>
    response
      .setHeader('content-type', 'text/html')
      .end('<form><input name=email autofocus><input type=password><button>Go</button></form>'),
  );
  await turn.browser.open('http://page.test');
  await turn.browser.type('ana@example.test\tsecret words\n');
  await until('the form', () => world.requestsTo('page.test').some(({ url }) => url.includes('email')));
  await turn.browser.press('ctrl+l');
  await turn.browser.type('page.test/typed\n');
  await until('the typed address', () => world.requestsTo('page.test').some(({ url }) => url === '/typed'));
  const { hosts } = await turn.end();
  expect(heard).toEqual([['page.test', 'browser']]);
  expect(hosts.filter(({ host }) => host !== 'page.test')).toEqual([]);
  await api.computers.discardComputer({ computerId: turn.computerId });
});

test('a held driver keeps its turn busy for longer than the signal timeout', async () => {
  const turn = await begin();
  await turn.drive('curl -fs https://driven.test');
  await asked(turn, 'driven.test');
  const silent = await casulo.beginTurn(fleet.conversation());
  silent.detach();
  await fleet.turnEnded(silent);
  await casulo.answer(turn.id, 'driven.test', 'turn');
  expect((await turn.ended()).explanation.cause).toBe(Cause.COMPLETED);
});

test('a held request completes after approval, across kills of the coordinators and the node agent', async () => {
  const turn = await begin();
  const command = await turn.spawn('curl -s https://patient.test');
  const question = await asked(turn, 'patient.test');
  await killCoordinators();
  await host.agent.stop('SIGKILL');
  await fleet.startNode(host);
  expect([await questionsOf(turn), lookupsOf('patient.test')]).toEqual([[question], []]);
  await turn.answer('patient.test', 'turn');
  await readUntil(command, 'reached');
  expect(world.requestsTo('patient.test')).toHaveLength(1);
  await turn.end();
});

test('with no answer in time, the turn can pause, sleep, be answered, and try again', async () => {
  await killCoordinators({ askTimeout: '2s' });
  await fleet.allReady();
  const turn = await begin();
  const { computerId } = turn;
  const secure = await turn.exec('curl -s https://slow.test');
  expect([secure.explanation.cause, refusalsOf(secure)]).toEqual([
    Cause.APPROVAL_PENDING,
    [['slow.test', 443, PENDING]],
  ]);
  expect(secure.explanation.message).toContain('Approval to reach slow.test is pending');
  expect((await turn.exec('curl -s http://slow.test')).stdout).toContain('approval is pending');

  await turn.pause('approval');
  await api.computers.hibernateComputer({ computerId });
  await casulo.answer(turn.id, 'slow.test', 'turn');
  expect([(await fleet.computer(computerId)).state, lookupsOf('slow.test')]).toEqual([ComputerState.HIBERNATED, []]);
  await turn.resume();
  expect([turn.start, (await turn.exec('curl -s https://slow.test')).stdout]).toEqual([Start.CONTINUED, 'reached']);
  expect((await turn.end()).questions).toHaveLength(1);
});
