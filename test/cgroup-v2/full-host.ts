import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { Cause } from 'casulo';
import { removeContainers, scratchFolder } from '../harness/cluster.js';
import { boundedDisk, loopFilesUnder } from '../harness/disks.js';
import { collect } from '../harness/wait.js';
import { run, subject, until } from './harness/subject.js';

const host = join(scratchFolder(), 'host');
const GO = 'until [ -e /tmp/go ]; do sleep 1; done';
const settings = { dataDir: join(host, 'data'), diskReserve: '200mb', poolSize: '1tb', signalTimeout: '10m' };

// One writer alone is in install.ts.
subject('full host', { prepare: () => boundedDisk(host, '1600M'), ...settings }, (check) => {
  check('five write without end while the daemons are dead, and a neighbour loses nothing', async (up) => {
    const neighbour = await up.smallTurn();
    const offenders = [];
    while (offenders.length < 5) offenders.push(await up.smallTurn());
    const writers = await Promise.all(
      offenders.map((turn) => turn.spawn(`${GO}; cat /dev/zero >big; code=$?; >/dev/shm/done; exit $code`)),
    );
    const careful = await neighbour.spawn(
      `${GO}; for ((n = 0; ; n++)); do echo $n >f$n && sync f$n && echo $n; [ -e /tmp/enough ] && break; sleep 1; done`,
    );
    const [own, ...roots] = await Promise.all(
      [neighbour, ...offenders].map(async ({ computerId }) => (await up.container(computerId)).inspect()),
    );
    await up.kill();
    for (const { Id } of [own, ...roots]) run('docker', 'exec', Id, 'touch', '/tmp/go');
    // One that outruns the guard is stopped rather than refused.
    const done = ({ State: { Pid } }) => !existsSync(`/proc/${Pid}`) || existsSync(`/proc/${Pid}/root/dev/shm/done`);
    for (const root of roots) await until('a writer to fail', () => done(root));
    run('docker', 'exec', own.Id, 'touch', '/tmp/enough');
    await up.up();
    for (const writer of writers) assert.equal((await writer.wait()).explanation.cause, Cause.HOST_DISK_FULL);
    const numbers = (await collect(careful))
      .map(({ text }) => text)
      .join('')
      .trim()
      .split('\n');
    assert.ok(numbers.length > 1);
    await neighbour.end();
    for (const { computerId } of offenders) await up.api.computers.discardComputer({ computerId });

    await up.kill('SIGTERM');
    await removeContainers(`casulo.computer=${neighbour.computerId}`);
    await until('the pool to be unmounted', () => loopFilesUnder(host).length === 0);
    await up.up();
    const line = `cat ${numbers.map((number) => `f${number}`).join(' ')}`;
    const { stdout } = await up.casulo.turn(neighbour.conversation, (turn) => turn.exec(line));
    assert.deepEqual(stdout.trim().split('\n'), numbers);
  });
});
