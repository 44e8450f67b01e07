import { existsSync, readdirSync, readFileSync, statSync, utimesSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Admission, Casulo, Cause, ComputerState, NodeState, parseEvent, Start } from 'casulo';
import { AckPolicy, connect } from 'nats';
import { afterEach, describe, expect, test } from 'vitest';
import { DEFAULT_IMAGE_DIR } from '../shared/connection.js';
import { beginOnOwnImage, CHANGES, manifest } from './fleet-files.js';
import { Fleet } from './harness/fleet.js';
import { PASSWORD } from './harness/postgres.js';
import { freeze, run } from './harness/programs.js';
import { MIB, ms, useCluster } from './harness/use-cluster.js';
import { readUntil, refusal, until } from './harness/wait.js';

const NODE_TIMEOUT_MS = 14_000;
const timers = {
  idleTimeout: '16s',
  renewalInterval: '500ms',
  signalTimeout: '12s',
  nodeTimeout: `${NODE_TIMEOUT_MS}ms`,
};
let fleet, casulo, api, hosts;
useCluster(
  { ...timers, takeoverAfter: '2s', nodes: [1, 2, 3].map(() => ({ nodeMemory: '16gb' })) },
  (started) => ({ casulo, api, hosts } = fleet = started),
  Fleet,
);

const many = (count, make) => Promise.all(Array.from({ length: count }, make));
const COUNTING = 'exec 9<> <(:); until [ -e stop ]; do echo $((++n)); read -t 0.3 -u 9; done; echo end';

/** A turn that prints numbers until it is told to stop, and then checks that it heard every one. */
async function countingTurn() {
  const turn = await casulo.beginTurn(fleet.conversation());
  let counting = false;
  const result = turn.exec(COUNTING, { onStdout: () => (counting = true) });
  result.catch(() => {});
  await until('the first number', () => counting);
  return Object.assign(turn, {
    async finish() {
      await turn.writeFile('stop', '');
      const { stdout, exitCode, truncated } = await result;
      const lines = stdout.trim().split('\n');
      expect([exitCode, truncated, lines.pop()]).toEqual([0, false, 'end']);
      expect(lines).toEqual(lines.map((_, at) => `${at + 1}`));
      expect((await turn.end()).explanation.cause).toBe(Cause.COMPLETED);
      await fleet.turnEnded(turn);
    },
  });
}

/** Each live computer has one disk, on its own node, and its events are whole and in order. */
afterEach(async () => {
  await fleet.allReady();
  for (const { id } of hosts) await api.fleet.uncordonNode({ nodeId: id });
  const agree = async () =>
    Object.values(await fleet.census())
      .map(String)
      .reduce((a, b) => a === b);
  await until('stray disks to go', agree).catch(() => {});
  const { listed, found } = await fleet.census();
  expect(found).toEqual(listed);
  const ids = listed.map((each) => each.split(' ')[0]);
  await Promise.all(ids.map((computerId) => api.computers.discardComputer({ computerId })));
  for (const id of ids) {
    await fleet.event('computer.discarded', id);
    expect(fleet.eventsOf(id).map(({ data }) => data.sequence)).toEqual(fleet.eventsOf(id).map((_, at) => at + 1));
  }
});

test('three hosts join with the printed line, and conversations spread over them and return to their own', async () => {
  expect(fleet.joinLine).toMatch(
    /^casulo node-agent install --coordinator \S+,\S+ --join-token \w+ --ca-fingerprint sha256:\w{64}$/,
  );
  expect(hosts[0].installation.stdout).toMatch(/^ok +images/m);
  expect(readFileSync(hosts[0].unit, 'utf8')).not.toContain('join-token');
  expect(await run('sh', ['-c', 'systemd-analyze verify "$0" 2>&1', hosts[0].unit])).toBe('');

  const conversations = [1, 2, 3, 4, 5, 6].map(() => fleet.conversation());
  const homes = () =>
    Promise.all(
      conversations.map((each) =>
        casulo.turn(each, async (turn) => [turn.computer.nodeId, (await turn.exec('echo >>n; wc -l <n')).stdout]),
      ),
    );
  const first = await homes();
  for (const { id } of hosts) expect(first.filter(([nodeId]) => nodeId === id)).toHaveLength(2);
  expect(await homes()).toEqual(first.map(([nodeId]) => [nodeId, '2\n']));
  const { stdout } = await fleet.cli(['node', 'ls']);
  for (const { id, name } of hosts)
    expect(stdout).toMatch(new RegExp(`${id} +${name} +ready +2 \\(2 running\\) +4 GB of 16 GB .* 0 of 480`));
});

