// A host whose disk, which also holds the node's data folder, has less room than its computers are allowed.
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, readFileSync, rmSync, statfsSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { Cause, ComputerState } from 'casulo';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { Guard } from '../node-agent/pool/guard.js';
import { guardOf, MARGIN_BYTES } from '../node-agent/pool/space.js';
import { Cluster, removeContainers, scratchFolder } from './harness/cluster.js';
import { boundedDisk, loopFilesUnder, poolOf } from './harness/disks.js';
import { run, runCasulo } from './harness/programs.js';
import { MIB } from './harness/use-cluster.js';
import { refusal, until } from './harness/wait.js';

const RESERVE_BYTES = 200 * MIB;
const freeAt = (path) => statfsSync(path).bavail * statfsSync(path).bsize;
const md5 = (data) => createHash('md5').update(data).digest('hex');

/** A cluster whose node has these settings, given a bounded disk of this many margins. */
function onBoundedDisk(margins, type, settingsFor) {
  const it = {};
  let scratch, removeDisk;
  beforeAll(async () => {
    scratch = scratchFolder();
    it.host = join(scratch, 'host');
    removeDisk = await boundedDisk(it.host, `${margins * MARGIN_BYTES}`, type);
    it.cluster = await Cluster.start({ nodes: [settingsFor(it.host)] });
    it.begin = async () => {
      const conversation = await it.cluster.conversationOf({ size: '1cpu-512mb' });
      return Object.assign(await it.cluster.casulo.beginTurn(conversation), { conversation });
    };
  });
  afterAll(async () => {
    await it.cluster?.stop();
    await removeDisk?.();
    rmSync(scratch, { recursive: true });
    expect(it.cluster?.faults).toEqual([]);
  });
  return it;
}

