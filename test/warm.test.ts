import { Start } from 'casulo';
import { afterEach, expect, test } from 'vitest';
import { run } from './harness/programs.js';
import { MIB, useCluster } from './harness/use-cluster.js';
import { until } from './harness/wait.js';

let cluster, casulo, api;
useCluster({ nodes: [{ warm: 2, nodeMemory: '16gb' }] }, (started) => ({ casulo, api } = cluster = started));
afterEach(() => cluster.cli(['down']));

/** Waits until the node offers this many, and has no other container that belongs to nobody. Returns their ids. */
function warm(count) {
  return until(`${count} warm computers`, async () => {
    const { computers } = await api.computers.listComputers({ excludeDiscarded: true });
    const ids = (await cluster.containers()).map(({ Labels }) => Labels['casulo.computer']);
    const spare = ids.filter((id) => !computers.some((computer) => computer.id === id));
    return spare.length === count && (await cluster.node(cluster.nodes[0].id)).warmComputers === count && spare;
  });
}

test('racing conversations each get a computer of their own, the warm ones among them, and the node refills', async () => {
  const before = await warm(2);
  expect((await api.computers.listComputers({})).computers).toEqual([]);
  const turns = await Promise.all([1, 2, 3, 4].map(() => casulo.beginTurn(cluster.conversation())));
  const ids = turns.map(({ computerId }) => computerId);
  expect([new Set(ids).size, ids]).toEqual([4, expect.arrayContaining(before)]);
  for (const turn of turns)
    expect([turn.start, (await turn.exec('echo >>n; wc -l <n')).stdout]).toEqual([Start.CLEAN, '1\n']);
  for (const id of ids) await cluster.event('computer.created', id);
  await warm(2);
});

test("a warm computer takes its agent's size and network when it is claimed", async () => {
  const ids = await warm(2);
  const turn = await casulo.beginTurn(await cluster.conversationOf({ size: '1cpu-512mb', network: ['none'] }));
  expect(ids).toContain(turn.computerId);
  const { HostConfig, State } = await (await cluster.container(turn.computerId)).inspect();
  expect([HostConfig.Memory, HostConfig.CpuQuota, (await turn.exec('nproc')).stdout]).toEqual([
    512 * MIB,
    100_000,
    '1\n',
  ]);
  const rules = await run('nsenter', [
    `--net=/proc/${State.Pid}/ns/net`,
    'nft',
    'list',
    'chain',
    'inet',
    'casulo',
    'output',
  ]);
  expect(rules).toMatch(/daddr .* goto refuse/);
  expect(rules.match(/daddr .* accept/g)).toBeNull();
});

test('they are given up when room is short, and replaced when they die', async () => {
  const [dying] = await warm(2);
  await (await cluster.container(dying)).kill();
  await until('another in its place', async () => !(await warm(2)).includes(dying));
  for (let count = 0; count < 2; count++) await casulo.beginTurn(await cluster.conversationOf({ size: '4cpu-8gb' }));
  await warm(0);
});

test('a claimed one survives kill -9 of both daemons at once, and the others are not handed out again', async () => {
  const ids = await warm(2);
  const conversation = cluster.conversation();
  const turn = await casulo.beginTurn(conversation);
  await turn.writeFile('note', 'kept');
  await Promise.all([cluster.nodes[0].stop('SIGKILL'), cluster.coordinator.stop('SIGKILL')]);
  await cluster.startCoordinator();
  await cluster.startNode();
  expect(await turn.readFile('note', 'utf8')).toBe('kept');
  expect((await warm(2)).filter((id) => ids.includes(id))).toEqual([]);

  await cluster.nodes[0].stop();
  expect((await cluster.containers()).map(({ Labels }) => Labels['casulo.computer'])).toEqual([turn.computerId]);
  await cluster.startNode();
});

test('after a burst, the node keeps more of them', async () => {
  await warm(2);
  const { agentId } = await cluster.conversationOf({ size: '1cpu-512mb' });
  await Promise.all(Array.from({ length: 10 }, () => casulo.beginTurn(cluster.conversation(agentId))));
  await until('more warm ones', async () => (await cluster.node(cluster.nodes[0].id)).warmComputers >= 4);
});
