// The command's side of the object store. The tests share one image's first save, and the last ones lose the node.
import { mkdirSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { Recovery } from 'casulo';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { removeContainers, scratchFolder } from './harness/cluster.js';
import { CASULO, freeze, Program, runCasulo, startCasulo } from './harness/programs.js';
import { useCluster } from './harness/use-cluster.js';
import { until } from './harness/wait.js';

const scratch = scratchFolder();
const folder = join(scratch, 'store');
const url = pathToFileURL(folder).href;
mkdirSync(folder);
afterAll(() => rmSync(scratch, { recursive: true }));

let cluster, firstNode;
useCluster({ objectStore: url, nodeTimeout: '10s', restoreAfter: '20s', saveInterval: '10s' }, async (started) => {
  cluster = started;
  firstNode = cluster.nodes[0].id;
  await said('exec hello -- cp /etc/debian_version kept');
  await said('save hello');
});

const casulo = (line, options) => cluster.cli(line.split(' '), options);

async function said(line, options) {
  const result = await casulo(line, options);
  expect(result).toMatchObject({ code: 0 });
  return result.stdout;
}

const storeFinding = async (flags = '') =>
  JSON.parse((await casulo(`doctor --json${flags}`)).stdout).find(({ check }) => check === 'object store');

/** Returns what puts it back. */
function takeStoreAway() {
  renameSync(folder, `${folder}-away`);
  return () => renameSync(`${folder}-away`, folder);
}

test.each([
  ['--object-store s3://key:hunter2@files', 'takes no credentials'],
  ['--object-store file://files', 'absolute path'],
  ['--object-store-endpoint http://127.0.0.1:1', 'needs --object-store'],
  [`--object-store ${url} --restore-after 119s`, 'at least twice --node-timeout (60s)'],
])('a coordinator refuses %s', async (flags, words) => {
  const { code, stderr } = await runCasulo(['coordinator', '--data-dir', join(scratch, 'unused'), ...flags.split(' ')]);
  expect({ code, stderr }).toEqual({ code: 1, stderr: expect.stringContaining(words) });
  expect(stderr).not.toContain('hunter2');
});

test('an agent says how long its files are kept', async () => {
  expect(await said('agent put keeper --keep-files forever')).toMatch(/KEEPS FILES\nkeeper .* forever\n/);
  await said('exec --agent keeper long -- true');
  expect(await said('ls')).toMatch(/^long .* never$/m);
  await said('agent apply -', { input: 'id: keeper\nkeep_files: 90d\n' });
  expect(await said('ls')).toMatch(/^long .* in 90d$/m);
  expect(await casulo('agent put keeper --keep-files 90')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('forever'),
  });
  await said('agent put keeper --keep-files 2s');
  const [{ id: computerId }] = JSON.parse(await said('ls --agent keeper --json'));
  await cluster.api.computers.hibernateComputer({ computerId });
  await cluster.event('computer.expiring');
  expect(await said('agent put keeper --keep-files=')).not.toContain('KEEPS FILES');
  await said('agent rm keeper');
});

test('a computer is saved, archived and retrieved', async () => {
  await said('checkpoint create hello named');
  expect(await said('save hello')).toBe('The files of hello are in the object store.\n');
  expect(await said('ls')).toMatch(/SAVED +EXPIRES\nhello .* ago +in 7d\n/);
  expect(await said('archive hello')).toContain('Archived the computer of hello.');
  expect(await said('checkpoint ls')).toMatch(/^named .* ago +yes$/m);
  await said('revoke hello');
  expect(await said('ls')).toMatch(/^hello .* archived /m);
  expect(await said('store')).toMatch(/State +working\nUnsaved +0 computers\nArchived +1 computer\n/);
  expect(await said('retrieve hello')).toBe(`The computer of hello is on node ${firstNode}.\n`);
  expect(await said('retrieve hello')).toContain('is already on node');
  await said('archive hello');
  expect(await casulo('files ls hello')).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('kept'),
    stderr: '',
  });
});

test('a terminal shows a retrieval, and clears that line before the output', async () => {
  await said('archive hello');
  const agent = cluster.nodes[0].child;
  const line = `${process.execPath} ${CASULO} exec hello -- echo back`;
  // The node holds the retrieval up until it has been shown.
  freeze(agent);
  const terminal = new Program('script', ['-qec', line, '/dev/null'], { env: { CASULO_DATA_DIR: cluster.dataDir } });
  await terminal.says('casulo: retrieving the computer: ').finally(() => agent.kill('SIGCONT'));
  expect(await terminal.closed).toBe(0);
  expect(terminal.stdout.split('\r\x1b[K').at(-1)).toMatch(/^(casulo: since .*\r\n)?back\r\n$/);
});

