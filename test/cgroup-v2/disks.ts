import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { Cause, Start } from 'casulo';
import { MIB, run, subject, until } from './harness/subject.js';

const output = async (turn, line) => (await turn.exec(line)).stdout.trim();

subject('disks', {}, (check) => {
  check('under AppArmor, a computer has its own ids, sees its size, and grows its full disk as it runs', async (up) => {
    const conversation = await up.conversationOf({ size: '1cpu-512mb', diskBytes: 64 * MIB });
    const turn = await up.casulo.beginTurn(conversation);
    const { Pid } = (await (await up.container(turn.computerId)).inspect()).State;
    assert.equal(readFileSync(`/proc/${Pid}/attr/current`, 'utf8'), 'docker-default (enforce)\n');
    assert.match(await output(turn, 'cat /proc/self/uid_map'), /^0 +\d{10} +65536$/);
    assert.equal(
      await output(turn, 'echo 127.0.0.9 own | sudo tee -a /etc/hosts >/dev/null; getent hosts own | wc -w'),
      '2',
    );
    const sizes = `free -m | awk '/^Mem/ { print $2 }'; node -p 'os.cpus().length + " " + os.availableParallelism()'`;
    assert.equal(await output(turn, sizes), '512\n1 1');
    await up.api.computers.resizeComputer({ computerId: turn.computerId, size: '2cpu-2gb' });
    assert.equal(await output(turn, sizes), '2048\n2 2');

    assert.equal((await turn.exec('cat /dev/zero >big')).explanation.cause, Cause.DISK_FULL);
    await turn.end();
    await up.api.agents.putAgent({
      agent: { id: conversation.agentId, diskBytes: 1024 * MIB },
      updateMask: ['disk_bytes'],
    });
    const next = await up.casulo.beginTurn(conversation);
    assert.equal(next.start, Start.CONTINUED);
    assert.equal(
      Math.round((await output(next, 'head -c 9M /dev/zero >more && df -m --output=avail / | tail -1')) / 100),
      10,
    );
  });

  check('docker system prune -af loses no file of a hibernated or a stopped computer', async (up) => {
    const [asleep, stopped] = [await up.smallTurn(), await up.smallTurn()];
    for (const turn of [asleep, stopped]) await turn.writeFile('note', turn.id).then(() => turn.end());
    await up.api.computers.hibernateComputer({ computerId: asleep.computerId });
    await (await up.container(stopped.computerId)).kill();
    await until('its container to go', async () => !(await up.container(stopped.computerId)));
    run('docker', 'system', 'prune', '-af');
    for (const { id, conversation } of [asleep, stopped])
      assert.equal(await up.casulo.turn(conversation, (turn) => turn.readFile('note', 'utf8')), id);
  });
});
