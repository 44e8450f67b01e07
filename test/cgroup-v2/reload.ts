import assert from 'node:assert/strict';
import { Cause, Start } from 'casulo';
import { HOG, MIB, run, subject, until } from './harness/subject.js';

const LIMITS = ['memory.max', 'memory.swap.max', 'cpu.max', 'cpu.weight', 'pids.max', 'cgroup.subtree_control'];
const limitsIn = (cgroup) => Object.fromEntries(LIMITS.map((name) => [name, cgroup(name)]));

/** systemd rewrites its cgroups some time after it has answered, but before it has run a later unit. */
function reload() {
  run('systemctl', 'daemon-reload');
  run('systemd-run', '--quiet', '--wait', '--property=MemoryMax=100M', 'true');
}

subject('reload', {}, (check) => {
  check('daemon-reload changes no limit, with the node agent up or down, nor after a resize or a wake', async (up) => {
    const turn = await up.smallTurn();
    const { computerId } = turn;
    const cgroup = await up.cgroup(computerId);
    const small = limitsIn(cgroup);
    assert.deepEqual([small['memory.max'], small['memory.swap.max']], [`${512 * MIB}`, '0']);
    await up.kill();
    reload();
    assert.deepEqual(limitsIn(cgroup), small);
    await up.up();
    assert.equal((await turn.exec(HOG)).explanation.cause, Cause.OUT_OF_MEMORY);

    await up.api.computers.resizeComputer({ computerId, size: '2cpu-2gb' });
    const large = limitsIn(cgroup);
    assert.deepEqual([large['memory.swap.max'], Number(large['cpu.weight'])], ['0', 2 * small['cpu.weight']]);
    reload();
    assert.deepEqual(limitsIn(cgroup), large);

    await turn.end();
    await up.api.computers.hibernateComputer({ computerId });
    await until('it to go to swap', () => Number(cgroup('memory.swap.current')) > 0);
    reload();
    assert.match(cgroup('cgroup.events'), /^frozen 1$/m);
    assert.equal((await up.casulo.beginTurn(turn.conversation)).start, Start.CONTINUED);
    assert.deepEqual(limitsIn(cgroup), large);
  });

  check('a container whose swap limit systemd does not know gets one when it is adopted', async (up) => {
    const turn = await up.smallTurn();
    const [container, cgroup] = [await up.container(turn.computerId), await up.cgroup(turn.computerId)];
    await up.kill();
    await container.update({ Memory: 512 * MIB, MemorySwap: 512 * MIB });
    // As runc leaves a container that is started with those two figures.
    run('systemctl', 'set-property', '--runtime', `docker-${container.id}.scope`, 'MemorySwapMax=infinity');
    reload();
    assert.equal(cgroup('memory.swap.max'), 'max');
    await up.up();
    await until('the limit', () => cgroup('memory.swap.max') === '0');
    reload();
    assert.equal(cgroup('memory.swap.max'), '0');
  });
});
