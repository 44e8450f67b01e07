import { expect, test } from 'vitest';
import { CASULO, Program, startCasulo } from './harness/programs.js';
import { useCluster } from './harness/use-cluster.js';

let cluster;
useCluster({}, (started) => (cluster = started));
const cli = (...args) => cluster.cli(args);
const start = (...args) => startCasulo(args, { env: { CASULO_DATA_DIR: cluster.dataDir } });
const refused = (words, code = 1) => ({ code, stderr: expect.stringContaining(words) });

async function said(...args) {
  const { code, stdout, stderr } = await cli(...args);
  expect(code, stderr).toBe(0);
  return stdout;
}
const json = async (...args) => JSON.parse(await said(...args, '--json'));
const run = (conversation, line) =>
  cluster.casulo.turn(conversation, async (turn) => ({ id: turn.id, ...(await turn.exec(line)) }));
const printed = async (conversation, line) => (await run(conversation, line)).stdout;

test('each undo goes one turn further back, and the command that it prints takes it back', async () => {
  const conversation = { ...(await cluster.conversationOf({ size: '1cpu-512mb' })), conversationId: "it's\n$HOME" };
  const words = ['-a', conversation.agentId, conversation.conversationId];
  const turns = [];
  for (const line of ['echo 1 >a', 'echo 2 >a', 'echo 3 >a', 'touch a; sync', 'cat a'])
    turns.push(await run(conversation, line));
  // Times do not count as a change.
  expect(await said('history', ...words)).toMatch(new RegExp(`^${turns[3].id} .* yes `, 'm'));
  expect((await cli('changes', ...words)).stderr).toContain(turns[2].id);
  expect(await said('undo', ...words)).toContain(`before turn ${turns[2].id}`);
  expect(await printed(conversation, 'cat a')).toBe('2\n');
  const second = await said('undo', ...words);
  expect(second).toContain(`it's\\u000a$HOME now has the files from before turn ${turns[1].id}`);
  const listed = await said('history', ...words);
  expect(listed).toMatch(new RegExp(`^${turns[1].id} .* completed, undone +yes +kept +kept$`, 'm'));
  expect(listed).toMatch(new RegExp(`^${turns[0].id} .* completed +yes +kept +kept$`, 'm'));
  expect(listed).toMatch(new RegExp(`^RESTORE .*\n.* before turn ${turns[1].id}\n`, 'm'));

  const pasted = `casulo() { "$0" "${CASULO}" "$@"; }; ${/^ {2}casulo .*/m.exec(second)[0]}`;
  const shell = new Program('bash', ['-c', pasted, process.execPath], { env: { CASULO_DATA_DIR: cluster.dataDir } });
  expect(await shell.finish()).toMatchObject({ code: 0, stderr: '' });
  await said('fork', ...words, 'as it is');
  expect(await printed({ ...conversation, conversationId: 'as it is' }, 'cat a')).toBe('2\n');
  expect((await json('undo', ...words)).restore.checkpoint).toEqual({ beforeTurn: turns[1].id });
  await said('undo', ...words, '--turn', turns[0].id);
  expect(await cli('undo', ...words)).toMatchObject(refused('is undone. Give --turn'));
  expect(await cli('undo', 'other', '--turn', turns[0].id)).toMatchObject(refused('belongs to the conversation'));
});

test('changes lists every page, and cat and fork reach a turn until the history is dropped', async () => {
  const first = await run('work', 'echo old >kept; touch gone');
  const { id } = await run('work', String.raw`echo new >kept; rm gone; touch $'\e[31m'; mkdir /tmp/many`);
  expect(await cli('changes', 'work', '--folder', '.')).toMatchObject({
    stdout: 'created   /workspace/\\u001b[31m\nremoved   /workspace/gone\nmodified  /workspace/kept\n',
    stderr: `casulo: turn ${id}\n`,
  });
  await run('work', 'cd /tmp/many; seq 10001 | xargs touch');
  const lines = (await said('changes', 'work', '--json')).trim().split('\n');
  expect(new Set(lines.map((line) => JSON.parse(line).path)).size).toBe(10_001);

  expect(await said('checkpoint', 'cat', '--before-turn', id, 'kept')).toBe('old\n');
  await said('fork', 'work', 'earlier', '--turn', first.id);
  expect(await printed('earlier', 'cat kept; ls')).toBe('old\ngone\nkept\n');
  expect(await cli('fork', 'work', 'earlier')).toMatchObject(refused('"earlier"'));

  expect(await cli('history', 'work', '--limit', '2')).toMatchObject(refused('--limit', 0));
  await said('history', 'work', '--drop');
  expect(await cli('fork', 'work', 'late')).toMatchObject(refused('"casulo checkpoint create", then'));
  expect((await cli('checkpoint', 'cat', '--before-turn', id, 'kept')).code).toBe(1);
  expect(await said('history', 'work')).toMatch(new RegExp(`^${id} .* gone \\w+ ago \\[\\d\\].*^\\[1\\] \\w`, 'ms'));
});

