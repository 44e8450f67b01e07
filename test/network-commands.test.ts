// Credentials and questions, as the client, the command and MCP offer them.
import { once } from 'node:events';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { ElicitRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { Answer, Cause, TurnState } from 'casulo';
import { expect, onTestFinished, test } from 'vitest';
import { CASULO, Program, startCasulo } from './harness/programs.js';
import { useCluster } from './harness/use-cluster.js';
import { until } from './harness/wait.js';
import { WorldFleet } from './harness/world.js';

let fleet, casulo, world, env;
useCluster(
  { nodes: [{ nodeMemory: '64gb' }] },
  async (started) => {
    ({ casulo, world } = fleet = started);
    env = { CASULO_ADDRESS: fleet.address, CASULO_TOKEN: fleet.token, CASULO_AGENT: 'asking' };
    await fleet.api.agents.putAgent({ agent: { id: 'asking', network: ['ask'] } });
  },
  WorldFleet,
);

const chat = { agentId: 'asking', conversationId: 'chat' };
const cli = (...args) => startCasulo(args, { env }).finish();
const latest = async () => (await fleet.api.turns.listTurns({ ...chat, pageSize: 1 })).turns[0];
const asked = (host) =>
  until(`a question about ${host}`, async () => {
    const turn = await latest();
    return turn?.questions.some((each) => each.host === host) && turn;
  });
/** Gives up on its connection once `giveUp` is called. */
const impatient = (host) => `curl -s ${host} & until rm give-up 2>/dev/null; do sleep 0.02; done; kill $!; exit 1`;
const giveUp = ({ computerId }) => casulo.computer(computerId).writeFile('give-up', '');
/** Runs a line that the command has printed. */
const paste = (line) =>
  new Program('bash', ['-c', `casulo() { ${process.execPath} ${CASULO} "$@"; }; ${line}`], { env }).finish();

async function mcp(onForm) {
  const client = new Client({ name: 'test', version: '1' }, { capabilities: onForm && { elicitation: {} } });
  if (onForm) client.setRequestHandler(ElicitRequestSchema, ({ params }) => onForm(params));
  const server = { command: process.execPath, args: [CASULO, 'mcp', 'chat'], env, stderr: 'ignore' };
  await client.connect(new StdioClientTransport(server));
  onTestFinished(() => client.close());
  return async (command) => {
    const { content } = await client.callTool({ name: 'run_command', arguments: { command } });
    return content.map(({ text }) => text).join('\n');
  };
}

test('onQuestion decides once for each host, and one that throws is reported and answers nothing', async () => {
  const hosts = [];
  function onQuestion({ host }) {
    hosts.push(host);
    if (host === 'thrown.test') throw new Error('no database');
    return host === 'yes.test' ? 'turn' : 'refuse';
  }
  await casulo.turn({ ...chat, onQuestion }, async (turn) => {
    expect((await turn.exec('curl -s yes.test & curl -s yes.test; wait')).stdout).toMatch(/reached.*reached/s);
    expect((await turn.exec('curl -sf no.test')).explanation.cause).toBe(Cause.NETWORK_REFUSED);
    const [warned, held] = [once(process, 'warning'), turn.exec('curl -s thrown.test')];
    expect((await warned)[0].message).toMatch(/thrown\.test.*no database/);
    expect((await fleet.turn(turn.id)).questions.at(-1).answer).toBe(Answer.UNSPECIFIED);
    await turn.answer('thrown.test', 'turn');
    expect((await held).stdout).toContain('reached');
  });
  expect(hosts).toEqual(['yes.test', 'no.test', 'thrown.test']);
});

test('a pending command leaves its question in turn.info, and a resume offers it', async () => {
  const turn = await casulo.beginTurn(chat);
  const [{ explanation }] = await Promise.all([turn.exec(impatient('later.test')), asked('later.test').then(giveUp)]);
  expect([explanation.cause, turn.info.questions]).toMatchObject([Cause.APPROVAL_PENDING, [{ host: 'later.test' }]]);
  await turn.pause('approval');
  const again = await casulo.resume(turn.id, { onQuestion: () => 'turn' }, (next) => next.exec('curl -s later.test'));
  expect(again.stdout).toContain('reached');
});

test('an answer that comes after the pause is delivered, and then the backend can exit', async () => {
  const script = `
    import { Casulo } from 'casulo';
    let decide;
    const onQuestion = (_, turn) => turn.writeFile('give-up', '').then(() => new Promise((done) => (decide = done)));
    const turn = await new Casulo().beginTurn({ ...${JSON.stringify(chat)}, onQuestion });
    await turn.exec(${JSON.stringify(impatient('slow.test'))});
    await turn.pause('approval');
    while (!decide) await new Promise(setImmediate);
    decide('refuse');`;
  const backend = new Program(process.execPath, ['--input-type=module', '-e', script], { env });
  expect(await backend.finish()).toMatchObject({ code: 0, stderr: '' });
  const turn = await latest();
  expect(turn).toMatchObject({ state: TurnState.WAITING, questions: [{ host: 'slow.test', answer: Answer.REFUSE }] });
  await fleet.api.turns.endTurn({ turnId: turn.id });
});

test('exec prints the commands that answer, and hosts shows and revokes the answer', async () => {
  const held = startCasulo(['exec', 'chat', '--', 'curl -s Docs.Test'], { env });
  const [, forGood] = /\n +(casulo allow .*--for conversation.*)/.exec((await held.says('casulo refuse')).stderr);
  expect(await cli('allow', 'chat', 'dogs.test')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('asked about docs.test'),
  });
  expect((await paste(forGood)).stdout).toBe('docs.test is allowed for the conversation.\n');
  expect(await held.finish()).toMatchObject({ code: 0, stdout: expect.stringContaining('reached') });

  expect((await cli('hosts', 'chat')).stdout).toMatch(
    /\ndocs\.test:80 +1 +\d+ B +\d+ B\n.*allowed for the conversation +curl -s Docs\.Test\n.*conversation: docs\.test\n$/s,
  );
  expect((await cli('hosts', 'chat', '--revoke', 'docs.test')).code).toBe(0);
  expect(JSON.parse((await cli('hosts', 'chat', '--json')).stdout)).toMatchObject({
    hosts: [{ host: 'docs.test' }],
    allowedHosts: [],
  });
  expect((await cli('refuse', 'chat', 'docs.test')).stderr).toContain('no open turn');

  const events = startCasulo(['events', '--nats-url', fleet.natsUrl, '--since', '1h', '--type', 'turn']);
  onTestFinished(() => events.stop());
  await events.says('docs.test is allowed for the conversation');
  expect(events.stdout).toMatch(/turn\.asked +chat +docs\.test, for: curl -s Docs\.Test\n/);
});

