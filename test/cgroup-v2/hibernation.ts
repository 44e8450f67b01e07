import assert from 'node:assert/strict';
import { Cause, Start } from 'casulo';
import { HOG, MIB, startCounter, subject, until } from './harness/subject.js';

async function freezesAndWakes(up, cause, bringAbout) {
  const turn = await up.smallTurn();
  const { computerId } = turn;
  const cgroup = await up.cgroup(computerId);
  const count = await startCounter(turn);
  assert.equal(await count(turn), 1);
  await turn.end();
  await bringAbout(computerId);
  const hibernated = await until('it to hibernate', () => up.eventsOf(computerId, 'computer.hibernated')[0]);
  assert.equal(hibernated.data.explanation.cause, cause);
  assert.match(cgroup('cgroup.events'), /^frozen 1$/m);

  const next = await up.casulo.beginTurn(turn.conversation);
  assert.deepEqual([next.computerId, next.start], [computerId, Start.CONTINUED]);
  assert.match(cgroup('cgroup.events'), /^frozen 0$/m);
  assert.equal(await count(next), 2);
}

subject('hibernation', { idleTimeout: '20s', renewalInterval: '2s' }, (check) => {
  check('frozen on request, it wakes with its process alive', (up) =>
    freezesAndWakes(up, Cause.REQUESTED, (computerId) => up.api.computers.hibernateComputer({ computerId })),
  );

  check('frozen by the idle timeout, it wakes with its process alive', (up) =>
    freezesAndWakes(up, Cause.IDLE, () => {}),
  );

  check('resized while it runs, it keeps its process and has the new limit', async (up) => {
    const turn = await up.smallTurn();
    const { computerId } = turn;
    const cgroup = await up.cgroup(computerId);
    const limits = () => ['memory.max', 'memory.swap.max', 'cpu.max'].map(cgroup);
    const count = await startCounter(turn);
    assert.deepEqual(limits(), [`${512 * MIB}`, '0', '100000 100000']);
    await up.api.computers.resizeComputer({ computerId, size: '2cpu-2gb' });
    assert.deepEqual(limits(), [`${2048 * MIB}`, '0', '200000 100000']);
    assert.equal((await turn.exec(HOG)).exitCode, 0);
    assert.equal(await count(turn), 1);
  });
});
