import { AgentKind, Cause, Start, TurnState } from 'casulo';
import { expect, test } from 'vitest';
import { useCluster } from './harness/use-cluster.js';
import { refusal, until } from './harness/wait.js';

let cluster, casulo, api;
useCluster({}, (started) => ({ casulo, api } = cluster = started));

const race = (count, call) => Promise.allSettled(Array.from({ length: count }, (_, index) => call(index)));

test('50 racing BeginTurn calls make one computer and one turn', async () => {
  const conversation = cluster.conversation('default');
  const results = await race(50, () => api.turns.beginTurn(conversation));
  expect(results.filter(({ status }) => status === 'fulfilled')).toHaveLength(1);
  expect(results.filter(({ reason }) => reason?.reason === 'TURN_IN_PROGRESS')).toHaveLength(49);
  expect((await api.computers.listComputers(conversation)).computers).toHaveLength(1);
  expect((await api.turns.listTurns(conversation)).turns).toHaveLength(1);
  expect(await cluster.containers()).toHaveLength(1);
});

test('repeats of one turn id are one turn, with the first answer, and no other conversation can take the id', async () => {
  const conversation = cluster.conversation('default');
  const request = { ...conversation, turnId: 'message-1', clean: true };
  const answers = (await race(50, () => api.turns.beginTurn(request))).map(({ value }) => value);
  expect(new Set(answers.map(({ turn, start }) => `${turn.id} ${turn.computerId} ${start}`)).size).toBe(1);
  await api.turns.endTurn({ turnId: 'message-1' });
  expect(await api.turns.beginTurn(request)).toMatchObject({ start: Start.CLEAN, turn: { state: TurnState.ENDED } });
  expect((await api.computers.listComputers(conversation)).computers).toHaveLength(1);

  const rivals = await race(4, () => api.turns.beginTurn({ ...cluster.conversation(), turnId: 'message-2' }));
  expect(rivals.filter(({ reason }) => reason?.reason === 'TURN_ID_TAKEN')).toHaveLength(3);
});

test("conversations have separate files, and so do two agents' conversations of one name", async () => {
  const first = cluster.conversation();
  const sameName = { ...(await cluster.conversationOf({})), conversationId: first.conversationId };
  await casulo.turn(first, (turn) => turn.writeFile('secret', 'mine'));
  expect((await casulo.turn(first, (turn) => turn.exec('ls'))).stdout).toBe('secret\n');
  for (const other of [cluster.conversation(), sameName]) {
    expect((await casulo.turn(other, (turn) => turn.exec('ls'))).stdout).toBe('');
  }
});

test('a shared environment is one computer, whose turns run side by side', async () => {
  const one = await cluster.conversationOf({ sharedEnvironment: true });
  const two = cluster.conversation(one.agentId);
  const [a, b] = await Promise.all([casulo.beginTurn(one), casulo.beginTurn(two)]);
  expect([b.computerId, a.computer.conversationId]).toEqual([a.computerId, '']);
  const waiting = b.exec('until [ -e note ]; do sleep 0.05; done; cat note');
  await a.writeFile('note', 'ours');
  expect((await waiting).stdout).toBe('ours');

  const survivor = await b.spawn('cat', { stdin: true });
  await a.end();
  await survivor.closeInput();
  expect((await survivor.wait()).exitCode).toBe(0);
  expect((await refusal(casulo.beginTurn({ ...one, clean: true }))).reason).toBe('TURN_IN_PROGRESS');
  const unshare = { agent: { id: one.agentId }, updateMask: ['shared_environment'] };
  expect((await refusal(api.agents.putAgent(unshare))).reason).toBe('AGENT_IN_USE');
  expect((await api.computers.listComputers(two)).computers.map(({ id }) => id)).toEqual([a.computerId]);

  await b.end();
  await casulo.turn({ ...one, clean: true }, () => {});
  await casulo.turn(two, (turn) =>
    expect([turn.start, turn.explanation.cause]).toEqual([Start.CLEAN, Cause.REQUESTED]),
  );
});

