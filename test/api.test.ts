import { Metadata, status } from '@grpc/grpc-js';
import { AgentKind, Casulo, CasuloError, Cause, ProcessRole } from 'casulo';
import { connect } from 'nats';
import { afterAll, expect, test } from 'vitest';
import { outsideClient } from './harness/outside-client.js';
import { MIB, useCluster } from './harness/use-cluster.js';
import { collect, refusal, until } from './harness/wait.js';

let cluster, api, turn, otherComputerId, outside;
useCluster({}, async (started) => {
  ({ api } = cluster = started);
  turn = await cluster.casulo.beginTurn(cluster.conversation());
  otherComputerId = await cluster.casulo.turn(cluster.conversation(), ({ computerId }) => computerId);
  outside = outsideClient(cluster);
});
afterAll(() => outside?.close());

test('a client made from the .proto files runs a turn, and reads reasons from the trailer', async () => {
  const { ask, services, metadata } = outside;
  const { turn: begun, start } = await ask('TurnService', 'beginTurn', { conversationId: 'outside' });
  expect([start, begun.state, begun.signalTimeout.seconds]).toEqual(['START_CLEAN', 'TURN_STATE_BUSY', 90]);
  const request = { computerId: begun.computerId, turnId: begun.id, command: 'printf hi' };
  expect((await collect(services.ProcessService.exec(request, metadata))).map(({ event }) => event)).toMatchObject([
    { started: { command: 'printf hi', role: 'PROCESS_ROLE_FOREGROUND' } },
    { stdout: Buffer.from('hi') },
    { exit: { explanation: { cause: 'CAUSE_EXITED' } } },
  ]);
  const background = await collect(
    services.ProcessService.exec({ ...request, role: 'PROCESS_ROLE_BACKGROUND' }, metadata),
  );
  expect(background.map(({ event }) => Object.keys(event))).toEqual([['started']]);
  const error = await refusal(ask('TurnService', 'beginTurn', { conversationId: 'outside' }));
  expect([error.code, error.metadata.get('casulo-reason')]).toEqual([status.FAILED_PRECONDITION, ['TURN_IN_PROGRESS']]);
  expect((await ask('TurnService', 'endTurn', { turnId: begun.id })).turn.explanation.cause).toBe('CAUSE_COMPLETED');
});

test('only the health check needs no token', async () => {
  const { ask, services, metadata } = outside;
  const none = new Metadata();
  expect(await ask('Health', 'check', {}, none)).toEqual({ status: 'SERVING' });
  expect((await refusal(ask('AgentService', 'listSizes', {}, none))).code).toBe(status.UNAUTHENTICATED);
  const reflect = (headers) =>
    collect(services.ServerReflection.serverReflectionInfo(headers).end({ listServices: '*' }));
  expect((await refusal(reflect(none))).code).toBe(status.UNAUTHENTICATED);
  expect((await reflect(metadata))[0].listServicesResponse.service.map(({ name }) => name).sort()).toEqual([
    ...[
      'Agent',
      'Checkpoint',
      'Code',
      'Computer',
      'Environment',
      'Erasure',
      'Event',
      'File',
      'Fleet',
      'Key',
      'Link',
      'Network',
      'Process',
      'Sandbox',
      'Screen',
      'Store',
      'Tenant',
      'Token',
      'Turn',
      'Usage',
      'Webhook',
    ].map((name) => `casulo.v1.${name}Service`),
    'grpc.health.v1.Health',
  ]);

  for (const token of ['wrong', cluster.token.slice(1)]) {
    const stranger = new Casulo({ address: cluster.address, token });
    const computer = stranger.computer(turn.computerId);
    for (const call of [
      () => stranger.beginTurn('x'),
      () => computer.exec('true'),
      () => computer.writeFile('a', 'b'),
    ]) {
      expect((await refusal(call())).reason).toBe('UNAUTHENTICATED');
    }
    stranger.close();
  }
});

