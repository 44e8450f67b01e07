import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { Admission, Cause, NodeState } from 'casulo';
import { scratchFolder } from '../harness/cluster.js';
import { runCasulo } from '../harness/programs.js';
import { run, subject, until } from './harness/subject.js';

const UNIT = 'casulo-node-agent';

subject('install', { nodeTimeout: '10m', signalTimeout: '10m' }, (check) => {
  check(
    'the join line starts a unit, whose node serves, and whose pool is guarded while it is dead, and which can be drained',
    async (up) => {
      const [own] = (await up.api.fleet.listNodes({})).nodes;
      await up.api.fleet.cordonNode({ nodeId: own.id });
      const [, ...words] = (await up.cli(['node', 'join-command'])).stdout.trim().split(' ');
      const { code, stdout, stderr } = await runCasulo([
        ...words,
        '--data-dir',
        scratchFolder(),
        '--warm',
        '0',
        '--pool-size',
        '1gb',
        '--guest-timeout',
        '3m',
      ]);
      assert.equal(code, 0, stdout + stderr);
      try {
        const [, nodeId] = /is node (\w+)/.exec(stdout);
        await until('the node', async () => (await up.node(nodeId)).state === NodeState.READY);
        const turn = await up.smallTurn();
        assert.equal(turn.computer.nodeId, nodeId);
        run('systemctl', 'kill', '--signal=KILL', UNIT);
        assert.equal((await turn.exec('echo served')).stdout, 'served\n');
        assert.equal(run('systemctl', 'show', '--value', '--property=NRestarts', UNIT), '1\n');

        const writer = await turn.spawn(
          'until [ -e /tmp/go ]; do sleep 1; done; cat /dev/zero >big; code=$?; >/dev/shm/done; exit $code',
        );
        const { Id, State } = await (await up.container(turn.computerId)).inspect();
        await turn.writeFile('note', 'kept');
        run('systemctl', 'stop', UNIT);
        run('docker', 'exec', Id, 'touch', '/tmp/go');
        await until('the writer to fail', () => existsSync(`/proc/${State.Pid}/root/dev/shm/done`));
        run('systemctl', 'start', UNIT);
        await until('the node', async () => (await up.node(nodeId)).state === NodeState.READY);
        assert.equal((await writer.wait()).explanation.cause, Cause.HOST_DISK_FULL);
        assert.equal((await turn.exec('sync big && rm big')).exitCode, 0);
        await turn.end();

        await up.api.fleet.uncordonNode({ nodeId: own.id });
        await up.api.fleet.drainNode({ nodeId });
        await until('the drain', async () => (await up.node(nodeId)).admission === Admission.DRAINED);
        assert.equal(await up.casulo.turn(turn.conversation, (next) => next.readFile('note', 'utf8')), 'kept');
        await up.discardAll();
      } catch (error) {
        console.error(run('journalctl', '--unit', UNIT, '--no-pager'));
        throw error;
      } finally {
        run('systemctl', 'disable', '--now', UNIT);
      }
    },
  );
});
