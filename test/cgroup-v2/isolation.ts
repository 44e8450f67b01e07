import assert from 'node:assert/strict';
import { createSocket } from 'node:dgram';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { Cause } from 'casulo';
import dns from 'dns-packet';
import { proxyProcessesOf } from '../harness/proxies.js';
import { HOG, run, subject } from './harness/subject.js';
import { freeze } from '../harness/programs.js';

const GATEWAY = '172.17.0.1';

subject('isolation', { cgroupParent: 'casulo.slice' }, (check) => {
  check("a name is reached through the proxy and the host's loopback resolver, and is counted", async (up) => {
    writeFileSync('/etc/resolv.conf', 'nameserver 127.0.0.1\n');
    const web = createServer((_, response) => response.end('reached')).listen(8080, GATEWAY);
    const resolver = createSocket('udp4', (query, { port, address }) => {
      const { id, questions } = dns.decode(query);
      const answers = questions[0].type === 'A' ? [{ ...questions[0], data: GATEWAY }] : [];
      resolver.send(dns.encode({ id, type: 'response', questions, answers }), port, address);
    }).bind(53, '127.0.0.1');
    try {
      const turn = await up.casulo.beginTurn(
        await up.conversationOf({ size: '1cpu-512mb', network: ['mock.test', GATEWAY] }),
      );
      // The emulator starts the proxy more slowly than a program waits for its first answer.
      await turn.exec('until getent hosts mock.test; do :; done', { timeoutMs: 300_000 });
      const both = await turn.exec('curl -s mock.test:8080 && curl -s --connect-to ::240.67.9.9: mock.test:8080');
      assert.equal(both.stdout, 'reachedreached');
      for (const host of ['other.test', '203.0.113.1'])
        assert.equal((await turn.exec(`curl ${host}`)).explanation.refusals?.hosts[0].host, host);
      const { listener } = proxyProcessesOf(turn.computerId);
      assert.match(readFileSync(`/proc/${listener}/cgroup`, 'utf8'), /\/run-[^/]+\.scope$/m);
      assert.equal((await turn.end()).hosts.find(({ host }) => host === 'mock.test').connections, 2);
    } finally {
      web.close();
      resolver.close();
    }
  });

  check('docker restart starts nothing', async (up) => {
    const turn = await up.smallTurn();
    const container = await up.container(turn.computerId);
    // Or it would remove the container before Docker could try to start it again.
    freeze(up.program.child);
    const restart = container.restart({ t: 0 }).finally(() => up.program.child.kill('SIGCONT'));
    await assert.rejects(restart, /only Casulo's node agent starts a computer/);
    assert.equal((await turn.ended()).explanation.cause, Cause.CRASHED);
  });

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