test('a named checkpoint is restored, outlives its computer, starts conversations, and shows in events', async () => {
  const events = await start('events', '--since', '1h').says('node.joined');
  await run('named', 'echo saved >note');
  await said('checkpoint', 'create', 'named', 'good one');
  expect(await cli('checkpoint', 'create', 'named', 'good one')).toMatchObject(refused('"good one"'));
  await run('named', 'echo spoilt >note');
  await said('checkpoint', 'restore', 'named', 'good one');
  expect(await cli('undo', 'named')).toMatchObject(refused('since a checkpoint was restored'));
  expect(await printed('named', 'cat note')).toBe('saved\n');
  for (const words of [[], ['good one', '--before-turn', 'x']])
    expect(await cli('checkpoint', 'restore', 'named', ...words)).toMatchObject(refused('--after-turn', 2));

  expect(await cli('checkpoint', 'restore', 'nmaed', 'good one')).toMatchObject(refused('casulo checkpoint fork'));
  await expect(cluster.casulo.restore('good one')).rejects.toThrow('must be { name }');

  expect(await said('rm', 'named')).toMatch(/Kept 1 named checkpoint\..* casulo checkpoint ls named\n$/);
  expect(await said('checkpoint', 'ls')).toMatch(/\ngood one +named +default /);
  expect(await json('checkpoint', 'ls', 'other')).toEqual([]);
  expect(await said('node', 'ls')).toMatch(/ CHECKPOINTS\n.* 1\n/);
  expect(await said('checkpoint', 'cat', 'good one', 'note')).toBe('saved\n');
  expect(await said('checkpoint', 'restore', 'named', 'good one')).toContain('has a new computer');
  await said('checkpoint', 'fork', 'good one', 'heir');
  expect(await printed('heir', 'cat note')).toBe('saved\n');

  await said('agent', 'put', 'from', '--checkpoint', 'good one');
  expect(await printed({ agentId: 'from', conversationId: 'new' }, 'cat note')).toBe('saved\n');
  expect(await json('agent', 'put', 'from', '--setup', 'true', '--no-wait')).toEqual({ id: 'from', setup: 'true' });
  await said('agent', 'rm', 'from');
  expect(await cli('checkpoint', 'rm', 'good one', 'mistyped')).toMatchObject(refused('"mistyped"'));
  await said('checkpoint', 'rm', 'good one');

  await events.says('checkpoint.deleted');
  await events.stop();
  for (const line of [
    /checkpoint\.created +named +good one$/m,
    /computer\.restored +named +to checkpoint good one$/m,
    /computer\.created +heir +\S+, from checkpoint good one$/m,
    /environment\.ready +from +build \S+$/m,
  ])
    expect(events.stdout).toMatch(line);
});

test('put follows a build and fails with it, and Ctrl-C leaves one running, for which exec waits', async () => {
  const failing = [
    'agent',
    'put',
    'tools',
    '--size',
    '1cpu-512mb',
    '--setup',
    String.raw`printf 'no \e[1m%s\b' luck; exit 7`,
  ];
  for (const words of [failing, failing, ['agent', 'rebuild', 'tools']]) {
    const { code, stderr } = await cli(...words);
    expect([code, stderr]).toEqual([1, expect.stringMatching(/no luck\\u0008.*7.*casulo agent rebuild tools\n$/s)]);
  }
  expect(await said('agent', 'environment', 'tools')).toMatch(/ failed .*no luck/s);
  for (const words of [['ls'], ['get', 'tools']])
    expect(await said('agent', ...words)).toMatch(/ BUILD\n(.*\n)*tools .* failed\n/);
  expect(await cli('agent', 'put', 'tools', '--setup', CASULO)).toMatchObject(refused(`--setup "$(cat ${CASULO})"`));

  const put = await start('agent', 'put', 'tools', '--setup', 'echo $((6 * 7))nd; sleep 600').says('42nd');
  expect([await put.stop('SIGINT'), put.stderr]).toEqual([130, expect.stringContaining('the build goes on')]);
  expect((await json('agent', 'environment', 'tools')).environment.state).toBe('BUILD_STATE_BUILDING');
  const exec = await start('exec', '-a', 'tools', 'first', '--', 'cat made').says('waiting for');

  const input = 'id: tools\nsize: 1cpu-512mb\ncheckpoints: 0\nsetup: |\n  echo one >made\n  echo two | tee -a made\n';
  expect(await cluster.cli(['agent', 'apply', '-'], { input })).toMatchObject({
    code: 0,
    stdout: 'tools: changed\n',
    stderr: expect.stringMatching(/two\n.*is ready/),
  });
  expect(await exec.finish()).toMatchObject({ code: 0, stdout: 'one\ntwo\n' });
  const exported = await said('agent', 'get', 'tools', '--json');
  expect(JSON.parse(exported).checkpoints).toBe(0);
  expect(await cluster.cli(['agent', 'apply', '-'], { input: exported })).toMatchObject({
    stdout: 'tools: unchanged\n',
    stderr: '',
  });
  expect((await json('agent', 'put', 'tools', '--checkpoints', '')).checkpoints).toBeUndefined();
  expect(await cluster.cli(['agent', 'apply', '-'], { input: 'id: tools' })).toMatchObject({
    stdout: 'tools: changed\n',
    stderr: expect.stringContaining('its environment is removed'),
  });
});

test('a file that names a missing checkpoint changes no agent', async () => {
  const input = '- id: untouched\n- id: second\n  checkpoint: nowhere';
  expect(await cluster.cli(['agent', 'apply', '-'], { input })).toMatchObject(refused('-:3: checkpoint: '));
  expect((await cli('agent', 'get', 'untouched')).code).toBe(1);
});