test('a shell asks too, and its turn ends with it', async () => {
  const line = `${process.execPath} ${CASULO} shell chat -- curl -s shell.test`;
  const shell = new Program('script', ['-qec', line, '/dev/null'], { env });
  await shell.says('casulo refuse');
  await paste(/casulo allow .*\S/.exec(shell.stdout)[0]);
  expect([await shell.closed, shell.stdout]).toEqual([0, expect.stringContaining('reached')]);
  expect((await latest()).state).toBe(TurnState.ENDED);

  const sleeper = `exec ${process.execPath} ${CASULO} shell chat -- 'echo up-$?; sleep 600'`;
  const closed = await new Program('script', ['-qec', sleeper, '/dev/null'], { env }).says('up-0');
  await closed.stop('SIGKILL');
  expect((await until('its end', async () => (await latest()).explanation)).cause).not.toBe(Cause.NO_SIGNAL);
});

test('MCP asks the person in a form, and tells the model of a refusal even if the command exits with 0', async () => {
  const forms = [];
  const run = await mcp(({ message, requestedSchema }) => {
    forms.push(message);
    const [answer] = requestedSchema.properties.answer.enum;
    return message.includes('form.test') ? { action: 'accept', content: { answer } } : { action: 'decline' };
  });
  expect(await run('curl -s form.test')).toContain('reached');
  expect(await run('curl -sf bad.test')).toMatch(/bad\.test was refused because the person said no[^\n]*$/);
  expect(await run('curl -sf bad.test || true')).toContain('bad.test (the person said no)');
  expect(forms[0]).toBe('The computer wants to reach form.test, for: curl -s form.test');
});

