import { statfsSync } from 'node:fs';
import { Admission, Start } from 'casulo';
import { expect, test } from 'vitest';
import { diskIdsOf, poolOf } from './harness/disks.js';
import { MIB, useCluster } from './harness/use-cluster.js';
import { refusal, until } from './harness/wait.js';

let cluster, casulo, api;
useCluster({ nodes: [{ nodeMemory: '2gb' }, {}] }, (started) => ({ casulo, api } = cluster = started));

const idOf = (index) => ({ nodeId: cluster.nodes[index].id });
const run = (conversation, line) =>
  casulo.turn(conversation, async (turn) => Object.assign(turn, await turn.exec(`set -e; ${line}`)));
const small = () => cluster.conversationOf({ size: '1cpu-512mb' });

async function only(index) {
  await api.fleet.uncordonNode(idOf(index));
  await api.fleet.cordonNode(idOf(1 - index));
}

async function drain(index) {
  await api.fleet.uncordonNode(idOf(1 - index));
  await api.fleet.drainNode(idOf(index));
  await until(
    'the drain',
    async () => (await cluster.node(cluster.nodes[index].id)).admission === Admission.DRAINED,
    150_000,
  );
}

function usedBytes(index) {
  const { blocks, bfree, bsize } = statfsSync(poolOf(cluster.nodeDataDir(index)));
  return (blocks - bfree) * bsize;
}

async function discardAll() {
  for (const { name } of await casulo.listCheckpoints()) await casulo.deleteCheckpoint(name);
  for (const { id } of (await api.computers.listComputers({})).computers)
    await api.computers.discardComputer({ computerId: id });
  await until('empty pools', () => [0, 1].flatMap((index) => diskIdsOf(cluster.nodeDataDir(index))).length === 0);
}

test('a move carries the checkpoints, which still share their blocks, and an open turn ends where it arrives', async () => {
  await only(0);
  const conversation = await small();
  const first = await run(conversation, 'head -c 40M /dev/urandom >big; md5sum big');
  // A deleted file that is still open leaves work for the check of a snapshot from another host.
  await casulo.computer(first.computerId).spawn('exec 3>open; rm open; sleep 999', { background: true });
  const turns = [];
  for (const name of 'abcde') turns.push(await run(conversation, `echo ${name} >${name}`));
  await casulo.computer(first.computerId).checkpoint('moved');
  await run(conversation, 'rm big');
  const waiting = await casulo.beginTurn(conversation);
  await waiting.exec('touch waiting');
  await waiting.pause('approval');
  const before = usedBytes(1);

  await drain(0);
  expect(diskIdsOf(cluster.nodeDataDir(0))).toEqual([]);
  expect(usedBytes(1) - before).toBeGreaterThan(40 * MIB);
  expect(usedBytes(1) - before).toBeLessThan(80 * MIB);
  expect((await api.checkpoints.getCheckpoint({ name: 'moved' })).checkpoint).toMatchObject(idOf(1));
  await casulo.resume(waiting.id, {}, (turn) => turn.exec('touch resumed'));
  const pathsOf = async ({ id }) => (await casulo.changes(id)).changes.map(({ path }) => path);
  expect(await pathsOf(waiting)).toEqual(['/workspace/resumed', '/workspace/waiting']);
  expect(await pathsOf(turns[2])).toEqual(['/workspace/c']);
  await casulo.undo(turns[2].id);
  expect(await run(conversation, 'ls; md5sum big')).toMatchObject({ stdout: `a\nb\nbig\n${first.stdout}` });
  await discardAll();
});

test('a fork goes to another node if this one has no room, and a checkpoint comes back from there', async () => {
  await only(0);
  const conversation = await cluster.conversationOf({ size: '1cpu-2gb' });
  const source = await run(conversation, 'echo source >a');
  await api.fleet.uncordonNode(idOf(1));
  const fork = { ...conversation, conversationId: 'elsewhere' };
  const computer = await casulo.fork(source.id, fork);
  expect(computer).toMatchObject(idOf(1));
  expect(await run(fork, 'cat a; echo fork >a')).toMatchObject({ stdout: 'source\n', start: Start.RESTARTED });
  expect(await run(conversation, 'cat a')).toMatchObject({ stdout: 'source\n', start: Start.CONTINUED });

  await casulo.computer(computer.id).checkpoint('from the fork');
  await api.fleet.cordonNode(idOf(0));
  expect((await casulo.restore({ name: 'from the fork' }, conversation)).computer).toMatchObject(idOf(0));
  expect((await run(conversation, 'cat a')).stdout).toBe('fork\n');
  await until('the copies to go', () =>
    [source.computerId, computer.id].every((id, index) => String(diskIdsOf(cluster.nodeDataDir(index))) === id),
  );
  await discardAll();
});

test('named checkpoints whose computer is gone count as files for a drain and for removing a node', async () => {
  await only(0);
  const { computerId } = await run(await small(), 'echo kept >a');
  await casulo.computer(computerId).checkpoint('orphan');
  await api.computers.discardComputer({ computerId });
  expect(await cluster.node(cluster.nodes[0].id)).toMatchObject({ computers: 0, checkpoints: 1 });
  expect(await refusal(api.fleet.removeNode(idOf(0)))).toMatchObject({
    reason: 'NODE_IN_USE',
    message: expect.stringContaining('1 named checkpoints'),
  });
  await drain(0);
  expect(diskIdsOf(cluster.nodeDataDir(0))).toEqual([]);
  await casulo.fork({ name: 'orphan' }, { conversationId: 'from an orphan', agentId: 'default' });
  expect((await run('from an orphan', 'cat a')).stdout).toBe('kept\n');

  await api.fleet.removeNode({ ...idOf(1), discardComputers: true });
  expect(diskIdsOf(cluster.nodeDataDir(1))).toEqual([]);
  expect(await refusal(api.checkpoints.getCheckpoint({ name: 'orphan' }))).toMatchObject({
    reason: 'CHECKPOINT_GONE',
    message: expect.stringContaining('taken out of service'),
  });
});