describe('a pool in the data folder', { timeout: 400_000 }, () => {
  const it = onBoundedDisk(8, 'ext4', (host) => ({
    dataDir: join(host, 'data'),
    diskReserve: `${RESERVE_BYTES / MIB}mb`,
    poolSize: '1tb',
  }));
  const pool = () => poolOf(it.cluster.nodeDataDir());
  const roomAgain = () => until('room again', async () => !(await it.cluster.node(it.cluster.nodes[0].id)).lowOnDisk);
  /** What the neighbour was told had been written, by name. */
  const acknowledged = new Map();
  let neighbour, offenders;

  /** The neighbour writes all through the work: by a call, by a command that syncs, and by one that does not. */
  async function besideNeighbour(work) {
    let over = false;
    const writing = (async () => {
      for (let extra = 3; !over || extra-- > 0;) {
        const name = `file${acknowledged.size}`;
        const data = `${name}\n`.repeat(2000);
        const sync = acknowledged.size % 3 === 1 ? `sync ${name}` : 'true';
        const failure =
          acknowledged.size % 3 === 0
            ? await neighbour.writeFile(name, data).then(
                () => undefined,
                ({ message }) => message,
              )
            : await neighbour.exec(`yes ${name} | head -n 2000 >${name} && ${sync} && sleep 0.1`).then(
                ({ exitCode, explanation }) => exitCode && explanation.message,
                ({ message }) => message,
              );
        if (failure) expect(failure).toContain("computer's host");
        else acknowledged.set(name, md5(data));
      }
    })();
    return (await Promise.all([work().finally(() => (over = true)), writing]))[0];
  }

  test('one computer that writes without end hears that its host is full, and all else goes on', async () => {
    const { cluster } = it;
    neighbour = await it.begin();
    offenders = [await it.begin()];
    for (let count = 1; count < 5; count++) offenders.push(await it.begin());
    const [offender] = offenders;
    const { explanation } = await besideNeighbour(() => offender.exec('cat /dev/zero >big'));
    expect(explanation).toMatchObject({
      cause: Cause.HOST_DISK_FULL,
      message: expect.stringMatching(/host ran out of disk space.*A larger allowance would not help/),
    });
    expect((await cluster.event('disk.exhausted', offender.computerId)).data.explanation.cause).toBe(
      Cause.HOST_DISK_FULL,
    );
    expect(await refusal(offender.writeFile('more', Buffer.alloc(MIB)))).toMatchObject({
      reason: 'DISK_FULL',
      message: expect.stringContaining("The computer's host is out of disk space"),
    });
    await offender.exec('sync big');
    await until('the node to say so', async () => (await cluster.node(cluster.nodes[0].id)).lowOnDisk);
    expect((await refusal(it.begin())).message).toContain('Disk is short');
    const doctor = await runCasulo(['doctor', '--data-dir', cluster.nodeDataDir(), '--disk-reserve', '0']);
    expect(doctor.stdout).toMatch(/^warn +disk +The pool is full/m);
    expect(freeAt(it.host)).toBeGreaterThan(RESERVE_BYTES);
    expect(freeAt(pool())).toBeGreaterThan(MARGIN_BYTES / 2);

    expect((await offender.exec('rm big; sync .')).exitCode).toBe(0);
    await roomAgain();
    await until(
      'a large write',
      async () => (await offender.exec('head -c 100M /dev/zero >again && rm again')).exitCode === 0,
    );
  });

  test('so do five at once, while the node agent is dead', async () => {
    const { cluster } = it;
    const line =
      'until [ -e /tmp/go ]; do sleep 0.1; done; cat /dev/zero >big; code=$?; touch /dev/shm/done; exit $code';
    const commands = await Promise.all(offenders.map((turn) => turn.spawn(line)));
    const own = neighbour.exec(`touch /tmp/waiting; until [ -e /tmp/go ]; do sleep 0.1; done
      for ((n = 0; n < 40; n++)); do echo $n >alone$n && sync alone$n && echo alone$n; sleep 0.1; done`);
    await until('the neighbour to wait', () => neighbour.stat('/tmp/waiting').catch(() => {}));
    const roots = await Promise.all(
      [neighbour, ...offenders].map(async ({ computerId }) => (await cluster.container(computerId)).inspect()),
    );
    await cluster.nodes[0].stop('SIGKILL');
    await Promise.all(roots.map(({ Id }) => run('docker', ['exec', Id, 'touch', '/tmp/go'])));
    // One that outruns the guard on a busy machine is stopped rather than refused.
    const done = ({ State: { Pid } }) => !existsSync(`/proc/${Pid}`) || existsSync(`/proc/${Pid}/root/dev/shm/done`);
    await until('the writers to fail', () => roots.slice(1).every(done), 240_000);
    await cluster.startNode();

    for (const command of commands) expect((await command.wait()).explanation.cause).toBe(Cause.HOST_DISK_FULL);
    const names = (await own).stdout.trim().split('\n');
    for (const name of names) acknowledged.set(name, md5(`${name.slice('alone'.length)}\n`));
    const computers = offenders.map(({ computerId }) => cluster.casulo.computer(computerId));
    const syncs = await besideNeighbour(() => Promise.all(computers.map((computer) => computer.exec('sync big'))));
    expect(syncs.map(({ exitCode }) => exitCode)).toEqual([0, 0, 0, 0, 0]);
    for (const turn of offenders.slice(1)) await cluster.api.computers.discardComputer({ computerId: turn.computerId });
    await computers[0].exec('rm big; sync .');
    await offenders[0].end();
    await roomAgain();
  });

  test('one that writes into blocks that it allocated beforehand is stopped, and can start and delete', async () => {
    const { cluster } = it;
    const offender = await it.begin();
    await until('the allocation', async () => (await offender.exec('fallocate -l 19G big')).exitCode === 0);
    const { explanation } = await besideNeighbour(() => offender.exec('dd if=/dev/zero of=big bs=1M conv=notrunc'));
    expect(explanation.cause).toBe(Cause.HOST_DISK_FULL);
    expect((await offender.ended()).explanation.cause).toBe(Cause.HOST_DISK_FULL);
    expect((await cluster.computer(offender.computerId)).state).toBe(ComputerState.STOPPED);
    await cluster.casulo.turn(offender.conversation, async (next) => {
      expect(next.explanation.message).toContain("was stopped because the computer's host ran out of disk space");
      await next.remove('big');
    });
    await roomAgain();
  });

  test('so are three that each make one write, which no pause can end', async () => {
    const writers = [await it.begin(), await it.begin(), await it.begin()];
    for (const writer of writers)
      await until('the allocation', async () => (await writer.exec('fallocate -l 19G big')).exitCode === 0);
    const line = `python3 -c "import mmap, os
os.write(os.open('big', os.O_WRONLY), mmap.mmap(-1, 1 << 31, mmap.MAP_PRIVATE, mmap.PROT_READ))"`;
    const results = await besideNeighbour(() => Promise.all(writers.map((writer) => writer.exec(line))));
    for (const { explanation } of results) expect(explanation.cause).toBe(Cause.HOST_DISK_FULL);
    for (const writer of writers) expect((await writer.ended()).explanation.cause).toBe(Cause.HOST_DISK_FULL);
    expect(freeAt(pool())).toBeGreaterThan(MARGIN_BYTES / 8);
    for (const { computerId } of writers) await it.cluster.api.computers.discardComputer({ computerId });
    await roomAgain();
  });

  test('so is one that overwrites checkpointed blocks, but not one that rewrites its own', async () => {
    const { cluster } = it;
    // Past the page cache and in small writes, so that nothing of it shows in the size of the disk.
    const write = (name, bytes) =>
      `dd if=/dev/zero of=${name} bs=128K count=${(8 * bytes) / MIB} oflag=direct conv=notrunc status=none`;
    const [first, rewriter] = [await it.begin(), await it.begin()];
    await until('the file', async () => (await first.exec(write('big', 1.5 * MARGIN_BYTES))).exitCode === 0);
    await first.end();
    const offender = await cluster.casulo.beginTurn(first.conversation);
    await offender.writeFile('after-the-checkpoint', '');
    await rewriter.exec(write('own', 64 * MIB));
    const filler = join(pool(), 'filler');
    await run('fallocate', ['--length', `${freeAt(pool()) - 1.375 * MARGIN_BYTES}`, filler]);
    try {
      const rewriting = await rewriter.spawn(
        `until [ -e /dev/shm/enough ]; do ${write('own', 64 * MIB)} || exit; done`,
      );
      const { explanation } = await besideNeighbour(() => offender.exec(write('big', 1.5 * MARGIN_BYTES)));
      expect(explanation.cause).toBe(Cause.HOST_DISK_FULL);
      expect(freeAt(pool())).toBeGreaterThan(MARGIN_BYTES / 2);
      expect((await offender.ended()).explanation.cause).toBe(Cause.HOST_DISK_FULL);
      await rewriter.exec('touch /dev/shm/enough');
      expect((await rewriting.wait()).exitCode).toBe(0);
    } finally {
      rmSync(filler);
    }
    for (const { computerId } of [offender, rewriter]) await cluster.api.computers.discardComputer({ computerId });
    await roomAgain();
  });

  test('every write that the neighbour had acknowledged reads back after a remount', async () => {
    const { cluster } = it;
    expect((await neighbour.end()).explanation.cause).toBe(Cause.COMPLETED);
    await cluster.nodes[0].stop();
    await removeContainers(`casulo.installation=${cluster.installationId}`);
    await until('the pool to be unmounted', () => loopFilesUnder(it.host).length === 0);
    await cluster.startNode();
    const { stdout } = await cluster.casulo.turn(neighbour.conversation, (turn) => turn.exec('md5sum *'));
    const found = new Map(
      stdout
        .trim()
        .split('\n')
        .map((each) => each.split('  ').reverse()),
    );
    expect(acknowledged.size).toBeGreaterThan(40);
    expect([...acknowledged].filter(([name, hash]) => found.get(name) !== hash)).toEqual([]);
  });

  test('fstrim makes no hole in the pool', async () => {
    const file = join(it.cluster.nodeDataDir(), 'pool.xfs');
    await expect(run('/sbin/fstrim', [pool()])).rejects.toThrow('not supported');
    expect(statSync(file).blocks * 512).toBeGreaterThanOrEqual(statSync(file).size);
  });
});