test.each(['../a b.*>ç🙂', "'; DROP TABLE turns; --", '$(reboot)\n`x`', '__proto__', 'x'.repeat(1024)])(
  'the conversation id %j simply works',
  async (conversationId) => {
    await api.agents.putAgent({ agent: { id: conversationId } });
    const conversation = { agentId: conversationId, conversationId };
    const turn = await casulo.beginTurn({ ...conversation, turnId: conversationId });
    const { stdout } = await turn.exec('printf %s "$CASULO_TURN_ID"', { processId: conversationId });
    expect(stdout).toBe(conversationId);
    await turn.end();
    expect((await cluster.turnEnded(turn)).data.computer).toMatchObject(conversation);
    expect((await api.computers.listComputers(conversation)).computers).toHaveLength(1);
  },
);

test('an App is born at the largest size, and takes no other', async () => {
  const conversation = await cluster.conversationOf({ kind: AgentKind.APP });
  const { id, size } = await casulo.turn(conversation, (turn) => turn.computer);
  expect(size).toBe('4cpu-8gb');
  expect((await refusal(api.computers.resizeComputer({ computerId: id, size: '2cpu-2gb' }))).message).toContain(
    '4cpu-8gb',
  );
});

test("a computer takes its agent's change at the next turn, and a size set by hand holds until the agent's changes", async () => {
  const conversation = await cluster.conversationOf({
    size: '1cpu-1gb',
    env: { A: 'one' },
    secretEnv: { S: 'hush-1' },
  });
  const put = (changes) => api.agents.putAgent({ agent: { id: conversation.agentId, ...changes } });
  const look = async (turn) => [(await cluster.computer(turn.computerId)).size, (await turn.exec('echo $A $S')).stdout];
  const computerId = await casulo.turn(conversation, async (turn) => {
    await put({ size: '2cpu-2gb', env: { A: 'two' } });
    expect(await look(turn)).toEqual(['1cpu-1gb', 'one hush-1\n']);
    expect((await turn.exec('echo $A', { env: { A: 'own' } })).stdout).toBe('own\n');
    return turn.computerId;
  });
  expect(await casulo.turn(conversation, look)).toEqual(['2cpu-2gb', 'two hush-1\n']);

  await api.computers.resizeComputer({ computerId, size: '4cpu-4gb' });
  expect((await put({ secretEnv: { S: 'hush-2' } })).agent).toMatchObject({ size: '2cpu-2gb', secretEnv: {} });
  expect(await casulo.turn(conversation, look)).toEqual(['4cpu-4gb', 'two hush-2\n']);
  await put({ size: '1cpu-512mb' });
  expect(await casulo.turn(conversation, look)).toEqual(['1cpu-512mb', 'two hush-2\n']);

  await until('the events of all four turns', () => cluster.eventsOf(computerId, 'turn.ended').length === 4);
  const inspected = await (await cluster.container(computerId)).inspect();
  const shown = [
    cluster.events,
    cluster.coordinator.stderr,
    cluster.nodes[0].stderr,
    await api.agents.listAgents({}),
    inspected,
  ];
  expect(JSON.stringify(shown)).not.toContain('hush-');
});

test('deleting an agent discards its computers and forgets its turns', async () => {
  const conversation = await cluster.conversationOf({});
  const turn = await casulo.beginTurn(conversation);
  expect(await cluster.container(turn.computerId)).toBeDefined();
  await api.agents.deleteAgent({ agentId: conversation.agentId });
  expect(await cluster.container(turn.computerId)).toBeUndefined();
  expect((await cluster.turnEnded(turn)).data.explanation.cause).toBe(Cause.REQUESTED);
  expect((await refusal(api.turns.getTurn({ turnId: turn.id }))).reason).toBe('TURN_NOT_FOUND');
  expect((await refusal(casulo.beginTurn(conversation))).reason).toBe('AGENT_NOT_FOUND');
  expect((await refusal(api.agents.deleteAgent({ agentId: 'default' }))).reason).toBe('AGENT_IN_USE');
});

test.each([
  ['agents', 'listAgents'],
  ['turns', 'listTurns'],
  ['computers', 'listComputers'],
])('pages of %s add up to the whole list', async (name, method) => {
  const whole = (await api[name][method]({}))[name].map(({ id }) => id);
  const paged = [];
  let pageToken = '';
  do {
    const page = await api[name][method]({ pageSize: 3, pageToken });
    paged.push(...page[name].map(({ id }) => id));
    pageToken = page.nextPageToken;
  } while (pageToken);
  expect(whole.length).toBeGreaterThan(6);
  expect(paged).toEqual(whole);
});
