import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { Cause } from 'casulo';
import { HOG, run, subject } from './harness/subject.js';

subject('isolation', { cgroupParent: 'casulo.slice' }, (check) => {
  check(
    "the resolvers that replace the host's loopback one are allowed, and docker restart starts nothing",
    async (up) => {
      writeFileSync('/etc/resolv.conf', 'nameserver 127.0.0.1\n');
      const turn = await up.casulo.beginTurn(
        await up.conversationOf({ size: '1cpu-512mb', network: ['203.0.113.0/24'] }),
      );
      const container = await up.container(turn.computerId);
      const { State } = await container.inspect();
      const rules = run('nsenter', `--net=/proc/${State.Pid}/ns/net`, 'nft', 'list', 'ruleset');
      const resolvers = (await turn.exec('cat /etc/resolv.conf')).stdout.match(/(?<=^nameserver )\S+/gm);
      assert.ok(!resolvers.includes('127.0.0.1'));
      assert.deepEqual(rules.match(/\S+(?= meta .*dport 53)/g), resolvers);

      // Or it would remove the container before Docker could try to start it again.
      up.program.child.kill('SIGSTOP');
      const restart = container.restart({ t: 0 }).finally(() => up.program.child.kill('SIGCONT'));
      await assert.rejects(restart, /only Casulo's node agent starts a computer/);
      assert.equal((await turn.ended()).explanation.cause, Cause.CRASHED);
    },
  );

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