describe("an operator's XFS volume", () => {
  const it = onBoundedDisk(4, 'xfs', (host) => ({ poolDir: host }));

  test.each([
    ['writes', 'true', 'head -c 80M /dev/zero >late', 80 * MIB],
    ['deletes', 'head -c 80M /dev/zero >late', ': >late', 0],
  ])('what a computer %s between a look and its quota is not held against it', async (_, before, between, bytes) => {
    const turn = await it.begin();
    const { Id } = await (await it.cluster.container(turn.computerId)).inspect();
    const [filler, standing] = [join(it.host, 'filler'), guardOf(it.host)];
    const warnings = [];
    // A guard logs the shortage between those two steps.
    const inside = (line) => execFileSync('docker', ['exec', Id, 'sh', '-c', `cd /workspace && ${line}`]);
    const log = { info: () => inside(between), warn: (_, message) => warnings.push(message) };
    const guard = new Guard({ folder: it.host }, join(it.host, 'no-lease'), log);
    process.kill(standing, 'SIGSTOP');
    try {
      await run('fallocate', ['--length', `${freeAt(it.host) - MARGIN_BYTES - 40 * MIB}`, filler]);
      inside(before);
      guard.look();
      guard.look();
      expect(warnings).toEqual([]);
      expect((await turn.exec('sync late && wc -c <late')).stdout).toBe(`${bytes}\n`);
    } finally {
      rmSync(filler);
      process.kill(standing, 'SIGCONT');
    }
    await it.cluster.api.computers.discardComputer({ computerId: turn.computerId });
    await until('its disk to go', () => loopFilesUnder(it.host).length === 0);
    await until('room again', async () => !(await it.cluster.node(it.cluster.nodes[0].id)).lowOnDisk);
  });

  test('holds the disks, and is guarded in the same way', async () => {
    const turn = await it.begin();
    expect(loopFilesUnder(it.host)).toEqual([join(it.host, 'disks', turn.computerId, 'disk')]);
    await turn.writeFile('note', 'kept');
    expect((await turn.exec('cat /dev/zero >big')).explanation.cause).toBe(Cause.HOST_DISK_FULL);
    expect((await turn.exec('sync big && cat note')).stdout).toBe('kept');
    expect(readFileSync(join(it.cluster.nodeDataDir(), 'pool-guard.log'), 'utf8')).toContain('limiting');
  });

  test('while it is full no checkpoint is taken, and an undo can still be taken back', async () => {
    const { casulo, api } = it.cluster;
    for (const { id: computerId } of (await api.computers.listComputers({})).computers)
      await api.computers.discardComputer({ computerId });
    const room = async () => (await it.cluster.node(it.cluster.nodes[0].id)).diskFreeBytes;
    await until('room again', async () => !(await it.cluster.node(it.cluster.nodes[0].id)).lowOnDisk);
    const turn = await it.begin();
    await turn.writeFile('note', 'the only copy');
    await turn.exec('cat /dev/zero >big; sync big');
    await until('a full pool', async () => (await room()) === 0);
    await turn.end();
    expect((await refusal(casulo.changes(turn.id))).message).toMatch(/not taken, because .* out of disk space/);
    const { restore } = await casulo.undo(turn.id);
    expect(await casulo.readCheckpointFile({ beforeRestore: restore.id }, 'note', 'utf8')).toBe('the only copy');
  });

  test('cannot be shared, and a folder that is not XFS is refused', async () => {
    const { cluster } = it;
    const start = (poolDir) =>
      runCasulo([
        'node-agent',
        ...cluster.nodeFlags(0),
        '--data-dir',
        join(cluster.folder, 'other'),
        '--pool-dir',
        poolDir,
      ]);
    expect((await start(it.host)).stderr).toContain('its own --pool-dir');
    expect((await start('/dev/shm')).stderr).toContain('is not on XFS');
  });
});