test('without forms, the model is told how the person answers, and the turn waits for that', async () => {
  const run = await mcp();
  const [told, { id }] = await Promise.all([
    run(impatient('plain.test')),
    asked('plain.test').then(async (turn) => (await giveUp(turn), turn)),
  ]);
  expect(await run('echo meanwhile')).toBe('meanwhile\n');
  expect((await paste(/casulo allow .*/.exec(told)[0])).stdout).toBe('plain.test is allowed for the turn.\n');
  expect(await run('curl -s plain.test')).toContain('reached');
  expect(await latest()).toMatchObject({ id, state: TurnState.ENDED });
});

test('credentials come from a file, a pipe or the environment, and no output has a value', async () => {
  const printed = [];
  async function run(args, input, more) {
    const { stdout, stderr } = await startCasulo(args, { env: { ...env, ...more } }).finish(input);
    printed.push(stdout + stderr);
    return stdout + stderr;
  }
  const apply = (text) => run(['agent', 'apply', '-'], text, { MINE: 'hush-from-file' });
  async function sent() {
    const line = 'curl -sf -H "x-key: $Key" https://api.test';
    await casulo.turn({ agentId: 'keyed', conversationId: 'keys' }, (turn) => turn.exec(line));
    return world.requestsTo('api.test').at(-1).headers['x-key'];
  }
  const file = 'id: keyed\nnetwork: api.test\ncredentials:\n  Key: { from_env: MINE, hosts: api.test, header: x-key }';
  expect(await apply(file)).toBe('keyed: made\n');
  expect(await apply(file)).toBe('keyed: credentials set, otherwise unchanged\n');
  const json = await run(['agent', 'get', 'keyed', '--json']);
  expect(await apply(json)).toBe('keyed: unchanged\n');
  expect(await apply(`id: other\n---\n${file.replace('from_env: MINE, hosts: api', 'hosts: new')}`)).toMatch(
    /^casulo: -:5: credentials: .*give its value again/,
  );
  expect(await sent()).toBe('hush-from-file');
  expect(await run(['agent', 'get', 'keyed'])).toMatch(/\nKey +x-key +api\.test\n/);

  await run(['credential', 'set', 'keyed', 'Key', '--conversation', 'keys'], 'hush-from-pipe\n');
  expect(await sent()).toBe('hush-from-pipe');
  await run(['credential', 'rm', 'keyed', 'Key', '--conversation', 'keys']);
  const wider = ['credential', 'set', 'keyed', 'Key', '--from-env', '--host', 'api.test,far.test'];
  expect(await run(wider, '', { Key: 'hush-from-env' })).toContain('must also allow far.test,');
  expect(await sent()).toBe('hush-from-env');
  expect(JSON.parse(await run(['credential', 'ls', 'keyed', '--json']))).toEqual({
    Key: { hosts: ['api.test', 'far.test'], header: 'x-key' },
  });
  expect(await run(['credential', 'set', 'keyed', 'NEW'], 'hush-with-no-host')).toContain('--host');
  expect(await run(['credential', 'set', 'keyed', 'Key=hush-typed'])).toContain('Give the name alone');
  expect(await apply('id: keyed\ncredentials: {}')).toMatch(
    /^keyed: changed\n.*now reaches the internet.*\n.*removed.*: Key\./,
  );
  expect(printed.join('')).not.toContain('hush');
});

test('onQuestion outlasts its coordinator, and is not asked again by the next', async () => {
  const hosts = [];
  async function onQuestion({ host }) {
    if (hosts.push(host) === 1) await (await fleet.active()).program.stop('SIGKILL');
    return 'turn';
  }
  const { stdout } = await casulo.turn({ ...chat, onQuestion }, (turn) => turn.exec('curl -s one.test two.test'));
  expect([stdout, hosts]).toEqual([expect.stringMatching(/reached.*reached/s), ['one.test', 'two.test']]);
});