test('restarting every daemon in turn, under 20 busy turns, fails no turn and loses no output', async () => {
  const turns = await many(20, countingTurn);
  // The second restart is of the one that took over.
  for (let count = 0; count < 2; count++) {
    const active = await fleet.active();
    expect(await active.program.stop()).toBe(0);
    await fleet.startCoordinator(active);
    await fleet.allReady();
  }
  for (const host of hosts) {
    expect(await host.agent.stop()).toBe(0);
    await fleet.startNode(host);
  }
  await fleet.nats.stop();
  await fleet.startNats();
  await Promise.all(turns.map((turn) => turn.finish()));
});

describe('with a standby', () => {
  test('that answers UNAVAILABLE, and says so to a health check and to Prometheus', async () => {
    const active = await fleet.active();
    const { listen, httpListen } = fleet.coordinators.find((each) => each !== active).flags;
    const direct = new Casulo({ address: listen, token: fleet.token, retryForMs: 0 });
    expect(await refusal(direct.beginTurn('hello'))).toMatchObject({ code: 14, reason: 'STANDBY' });
    direct.close();
    expect((await fetch(`http://${httpListen}/healthz`)).status).toBe(503);
    expect(await (await fetch(`http://${httpListen}/metrics`)).text()).toMatch(/^casulo_coordinator_active 0$/m);
  });

  test('killing the active one, freezing it, and restarting PostgreSQL leave busy computers renewed', async () => {
    const turns = await many(6, countingTurn);
    const deadlines = () =>
      Promise.all(turns.map(async ({ computerId }) => (await fleet.computer(computerId)).hibernateTime));
    const renewed = async () => {
      await fleet.allReady();
      const before = await deadlines();
      await until('a renewal of each', async () => (await deadlines()).every((time, at) => time - before[at] > 4000));
    };

    const killed = await fleet.active();
    await killed.program.stop('SIGKILL');
    await renewed();
    await fleet.startCoordinator(killed);

    const frozen = await fleet.active();
    freeze(frozen.program.child);
    await renewed();
    expect(await fleet.active()).toBe(killed);
    frozen.program.child.kill('SIGCONT');
    await frozen.program.says('standing by');

    await fleet.postgres.restart();
    await renewed();
    await Promise.all(turns.map((turn) => turn.finish()));
    for (const { computerId } of turns) expect(fleet.eventsOf(computerId, 'computer.hibernated')).toEqual([]);
  });
});

test('frozen busy turns finish after a long coordinator outage, and a durable consumer misses nothing after a long one of NATS', async () => {
  const subscriber = await connect({ servers: fleet.natsUrl, maxReconnectAttempts: -1, reconnectTimeWait: 100 });
  const durable = { durable_name: 'backend', ack_policy: AckPolicy.Explicit, deliver_policy: 'new' };
  await (await subscriber.jetstreamManager()).consumers.add('CASULO', durable);
  const impatient = await connect({ servers: fleet.natsUrl });
  await fleet.nats.stop();

  const turns = await many(3, countingTurn);
  const driven = await casulo.beginTurn(fleet.conversation());
  await driven.drive(COUNTING);
  await Promise.all(fleet.coordinators.map(({ program }) => program.stop('SIGKILL')));
  for (const { computer } of [...turns, driven]) {
    await until('a freeze', async () => (await fleet.hostOf(computer).container(computer.id).inspect()).State.Paused);
  }
  await Promise.all(fleet.coordinators.map((each) => fleet.startCoordinator(each)));
  await casulo.computer(driven.computerId).writeFile('stop', '');
  expect((await driven.ended()).explanation.cause).toBe(Cause.COMPLETED);
  await impatient.closed();
  await fleet.startNats();
  await Promise.all(turns.map((turn) => turn.finish()));

  const heard = [];
  const consumer = await until('the consumer', () =>
    subscriber
      .jetstream()
      .consumers.get('CASULO', 'backend')
      .catch(() => {}),
  );
  for await (const message of await consumer.consume()) {
    heard.push(parseEvent(message.data));
    message.ack();
    if (heard.filter(({ type }) => type === 'turn.ended').length === 4) break;
  }
  await subscriber.close();
  for (const { computerId } of [...turns, driven]) {
    const types = heard.filter(({ subject }) => subject === computerId).map(({ type }) => type);
    expect(types).toEqual(['computer.created', 'turn.began', 'computer.hibernated', 'computer.woke', 'turn.ended']);
  }
});

