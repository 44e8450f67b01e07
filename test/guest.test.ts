import { readFileSync } from 'node:fs';
import { Casulo, Cause, Start } from 'casulo';
import { afterAll, expect, test } from 'vitest';
import { AWAIT_GATE } from './harness/cluster.js';
import { MIB, useCluster } from './harness/use-cluster.js';
import { collect, until } from './harness/wait.js';

let cluster, casulo, impatient, neighbour;
useCluster({ nodes: [{ guestTimeout: '6s' }] }, async (started) => {
  ({ casulo } = cluster = started);
  impatient = new Casulo({ address: cluster.address, token: cluster.token, retryForMs: 0 });
  neighbour = await casulo.beginTurn(cluster.conversation());
});
afterAll(() => impatient?.close());

async function begin() {
  const conversation = cluster.conversation();
  const turn = await casulo.beginTurn(conversation);
  await turn.writeFile('note', 'kept');
  return Object.assign(turn, { conversation });
}

async function expectRecovery(turn) {
  expect((await turn.ended()).explanation.cause).toBe(Cause.CRASHED);
  const next = await casulo.beginTurn(turn.conversation);
  expect([next.start, (await next.exec('sudo cat note')).stdout]).toEqual([Start.RESTARTED, 'kept']);
  return next;
}

/** The guest dies only once it has answered for the command that is to kill it. */
async function killGuest(turn, damage = ':') {
  const { explanation } = await turn.exec(
    `${damage}; (${AWAIT_GATE}; sudo pkill -9 -x casulo-guest) >/dev/null 2>&1 &`,
  );
  // Some damage kills it by itself.
  if (explanation.cause !== Cause.CRASHED) await cluster.openGate(turn.computerId);
}

async function replaceGuest(turn, habit) {
  await turn.writeFile('mock.cjs', readFileSync('test/harness/mock-guest.cjs'));
  const { stdout } = await turn.exec(
    `sudo rm /.casulo/guest.sock; sudo setsid -f node mock.cjs ${habit} >log 2>&1; until [ -s log ]; do sleep 0.02; done; cat log`,
  );
  expect(stdout).toContain('listening\n');
  await killGuest(turn);
}

test.each(['silent', 'garbage', 'huge', 'empty', 'chatty'])(
  'a guest that is %s is given up, at a bounded cost to the node agent and none to a neighbour',
  async (habit) => {
    const turn = await begin();
    const before = cluster.nodes[0].peakBytes;
    await replaceGuest(turn, habit);
    const calls = [];
    let over = false;
    const ended = turn.ended().finally(() => (over = true));
    while (!over) {
      // Each is answered, by the computer's stop at the latest.
      calls.push(
        collect(impatient.api.processes.exec({ computerId: turn.computerId, turnId: turn.id, command: 'true' })).catch(
          () => {},
        ),
      );
      expect((await neighbour.exec('sleep 0.3; echo fine')).stdout).toBe('fine\n');
    }
    await Promise.all([ended, ...calls]);
    expect(cluster.nodes[0].peakBytes - before).toBeLessThan(100 * MIB);
    const next = await expectRecovery(turn);
    expect((await next.exec('cat log')).stdout).toContain('called\n');
  },
);

test("a guest's refusal cannot pass for Casulo's own", async () => {
  const turn = await begin();
  await replaceGuest(turn, 'liar');
  const computer = impatient.computer(turn.computerId);
  const lie = await until('the lie', () =>
    computer.stat('note').then(
      () => undefined,
      (error) => error.message.startsWith('x') && error,
    ),
  );
  expect([lie.reason, lie.message.length]).toEqual(['COMPUTER_FAILED', 1000]);
});

test('a frozen guest is timed out, and the command that waited on it is told', async () => {
  const turn = await begin();
  expect((await turn.exec('sudo pkill -STOP -x casulo-guest')).explanation.cause).toBe(Cause.CRASHED);
  await expectRecovery(turn);
});

test.each([
  [
    "its guest's Node",
    `sudo rm /opt/node/bin/node /usr/local/lib/casulo-guest; sudo ln -s /bin/yes /usr/local/lib/casulo-guest`,
    'usr-local-lib-casulo-guest',
  ],
  ['its first process', 'sudo rm /usr/bin/tini', 'usr'],
  ['its C++ library', `sudo sh -c 'echo >/tmp/x; mv /tmp/x /usr/lib/*/libstdc++.so.6'`, 'usr'],
  ['its C library', `exec sudo bash -c 'p=$(pgrep -x casulo-guest); rm /usr/lib/*/libc.so.6; kill -9 $p'`, 'usr'],
])('a computer that ruined %s starts again, with its changes set aside', async (_, damage, aside) => {
  const turn = await begin();
  await killGuest(turn, damage);
  const next = await expectRecovery(turn);
  const [folder] = /\/set-aside-\w+/.exec(next.explanation.message);
  expect((await next.exec(`ls ${folder}`)).stdout.split('\n')).toContain(aside);
});

test("the guest's Node takes its code cache, with the flags that the guest runs with", async () => {
  const turn = await cluster.casulo.beginTurn(cluster.conversation());
  const read = (name) => `fs.readFileSync("/opt/casulo/${name}")`;
  const script = `new vm.Script(require("module").wrap(String(${read('code.cjs')})), { cachedData: ${read('code.cache')} })`;
  const guest = (await turn.exec('ps -o args= -C casulo-guest')).stdout.replace(/\S+guest\.cjs\s*$/, '');
  expect((await turn.exec(`env -u NODE_OPTIONS ${guest} -p '${script}.cachedDataRejected'`)).stdout).toBe('false\n');
  await turn.end();
});
