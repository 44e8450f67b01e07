import { Cause, ComputerState, NodeState, Start, TurnState } from 'casulo';
import { describe, expect, test } from 'vitest';
import { Cluster } from './harness/cluster.js';
import { freeze, runCasulo, toFlags } from './harness/programs.js';
import { useCluster } from './harness/use-cluster.js';
import { refusal, until } from './harness/wait.js';

describe('two nodes', () => {
  let cluster;
  useCluster(
    { nodeTimeout: '3s', nodes: [{ nodeMemory: '16gb' }, { nodeMemory: '16gb' }] },
    (started) => (cluster = started),
  );

  test('starts in flight spread over them, and each conversation returns to its own', async () => {
    const conversations = [1, 2, 3, 4].map(() => cluster.conversation());
    const homes = () =>
      Promise.all(conversations.map((each) => cluster.casulo.turn(each, (turn) => turn.computer.nodeId)));
    const first = await homes();
    for (const { id } of cluster.nodes) expect(first.filter((nodeId) => nodeId === id)).toHaveLength(2);
    expect(await homes()).toEqual(first);
  });

  test('a silent node is lost, its turns end, and its computers come back with it', async () => {
    const conversation = cluster.conversation();
    const turn = await cluster.casulo.beginTurn(conversation);
    const command = await turn.spawn('sleep 600');
    const { nodeId } = turn.computer;
    const doomed = (await cluster.api.computers.listComputers({})).computers.findLast((each) => each.nodeId === nodeId);
    expect(await cluster.container(doomed.id)).toBeDefined();
    const node = cluster.nodes.find(({ id }) => id === nodeId);
    freeze(node.child);

    await cluster.event('node.lost', nodeId);
    expect((await turn.ended()).explanation.cause).toBe(Cause.NODE_LOST);
    expect((await cluster.computer(turn.computerId)).state).toBe(ComputerState.UNREACHABLE);
    expect(await refusal(cluster.casulo.beginTurn(conversation))).toMatchObject({
      reason: 'NODE_UNAVAILABLE',
      message: expect.stringContaining('They are kept for when it is back'),
      retryable: false,
    });
    expect((await refusal(command.wait())).reason).toBe('NODE_UNAVAILABLE');
    expect(await cluster.casulo.turn(cluster.conversation(), (other) => other.computer.nodeId)).not.toBe(nodeId);
    expect((await cluster.api.computers.discardComputer({ computerId: doomed.id })).computer.eraseTime).toBeUndefined();

    node.child.kill('SIGCONT');
    await cluster.event('node.returned', nodeId);
    await until('the node', async () => (await cluster.api.fleet.getNode({ nodeId })).node.state === NodeState.READY);
    expect((await command.wait()).explanation.cause).toBe(Cause.NODE_LOST);
    await cluster.casulo.turn(conversation, (next) =>
      expect([next.computerId, next.start]).toEqual([turn.computerId, Start.CONTINUED]),
    );
    await until('the files to go', async () => (await cluster.computer(doomed.id)).eraseTime);
    expect(await cluster.container(doomed.id)).toBeUndefined();
  });

  test("a second installation on the engine touches none of the first's containers, and cannot take its node", async () => {
    await cluster.casulo.turn(cluster.conversation(), () => {});
    const before = await cluster.containers();
    expect(before).not.toEqual([]);
    const other = await Cluster.start();
    try {
      await other.casulo.turn('hello', (turn) => turn.exec('true'));
      expect((await other.cli(['down'])).stdout).toBe('Discarded 1 computer.\n');
      await other.nodes[0].stop();
      const { joinToken, caFingerprint } = cluster.ticket;
      const stranger = await runCasulo([
        'node-agent',
        ...other.nodeFlags(0),
        ...toFlags({ coordinator: cluster.nodeAddress, joinToken, caFingerprint }),
      ]);
      expect([stranger.code, stranger.stderr]).toEqual([1, expect.stringContaining('belongs to installation')]);
    } finally {
      await other.stop();
    }
    expect((await cluster.containers()).map(({ Id }) => Id)).toEqual(before.map(({ Id }) => Id));
  });
});

describe('a full node', () => {
  let cluster;
  useCluster({ nodes: [{ nodeMemory: '6gb' }] }, (started) => (cluster = started));

  test('stops its least recently used hibernated computer, never a running one, and else says what is short', async () => {
    const { casulo, api } = cluster;
    const [oldest, waiting, running] = [1, 2, 3].map(() => cluster.conversation());
    const oldestId = await casulo.turn(oldest, (turn) => turn.computerId);
    const paused = await casulo.beginTurn(waiting);
    await paused.pause('approval');
    const runningId = await casulo.turn(running, (turn) => turn.computerId);
    const full = await refusal(casulo.beginTurn(cluster.conversation()));
    expect([full.reason, full.message]).toEqual(['NO_CAPACITY', expect.stringContaining('Memory is short')]);
    expect((await refusal(api.computers.resizeComputer({ computerId: runningId, size: '2cpu-4gb' }))).reason).toBe(
      'NO_CAPACITY',
    );
    expect(await cluster.containers()).toHaveLength(3);

    for (const computerId of [paused.computerId, oldestId]) await api.computers.hibernateComputer({ computerId });
    await casulo.turn(cluster.conversation(), () => {});
    expect((await cluster.event('computer.stopped', oldestId)).data.explanation.cause).toBe(Cause.EVICTED);
    expect((await cluster.computer(paused.computerId)).state).toBe(ComputerState.HIBERNATED);

    await casulo.turn(oldest, (turn) =>
      expect([turn.start, turn.explanation.cause]).toEqual([Start.RESTARTED, Cause.EVICTED]),
    );
    expect((await refusal(paused.resume())).reason).toBe('NO_CAPACITY');
    expect((await cluster.turn(paused.id)).state).toBe(TurnState.WAITING);
    await api.computers.discardComputer({ computerId: runningId });
    await paused.resume();
    expect(paused.start).toBe(Start.RESTARTED);
  });
});
