import { readFileSync } from 'node:fs';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { TurnState } from 'casulo';
import { afterAll, expect, test } from 'vitest';
import { CASULO } from './harness/programs.js';
import { useCluster } from './harness/use-cluster.js';
import { until } from './harness/wait.js';

let cluster, client;
const conversation = { agentId: 'small', conversationId: 'mcp' };
useCluster({}, async (started) => {
  cluster = started;
  const applied = await cluster.cli(['agent', 'apply', '-'], {
    input: 'id: small\nsize: 1cpu-1gb\ncheckpoints: 3\nenv: { GREETING: olá }',
  });
  expect(applied).toMatchObject({ code: 0, stdout: 'small: made\n' });
  client = new Client({ name: 'test', version: '1' });
  const args = [CASULO, 'mcp', 'mcp', '--agent', 'small', '--data-dir', cluster.dataDir];
  await client.connect(new StdioClientTransport({ command: process.execPath, args }));
});
afterAll(() => client?.close());

const call = (name, input = {}) => client.callTool({ name, arguments: input });
async function said(name, input) {
  const { content, isError } = await call(name, input);
  return `${isError ? 'ERROR ' : ''}${content.map(({ text }) => text).join('\n')}`;
}

test('the official client runs a command, edits a file and takes a screenshot', async () => {
  expect(await said('run_command', { command: 'echo $GREETING' })).toBe('olá\n');
  await call('write_file', { path: 'page.html', text: '<h1>one</h1>\r\n<p>two two</p>\r\n' });
  expect(await said('edit_file', { path: 'page.html', old_text: 'two', new_text: '' })).toContain(
    'ERROR old_text is in the file 2 times',
  );
  await Promise.all([
    call('edit_file', { path: 'page.html', old_text: 'one</h1>\n', new_text: '$&</h1>\n' }),
    call('edit_file', { path: 'page.html', old_text: 'two two', new_text: 'three' }),
  ]);
  expect(await said('read_file', { path: 'page.html' })).toBe('<h1>$&</h1>\r\n<p>three</p>\r\n');
  expect(await said('screenshot')).toBe('ERROR The browser is not open. Call open_browser.');
  await call('open_browser', { url: 'file:///workspace/page.html' });
  const [{ mimeType, data }] = (await call('screenshot')).content;
  expect([mimeType, Buffer.from(data, 'base64').readUInt32BE(16)]).toEqual(['image/png', 1280]);
});

test('an argument that a tool does not know is refused by name', async () => {
  expect(await said('run_command', { command: 'true', workdir: '/tmp' })).toMatch(/^ERROR .*workdir.*cwd/s);
  const { tools } = await client.listTools();
  expect(tools.map(({ name }) => name)).toContain('run_command');
  for (const { name, inputSchema } of tools) expect([name, inputSchema.additionalProperties]).toEqual([name, false]);
});

test('long output is trimmed, a background command can be read, and explanations are passed on', async () => {
  const long = await said('run_command', { command: 'seq 1500000' });
  expect([long.length < 17_000, long]).toEqual([
    true,
    expect.stringMatching(/^1\n2\n.*\b10872896 characters left out.*\n1500000\n$/s),
  ]);
  const [, process_id] = /process (\S+)\./.exec(
    await said('run_command', { command: 'echo up; sleep 600', background: true }),
  );
  await until('its output', async () => (await said('read_process', { process_id })) === 'up\n\nIt is still running.');
  expect(await said('kill_process', { process_id })).toBe('The command was stopped on request.');
  expect(await said('run_command', { command: `python3 -c "b'x' * (2 << 30)"` })).toMatch(
    /^ERROR .*ran out of memory.*1cpu-2gb/s,
  );

  const [{ id }] = (await cluster.api.computers.listComputers(conversation)).computers;
  await (await cluster.container(id)).kill();
  await cluster.event('computer.stopped', id);
  expect(await said('list_folder')).toMatch(
    /^Since the last call: The computer stopped unexpectedly.*page\.html \(27 bytes\)$/s,
  );
});

test('a client hears of progress for as long as a command runs', async () => {
  const heard = [];
  const command = 'until [ -e enough ]; do sleep 0.1; done; echo over';
  const request = { name: 'run_command', arguments: { command, timeout_seconds: 60 } };
  const pending = client.callTool(request, undefined, { onprogress: ({ progress }) => heard.push(progress) });
  await until('two notifications', () => heard.length >= 2, 30_000).finally(() =>
    call('write_file', { path: 'enough', text: '' }),
  );
  expect([(await pending).content[0].text, heard[1] > heard[0]]).toEqual(['over\n', true]);
});