test('the checks pass while the store works, and name the cause while it does not', async () => {
  expect(await said('store --check')).toContain(`ok    the coordinator\nok    node ${firstNode}\n`);
  expect(await storeFinding(` --object-store ${url}`)).toMatchObject({
    status: 'ok',
    detail: expect.stringMatching(/from here; .* works from the coordinator and 1 node$/),
  });
  expect(await storeFinding(` --object-store ${url}-typo`)).toMatchObject({ status: 'fail' });

  const putBack = takeStoreAway();
  try {
    await said('exec hello -- touch later');
    await cluster.event('store.failing');
    const checked = await casulo('store --check');
    expect(checked).toMatchObject({ code: 1, stdout: expect.stringMatching(/failing.*\nUnsaved +1 computer, /) });
    expect(await storeFinding()).toMatchObject({ status: 'fail', detail: expect.stringContaining('does not exist') });
    expect(await said('node ls')).toMatch(/UNSAVED\n.* 1\n/);
    await until('ls to tell', async () => /, failing .*\n\nSaving fails: .*does not exist/.test(await said('ls')));
  } finally {
    putBack();
  }
  await cluster.event('store.working');
  await said('save hello');
});

test("a lost host's unsaved work is given up only when someone says so", { timeout: 600_000 }, async () => {
  const others = ['by-exec', 'by-node', 'whole'];
  for (const name of others) await said(`exec ${name} -- touch kept`);
  for (const name of others) await said(`save ${name}`);
  expect(await said('node recover --all')).toBe('No node is lost.\n');
  expect((await casulo('node recover')).code).toBe(2);
  expect((await casulo(`node recover ${firstNode}`)).code).toBe(1);
  cluster.nodeSettings.push({});
  await said(`node cordon ${firstNode}`);
  await cluster.startNode(1);

  const putBack = takeStoreAway();
  for (const name of ['hello', 'by-exec', 'by-node']) await said(`exec ${name} -- touch unsaved`);
  await cluster.nodes[0].stop('SIGKILL');
  // The other node shares its engine, and needs their names.
  await removeContainers(`casulo.installation=${cluster.installationId}`);
  putBack();
  await until('restores to be allowed', async () => (await cluster.node(firstNode)).recovery === Recovery.OPEN);
  expect(await said('node ls')).toMatch(/unsaved work on 3 .*: casulo node recover --accept-loss /);

  const wayOut = expect.stringContaining('casulo retrieve --accept-loss hello');
  expect(await casulo('exec hello -- true')).toMatchObject({ code: 125, stderr: wayOut });
  for (const line of ['files ls hello', `undo hello --turn ${await lastTurnOf('hello')}`])
    expect(await casulo(line)).toMatchObject({ code: 1, stderr: wayOut });
  const model = new Client({ name: 'test', version: '1' });
  onTestFinished(() => model.close());
  const args = [CASULO, 'mcp', 'hello', '--data-dir', cluster.dataDir];
  await model.connect(new StdioClientTransport({ command: process.execPath, args }));
  const refused = await model.callTool({ name: 'save_checkpoint', arguments: { name: 'any' } });
  expect(refused).toMatchObject({ isError: true, content: [{ text: wayOut }] });
  expect(refused.content[0].text).toContain('Tell the user');

  expect(await said('retrieve --accept-loss hello')).toMatch(/is on node .* the last finished turn/);
  expect(await casulo('exec --accept-loss by-exec -- ls')).toMatchObject({
    code: 0,
    stdout: 'kept\n',
    stderr: expect.stringContaining('the last finished turn'),
  });
  expect(await said('node recover --all --accept-loss')).toMatch(/restored on another node at its next use\.\n$/);
  expect(await said('exec by-node -- ls')).toBe('kept\n');
  expect(await said(`node rm ${firstNode}`)).toMatch(/^Removed \w+\.\nArchived 1 computer, /);
  expect(await said('exec whole -- ls')).toBe('kept\n');
});

async function lastTurnOf(conversationId) {
  return (await cluster.api.turns.listTurns({ agentId: 'default', conversationId, pageSize: 1 })).turns[0].id;
}

test('events say what was saved, where it went, and what was lost', async () => {
  const events = startCasulo(['events', '--since', '1h', '--data-dir', cluster.dataDir]);
  onTestFinished(() => events.stop());
  await events.says('node.removed');
  for (const line of [
    /computer\.saved +hello +up to turn \S+\n/,
    /computer\.archived +hello +from node \w+\n/,
    /computer\.retrieving +hello +(waiting|fetching) /,
    /computer\.retrieved +hello +to node \w+\n/,
    /computer\.recovered +hello +on node \w+\. .*finished turn/,
    /computer\.expiring +long +its files are discarded in \d+s, unless it is used/,
    /store\.failing +file:\S+ +.*does not exist/,
  ])
    expect(events.stdout).toMatch(line);
});
