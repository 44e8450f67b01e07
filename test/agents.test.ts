import { AgentKind } from 'casulo';
import { expect, test } from 'vitest';
import { outsideClient } from './harness/outside-client.js';
import { useCluster } from './harness/use-cluster.js';
import { refusal } from './harness/wait.js';

let cluster, casulo, api;
useCluster({}, (started) => ({ casulo, api } = cluster = started));

const printed = (conversation, line) => casulo.turn(conversation, async (turn) => (await turn.exec(line)).stdout);

test('secrets are set, listed and removed by name, and the others stay', async () => {
  const conversation = await cluster.conversationOf({ secretEnv: { KEPT: '0' } });
  const { agentId } = conversation;
  await Promise.all(['C', 'B', 'A'].map((name) => casulo.setSecrets(agentId, { [name]: name.toLowerCase() })));
  expect(await casulo.listSecrets(agentId)).toEqual(['A', 'B', 'C', 'KEPT']);
  expect(await casulo.removeSecrets(agentId, ['B', 'NEVER', 'toString'])).toEqual(['B']);
  expect(await printed(conversation, 'echo $A-$B-$C-$KEPT')).toBe('a--c-0\n');

  // An agent that was read has no secrets in it, and putting it back must not lose them.
  await api.agents.putAgent(await api.agents.getAgent({ agentId }));
  expect(await casulo.removeSecrets(agentId, ['A', 'C', 'KEPT'])).toHaveLength(3);
  expect(await printed(conversation, 'echo $A-$C-$KEPT')).toBe('--\n');

  for (const call of [casulo.setSecrets(agentId, { 'A=hush': '' }), casulo.removeSecrets(agentId, ['A=hush'])].map(
    refusal,
  ))
    expect(await call).toMatchObject({ reason: 'INVALID_ARGUMENT', message: expect.not.stringContaining('hush') });
  expect((await refusal(casulo.setSecrets('nobody', { A: '1' }))).reason).toBe('AGENT_NOT_FOUND');
});

test('the command takes a secret from its input or a variable, and never from its arguments', async () => {
  const conversation = await cluster.conversationOf({});
  const secret = (verb, words, options) =>
    cluster.cli(['agent', 'secret', verb, conversation.agentId, ...words], options);
  expect((await secret('set', ['PIPED'], { input: '*one\ntwo\n' })).code).toBe(0);
  expect((await secret('set', ['--from-env', 'A', 'B'], { env: { A: 'a', B: 'b' } })).code).toBe(0);
  expect(await secret('set', ['A=hush'])).toMatchObject({ code: 1, stderr: expect.not.stringContaining('hush') });
  expect(await secret('set', ['A'])).toMatchObject({ code: 1, stderr: expect.stringContaining('--from-env') });
  expect(await secret('rm', ['A', 'TYPO'])).toMatchObject({ code: 1, stderr: expect.stringContaining('TYPO') });
  expect((await secret('rm', ['B'])).code).toBe(0);
  expect((await secret('ls', [])).stdout).toBe('A\nPIPED\n');
  expect(await printed(conversation, 'echo "$A-$B-$PIPED."')).toBe('a--*one\ntwo.\n');
});

test('a put with must_exist changes an agent, and does not bring a deleted one back', async () => {
  const { agentId: id } = await cluster.conversationOf({ network: ['none'] });
  const save = (size) => api.agents.putAgent({ agent: { id, size }, updateMask: ['size'], mustExist: true });
  expect((await save('1cpu-1gb')).agent).toMatchObject({ size: '1cpu-1gb', network: ['none'] });
  await api.agents.deleteAgent({ agentId: id });
  expect((await refusal(save('1cpu-2gb'))).reason).toBe('AGENT_NOT_FOUND');
  expect((await refusal(api.agents.getAgent({ agentId: id }))).reason).toBe('AGENT_NOT_FOUND');
});

test('agent apply takes what agent get --json prints, and keeps the secrets', async () => {
  const settings = { kind: AgentKind.APP, diskBytes: 5e9, network: ['none'], env: { A: '1' }, secretEnv: { KEY: 'x' } };
  const { agentId } = await cluster.conversationOf(settings);
  const { stdout: input } = await cluster.cli(['agent', 'get', agentId, '--json']);
  expect(await cluster.cli(['agent', 'apply', '-'], { input })).toMatchObject({ stdout: `${agentId}: unchanged\n` });
  expect(await casulo.listSecrets(agentId)).toEqual(['KEY']);
});

test('an id that is not UTF-8 on the wire is refused, and U+FFFD itself is not', async () => {
  const { services, metadata, close } = outsideClient(cluster);
  const same = (bytes) => bytes;
  const list = (id) =>
    new Promise((resolve) => {
      // ListTurnsRequest, with agent_id alone.
      const request = Buffer.from([0x0a, id.length, ...id]);
      services.TurnService.makeUnaryRequest('/casulo.v1.TurnService/ListTurns', same, same, request, metadata, resolve);
    });
  for (const id of ['user\xed\xa0\x80', 'user\xe8']) {
    const error = await list(Buffer.from(id, 'latin1'));
    expect([error?.metadata.get('casulo-reason'), error?.details]).toEqual([
      ['INVALID_ARGUMENT'],
      expect.stringContaining('agent_id'),
    ]);
  }
  expect(await list(Buffer.from('user\ufffd'))).toBeNull();
  close();
});