test('a silent partition is noticed on both sides, gives up no files, and heals by itself', async () => {
  const [host] = hosts;
  const [kept, replaced] = [await fleet.beginOn(host), await fleet.beginOn(host)];
  await kept.writeFile('note', 'still here');
  const logged = host.agent.stderr.length;
  await host.cut();
  const cutAt = new Date();

  const impatient = new Casulo({ address: fleet.address, token: fleet.token, retryForMs: 0 });
  expect((await refusal(impatient.computer(kept.computerId).stat('note'))).reason).toBe('NODE_UNAVAILABLE');
  impatient.close();
  const lost = await fleet.event('node.lost', host.id, ({ time }) => time > cutAt);
  const noticed = JSON.parse(
    host.agent.stderr
      .slice(logged)
      .split('\n')
      .find((line) => line.includes('is silent')),
  );
  expect(ms(new Date(noticed.time), lost.time)).toBeGreaterThan(0);
  expect((await kept.ended()).explanation.cause).toBe(Cause.NODE_LOST);
  expect((await refusal(casulo.beginTurn(kept.conversation))).message).toContain('They are kept for when it is back');
  await replaced.ended();
  const fresh = await casulo.turn({ ...replaced.conversation, clean: true }, (turn) => turn.computer);
  expect(fresh.nodeId).not.toBe(host.id);

  await host.heal();
  await fleet.event('node.returned', host.id, ({ time }) => time > cutAt);
  await fleet.allReady();
  expect(await casulo.turn(kept.conversation, (turn) => turn.readFile('note', 'utf8'))).toBe('still here');
  expect(await casulo.turn(replaced.conversation, (turn) => turn.computerId)).toBe(fresh.id);
  expect((await refusal(casulo.computer(replaced.computerId).exec('true'))).reason).toBe('COMPUTER_DISCARDED');
});

test('a short Docker outage is not a death', async () => {
  const [host] = hosts;
  const [busy, asleep] = [await fleet.beginOn(host), await fleet.beginOn(host)];
  await asleep.spawn('sleep 600', { background: true });
  await asleep.end();
  await api.computers.hibernateComputer({ computerId: asleep.computerId });
  const command = await busy.spawn(COUNTING);

  await host.stopEngine();
  await host.agent.says('lost the Docker engine');
  expect((await busy.exec('echo works')).stdout).toBe('works\n');
  expect(await casulo.turn(fleet.conversation(), (turn) => turn.computer.nodeId)).not.toBe(host.id);
  const waking = casulo.turn(asleep.conversation, async (turn) => [
    turn.start,
    (await turn.exec('pgrep -xc sleep')).stdout,
  ]);
  await host.startEngine();
  expect(await waking).toEqual([Start.CONTINUED, '1\n']);
  await busy.writeFile('stop', '');
  expect((await command.wait()).exitCode).toBe(0);
  expect((await busy.end()).explanation.cause).toBe(Cause.COMPLETED);
});

