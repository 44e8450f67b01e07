import { createHash } from 'node:crypto';
import { rmSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import Database from 'better-sqlite3';
import { Casulo, Cause, Start, TurnState } from 'casulo';
import { afterEach, describe, expect, test } from 'vitest';
import { docker, oomEvents } from './harness/cluster.js';
import { diskIdsOf } from './harness/disks.js';
import { runCasulo } from './harness/programs.js';
import { MIB, useCluster } from './harness/use-cluster.js';
import { readUntil, refusal, until } from './harness/wait.js';

let cluster, casulo, api;
useCluster(
  { idleTimeout: '4s', renewalInterval: '250ms', signalTimeout: '3s' },
  (started) => ({ casulo, api } = cluster = started),
);

const DAEMONS = {
  coordinator: { kill: () => cluster.coordinator.stop('SIGKILL'), start: () => cluster.startCoordinator() },
  'node agent': { kill: () => cluster.nodes[0].stop('SIGKILL'), start: () => cluster.startNode() },
  NATS: { kill: () => cluster.nats.stop('SIGKILL'), start: () => cluster.startNats() },
};

/**
 * Prints the 64 MiB of `big`. A command waits only 10 s for a reader whose stream broke, and a restart may take longer.
 * So if it was held for long at the kill, which comes after 20 MiB, it waits for the file `back` before it runs on.
 */
const PRINT_BIG = `for mib in {0..63}; do
  began=$SECONDS; dd if=big bs=1M skip=$mib count=1 status=none
  ((mib < 20 || SECONDS - began < 5)) || until [ -e back ]; do sleep 0.1; done
done`;

const paused = async (id) => (await (await cluster.container(id)).inspect()).State.Paused;

/** The disks are exactly the live computers, and each one's events are whole and in order. */
afterEach(async () => {
  const live = async () => (await api.computers.listComputers({ excludeDiscarded: true, pageSize: 1000 })).computers;
  const ids = (await live()).map(({ id }) => id).sort();
  await expect.poll(() => diskIdsOf(cluster.nodeDataDir()), { timeout: 60_000 }).toEqual(ids);

  await Promise.all(ids.map((computerId) => api.computers.discardComputer({ computerId })));
  for (const id of ids) {
    await cluster.event('computer.discarded', id);
    const events = cluster.eventsOf(id);
    expect(events.map(({ data }) => data.sequence)).toEqual(events.map((_, at) => at + 1));
    expect(events[0].type).toBe('computer.created');
    const turnsOf = (type) => cluster.eventsOf(id, type).map(({ data }) => data.turn.id);
    expect(turnsOf('turn.ended')).toEqual(turnsOf('turn.began'));
  }
  expect(await cluster.containers()).toEqual([]);
});

describe.each(Object.keys(DAEMONS))('kill -9 of %s', (name) => {
  const daemon = DAEMONS[name];

  test('loses no computer, turn, process, output or event', async () => {
    const asleep = cluster.conversation();
    const asleepId = await casulo.turn(
      asleep,
      async (turn) => (await turn.spawn('sleep 600', { background: true }), turn.computerId),
    );
    await api.computers.hibernateComputer({ computerId: asleepId });
    const driven = await casulo.beginTurn(cluster.conversation());
    const driver = await driven.drive('casulo-turn pause approval');
    await cluster.event('turn.paused', driven.computerId);

    const turn = await casulo.beginTurn(cluster.conversation());
    const { stdout: expected } = await turn.exec('head -c 64M /dev/urandom | tee big | sha256sum');
    const command = await turn.spawn(`echo ran >> runs; ${PRINT_BIG}`);
    const hash = createHash('sha256');
    let bytes = 0;
    let restarted;
    for await (const { data } of command.bytes()) {
      hash.update(data);
      if ((bytes += data.length) > 20 * MIB)
        restarted ??= daemon
          .kill()
          .then(daemon.start)
          .then(() => turn.exec('touch back'));
    }
    await restarted;
    expect(bytes).toBe(64 * MIB);
    expect([hash.digest('hex'), command.skippedBytes]).toEqual([expected.slice(0, 64), 0]);
    expect((await turn.exec('cat runs')).stdout).toBe('ran\n');
    expect((await turn.end()).explanation.cause).toBe(Cause.COMPLETED);

    await api.turns.resumeTurn({
      turnId: driven.id,
      payload: Buffer.from('approved'),
      expectedVersion: 2,
      resumeId: 'one',
    });
    await readUntil(driver, 'approved');
    expect((await driven.ended()).explanation.cause).toBe(Cause.COMPLETED);
    await casulo.turn(asleep, async (next) => {
      expect([next.computerId, next.start]).toEqual([asleepId, Start.CONTINUED]);
      expect((await next.exec('pgrep -xc sleep')).stdout).toBe('1\n');
    });
  });

  test('in the middle of starts and commands runs nothing twice and leaves no stray', async () => {
    let restarts = 0;
    const work = async (conversation) => {
      let runs = 0;
      while (restarts < 3) {
        await casulo.turn(conversation, async (turn) => {
          for (let count = 0; count < 5; count++) {
            expect((await turn.exec('echo ran >> runs; wc -l < runs')).stdout).toBe(`${++runs}\n`);
          }
        });
      }
    };
    const workers = [];
    for (; restarts < 3; restarts++) {
      const before = (await cluster.containers()).length;
      workers.push(work(cluster.conversation()), work(cluster.conversation()));
      await until('a container to appear', async () => (await cluster.containers()).length > before);
      await daemon.kill();
      await daemon.start();
      if (restarts === 2)
        await until(
          'every start',
          async () => (await api.computers.listComputers({ excludeDiscarded: true })).computers.length === 6,
        );
    }
    await Promise.all(workers);
    expect(await cluster.containers()).toHaveLength(6);
  });
});

test('with no coordinator a computer still hibernates, and a turn frozen that way goes on afterwards', async () => {
  const idleId = await casulo.turn(cluster.conversation(), (turn) => turn.computerId);
  const turn = await casulo.beginTurn(cluster.conversation());
  await turn.drive('until [ -e go ]; do echo working; sleep 0.2; done');
  await DAEMONS.coordinator.kill();
  await until('both to freeze', async () => (await paused(idleId)) && paused(turn.computerId));
  const backAt = new Date();
  await DAEMONS.coordinator.start();

  expect((await cluster.event('computer.hibernated', idleId)).time.getTime()).toBeLessThan(backAt.getTime());
  await cluster.event('computer.woke', turn.computerId);
  await casulo.computer(turn.computerId).writeFile('go', '');
  expect((await turn.ended()).explanation.cause).toBe(Cause.COMPLETED);
});

test('what happened while the node agent was down is told truly when it is back', async () => {
  const small = await cluster.conversationOf({ size: '1cpu-512mb' });
  const [starved, crashed, cancelled] = await Promise.all(
    [small, cluster.conversation(), cluster.conversation()].map((each) => casulo.beginTurn(each)),
  );
  await starved.drive(`until [ -e /tmp/gate ]; do echo waiting; sleep 0.1; done; exec python3 -c "b'x' * (700 << 20)"`);
  const [lost, orphan] = [await crashed.spawn('sleep 600'), await cancelled.spawn('sleep 600')];
  await DAEMONS['node agent'].kill();

  const container = await cluster.container(starved.computerId);
  await cluster.openGate(starved.computerId);
  await until('the kill', async () => (await oomEvents(starved.computerId)).length > 0);
  await until('the driver to die', async () => !JSON.stringify(await container.top()).includes('python3'));
  await (await cluster.container(crashed.computerId)).kill();
  expect((await cancelled.end(Cause.CANCELLED)).state).toBe(TurnState.ENDED);
  await DAEMONS['node agent'].start();

  expect((await starved.ended()).explanation.cause).toBe(Cause.OUT_OF_MEMORY);
  expect((await crashed.ended()).explanation.cause).toBe(Cause.CRASHED);
  expect((await cluster.event('computer.stopped', crashed.computerId)).data.explanation.cause).toBe(Cause.CRASHED);
  expect((await lost.wait()).explanation.cause).toBe(Cause.CRASHED);
  expect((await orphan.wait()).explanation.cause).toBe(Cause.CANCELLED);
});

test('a quiet command outlasts a second outage, however long after the first', async () => {
  const client = new Casulo({ address: cluster.address, token: cluster.token, retryForMs: 12_000 });
  const turn = await client.beginTurn(cluster.conversation());
  const result = turn.exec('until [ -e go ]; do sleep 0.1; done');
  await until('the command to start', async () => (await turn.processes()).length > 0);
  for (const line of ['sleep 12', 'touch go']) {
    await DAEMONS.coordinator.kill();
    await DAEMONS.coordinator.start();
    await turn.exec(line);
  }
  expect((await result).exitCode).toBe(0);
  client.close();
});

test('a node whose records went back in time, as after a power cut, is still believed', async () => {
  const turn = await casulo.beginTurn(cluster.conversation());
  await turn.pause('approval');
  await api.computers.hibernateComputer({ computerId: turn.computerId });
  await turn.resume();
  await DAEMONS['node agent'].kill();
  const records = new Database(join(cluster.folder, 'node-0/node-agent.db'));
  const sequence = records.prepare(`SELECT json_extract(body, '$.sequence') FROM computers WHERE id = ?`).pluck();
  expect(sequence.get(turn.computerId)).toBeGreaterThan(0);
  records.exec(`UPDATE computers SET body = json_set(body, '$.sequence', 0, '$.facts', json('[]'))`).close();
  await (await cluster.container(turn.computerId)).kill();
  await DAEMONS['node agent'].start();
  expect((await turn.ended()).explanation.cause).toBe(Cause.CRASHED);
});

describe('a power cut, which takes all that the node agent has not flushed,', () => {
  async function cutPower(computerId) {
    await DAEMONS['node agent'].kill();
    for (const side of ['wal', 'shm']) rmSync(join(cluster.folder, `node-0/node-agent.db-${side}`));
    await (await cluster.container(computerId)).kill();
    await DAEMONS['node agent'].start();
  }

  test.each([0, 1])('keeps a new computer, with --warm %i', async (warm) => {
    await cluster.nodes[0].stop();
    cluster.nodeSettings[0] = { warm };
    await DAEMONS['node agent'].start();
    cluster.nodeSettings[0] = {};
    await until('the warm ones', async () => (await cluster.node(cluster.nodes[0].id)).warmComputers === warm);
    const conversation = cluster.conversation();
    const turn = await casulo.beginTurn(conversation);
    await turn.writeFile('kept', 'mine');
    await cutPower(turn.computerId);
    expect((await turn.ended()).explanation.cause).toBe(Cause.CRASHED);
    await casulo.turn(conversation, async (next) =>
      expect([next.start, (await next.exec('cat kept')).stdout]).toEqual([Start.RESTARTED, 'mine']),
    );
  });

  test('gives a computer back neither the network nor the size that it had before', async () => {
    const conversation = await cluster.conversationOf({ size: '1cpu-512mb' });
    const computerId = await casulo.turn(conversation, (turn) => turn.computerId);
    await cluster.nodes[0].stop();
    await DAEMONS['node agent'].start();
    await api.agents.putAgent({ agent: { id: conversation.agentId, size: '1cpu-512mb', network: ['none'] } });
    await casulo.turn(conversation, () => {});
    const recorded = () => {
      const records = new Database(join(cluster.folder, 'node-0/node-agent.db'), { readonly: true });
      const body = records.prepare('SELECT body FROM computers WHERE id = ?').pluck().get(computerId);
      records.close();
      return JSON.parse(body);
    };
    await cutPower(computerId);
    expect(recorded().terms.network).toEqual(['none']);
    await casulo.turn(conversation, () => {});
    await api.computers.resizeComputer({ computerId, size: '1cpu-2gb' });
    await cutPower(computerId);
    expect(recorded().size.name).toBe('1cpu-2gb');
  });
});

describe('docker restart', () => {
  async function offlineComputer() {
    const conversation = await cluster.conversationOf({ network: ['none'] });
    const computerId = await casulo.turn(conversation, async (turn) => (await turn.exec('>kept'), turn.computerId));
    const container = await cluster.container(computerId);
    const running = async () => (await container.inspect()).State.Running;
    const comesBack = () =>
      casulo.turn(conversation, async (next) =>
        expect([next.start, (await next.exec('ls')).stdout]).toEqual([Start.RESTARTED, 'kept\n']),
      );
    return { computerId, container, running, comesBack };
  }

  test('starts no computer, even while the node agent is down', async () => {
    const { container, running, comesBack } = await offlineComputer();
    await DAEMONS['node agent'].kill();
    try {
      for (const attempt of [() => container.restart(), () => container.start()]) {
        expect((await refusal(attempt())).message).toContain("only Casulo's node agent starts a computer");
        expect(await running()).toBe(false);
      }
    } finally {
      await DAEMONS['node agent'].start();
    }
    await comesBack();
  });
});

test('a node agent refuses an engine that is not the one with its computers', async () => {
  const computerId = await casulo.turn(cluster.conversation(), (turn) => turn.computerId);
  await DAEMONS['node agent'].kill();
  const socket = join(cluster.folder, 'empty.sock');
  const info = JSON.stringify(await docker.info());
  const empty = createServer(({ url }, response) => response.end(url.includes('/info') ? info : '[]')).listen(socket);
  const { code, stderr } = await runCasulo(['node-agent', ...cluster.nodeFlags(0)], {
    env: { DOCKER_HOST: `unix://${socket}` },
  });
  empty.close();
  await DAEMONS['node agent'].start();
  expect([code, stderr]).toEqual([1, expect.stringContaining('Set DOCKER_HOST=')]);
  expect((await casulo.computer(computerId).exec('true')).exitCode).toBe(0);
});

test('events that wait for NATS survive the death of the coordinator too', async () => {
  await DAEMONS.NATS.kill();
  const turn = await casulo.turn(cluster.conversation(), (begun) => begun);
  await DAEMONS.coordinator.kill();
  await DAEMONS.coordinator.start();
  await DAEMONS.NATS.start();
  expect((await cluster.turnEnded(turn)).data.sequence).toBe(3);
});
