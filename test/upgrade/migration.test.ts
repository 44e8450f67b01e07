// The first release kept a computer's files in its container. These are the hard cases of moving them onto a disk.
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Admission, Cause, ComputerState, Start } from 'casulo';
import { expect, test } from 'vitest';
import { diskIdsOf, loopFilesUnder, poolOf } from '../harness/disks.js';
import { startCasulo } from '../harness/programs.js';
import { Traps } from '../harness/traps.js';
import { MIB, useCluster } from '../harness/use-cluster.js';
import { until } from '../harness/wait.js';
import { releasedCluster, RELEASES } from './release.js';

const FILES = 'sudo find . -type f -printf "%p %m %n " -exec md5sum {} \\; | sort';
let cluster, casulo, api;
const made = {};
useCluster({ nodes: [{}, {}] }, makeAll, releasedCluster(RELEASES[0], 'SQLite'));

const nodeIdOf = (index) => ({ nodeId: cluster.nodes[index].id });
const filesOf = async (turn) => (await turn.exec(FILES)).stdout;
const stop = ({ computerId }) => api.computers.resizeComputer({ computerId, size: '1cpu-512mb' });
const hasContainer = async ({ computerId }) => !!(await cluster.container(computerId));
const expectWhole = async ({ conversation, files }) => expect(await casulo.turn(conversation, filesOf)).toBe(files);

async function make(name, line) {
  const conversation = await cluster.conversationOf({ size: '1cpu-1gb' });
  made[name] = await casulo.turn(conversation, async (turn) => {
    expect(await turn.exec(`set -e; ${line}`)).toMatchObject({ exitCode: 0 });
    return { conversation, computerId: turn.computerId, files: await filesOf(turn) };
  });
  return made[name];
}

async function makeAll(started) {
  ({ casulo, api } = cluster = started);
  await api.fleet.cordonNode(nodeIdOf(0));
  await make('left', 'echo left >note');
  await api.fleet.uncordonNode(nodeIdOf(0));
  await api.fleet.cordonNode(nodeIdOf(1));
  await stop(
    await make(
      'crashed',
      'head -c 5M /dev/urandom >data; ln data hard; mkdir far; sudo install -o 70000 data far/owned; sudo chown 70000 far',
    ),
  );
  const over = await make('over', 'head -c 100M /dev/urandom >big; seq 15000 | (mkdir many; cd many; xargs mkdir)');
  await api.agents.putAgent({
    agent: { id: over.conversation.agentId, diskBytes: 64 * MIB },
    updateMask: ['disk_bytes'],
  });
  for (const name of ['restarted', 'writing', 'idle']) await make(name, `echo ${name} >note`);
  await cluster.upgradeCoordinator();
}

test('kill -9 at each step of a migration leaves the container, which goes only once the disk is whole', async () => {
  const traps = new Traps(cluster.folder);
  const { crashed } = made;
  await cluster.nodes[0].stop();
  const steps = ['^du ', '^mke2fs', '^perl .* hold', '^tar .*--sparse [.]$', '^sync .*/proc/', '^tar .*--compare'];
  for (const step of steps) {
    traps.arm(step);
    await startCasulo(['node-agent', ...cluster.nodeFlags(0)], { env: traps.env }).closed;
    await traps.sprung(step);
    expect(await hasContainer(crashed)).toBe(true);
    expect(existsSync(join(cluster.nodeDataDir(), 'pool/disks', crashed.computerId, 'disk'))).toBe(false);
  }
  await cluster.startNode();
  await until('its container to go', async () => !(await hasContainer(crashed)));
  expect(diskIdsOf(cluster.nodeDataDir())).toEqual([crashed.computerId]);
  await until('the loop devices to be free', () => loopFilesUnder(poolOf(cluster.nodeDataDir())).length === 0);
  expect(readFileSync('/proc/mounts', 'utf8')).not.toContain('/run/casulo/stage');
  await expectWhole(crashed);
}, 400_000);

test("a file of an owner above 65535 is now nobody's, and can be deleted", async () => {
  const line = 'stat -c %u far far/owned; sudo rm -r far';
  expect(await casulo.turn(made.crashed.conversation, (turn) => turn.exec(line))).toMatchObject({
    exitCode: 0,
    stdout: '65534\n65534\n',
  });
});

test('one that holds more than its allowance loses nothing, and can add little', async () => {
  const { over } = made;
  await casulo.turn(over.conversation, () => {});
  await stop(over);
  await expectWhole(over);
  await casulo.turn(over.conversation, async (turn) => {
    expect((await turn.exec('ls many | wc -l')).stdout).toBe('15000\n');
    expect((await turn.exec('head -c 64M /dev/zero >more')).explanation.cause).toBe(Cause.DISK_FULL);
  });
});

test('one that Docker restarts is stopped at once, and comes back on a disk', async () => {
  const { restarted } = made;
  await (await cluster.container(restarted.computerId)).restart({ t: 0 }).catch(() => {});
  expect((await cluster.event('computer.stopped', restarted.computerId)).data.explanation.cause).toBe(Cause.CRASHED);
  await expectWhole(restarted);
  expect(diskIdsOf(cluster.nodeDataDir())).toContain(restarted.computerId);
});

test('a move between a released node agent and a new one is refused by name, until that is upgraded', async () => {
  const { left } = made;
  await api.fleet.drainNode(nodeIdOf(1));
  const problem = await until('the refusal', async () => (await cluster.node(cluster.nodes[1].id)).problem);
  expect(problem).toContain(`${cluster.nodes[1].id} runs a node agent from before computers had disks of their own`);
  await casulo.turn(left.conversation, (turn) => expect(turn.start).toBe(Start.CONTINUED));

  await cluster.nodes[1].stop();
  await cluster.startNode(1);
  await until(
    'the drain',
    async () => (await cluster.node(cluster.nodes[1].id)).admission === Admission.DRAINED,
    150_000,
  );
  await expectWhole(left);
});

test("one that ran during the upgrade is stopped once it eats into the host's reserve, and an idle one is not", async () => {
  const { writing, idle } = made;
  await cluster.nodes[0].stop();
  cluster.nodeSettings[0].diskReserve = '900tb';
  await cluster.startNode();
  const { explanation } = await casulo
    .computer(writing.computerId)
    .exec(
      'for _ in {1..600}; do head -c 100M /dev/zero >/tmp/big; sync /tmp/big; sleep 0.5; rm /tmp/big; sleep 0.5; done',
    );
  expect(explanation.cause).toBe(Cause.HOST_DISK_FULL);
  expect((await cluster.computer(writing.computerId)).state).toBe(ComputerState.STOPPED);
  expect(cluster.eventsOf(idle.computerId, 'computer.stopped')).toEqual([]);
  await expectWhole(writing);
});
