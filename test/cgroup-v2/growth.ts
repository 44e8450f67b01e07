import assert from 'node:assert/strict';
import { Cause, Start } from 'casulo';
import { readUntil } from '../harness/wait.js';
import { HOG, MIB, startCounter, subject, until } from './harness/subject.js';

subject('growth', {}, (check) => {
  check('with a max_size, a greedy command is not killed, and the size follows', async (up) => {
    const turn = await up.casulo.beginTurn(await up.conversationOf({ size: '1cpu-512mb', maxSize: '1cpu-2gb' }));
    const { exitCode, explanation } = await turn.exec(HOG);
    assert.deepEqual([exitCode, explanation.memoryKill], [0, undefined]);
    assert.match(
      (await up.event('computer.resized', turn.computerId)).data.explanation.message,
      /grew to size 1cpu-1gb/,
    );
  });

  check('hibernated, its memory goes to swap, and awake it cannot use that to pass its size', async (up) => {
    const turn = await up.smallTurn();
    const { id: computerId, nodeId } = turn.computer;
    const cgroup = await up.cgroup(computerId);
    const count = await startCounter(turn);
    const hold = (mib) =>
      `python3 -c "import time; held = b'x' * (${mib} << 20); print('holding', flush=True); time.sleep(900)"`;
    const holder = await turn.spawn(hold(300), { background: true });
    await readUntil(holder, 'holding');
    holder.detach();
    await turn.end();
    await up.api.computers.hibernateComputer({ computerId });
    await until('its memory to go', async () => (await up.node(nodeId)).hibernatedBytes < 512 * MIB);
    assert.ok(Number(cgroup('memory.current')) < 15 * MIB, `it holds ${cgroup('memory.current')} bytes`);

    const next = await up.casulo.beginTurn(turn.conversation);
    assert.deepEqual([next.start, cgroup('memory.swap.max'), await count(next)], [Start.CONTINUED, '0', 1]);
    assert.equal((await next.exec(hold(350))).explanation.cause, Cause.OUT_OF_MEMORY);
  });
});
