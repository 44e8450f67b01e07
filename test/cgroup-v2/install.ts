import assert from 'node:assert/strict';
import { NodeState } from 'casulo';
import { scratchFolder } from '../harness/cluster.js';
import { runCasulo } from '../harness/programs.js';
import { run, subject, until } from './harness/subject.js';

const UNIT = 'casulo-node-agent';

subject('install', {}, (check) => {
  check('the join line starts a unit, whose node serves, and which systemd restarts after a kill', async (up) => {
    const [own] = (await up.api.fleet.listNodes({})).nodes;
    await up.api.fleet.cordonNode({ nodeId: own.id });
    const [, ...words] = (await up.cli(['node', 'join-command'])).stdout.trim().split(' ');
    const { code, stdout, stderr } = await runCasulo([...words, '--data-dir', scratchFolder(), '--warm', '0']);
    assert.equal(code, 0, stdout + stderr);
    try {
      const [, nodeId] = /is node (\w+)/.exec(stdout);
      await until('the node', async () => (await up.node(nodeId)).state === NodeState.READY);
      const turn = await up.smallTurn();
      assert.equal(turn.computer.nodeId, nodeId);
      run('systemctl', 'kill', '--signal=KILL', UNIT);
      assert.equal((await turn.exec('echo served')).stdout, 'served\n');
      assert.equal(run('systemctl', 'show', '--value', '--property=NRestarts', UNIT), '1\n');
      await up.discardAll();
    } finally {
      run('systemctl', 'disable', '--now', UNIT);
    }
  });
});
