// kill -9 of the node agent at each step in the life of a disk. Migration's steps are in upgrade/migration.test.ts.
import { existsSync, readFileSync, statfsSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { Admission } from 'casulo';
import { afterEach, expect, test } from 'vitest';
import { MARGIN_BYTES } from '../node-agent/pool/space.js';
import { Cluster, docker } from './harness/cluster.js';
import { diskIdsOf, loopFilesUnder, poolOf } from './harness/disks.js';
import { run } from './harness/programs.js';
import { Traps } from './harness/traps.js';
import { GIB, MIB, useCluster } from './harness/use-cluster.js';
import { until } from './harness/wait.js';

class Trapped extends Cluster {
  startNode(index) {
    return super.startNode(index, (this.traps ??= new Traps(this.folder)).env);
  }
}

let cluster, casulo, api, traps;
useCluster({ nodes: [{}, {}] }, (started) => ({ casulo, api, traps } = cluster = started), Trapped);

const nodeIdOf = (index) => ({ nodeId: cluster.nodes[index].id });
const only = async (index) => {
  await api.fleet.uncordonNode(nodeIdOf(index));
  await api.fleet.cordonNode(nodeIdOf(1 - index));
};
let mib = 100;
/** Each has a size that the node has not formatted before. */
const conversation = () => cluster.conversationOf({ size: '1cpu-512mb', diskBytes: (mib += 50) * MIB });
async function write(turn) {
  const { stdout: hash } = await turn.exec('head -c 5M /dev/urandom | tee kept | md5sum');
  expect((await turn.stat('kept')).sizeBytes).toBe(5 * MIB);
  return { computerId: turn.computerId, hash };
}
const read = async (turn) => (await turn.exec('md5sum <kept')).stdout;
async function stop(computerId) {
  const before = cluster.eventsOf(computerId, 'computer.stopped').length;
  await (await cluster.container(computerId)).kill();
  await until('the stop', () => cluster.eventsOf(computerId, 'computer.stopped').length > before);
}

/** Does the work, during which the node agent is killed at the step, and started again. */
async function crashing(index, step, work) {
  traps.arm(step, cluster.nodes[index].child.pid);
  const [result] = await Promise.all([
    work(),
    traps.sprung(step).then(async () => {
      await cluster.nodes[index].closed;
      await cluster.startNode(index);
    }),
  ]);
  return result;
}

/** Nothing is left but what belongs to a computer. */
afterEach(async () => {
  const { computers } = await api.computers.listComputers({ excludeDiscarded: true });
  for (const [index, { id }] of cluster.nodes.entries()) {
    const own = computers.filter(({ nodeId }) => nodeId === id).map((computer) => computer.id);
    await expect.poll(() => diskIdsOf(cluster.nodeDataDir(index)), { timeout: 60_000 }).toEqual(own.sort());
  }
  for (const { id } of computers) await api.computers.discardComputer({ computerId: id });
  for (const index of cluster.nodes.keys()) {
    const pool = poolOf(cluster.nodeDataDir(index));
    await until('the loop devices to be free', () => loopFilesUnder(pool).length === 0);
  }
  expect(readFileSync('/proc/mounts', 'utf8')).not.toContain('/run/casulo/stage');
  expect(await cluster.containers()).toEqual([]);
});

test.each([
  ['formatting', '^mke2fs'],
  ['its first mount', '^nsenter'],
])('making: at %s', async (_, step) => {
  await only(0);
  const own = await conversation();
  const { hash } = await crashing(0, step, () => casulo.turn(own, write));
  expect(await casulo.turn(own, read)).toBe(hash);
});

test('mounting: as its container is made, once it is mounted, and while it is held to mend its files', async () => {
  await only(0);
  const own = await conversation();
  const { computerId, hash } = await casulo.turn(own, write);
  for (const step of ['^perl .* hold', '^nsenter']) {
    await stop(computerId);
    expect(await crashing(0, step, () => casulo.turn(own, read))).toBe(hash);
  }
  await stop(computerId);
  const events = await docker.getEvents({ filters: { event: ['create'], label: [`casulo.computer=${computerId}`] } });
  const killed = new Promise((resolve) => events.once('data', () => resolve(cluster.nodes[0].stop('SIGKILL'))));
  const [found] = await Promise.all([casulo.turn(own, read), killed.then(() => cluster.startNode(0))]);
  events.destroy();
  expect(found).toBe(hash);
});

test('growing a disk: before its copy, and at the check, the resize and the check after it', async () => {
  await only(0);
  const own = await conversation();
  const { computerId, hash } = await casulo.turn(own, write);
  for (const [at, step] of ['^flock .* true', '^e2fsck -f -y', '^flock .* resize2fs', '^e2fsck -f -n'].entries()) {
    await stop(computerId);
    await api.agents.putAgent({ agent: { id: own.agentId, diskBytes: (at + 1) * GIB }, updateMask: ['disk_bytes'] });
    const look = async (turn) => [await read(turn), (await turn.exec('df -m --output=avail / | tail -1')).stdout];
    const [found, freeMib] = await crashing(0, step, () => casulo.turn(own, look));
    expect([found, Math.round(freeMib / 1024)]).toEqual([hash, at + 1]);
  }
});

test.each(['^losetup --set-capacity', '^xfs_growfs'])('growing the pool: its guard is killed at %s', async (step) => {
  const index = Number(step.includes('xfs'));
  await only(index);
  const file = join(cluster.nodeDataDir(index), 'pool.xfs');
  const before = statSync(file).size;
  const turn = await casulo.beginTurn(await cluster.conversationOf({ size: '1cpu-512mb' }));
  const { hash } = await write(turn);
  traps.arm(step);
  // Quicker than having a computer write as much.
  await run('fallocate', ['-l', `${Math.round(before / 2)}`, join(poolOf(cluster.nodeDataDir(index)), 'taken')]);
  await traps.sprung(step);
  await cluster.nodes[index].says("the pool's guard has died");
  await until('the pool to have grown', () => statfsSync(poolOf(cluster.nodeDataDir(index))).blocks * 4096 > before);
  expect(await read(turn)).toBe(hash);

  await api.computers.discardComputer({ computerId: turn.computerId });
  expect(statSync(file).size).toBe(before);
});

test('a fast writer is held while the pool is slow to grow, and goes on even if the guard is killed meanwhile', async () => {
  await only(0);
  const pool = poolOf(cluster.nodeDataDir(0));
  const turn = await casulo.beginTurn(await cluster.conversationOf({ size: '1cpu-512mb' }));
  const resume = traps.stall('xfs_growfs');
  const { bavail, bsize } = statfsSync(pool);
  await run('fallocate', ['-l', `${bavail * bsize - 2.5 * MARGIN_BYTES}`, join(pool, 'taken')]);
  const writing = turn.exec(`head -c ${2.5 * MARGIN_BYTES} /dev/zero >big && sync big`);
  const held = () =>
    until('the writer to be held', () => existsSync(join(pool, 'held')) && readFileSync(join(pool, 'held'), 'utf8'));
  const pids = (await held()).split(' ');
  await until('it to stop', () =>
    pids.every((pid) => /^State:\t[TZ]/m.test(readFileSync(`/proc/${pid}/status`, 'utf8'))),
  );
  process.kill(Number(readFileSync(join(pool, 'guard.pid'), 'utf8')), 'SIGKILL');
  resume();
  expect(await writing).toMatchObject({ exitCode: 0, stderr: '' });
});

test("moving: at the source's check and read, and at the target's digest and check", async () => {
  await only(0);
  const own = await conversation();
  const { hash } = await casulo.turn(own, write);
  const steps = [
    ['source', '^e2fsck -f -y'],
    ['source', '^xfs_io .*/disk$'],
    ['target', '^xfs_io .*/draft$'],
    ['target', '^setpriv'],
  ];
  for (const [at, [victim, step]] of steps.entries()) {
    const [source, target] = [at % 2, 1 - (at % 2)];
    await api.fleet.uncordonNode(nodeIdOf(target));
    await crashing(victim === 'source' ? source : target, step, () => api.fleet.drainNode(nodeIdOf(source)));
    await until(
      'the drain',
      async () => (await cluster.node(cluster.nodes[source].id)).admission === Admission.DRAINED,
    );
    expect(await casulo.turn(own, async (turn) => [turn.computer.nodeId, await read(turn)])).toEqual([
      cluster.nodes[target].id,
      hash,
    ]);
  }
});