test('read_file gives a picture as a picture, whatever its name', async () => {
  const data = readFileSync('docs/viewer.png').toString('base64');
  await call('run_command', { command: `base64 -d >chart <<<${data}; echo GIF89a is a format >text.png` });
  expect((await call('read_file', { path: 'chart' })).content).toEqual([
    { type: 'image', mimeType: 'image/png', data },
  ]);
  expect(await said('read_file', { path: 'text.png' })).toBe('GIF89a is a format\n');
  await call('run_command', { command: 'truncate -s 20M chart' });
  expect(await said('read_file', { path: 'chart' })).toMatch(/^ERROR The picture is over .*smaller copy/);
});

test('run_python keeps its variables, trims its output, and gives pictures even beside a traceback', async () => {
  expect(await said('run_python', { code: 'x = 6; x * 7' })).toBe('42\n');
  expect(await said('run_python', { code: 'print("a" * 100_000)' })).toMatch(/^a{4000}\n\[… 84001 characters left out/);
  const data = readFileSync('docs/viewer.png').toString('base64');
  const code = `import base64, IPython\ndisplay(IPython.display.Image(base64.b64decode("${data}")))\nx / 0`;
  expect(await call('run_python', { code })).toEqual({
    isError: true,
    content: [
      { type: 'text', text: expect.stringContaining('ZeroDivisionError') },
      { type: 'image', mimeType: 'image/png', data },
    ],
  });
  const pid = Number(await said('run_python', { code: 'import os; os.getpid()' }));
  await call('run_command', { command: `kill -9 ${pid}; while [ -e /proc/${pid} ]; do sleep 0.05; done` });
  expect(await said('run_python', { code: 'x' })).toMatch(/^ERROR Since the last call: .*variables.*NameError/s);
});

test('a name that is not UTF-8 is listed as the JSON that names it', async () => {
  await call('run_command', { command: String.raw`mkdir latin; echo 1 >latin/$'a\xe8'` });
  const [name] = /^".*"/.exec(await said('list_folder', { path: 'latin' })) ?? [];
  expect(await said('read_file', { path: `latin/${JSON.parse(name)}` })).toBe('1\n');
});

test('a model saves a checkpoint, replaces it and goes back to it, in the order of its calls', async () => {
  const name = 'before/the 🙂';
  const [, saved, , replaced, , restored, found] = await Promise.all([
    said('write_file', { path: 'plan', text: 'first' }),
    said('save_checkpoint', { name }),
    said('write_file', { path: 'plan', text: 'second' }),
    said('save_checkpoint', { name }),
    said('run_command', { command: 'rm plan' }),
    said('restore_checkpoint', { name }),
    said('read_file', { path: 'plan' }),
  ]);
  expect([saved, replaced, restored, found]).toEqual([
    `Saved "${name}".`,
    `Saved "${name}", in place of the earlier one.`,
    expect.stringMatching(/^The files are as they were/),
    expect.stringMatching(/\nsecond$/),
  ]);
  expect(await cluster.casulo.listCheckpoints(conversation)).toHaveLength(1);

  // Another conversation's model has saved one, and so has a person in this conversation.
  const theirs = 'mcp/theirs/0123456789ab';
  await cluster.casulo.turn({ ...conversation, conversationId: 'other' }, (turn) => turn.checkpoint(theirs));
  await cluster.casulo.turn(conversation, (turn) => turn.checkpoint('personal'));
  expect(await said('list_checkpoints')).toMatch(/^"before\/the 🙂", saved \w+ ago$/);
  for (const other of ['theirs', theirs, 'personal'])
    for (const tool of ['restore_checkpoint', 'delete_checkpoint'])
      expect(await said(tool, { name: other })).toMatch(/^ERROR There is no checkpoint/);
  await call('delete_checkpoint', { name });
  expect(await said('list_checkpoints')).toBe('You have saved none.');
});

test("a connection's calls do not push out the conversation's other checkpoints", async () => {
  const afterTurn = await cluster.casulo.turn(conversation, (turn) => turn.writeFile('count', '0').then(() => turn.id));
  for (let count = 1; count <= 5; count++) await call('write_file', { path: 'count', text: `${count}` });
  await call('read_file', { path: 'count' });
  expect(await cluster.casulo.readCheckpointFile({ afterTurn }, 'count', 'utf8')).toBe('0');
});

test('a client that leaves in the middle of a command leaves no turn open', async () => {
  const latest = async () => (await cluster.api.turns.listTurns({ ...conversation, pageSize: 1 })).turns[0];
  const pending = call('run_command', { command: 'sleep 600' }).catch(() => {});
  await until('its turn', async () => (await latest()).state === TurnState.BUSY);
  await client.close();
  await pending;
  expect((await latest()).state).toBe(TurnState.ENDED);
});
