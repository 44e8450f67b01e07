// Each computer's own disk, ids and view of itself.
import { existsSync, readdirSync, readFileSync, renameSync, rmSync, statSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { Cause, ComputerState, Start, TurnState } from 'casulo';
import { describe, expect, test } from 'vitest';
import { isCgroupV2 } from '../node-agent/cgroups/linux.js';
import { makePoolFile } from '../node-agent/pool/pool-file.js';
import { diskIdsOf, loopFilesUnder, poolOf } from './harness/disks.js';
import { run, runCasulo } from './harness/programs.js';
import { GIB, MIB, useCluster } from './harness/use-cluster.js';
import { refusal, until } from './harness/wait.js';

let cluster, casulo, api;
useCluster({}, (started) => ({ casulo, api } = cluster = started));

async function small(settings) {
  const conversation = await cluster.conversationOf({ size: '1cpu-512mb', diskBytes: 64 * MIB, ...settings });
  return Object.assign(await casulo.beginTurn(conversation), { conversation });
}
async function output(workspace, line) {
  const { stdout, stderr, exitCode } = await workspace.exec(line);
  expect([exitCode, stderr]).toEqual([0, '']);
  return stdout.trim();
}
const causeOf = async (workspace, line) => (await workspace.exec(line)).explanation.cause;
const allow = ({ conversation }, diskBytes) =>
  api.agents.putAgent({ agent: { id: conversation.agentId, diskBytes }, updateMask: ['disk_bytes'] });
const freeMib = async (turn) => Number(await output(turn, 'df -m --output=avail / | tail -1'));

/** Takes its container away, and begins another turn. */
async function restart(turn) {
  await (await cluster.container(turn.computerId)).remove({ force: true });
  await turn.ended();
  const next = await casulo.beginTurn(turn.conversation);
  expect(next.start).toBe(Start.RESTARTED);
  return Object.assign(next, { conversation: turn.conversation });
}

describe('the allowance', () => {
  test('can be written whole, and a write past it fails with the cause and the way out, and stops nothing', async () => {
    const turn = await small();
    await turn.spawn('sleep 600', { background: true });
    await output(turn, 'head -c 64M /dev/zero >fits');
    const { explanation, stderr } = await turn.exec('cat /dev/zero >more');
    expect([stderr, explanation]).toMatchObject([
      expect.stringContaining('No space left on device'),
      {
        cause: Cause.DISK_FULL,
        diskBytes: 64 * MIB,
        message:
          "The command failed because the computer's 64 MB of disk is full. Your files are safe. Delete some of them, or raise the agent's disk allowance.",
      },
    ]);
    expect((await cluster.event('disk.exhausted', turn.computerId)).data).toMatchObject({
      turn: { id: turn.id },
      explanation: { cause: Cause.DISK_FULL },
    });
    await until('a sample of the full disk', async () => {
      for await (const { usage } of api.computers.watchUsage({ computerId: turn.computerId }))
        return usage.diskBytes > 64 * MIB && usage.diskLimitBytes - usage.diskBytes < MIB;
    });
    expect(await causeOf(turn, 'grep -q absent fits')).toBe(Cause.EXITED);
    expect((await refusal(turn.writeFile('upload', Buffer.alloc(MIB)))).reason).toBe('DISK_FULL');
    expect(await output(turn, 'rm fits; ls -A; pgrep -xc sleep')).toBe('more\n1');
    await turn.writeFile('upload', Buffer.alloc(MIB));
    expect((await cluster.turn(turn.id)).state).toBe(TurnState.BUSY);
    expect(cluster.eventsOf(turn.computerId, 'disk.exhausted')).toHaveLength(1);
  });

  test('is the cause however it was filled, and is not when a command only says so', async () => {
    const turn = await small();
    for (const line of [
      'fallocate -l 100G big',
      'exec 3>gone; rm gone; cat /dev/zero >&3',
      'cat /dev/zero >big 2>/dev/null',
      'cat /dev/zero >big || { rm big; exit 1; }',
      'seq 20000 | xargs touch',
      'sudo sh -c "cat /dev/zero >>/etc/hostname"',
    ]) {
      expect([line, await causeOf(turn, line)]).toEqual([line, Cause.DISK_FULL]);
      await output(turn, 'find . -type f -delete; sudo truncate -s 7 /etc/hostname; sync');
    }
    for (const line of ['echo No space left on device; exit 1', 'echo >/dev/full'])
      expect([line, await causeOf(turn, line)]).toEqual([line, Cause.EXITED]);
  });

  test('with no block and no inode left, a computer starts again and again, and can delete', async () => {
    let turn = await small();
    const fill = 'seq 20000 | xargs touch; cat /dev/zero >>1; yes >>2';
    for (let round = 0; round < 3; round++) {
      expect(await causeOf(turn, fill)).toBe(Cause.DISK_FULL);
      turn = await restart(turn);
    }
    await turn.remove('1');
    await output(turn, 'find . -type f -delete; sudo rm /usr/bin/jq; mv /workspace/../home/user/.bashrc .');
  });

  test('once raised, reaches a full computer at its next turn', async () => {
    const turn = await small();
    expect(await causeOf(turn, 'cat /dev/zero >big')).toBe(Cause.DISK_FULL);
    await turn.end();
    await allow(turn, 200 * MIB);
    await casulo.turn(turn.conversation, async (next) => {
      await output(next, 'cp big copy');
      // Which of the two depends on whether this machine lets a mounted disk grow.
      expect([
        [Start.CONTINUED, undefined],
        [Start.RESTARTED, 'The computer was stopped to take its larger disk of 200 MB. Your files are safe.'],
      ]).toContainEqual([next.start, next.explanation?.message]);
    });
  });

  test('follows the agent up and down at the next start, and a smaller one loses nothing', async () => {
    let turn = await small();
    const hash = await output(turn, 'head -c 50M /dev/urandom | tee kept | md5sum');
    await allow(turn, 20 * GIB);
    turn = await restart(turn);
    expect(await freeMib(turn)).toBeGreaterThan(20 * 1024 - 60);
    await output(turn, 'head -c 150M /dev/zero >over; sync');

    await allow(turn, 100 * MIB);
    turn = await restart(turn);
    expect(await freeMib(turn)).toBeLessThan(64);
    expect(await output(turn, 'md5sum <kept; stat -c %s over; rm over; sync')).toBe(`${hash}\n${150 * MIB}`);
    turn = await restart(turn);
    expect(Math.round((await freeMib(turn)) / 10)).toBe(5);
    expect(await output(turn, 'md5sum <kept')).toBe(hash);
  });

  test("gives a deleted file's room back to the pool", async () => {
    const turn = await small({ diskBytes: GIB });
    const takenMib = () =>
      statSync(join(poolOf(cluster.nodeDataDir()), 'disks', turn.computerId, 'disk')).blocks / 2048;
    await output(turn, 'head -c 200M /dev/zero >big; sync big');
    expect(takenMib()).toBeGreaterThan(200);
    await output(turn, 'rm big; sync .');
    await until('the room', () => takenMib() < 30);
  });
});

test('each computer has ids of its own, and its root is nobody on the host and all-powerful at home', async () => {
  const [one, two] = [await small(), await small()];
  const firstIds = await Promise.all(
    [one, two].map(async ({ computerId }) => {
      const { Pid } = (await (await cluster.container(computerId)).inspect()).State;
      expect(readFileSync(`/proc/${Pid}/uid_map`, 'utf8').trim().split(/\s+/)[2]).toBe('65536');
      return statSync(`/proc/${Pid}/task`).uid;
    }),
  );
  expect(Math.min(...firstIds)).toBeGreaterThan(2 ** 30);
  expect(Math.abs(firstIds[0] - firstIds[1])).toBeGreaterThanOrEqual(65536);

  const edits = `echo 127.0.0.9 mine >>/etc/hosts; sed -i s/mine/own/ /etc/hosts; echo "options ndots:2" >>/etc/resolv.conf
    install -o 1234 -g 65535 -m 4755 /bin/true /usr/local/bin/tool; mv /usr/share/vim /usr/share/moved`;
  await output(one, `sudo sh -ec '${edits}'`);
  const next = await restart(one);
  const look = 'getent hosts own; stat -c "%u:%g %a" /usr/local/bin/tool /etc/passwd; ls -d /usr/share/moved/vim*';
  expect(await output(next, look)).toMatch(/^127.0.0.9 +own\n1234:65535 4755\n0:0 644\n\/usr\/share\/moved\/vim/);
  expect((await next.exec('sudo tee /.casulo/view/meminfo /proc/meminfo')).stderr).toMatch(
    /denied\n.*(denied|Read-only)/,
  );
  expect((await two.exec('getent hosts own')).exitCode).toBe(2);
});

test('a computer sees its own memory and CPUs, and sees them grow', async () => {
  const turn = await small({ maxSize: '2cpu-4gb' });
  const look = async () => {
    const line = `free -m | awk '/^Mem/ { print $2 } /^Swap/ { print $2 }'; nproc; grep -c ^processor /proc/cpuinfo
      node -p "[os.totalmem() / 2 ** 20, os.cpus().length, os.availableParallelism()].join('\\n')"
      python3 -c "import os; print(os.cpu_count(), len(os.sched_getaffinity(0)))"`;
    return (await output(turn, line)).split(/\s+/).map(Number);
  };
  expect(await look()).toEqual([512, 0, 1, 1, 512, 1, 1, 1, 1]);
  const usedMib = async () => Number(await output(turn, `free -m | awk '/^Mem/ { print $3 }'`));
  expect(await usedMib()).toBeLessThan(100);
  await turn.spawn(`python3 -c "import time; held = b'x' * (1700 << 20); time.sleep(600)"`, { background: true });
  await until('free to show the use', async () => (await usedMib()) > 1700);
  await cluster.event('computer.resized', turn.computerId, ({ data }) => data.computer.size === '2cpu-4gb');
  const usable = Math.min(2, availableParallelism());
  expect(await look()).toEqual([4096, 0, usable, 2, 4096, 2, usable, 2, usable]);
  await output(turn, 'top -bn1 && ps aux && uptime && vmstat');
});

test('a computer hibernates although a flush outlasts the first tries to freeze it', async () => {
  const turn = await small({ checkpoints: 0 });
  const { computerId } = turn;
  const { Id } = await (await cluster.container(computerId)).inspect();
  const flush = 'until [ -e /dev/shm/go ]; do sleep 0.02; done; exec sync slow';
  await turn.writeFile('slow', '');
  (await turn.spawn(`head -c 4M /dev/zero >slow; touch /dev/shm/ready; ${flush}`, { background: true })).detach();
  await turn.exec('until [ -e /dev/shm/ready ]; do sleep 0.02; done');
  await turn.end();
  const pool = poolOf(cluster.nodeDataDir());
  const found = (...words) =>
    run('pgrep', words).then(
      (pids) => pids.match(/\d+/g),
      () => [],
    );
  let hibernating;
  await run('/sbin/fsfreeze', ['--freeze', pool]);
  try {
    await run('docker', ['exec', Id, 'touch', '/dev/shm/go']);
    await until('the flush to hang', async () => (await found('--runstates', 'D', '-f', '^sync slow')).length);
    hibernating = api.computers.hibernateComputer({ computerId }).catch((error) => error);
    // On cgroup v2 one try waits.
    const tries = new Set();
    await until('the tries', async () => {
      for (const pid of await found('-f', `runc .* pause ${Id}`)) tries.add(pid);
      return tries.size >= (isCgroupV2() ? 1 : 3);
    });
  } finally {
    await run('/sbin/fsfreeze', ['--unfreeze', pool]);
  }
  expect(await hibernating).toMatchObject({ computer: { state: ComputerState.HIBERNATED } });
});

describe('a node agent', () => {
  const dataDir = () => cluster.nodeDataDir();
  async function discardAll() {
    const { computers } = await api.computers.listComputers({ excludeDiscarded: true });
    for (const { id } of computers) await api.computers.discardComputer({ computerId: id });
  }

  test('leaves neither a disk nor a loop device of a computer that is discarded', async () => {
    const { computerId } = await small();
    expect(diskIdsOf(dataDir())).toContain(computerId);
    expect(loopFilesUnder(poolOf(dataDir()))).not.toEqual([]);
    await discardAll();
    expect(diskIdsOf(dataDir())).toEqual([]);
    await until('the loop devices to be free', () => loopFilesUnder(poolOf(dataDir())).length === 0);
  });

  test('whose database is lost finds its disks again, as the same node', async () => {
    const [running, stopped] = [await small(), await small()];
    for (const turn of [running, stopped]) await turn.writeFile('note', turn.id);
    await (await cluster.container(stopped.computerId)).kill();
    await stopped.ended();
    await until('the label', () => existsSync(join(dataDir(), 'pool/disks', stopped.computerId, 'label.json')));
    const { id } = cluster.nodes[0];
    await cluster.nodes[0].stop('SIGKILL');
    for (const name of readdirSync(dataDir())) if (name.startsWith('node-agent.db')) rmSync(join(dataDir(), name));
    await cluster.startNode();
    expect(cluster.nodes[0].id).toBe(id);
    await running.ended();
    for (const { conversation, id: turnId, computerId } of [running, stopped]) {
      const look = async (turn) => [turn.computerId, turn.start, await turn.readFile('note', 'utf8')];
      expect(await casulo.turn(conversation, look)).toEqual([computerId, Start.RESTARTED, turnId]);
    }
    await discardAll();
  });

  test('that is gone leaves no pool mounted once its computers are, and starts with no other pool, and fills the holes in a copy of its own', async () => {
    const turn = await small();
    await turn.writeFile('note', 'kept');
    expect(loopFilesUnder(dataDir())).not.toEqual([]);
    await cluster.nodes[0].stop('SIGKILL');
    await (await cluster.container(turn.computerId)).remove({ force: true });
    await until('the pool to be unmounted', () => loopFilesUnder(dataDir()).length === 0);

    renameSync(join(dataDir(), 'pool.xfs'), join(cluster.folder, 'away'));
    const refused = { code: 1, stderr: expect.stringContaining("This node's computers have their disks in a pool") };
    expect(await runCasulo(['node-agent', ...cluster.nodeFlags(0)])).toMatchObject(refused);
    await makePoolFile(join(dataDir(), 'pool.xfs'), GIB);
    expect(await runCasulo(['node-agent', ...cluster.nodeFlags(0)])).toMatchObject(refused);
    // As a backup tool might give it back.
    await run('cp', ['--sparse=always', join(cluster.folder, 'away'), join(dataDir(), 'pool.xfs')]);
    const copy = statSync(join(dataDir(), 'pool.xfs'));
    expect(copy.blocks * 512).toBeLessThan(copy.size);
    await cluster.startNode();
    const { size, blocks } = statSync(join(dataDir(), 'pool.xfs'));
    expect(blocks * 512).toBeGreaterThanOrEqual(size);
    await turn.ended();
    expect(await casulo.turn(turn.conversation, (next) => next.readFile('note', 'utf8'))).toBe('kept');
  });
});