test('a plain NATS subscriber gets CloudEvents, and the stream keeps seven days', async () => {
  const nats = await connect({ servers: cluster.natsUrl });
  const messages = [];
  nats.subscribe('casulo.events.turn.began.*', { callback: (_, message) => messages.push(message) });
  await nats.flush();
  const { id, computerId } = await cluster.casulo.turn(cluster.conversation(), (begun) => begun.info);
  const message = await until('the event', () => messages.find(({ subject }) => subject.endsWith(computerId)));
  expect(message.json()).toMatchObject({
    specversion: '1.0',
    id: message.headers.get('Nats-Msg-Id'),
    source: `/casulo/${cluster.installationId}`,
    type: 'casulo.turn.began',
    subject: computerId,
    time: expect.stringMatching(/^\d{4}-.*Z$/),
    data: { turn: { id, state: 'TURN_STATE_BUSY', signalTimeout: '90s' }, computer: { id: computerId }, sequence: '2' },
  });
  expect((await (await nats.jetstreamManager()).streams.info('CASULO')).config.max_age).toBe(7 * 86_400e9);
  await nats.close();
});

const exec = (request) => api.processes.exec({ computerId: turn.computerId, command: 'touch ran', ...request });
const put = (agent, updateMask) => api.agents.putAgent({ agent: { id: 'new', ...agent }, updateMask });
const BAD = [
  ['an unknown size', () => put({ size: '3cpu-3gb' }), 'UNKNOWN_SIZE', '1cpu-512mb, 1cpu-1gb'],
  [
    'a resize to no size',
    () => api.computers.resizeComputer({ computerId: turn.computerId }),
    'UNKNOWN_SIZE',
    '4cpu-8gb',
  ],
  ['a small App', () => put({ kind: AgentKind.APP, size: '1cpu-1gb' }), 'INVALID_ARGUMENT', '4cpu-8gb'],
  ['an unknown locale', () => put({ locale: 'fr' }), 'INVALID_ARGUMENT', 'pt-BR'],
  ['an unknown field', () => put({}, ['colour']), 'INVALID_ARGUMENT', 'colour'],
  ['a max_size below the size', () => put({ maxSize: '1cpu-1gb' }), 'INVALID_ARGUMENT', 'max_size'],
  ['a URL in network', () => put({ network: ['https://example.com'] }), 'INVALID_ARGUMENT', 'only its host'],
  ['a bad variable name', () => put({ secretEnv: { 'KEY=hush': '' } }), 'INVALID_ARGUMENT', '"KEY=…"'],
  ['a huge variable', () => put({ env: { BIG: 'x'.repeat(200_000) } }), 'INVALID_ARGUMENT', 'limit'],
  ['an empty agent id', () => put({ id: '' }), 'INVALID_ARGUMENT', 'agent.id is empty'],
  [
    'an unknown agent',
    () => api.turns.beginTurn({ agentId: 'nobody', conversationId: 'a' }),
    'AGENT_NOT_FOUND',
    'nobody',
  ],
  ['an empty conversation id', () => api.turns.beginTurn({}), 'INVALID_ARGUMENT', 'conversation_id is empty'],
  [
    'a huge conversation id',
    () => api.turns.beginTurn({ conversationId: 'x'.repeat(MIB) }),
    'INVALID_ARGUMENT',
    '1024',
  ],
  ['a NUL in an id', () => api.turns.beginTurn({ conversationId: 'a\0b' }), 'INVALID_ARGUMENT', 'NUL'],
  ['a huge message', () => api.turns.beginTurn({ conversationId: 'x'.repeat(5 * MIB) }), 'LIMIT_EXCEEDED', '4194304'],
  ['an unknown turn', () => api.turns.watchTurn({ turnId: '🙂'.repeat(256) }), 'TURN_NOT_FOUND', '🙂…'],
  ['a pause for no reason', () => api.turns.pauseTurn({ turnId: turn.id }), 'INVALID_ARGUMENT', 'reason'],
  [
    "a cause that is not the caller's",
    () => api.turns.endTurn({ turnId: turn.id, cause: Cause.IDLE }),
    'INVALID_ARGUMENT',
    'cause',
  ],
  ['a made-up page token', () => api.turns.listTurns({ pageToken: 'next' }), 'INVALID_ARGUMENT', 'page_token'],
  [
    'a conversation without its agent',
    () => api.computers.listComputers({ conversationId: 'a' }),
    'INVALID_ARGUMENT',
    'agent_id',
  ],
  ['an unknown computer', () => exec({ computerId: '../c1' }), 'COMPUTER_NOT_FOUND', '../c1'],
  [
    "another computer's turn",
    () => exec({ computerId: otherComputerId, turnId: turn.id }),
    'INVALID_ARGUMENT',
    'runs on',
  ],
  ['an empty command', () => exec({ command: '' }), 'INVALID_ARGUMENT', 'command is empty'],
  ['a missing folder', () => exec({ cwd: 'nowhere' }), 'FILE_NOT_FOUND', '/workspace/nowhere'],
  ['a file for a folder', () => exec({ cwd: '/etc/passwd' }), 'NOT_A_FOLDER', '/etc/passwd'],
  ['a negative timeout', () => exec({ timeout: { seconds: -1 } }), 'INVALID_ARGUMENT', 'timeout'],
  ['a driver with no turn', () => exec({ role: ProcessRole.DRIVER }), 'INVALID_ARGUMENT', 'turn_id'],
  ['a terminal of no size', () => exec({ terminal: { columns: 80 } }), 'INVALID_ARGUMENT', '80 by 0'],
  ['a start command for a chat agent', () => put({ startCommand: 'npm start' }), 'INVALID_ARGUMENT', 'App'],
  ['a page that is no URL', () => turn.browser.open('example.com'), 'INVALID_ARGUMENT', 'https://'],
  ['a screenshot with no screen', () => turn.browser.screenshot(), 'SCREEN_NOT_RUNNING', 'OpenBrowser'],
  ['a click off the screen', () => turn.browser.click(1280, 0), 'INVALID_ARGUMENT', '1280 by 800'],
  ['a scroll in pixels', () => turn.browser.scroll({ down: 500 }), 'INVALID_ARGUMENT', 'notches'],
  ['two keys for one', () => turn.browser.press('a exec id'), 'INVALID_ARGUMENT', 'ctrl+l'],
  ['port 0', () => turn.exposePort(0), 'INVALID_ARGUMENT', '65535'],
  ['a mode that is none', () => turn.setMode('.', 0o10000), 'INVALID_ARGUMENT', 'mode'],
  ['an unknown process', () => turn.attach('nothing'), 'PROCESS_NOT_FOUND', 'nothing'],
  [
    'an unknown signal',
    () => api.processes.killProcess({ computerId: turn.computerId, processId: 'p', signal: 'SIGNOPE' }),
    'INVALID_ARGUMENT',
    'SIGNOPE',
  ],
  ['a missing file', () => turn.readFile('missing'), 'FILE_NOT_FOUND', '/workspace/missing'],
  ['an empty path', () => turn.writeFile('', 'x'), 'INVALID_ARGUMENT', 'path is empty'],
  ['a write with no message', () => api.files.writeFile([]), 'INVALID_ARGUMENT', 'no message'],
];

test.each(BAD)('%s gets a clear error and changes nothing', async (_, call, reason, words) => {
  const state = async () => ({
    agents: await api.agents.listAgents({}),
    turns: await api.turns.listTurns({}),
    computers: (await api.computers.listComputers({})).computers.map(({ id, size, state }) => [id, size, state]),
    processes: await turn.processes(),
    containers: (await cluster.containers()).length,
  });
  const before = await state();
  const error = await refusal(call());
  expect(error).toBeInstanceOf(CasuloError);
  expect([error.reason, error.message, error.retryable]).toEqual([reason, expect.stringContaining(words), false]);
  expect(await state()).toEqual(before);
});

test('bytes that are no message get a reason', async () => {
  const same = (bytes) => bytes;
  const error = await new Promise((resolve) =>
    outside.services.TurnService.makeUnaryRequest(
      '/casulo.v1.TurnService/BeginTurn',
      same,
      same,
      Buffer.from([0x0a, 0xff]),
      outside.metadata,
      resolve,
    ),
  );
  expect(error.metadata.get('casulo-reason')).toEqual(['INVALID_ARGUMENT']);
});
