import assert from 'node:assert/strict';
import { Cause } from 'casulo';
import { HOG, run, subject } from './harness/subject.js';

subject('isolation', { cgroupParent: 'casulo.slice' }, (check) => {
  check("a computer has its rules, and a kill for its slice's memory is the host's", async (up) => {
    const turn = await up.casulo.beginTurn(up.conversation());
    const { State, NetworkSettings } = await (await up.container(turn.computerId)).inspect();
    assert.match(
      run('nsenter', `--net=/proc/${State.Pid}/ns/net`, 'nft', 'list', 'ruleset'),
      /10\.0\.0\.0\/8 goto refuse/,
    );
    assert.ok(NetworkSettings.Networks.bridge.IPAddress);
    run('systemctl', 'set-property', '--runtime', 'casulo.slice', 'MemoryMax=300M', 'MemorySwapMax=0');
    const { explanation } = await turn.exec(HOG);
    assert.deepEqual([explanation.cause, explanation.memoryKill.suggestedSize], [Cause.HOST_OUT_OF_MEMORY, '']);
  });
});
