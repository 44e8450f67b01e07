import { Cause, ComputerState, Start } from 'casulo';
import { afterEach, expect, test } from 'vitest';
import { oomEvents } from './harness/cluster.js';
import { addSwap } from './harness/swap.js';
import { GIB, MIB, useCluster } from './harness/use-cluster.js';
import { readUntil, refusal, until } from './harness/wait.js';

let cluster, casulo, api;
useCluster({ nodes: [{ nodeMemory: '8gb' }] }, (started) => ({ casulo, api } = cluster = started));
afterEach(() => cluster.cli(['down']));

const hog = (mib) => `python3 -c "b'x' * (${mib} << 20)"`;
async function hold(turn, mib) {
  const line = `python3 -c "held = b'x' * (${mib} << 20); print('holding', flush=True); input(); print(held.count(b'x') >> 20)"`;
  const holder = await turn.spawn(line, { background: true, stdin: true });
  await readUntil(holder, 'holding');
  holder.detach();
  return async (workspace) => {
    const again = await workspace.attach(holder.id);
    await again.write('\n');
    await readUntil(again, `\n${mib}\n`);
  };
}
async function begin(settings) {
  const conversation = await cluster.conversationOf(settings);
  return Object.assign(await casulo.beginTurn(conversation), { conversation });
}
const node = () => cluster.node(cluster.nodes[0].id);

test('the build that dies on 2cpu-4gb finishes untouched with a max_size, and the computer shrinks back at its next stop', async () => {
  const turn = await begin({ size: '2cpu-4gb', maxSize: '4cpu-8gb' });
  const { computerId } = turn;
  const stillHolds = await hold(turn, 1500);
  const build = `python3 -c "import time\nparts = []\nfor _ in range(58): parts.append(b'x' * (50 << 20)); time.sleep(0.02)"`;
  expect(await turn.exec(build)).toMatchObject({ exitCode: 0, explanation: { memoryKill: undefined } });
  await stillHolds(turn);
  const { data } = await cluster.event('computer.resized', computerId);
  expect(data.explanation.message).toBe(
    'The computer grew to size 4cpu-6gb because it was about to run out of memory. Its work goes on.',
  );
  expect((await node()).runningBytes).toBe(6 * GIB);
  const { HostConfig } = await (await cluster.container(computerId)).inspect();
  expect([HostConfig.CpuQuota, HostConfig.Memory]).toEqual([400_000, 8 * GIB]);
  expect((await turn.end()).peakMemoryBytes / MIB).toBeGreaterThan(4000);

  await (await cluster.container(computerId)).kill();
  await cluster.event('computer.resized', computerId, (event) => event.data.computer.size === '2cpu-4gb');
  expect(await casulo.turn(turn.conversation, (next) => next.computer.size)).toBe('2cpu-4gb');
  expect(cluster.eventsOf(computerId).filter(({ type }) => type.startsWith('memory.'))).toEqual([]);
});

test('3 GB at once on 1cpu-512mb kills nothing', async () => {
  const turn = await begin({ size: '1cpu-512mb', maxSize: '4cpu-8gb' });
  expect(await turn.exec(hog(3072))).toMatchObject({ exitCode: 0, explanation: { memoryKill: undefined } });
  expect((await cluster.computer(turn.computerId)).size).toMatch(/^(2cpu-4gb|4cpu-6gb)$/);
});

test('at max_size a larger size is suggested, and on a node with no room the host is named', async () => {
  const capped = await begin({ size: '1cpu-512mb', maxSize: '1cpu-1gb' });
  expect((await capped.exec(hog(1500))).explanation).toMatchObject({
    cause: Cause.OUT_OF_MEMORY,
    memoryKill: { size: '1cpu-1gb', suggestedSize: '1cpu-2gb' },
  });
  await api.computers.discardComputer({ computerId: capped.computerId });

  const crowded = await begin({ size: '1cpu-1gb', maxSize: '4cpu-8gb' });
  const container = await cluster.container(crowded.computerId);
  await until('room to grow', async () => (await container.inspect()).HostConfig.Memory > GIB);
  const [large] = [await begin({ size: '4cpu-6gb' }), await begin({ size: '1cpu-1gb' })];
  await until('its limit to come down', async () => (await container.inspect()).HostConfig.Memory === GIB);
  expect((await crowded.exec(hog(1500))).explanation).toMatchObject({
    cause: Cause.HOST_OUT_OF_MEMORY,
    memoryKill: { size: '1cpu-1gb', suggestedSize: '', maxSize: '4cpu-8gb' },
    message:
      "The command was stopped because the computer's host was full, so the computer could not grow beyond the 1 GB " +
      'of size 1cpu-1gb. Your files are safe. A larger size would not help. Try again in a moment.',
  });

  // A hibernated computer is room.
  await large.end();
  await api.computers.hibernateComputer({ computerId: large.computerId });
  await until('its limit to go up', async () => (await container.inspect()).HostConfig.Memory === 6 * GIB);
  await (
    await hold(crowded, 1200)
  )(crowded);
  expect((await cluster.event('computer.stopped', large.computerId)).data.explanation.cause).toBe(Cause.EVICTED);
});

