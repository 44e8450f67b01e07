import { randomBytes } from 'node:crypto';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { startCasulo } from './harness/programs.js';
import { useCluster } from './harness/use-cluster.js';

let cluster;
useCluster({}, (started) => (cluster = started));
const cli = (...args) => cluster.cli(args, { cwd: cluster.folder });
const start = (...args) => startCasulo([args[0], '--data-dir', cluster.dataDir, ...args.slice(1)]);

test('exec passes on arguments, input, both outputs and the exit code', async () => {
  expect(await cli('exec', 'hello', '--', 'printf', '%s|', 'a b', '$HOME', '', '-x')).toMatchObject({
    code: 0,
    stdout: 'a b|$HOME||-x|',
    stderr: '',
  });
  expect(await cli('exec', 'hello', '-e', 'A=b=c', '--cwd', '/tmp', '--', 'echo $A $PWD >&2; exit 42')).toMatchObject({
    code: 42,
    stderr: 'b=c /tmp\n',
  });
  const input = randomBytes(3_000_000);
  expect((await cluster.cli(['exec', 'hello', '--', 'cat'], { input })).out.equals(input)).toBe(true);
  expect(await cli('exec', 'hello', '--timeout', '200ms', '--', 'sleep 600')).toMatchObject({
    code: 137,
    stderr: expect.stringContaining('timeout'),
  });
});

test('exec ends its command on Ctrl-C and when its reader leaves, and frees the conversation', async () => {
  const sleeper = await start('exec', 'hello', '--', 'echo up; sleep 600').says('up');
  expect(await sleeper.stop('SIGINT')).toBe(130);
  const talker = await start('exec', 'hello', '--', 'yes').says('y');
  talker.child.stdout.destroy();
  expect(await talker.closed).toBe(141);
  await cluster.casulo.turn('hello', async (turn) =>
    expect((await turn.exec('pgrep -xc "sleep|yes"')).stdout).toBe('0\n'),
  );
});

test("exec works beside a conversation's open turn, and does not supersede it", async () => {
  const turn = await cluster.casulo.beginTurn('hello');
  await turn.pause('approval');
  expect((await cli('exec', 'hello', '--', 'echo', 'peek')).stdout).toBe('peek\n');
  await turn.resume();
  await turn.end();
});

test('cp copies in and out, into folders too, and a failure leaves nothing', async () => {
  const data = randomBytes(1_000_000);
  writeFileSync(join(cluster.folder, 'in.bin'), data);
  expect((await cli('cp', 'in.bin', 'hello:/tmp')).code).toBe(0);
  expect((await cli('cp', 'hello:/tmp/in.bin', 'out.bin')).code).toBe(0);
  expect(readFileSync(join(cluster.folder, 'out.bin')).equals(data)).toBe(true);
  await cluster.cli(['cp', '-', 'hello:piped'], { input: 'text' });
  expect((await cli('cp', 'hello:piped', '-')).stdout).toBe('text');

  const before = readdirSync(cluster.folder);
  for (const [source, target, words] of [
    ['hello:missing', 'out.bin', 'There is no file "/workspace/missing"'],
    ['hello:piped', 'no/such/folder', 'There is no folder'],
    ['missing', 'other:', 'There is no file "missing"'],
    ['other:file', '.', 'has no computer'],
    ['a', 'b', 'CONVERSATION:PATH'],
  ]) {
    expect(await cli('cp', source, target)).toMatchObject({ code: 1, stderr: expect.stringContaining(words) });
  }
  expect(readdirSync(cluster.folder)).toEqual(before);
  expect(readFileSync(join(cluster.folder, 'out.bin')).equals(data)).toBe(true);
  expect(JSON.parse((await cli('ls', '--json')).stdout)).toHaveLength(1);
});

test('agent, sizes, resize, ls and rm speak in tables and in JSON', async () => {
  expect((await cli('sizes')).stdout).toMatch(/^SIZE +CPUS +MEMORY\n1cpu-512mb +1 +512 MB\n/);
  await cluster.cli(['agent', 'put', 'coder', '--size', '1cpu-1gb', '--secret', 'KEY'], { env: { KEY: 'hush' } });
  expect(JSON.parse((await cli('agent', 'put', 'coder', '--locale', 'pt-BR', '--json')).stdout)).toEqual({
    id: 'coder',
    size: '1cpu-1gb',
    locale: 'pt-BR',
  });
  expect((await cli('agent', 'ls')).stdout).toMatch(/\ncoder +chat +1cpu-1gb +20 GB +internet +one each +pt-BR\n/);

  const odd = 'red\x1b[31m\n🙂';
  expect((await cli('exec', '-a', 'coder', odd, '--', 'echo $KEY')).stdout).toBe('hush\n');
  expect((await cli('resize', '-a', 'coder', odd, '2cpu-4gb')).stdout).toContain('is now 2cpu-4gb');
  expect((await cli('ls', '-a', 'coder')).stdout).toMatch(/\nred\\u001b\[31m\\u000a🙂 +coder +2cpu-4gb +running/);
  expect((await cli('rm', '-a', 'coder', odd, 'mistyped')).stderr).toContain('"mistyped"');
  expect((await cli('rm', '-a', 'coder', odd)).stdout).toContain('Its files are deleted');
  expect(JSON.parse((await cli('ls', '-a', 'coder', '--all', '--json')).stdout)).toMatchObject([
    { conversationId: odd, state: 'COMPUTER_STATE_DISCARDED' },
  ]);
  expect((await cli('exec', '-a', 'coder', odd, '--', 'true')).stderr).toMatch(/files|arquivos/);
  expect((await cli('agent', 'rm', 'coder')).code).toBe(0);
  expect(await cli('exec', '-a', 'coder', 'a', '--', 'true')).toMatchObject({
    code: 125,
    stderr: expect.stringContaining('no agent "coder"'),
  });
});

test('events prints what happened and what happens next', async () => {
  const watcher = await start('events', '--since', '1h', '--type', 'computer').says('computer.created');
  const json = await start('events', '--since', '1h', '--json', '--conversation', 'hello').says('casulo.turn.ended');
  await cli('exec', 'later', '--', 'true');
  await watcher.says('later');
  expect([await watcher.stop('SIGINT'), await json.stop('SIGINT')]).toEqual([0, 0]);
  expect(watcher.stdout).not.toContain('turn.');
  expect(
    new Set(
      json.stdout
        .trim()
        .split('\n')
        .map((line) => JSON.parse(line).data.computer.conversationId),
    ),
  ).toEqual(new Set(['hello']));
});

test('a wrong token is named, and the token of this machine is sent nowhere else', async () => {
  expect(await cli('ls', '--token', 'wrong')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('The token is wrong'),
  });
  expect((await cli('ls', '--address', '127.0.0.1:1')).stderr).toContain('There is no token for 127.0.0.1:1');
});

test('a file of agents that cannot be applied whole changes nothing', async () => {
  const conversation = await cluster.conversationOf({ size: '1cpu-512mb' });
  await cluster.casulo.turn(conversation, () => {});
  const input = `- id: other\n- id: ${conversation.agentId}\n  shared_environment: true`;
  expect(await cluster.cli(['agent', 'apply', '-'], { input })).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('-:3: shared_environment: It cannot change'),
  });
  await expect(cluster.api.agents.getAgent({ agentId: 'other' })).rejects.toMatchObject({ reason: 'AGENT_NOT_FOUND' });
});