describe('moving', () => {
  test('a drain waits for the busy turn, and keeps every hash, mode, owner and deletion, twice over', async () => {
    const [host] = hosts;
    const [busy, waiting, idle] = [await fleet.beginOn(host), await fleet.beginOn(host), await fleet.beginOn(host)];
    expect(await busy.exec(CHANGES)).toMatchObject({ exitCode: 0 });
    // `set -e` lets a list joined by && stop halfway.
    expect((await busy.exec('test -p fifo && stat -c %a /usr/bin/unzip')).stdout).toBe('700\n');
    const before = await manifest(busy);
    expect(before).toContain('installed\nonly\n2 ');
    const once = () => waiting.exec('echo >>runs; exit 3', { processId: 'once' });
    await once();
    await waiting.pause('approval');
    await idle.end();

    const draining = fleet.cli(['node', 'drain', host.name]);
    for (const { computerId } of [waiting, idle]) await fleet.event('computer.moved', computerId);
    expect(await fleet.node(host.id)).toMatchObject({ admission: Admission.DRAINING, computers: 1, busyComputers: 1 });
    expect((await busy.end()).explanation.cause).toBe(Cause.COMPLETED);
    expect(await draining).toMatchObject({ code: 0, stdout: expect.stringContaining('is drained') });
    await fleet.event('node.drained', host.id);
    expect([await host.containers(), host.computerIds()]).toEqual([[], []]);
    await waiting.resume();
    expect([waiting.start, waiting.explanation.cause]).toEqual([Start.RESTARTED, Cause.EVICTED]);
    expect([(await once()).exitCode, await waiting.readFile('runs', 'utf8')]).toEqual([3, '\n']);
    await waiting.end();

    const { data } = await fleet.event('computer.moved', busy.computerId);
    expect([data.fromNodeId, data.computer.runningSeconds > 0]).toEqual([host.id, true]);
    expect(await casulo.turn(busy.conversation, manifest)).toBe(before);
    await api.fleet.uncordonNode({ nodeId: host.id });
    expect((await fleet.cli(['node', 'drain', data.nodeId])).code).toBe(0);
    expect(await casulo.turn(busy.conversation, manifest)).toBe(before);
  });

  test('a drain holds back the new turns of a shared computer that is never free, and they begin where it goes', async () => {
    const [host] = hosts;
    const { agentId } = await fleet.conversationOf({ sharedEnvironment: true });
    let busy = await fleet.beginOn(host, fleet.conversation(agentId));
    await busy.writeFile('note', 'kept');
    await api.fleet.drainNode({ nodeId: host.id });
    // Each turn lasts until the next has begun, or has been kept waiting.
    await until('a turn on another host', async () => {
      const next = casulo.beginTurn(fleet.conversation(agentId));
      await Promise.race([next, sleep(2000)]);
      expect((await busy.end()).explanation.cause).toBe(Cause.COMPLETED);
      busy = await next;
      return busy.computer.nodeId !== host.id;
    });
    expect(await busy.readFile('note', 'utf8')).toBe('kept');
    await until('the drain', async () => (await fleet.node(host.id)).admission === Admission.DRAINED);
    await busy.end();
  });

  test('killing the source, the target or the coordinator in the middle loses nothing', async () => {
    let [source, target] = hosts;
    const turn = await fleet.beginOn(source);
    const { computerId } = turn;
    const { stdout: hash } = await turn.exec(
      'head -c 8M /dev/urandom >part; for _ in {1..12}; do cat part; done | tee big | md5sum',
    );
    expect((await turn.stat('big')).sizeBytes).toBe(96 * MIB);
    await turn.end();
    await api.fleet.cordonNode({ nodeId: hosts[2].id });
    const restartNode = (host) => host.agent.stop('SIGKILL').then(() => fleet.startNode(host));
    const restartActive = () =>
      fleet.active().then((active) => active.program.stop('SIGKILL').then(() => fleet.startCoordinator(active)));

    for (const [moves, strike] of [() => restartNode(source), () => restartNode(target), restartActive].entries()) {
      await api.fleet.uncordonNode({ nodeId: target.id });
      await api.fleet.drainNode({ nodeId: source.id });
      const draft = join(target.dataDir, 'pool/disks', computerId, 'draft');
      await until('part of the disk to arrive', () => statSync(draft, { throwIfNoEntry: false })?.blocks * 512 > MIB);
      expect((await fleet.computer(computerId)).nodeId).toBe(source.id);
      await strike();
      await until('the drain', async () => (await fleet.node(source.id)).admission === Admission.DRAINED, 60_000);
      expect([source.computerIds(), target.computerIds()]).toEqual([[], [computerId]]);
      expect(await casulo.turn(turn.conversation, async (next) => (await next.exec('md5sum <big')).stdout)).toBe(hash);
      await until('its event', () => fleet.eventsOf(computerId, 'computer.moved').length === moves + 1);
      [source, target] = [target, source];
    }
  });

  test('a stopped computer with no room on its node, and one that outgrows it, go where there is room', async () => {
    const [host] = hosts;
    const [stopped, growing] = [await fleet.beginOn(host), await fleet.beginOn(host)];
    for (const turn of [stopped, growing]) await turn.writeFile('note', turn.id).then(() => turn.end());
    await api.computers.resizeComputer({ computerId: stopped.computerId, size: '1cpu-1gb' });
    for (const size of ['4cpu-8gb', '4cpu-6gb']) await fleet.beginOn(host, await fleet.conversationOf({ size }));

    for (const { id } of hosts.slice(1)) await api.fleet.cordonNode({ nodeId: id });
    expect((await refusal(casulo.beginTurn(stopped.conversation))).reason).toBe('NO_CAPACITY');
    for (const { id } of hosts.slice(1)) await api.fleet.uncordonNode({ nodeId: id });
    const look = async (turn) => [
      turn.computer.nodeId === host.id,
      turn.computer.size,
      await turn.readFile('note', 'utf8'),
    ];
    expect(await casulo.turn(stopped.conversation, look)).toEqual([false, '1cpu-1gb', stopped.id]);
    const resized = await fleet.cli(['resize', growing.conversation.conversationId, '2cpu-4gb']);
    expect(resized.stdout).toContain('Moving to a node with room');
    expect(await casulo.turn(growing.conversation, look)).toEqual([false, '2cpu-4gb', growing.id]);
  });

  test('a computer takes its image with it to a host that built another, which drops it some time after the computer', async () => {
    const [source, target, third] = hosts;
    const turn = await beginOnOwnImage(fleet, source);
    await turn.end();
    await api.fleet.cordonNode({ nodeId: third.id });
    expect((await fleet.cli(['node', 'drain', source.id])).code).toBe(0);

    expect((await casulo.computer(turn.computerId).stat('/only-in-this-image')).sizeBytes).toBe(0);
    const users = readdirSync(DEFAULT_IMAGE_DIR)
      .map((name) => join(DEFAULT_IMAGE_DIR, name, 'users'))
      .find((each) => existsSync(join(each, `${target.id}-${turn.computerId}`)));
    const ageIt = () => utimesSync(users, 1, 1);
    // Any change to an engine's images has its node look for unused ones.
    const collect = () =>
      target.docker.getImage('casulo/computer:1cpu-512mb').tag({ repo: 'casulo/test', tag: `${Date.now()}` });
    ageIt();
    await collect();
    await target.container(turn.computerId).kill();
    await fleet.event('computer.stopped', turn.computerId, ({ data }) => data.explanation.cause === Cause.CRASHED);
    expect((await casulo.computer(turn.computerId).stat('/only-in-this-image')).sizeBytes).toBe(0);
    await api.computers.discardComputer({ computerId: turn.computerId });
    ageIt();
    await collect();
    await until('the image to go', () => !existsSync(join(users, '..')));
  });
});

