import assert from 'node:assert/strict';
import { Cause, ComputerState, Start, TurnState } from 'casulo';
import { readUntil } from '../harness/wait.js';
import { HOG, MIB, run, startCounter, subject, until } from './harness/subject.js';

subject('re-adoption', {}, (check) => {
  check('after kill -9, a memory kill and daemon-reload, all is found and told truly', async (up) => {
    const asleep = await up.smallTurn();
    const countAsleep = await startCounter(asleep);
    assert.equal(await countAsleep(asleep), 1);
    await asleep.end();
    await up.api.computers.hibernateComputer({ computerId: asleep.computerId });

    const turn = await up.smallTurn();
    const count = await startCounter(turn);
    assert.equal(await count(turn), 1);
    await turn.spawn('until [ -e /tmp/done ]; do sleep 1; done; exit 1', { processId: 'bystander' });
    const hog = await turn.spawn(`mkfifo /tmp/go; echo ready; read -r </tmp/go; ${HOG}`, { processId: 'hog' });
    await readUntil(hog, 'ready');
    hog.detach();
    const [frozen, running] = [await up.cgroup(asleep.computerId), await up.cgroup(turn.computerId)];

    await up.kill();
    run('docker', 'exec', (await up.container(turn.computerId)).id, 'sh', '-c', 'echo >/tmp/go');
    await until('the kernel to kill', () => /^oom_kill 1$/m.test(running('memory.events')));
    run('systemctl', 'daemon-reload');
    await up.up();

    assert.equal((await up.computer(asleep.computerId)).state, ComputerState.HIBERNATED);
    assert.match(frozen('cgroup.events'), /^frozen 1$/m);
    assert.equal((await up.computer(turn.computerId)).state, ComputerState.RUNNING);
    assert.equal((await up.turn(turn.id)).state, TurnState.BUSY);
    assert.equal(await count(turn), 2);

    const { exitCode, explanation } = await (await turn.attach('hog')).wait();
    assert.deepEqual(
      [exitCode, explanation.cause, explanation.memoryKill?.limitBytes],
      [137, Cause.OUT_OF_MEMORY, 512 * MIB],
    );
    await turn.exec('touch /tmp/done');
    const spared = await (await turn.attach('bystander')).wait();
    assert.deepEqual(
      [spared.exitCode, spared.explanation.cause, spared.explanation.memoryKill],
      [1, Cause.EXITED, undefined],
    );

    // Commands that start after the adoption are judged too, in both computers.
    await turn.exec(HOG, { processId: 'later' });
    await turn.end();
    await up.turnEnded(turn);
    const victims = up
      .eventsOf(turn.computerId, 'memory.exhausted')
      .map(({ data }) => data.explanation.memoryKill.processId);
    assert.deepEqual(victims, ['hog', 'later']);

    const woken = await up.casulo.beginTurn(asleep.conversation);
    assert.deepEqual([woken.computerId, woken.start], [asleep.computerId, Start.CONTINUED]);
    assert.equal(await countAsleep(woken), 2);
    assert.equal((await woken.exec(HOG)).explanation.cause, Cause.OUT_OF_MEMORY);
  });
});