test.each([
  ['at once', 1500, 0],
  ['step by step', 50, 0.05],
])(
  'of two computers that take the same free memory %s, one lives, and the other hears that its host was full',
  async (_, step, pause) => {
    // That leaves 2,560 MB.
    for (const size of ['2cpu-4gb', '1cpu-1gb', '1cpu-512mb']) await begin({ size });
    const growing = { size: '1cpu-512mb', maxSize: '4cpu-8gb' };
    const turns = [await begin(growing), await begin(growing)];
    const take = `python3 -c "import time\nparts = []\nfor _ in range(1500 // ${step}): parts.append(b'x' * (${step} << 20)); time.sleep(${pause})\nprint('holding', flush=True); input()"`;
    const commands = await Promise.all(turns.map((turn) => turn.spawn(take, { stdin: true })));
    const holds = async (command) => {
      for await (const { text } of command) if (text.includes('holding')) return true;
      return false;
    };
    const held = await Promise.all(commands.map(holds));
    expect(held.toSorted()).toEqual([false, true]);
    const [winner, loser] = [held.indexOf(true), held.indexOf(false)];
    expect((await commands[loser].wait()).explanation).toMatchObject({
      cause: Cause.HOST_OUT_OF_MEMORY,
      memoryKill: { suggestedSize: '' },
      message: expect.stringContaining('host was full'),
    });
    const sizeOf = async (at) => (await cluster.computer(turns[at].computerId)).size;
    await until(
      'the sizes to settle',
      async () => `${await sizeOf(winner)} ${await sizeOf(loser)}` === '1cpu-2gb 1cpu-512mb',
    );
    await commands[winner].write('\n');
    expect((await commands[winner].wait()).exitCode).toBe(0);
  },
);

test('work that stalls at its limit, which the kernel never kills, is ended as out of memory', async () => {
  const turn = await begin({ size: '1cpu-512mb' });
  await turn.writeFile(
    'stall.py',
    `import mmap, os, random
with open('data', 'wb') as out:
    for _ in range(200): out.write(b'x' * (1 << 20))
    os.fsync(out)
data = mmap.mmap(os.open('data', os.O_RDONLY), 0, prot=mmap.PROT_READ)
data.madvise(mmap.MADV_RANDOM)
held = b'x' * (462 << 20)
while True: data[random.randrange(len(data))]`,
  );
  const { explanation } = await turn.exec('python3 stall.py');
  expect([explanation.cause, explanation.memoryKill.suggestedSize]).toEqual([Cause.OUT_OF_MEMORY, '1cpu-1gb']);
  expect(await (await cluster.container(turn.computerId)).inspect()).toMatchObject({ State: { Running: true } });
  expect(await oomEvents(turn.computerId)).toEqual([]);
});

test('the advice names the smallest size that would have fitted, and counts the turns that died', async () => {
  const conversation = await cluster.conversationOf({ size: '2cpu-4gb' });
  const { agentId } = conversation;
  const advise = async () => (await cluster.cli(['agent', 'advise', agentId])).stdout;
  expect(await advise()).toContain('nothing to go by');
  await casulo.turn(conversation, async (turn) => {
    const holder = await turn.spawn(`python3 -c "import time; held = b'x' * (600 << 20); time.sleep(600)"`);
    await until('a high sample', async () => (await node()).usedBytes > 600 * MIB);
    await holder.kill();
    await holder.wait();
  });
  const quiet = await casulo.beginTurn(conversation);
  await until('a low sample', async () => (await node()).usedBytes < 100 * MIB);
  await quiet.end();
  const later = await casulo.beginTurn(conversation);
  expect((await later.end()).peakMemoryBytes).toBeLessThan(100 * MIB);
  expect(await api.agents.adviseSize({ agentId })).toMatchObject({ turns: 3, advisedSize: '1cpu-1gb', killedTurns: 0 });

  await api.agents.putAgent({ agent: { id: agentId, size: '1cpu-1gb' } });
  const killed = await casulo.beginTurn(conversation);
  await killed.exec(hog(1500));
  expect((await killed.end()).explanation.message).toMatch(
    /^The turn finished its work. One of its .* ran out of memory/,
  );
  expect(await advise()).toBe(
    'Over its last 4 turns, a computer held at most 1 GB.\n1 ran out of memory at its size, 1cpu-1gb.\n' +
      `The smallest size that fits is 1cpu-2gb, though work that was killed may need more:\n\n  casulo agent put ${agentId} --size 1cpu-2gb\n`,
  );
  await api.agents.putAgent({ agent: { id: agentId, size: '2cpu-4gb' } });
  expect(await advise()).toContain('Keep that size.');
});

test('with swap, a hibernated computer gives its memory and its place back, and wakes whole when there is room', async () => {
  const removeSwap = await addSwap('1G');
  try {
    const sleeper = await begin({ size: '4cpu-6gb' });
    const stillHolds = await hold(sleeper, 400);
    await until('it to be counted', async () => (await node()).runningBytes === 6 * GIB);
    await sleeper.end();
    await api.computers.hibernateComputer({ computerId: sleeper.computerId });
    await until('its memory to go', async () => {
      const { runningBytes, hibernatedBytes } = await node();
      return runningBytes === 0 && hibernatedBytes < 28 * MIB;
    });
    // It still costs its host that much outside its cgroup.
    expect((await node()).hibernatedBytes).toBeGreaterThan(8 * MIB);

    const other = await begin({ size: '4cpu-6gb' });
    expect((await refusal(casulo.beginTurn(sleeper.conversation))).reason).toBe('NO_CAPACITY');
    expect((await cluster.computer(sleeper.computerId)).state).toBe(ComputerState.HIBERNATED);
    await api.computers.discardComputer({ computerId: other.computerId });
    await casulo.turn(sleeper.conversation, async (next) => {
      expect([next.start, (await node()).runningBytes]).toEqual([Start.CONTINUED, 6 * GIB]);
      await stillHolds(next);
    });
    const small = await begin({ size: '1cpu-512mb' });
    expect((await small.exec(hog(700))).explanation.cause).toBe(Cause.OUT_OF_MEMORY);
    expect((await cluster.cli(['doctor'])).stdout).toMatch(/^ok +swap/m);
  } finally {
    await cluster.cli(['down']);
    await removeSwap();
  }
});