test('a revoked node is refused and keeps its files, rejoins with a new line, and frees its conversations when removed', async () => {
  const host = hosts[2];
  const turn = await fleet.beginOn(host);
  await turn.writeFile('note', 'kept');
  const command = await turn.spawn('echo up; sleep 600');
  await readUntil(command, 'up');
  expect((await fleet.cli(['node', 'revoke', host.id])).code).toBe(0);
  await host.agent.says('was revoked');
  expect((await turn.ended()).explanation.cause).toBe(Cause.NODE_LOST);
  expect((await fleet.node(host.id)).state).toBe(NodeState.REVOKED);
  expect((await fleet.computer(turn.computerId)).state).toBe(ComputerState.UNREACHABLE);
  await host.agent.stop();
  await expect(fleet.install(host, fleet.joinLine)).rejects.toThrow('was revoked');

  await fleet.install(host, (await fleet.cli(['node', 'join-command'])).stdout.trim());
  await fleet.startNode(host);
  expect(await casulo.turn(turn.conversation, (next) => next.readFile('note', 'utf8'))).toBe('kept');

  await host.agent.stop();
  expect(await fleet.cli(['node', 'rm', host.id])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('--discard-computers'),
  });
  expect((await fleet.cli(['node', 'rm', host.id, '--discard-computers'])).stdout).toContain('the files of 1 computer');
  await fleet.event('node.removed', host.id);
  await casulo.turn(turn.conversation, (next) =>
    expect([next.start, next.explanation.cause]).toEqual([Start.CLEAN, Cause.NODE_LOST]),
  );
  expect((await api.fleet.listNodes({})).nodes).toHaveLength(2);

  // Should it ever be let back in, what was given up is deleted.
  await fleet.install(host, (await fleet.cli(['node', 'join-command'])).stdout.trim());
  await fleet.startNode(host);
  await until('its disk to go', () => host.computerIds().length === 0);
});

test('no log holds a secret, and every line is JSON', () => {
  const log = fleet.daemons.map(({ stderr }) => stderr).join('');
  const joinToken = /--join-token (\w+)/.exec(fleet.joinLine)[1];
  for (const secret of [fleet.token, joinToken, PASSWORD, 'PRIVATE KEY']) expect(log).not.toContain(secret);
  expect(
    log
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line).msg),
  ).toContain('computer moved');
});
