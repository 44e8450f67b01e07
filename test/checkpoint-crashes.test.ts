// kill -9 of either daemon, and of the script that freezes a disk, at each step of what is done with checkpoints.
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { closeSync, existsSync, openSync, readdirSync, readFileSync, readSync } from 'node:fs';
import { join } from 'node:path';
import { Cause, Start } from 'casulo';
import { afterEach, describe, expect, test } from 'vitest';
import { attachedDisks } from '../node-agent/pool/space.js';
import { AWAIT_GATE, Cluster, docker } from './harness/cluster.js';
import { diskIdsOf, loopFilesUnder, poolOf } from './harness/disks.js';
import { run } from './harness/programs.js';
import { Breakpoints } from './harness/traps.js';
import { useCluster } from './harness/use-cluster.js';
import { refusal, until } from './harness/wait.js';

class Trapped extends Cluster {
  startNode(index) {
    return super.startNode(index, (this.breakpoints ??= new Breakpoints(this.folder)).env);
  }
}

let cluster, casulo, api, breakpoints, pool;
useCluster(
  {},
  (started) => {
    ({ casulo, api, breakpoints } = cluster = started);
    pool = poolOf(cluster.nodeDataDir());
  },
  Trapped,
);

const [NODE, COORDINATOR, SCRIPT] = ['the node agent', 'the coordinator', 'freeze.pl'];
const BOTH = `${NODE} and ${SCRIPT}`;
const STEPS = {
  'before the freeze': '^start .*/freeze.pl',
  'about to freeze': '^after rename .*/frozen$',
  'frozen, with half a snapshot': '^before rename .*/snapshots/\\d+$',
  'frozen, with a whole snapshot': '^after rename .*/snapshots/\\d+$',
  thawed: '^before unlink .*/frozen$',
  'before the history is saved': '^before rename .*/history.json$',
  'once the history is saved': '^after rename .*/history.json$',
  'with a draft of the disk': '^after copyFile .*/draft$',
  staged: '^after rename .*/staged$',
  'with a draft of what it replaces': '^after copyFile .*/snapshots/\\d+.draft$',
  'before the swap': '^before rename .*/disk$',
  'with the new disk in place': '^after rename .*/disk$',
  labelled: '^after rename .*/label.json$',
  'with one snapshot shared': '^after link ',
  'before the files are erased': '^before rm .*/disks/\\w+(/label.json)?$',
  'as the disk is scrubbed': '^start .* hold ',
};

const FILES = ['a', 'b', 'c', 'd', 'e', 'f'];
/** Unsynced, and spread over several folders, so that a torn copy would show. */
const writing = (version) => `for f in ${FILES.join(' ')}; do mkdir -p $f; yes ${version} | head -9999 >$f/file; done`;
async function write(workspace, version) {
  expect(await workspace.exec(writing(version))).toMatchObject({ exitCode: 0, stderr: '' });
  return workspace;
}
const writeInTurn = (conversation, version) => casulo.turn(conversation, (turn) => write(turn, version));

/** Returns once the turn's first checkpoint is saved, so that a breakpoint catches a later one. */
async function beginWriting(conversation, version) {
  const turn = await write(await casulo.beginTurn(conversation), version);
  await api.checkpoints.listHistory({ computerId: turn.computerId });
  return turn;
}

/** The version that every file has. */
async function versionOf(read) {
  const texts = await Promise.all(FILES.map((name) => read(`${name}/file`)));
  const [version] = texts[0].split('\n');
  expect(texts.map((text) => text === `${version}\n`.repeat(9999))).not.toContain(false);
  return version;
}
const versionAt = (ref) => versionOf((path) => casulo.readCheckpointFile(ref, path, 'utf8'));
const nextTurn = (conversation) =>
  casulo.turn(conversation, async (turn) => ({
    version: await versionOf((path) => turn.readFile(path, 'utf8')),
    start: turn.start,
    cause: turn.explanation?.cause,
  }));

/** ext4 clears the flag that asks for its journal to be replayed only as it is frozen or unmounted. */
function isFrozen({ path }) {
  const [file, features] = [openSync(path, 'r'), Buffer.alloc(1)];
  readSync(file, features, 0, 1, 1024 + 0x60);
  closeSync(file);
  return (features[0] & 4) === 0;
}
const frozenDisks = () => attachedDisks(pool).filter(({ path }) => existsSync(path) && isFrozen({ path }));

/** While the device is held open, it cannot be given to another disk. */
const THAW = `exec 3<"/dev/$0" && [ "$(cat "/sys/block/$0/loop/backing_file")" = "$1" ] &&
  mount -t ext4 "/dev/$0" /mnt && /usr/sbin/fsfreeze --unfreeze /mnt || true`;

async function restart() {
  if (!cluster.coordinator.running) await cluster.startCoordinator();
  if (!cluster.nodes[0].running) await cluster.startNode(0);
}

async function kill(victims, pid) {
  if (victims.includes(NODE)) await cluster.nodes[0].stop('SIGKILL');
  if (victims.includes(COORDINATOR)) await cluster.coordinator.stop('SIGKILL');
  if (victims.includes(SCRIPT)) process.kill(pid, 'SIGKILL');
}

/** Does the work, during which the victims are killed at the step. The daemons start again after `meanwhile`. */
async function crashing(victims, step, work, { first, meanwhile } = {}) {
  const crash = async (pid) => {
    if (step.startsWith('frozen')) expect(frozenDisks()).toHaveLength(1);
    first?.();
    await kill(victims, pid);
    await meanwhile?.();
    breakpoints.release();
    await restart();
  };
  const [crashed, worked] = await Promise.allSettled([breakpoints.reach(STEPS[step]).then(crash), work()]);
  for (const { status, reason } of [crashed, worked]) if (status === 'rejected') throw reason;
  return worked.value;
}

/** As `crashing`, but the caller gives up at the crash and never tries again. */
async function abandoning(victims, step, call) {
  const caller = new AbortController();
  const work = () => refusal(call({ signal: caller.signal }));
  await crashing(victims, step, work, { first: () => caller.abort() });
}

/** All that is in the pool and should not be, or the reverse. */
async function leaks(hiddenComputers) {
  const { computers } = await api.computers.listComputers({ excludeDiscarded: true });
  const named = (await casulo.listCheckpoints()).map(({ id }) => `the pin ${id}`);
  const ids = diskIdsOf(cluster.nodeDataDir());
  const [found, wanted] = [[], named];
  for (const id of ids) {
    const folder = join(pool, 'disks', id);
    const history = join(folder, 'history.json');
    const { snapshots = [] } = existsSync(history) ? JSON.parse(readFileSync(history, 'utf8')) : {};
    const names = readdirSync(folder, { recursive: true });
    found.push(
      ...names.filter((name) => !['history.json', 'pid', 'snapshots'].includes(name)).map((name) => `${id}/${name}`),
    );
    found.push(...snapshots.flatMap(({ pins }) => pins.map((pin) => `the pin ${pin}`)));
    wanted.push(`${id}/disk`, `${id}/label.json`, ...snapshots.map((snapshot) => `${id}/snapshots/${snapshot.id}`));
  }
  const hidden = ids.filter((id) => !computers.some((computer) => computer.id === id));
  return [
    ...found
      .filter((each, at) => !wanted.includes(each) || found.indexOf(each) < at)
      .map((each) => `left over: ${each}`),
    ...wanted.filter((each) => !found.includes(each)).map((each) => `missing: ${each}`),
    ...frozenDisks().map(({ path }) => `frozen: ${path}`),
    ...(hidden.length === hiddenComputers ? [] : [`hidden computers: ${hidden}`]),
  ];
}
const expectNoLeak = (hiddenComputers = 0) =>
  expect.poll(() => leaks(hiddenComputers), { timeout: 30_000 }).toEqual([]);

/** Discards the computer, since its events have all arrived once that one has. */
async function countEvents(computerId, type, subject = computerId) {
  await api.computers.discardComputer({ computerId });
  await cluster.event('computer.discarded', computerId);
  await cluster.event(type, subject);
  return cluster.eventsOf(subject, type).length;
}

afterEach(async () => {
  // First of all, since nothing can end a process that waits on a frozen disk.
  breakpoints.release();
  for (const { device, path } of frozenDisks()) await run('unshare', ['--mount', 'sh', '-c', THAW, device, path]);
  await restart();
  for (const { id, setup } of (await api.agents.listAgents({})).agents)
    if (setup) await api.agents.putAgent({ agent: { id }, updateMask: ['setup'] });
  for (const { name } of await casulo.listCheckpoints()) await casulo.deleteCheckpoint(name);
  for (const { id } of (await api.computers.listComputers({ excludeDiscarded: true })).computers)
    await api.computers.discardComputer({ computerId: id });
  await expect
    .poll(() => [...diskIdsOf(cluster.nodeDataDir()), ...loopFilesUnder(pool)], { timeout: 30_000 })
    .toEqual([]);
  expect(await cluster.containers()).toEqual([]);
});

describe("a turn's checkpoint", () => {
  async function begin() {
    const conversation = cluster.conversation();
    await writeInTurn(conversation, 'old');
    return { conversation, turn: await beginWriting(conversation, 'new') };
  }

  test.each([
    [NODE, 'before the freeze'],
    [SCRIPT, 'about to freeze'],
    [SCRIPT, 'before the freeze'],
    [BOTH, 'about to freeze'],
    [SCRIPT, 'frozen, with half a snapshot'],
    [BOTH, 'frozen, with half a snapshot'],
    [COORDINATOR, 'frozen, with half a snapshot'],
    [SCRIPT, 'frozen, with a whole snapshot'],
    [BOTH, 'frozen, with a whole snapshot'],
    [BOTH, 'thawed'],
    [NODE, 'before the history is saved'],
    [NODE, 'once the history is saved'],
  ])('%s, %s', async (victims, step) => {
    const { conversation, turn } = await begin();
    // The next turn writes as soon as it can, and none of that may get into the checkpoint.
    const next = await crashing(victims, step, () => turn.end().then(() => writeInTurn(conversation, 'later')));
    expect(next.start).toBe(Start.CONTINUED);
    const refs = [{ beforeTurn: turn.id }, { afterTurn: turn.id }, { beforeTurn: next.id }, { afterTurn: next.id }];
    expect(await Promise.all(refs.map(versionAt))).toEqual(['old', 'new', 'new', 'later']);
    await expectNoLeak();
  });

  test.each([
    ['while no node agent runs', () => (breakpoints.release(), until('the thaw', () => frozenDisks().length === 0))],
    ['once the next node agent runs', restart],
  ])('the node agent, frozen: freeze.pl finishes %s', async (_, meanwhile) => {
    const { conversation, turn } = await begin();
    await crashing(NODE, 'frozen, with half a snapshot', () => turn.end(), { meanwhile });
    expect((await writeInTurn(conversation, 'later')).start).toBe(Start.CONTINUED);
    expect(await versionAt({ afterTurn: turn.id })).toBe('new');
    await expectNoLeak();
  });

  test('the node agent, freeze.pl and the computer itself, frozen', async () => {
    const { conversation, turn } = await begin();
    const { Pid } = (await (await cluster.container(turn.computerId)).inspect()).State;
    await crashing(BOTH, 'frozen, with half a snapshot', () => turn.end(), {
      meanwhile: () => process.kill(Pid, 'SIGKILL'),
    });
    await cluster.event('computer.stopped', turn.computerId);
    expect(await nextTurn(conversation)).toEqual({ version: 'new', start: Start.RESTARTED, cause: Cause.CRASHED });
    expect(await versionAt({ afterTurn: turn.id })).toBe('new');
    await writeInTurn(conversation, 'later');
    await expectNoLeak();
  });
});

describe('a named checkpoint', () => {
  async function begin() {
    const turn = await beginWriting(cluster.conversation(), 'saved');
    return { turn, request: { computerId: turn.computerId, name: randomUUID(), requestId: randomUUID() } };
  }

  test.each([
    [BOTH, 'frozen, with half a snapshot'],
    [NODE, 'once the history is saved'],
    [COORDINATOR, 'once the history is saved'],
  ])('taking: %s, %s', async (victims, step) => {
    const { turn, request } = await begin();
    const { checkpoint } = await crashing(victims, step, () => api.checkpoints.createCheckpoint(request));
    await write(turn, 'later');
    expect(await api.checkpoints.createCheckpoint(request)).toEqual({ checkpoint });
    expect(await casulo.listCheckpoints()).toEqual([checkpoint]);
    expect(await versionAt({ name: request.name })).toBe('saved');
    await expectNoLeak();
    expect(await countEvents(turn.computerId, 'checkpoint.created', checkpoint.id)).toBe(1);
  });

  test('taking, with no retry: the coordinator, before it hears of the pin', async () => {
    const { request } = await begin();
    await abandoning(COORDINATOR, 'once the history is saved', (how) => api.checkpoints.createCheckpoint(request, how));
    expect(await casulo.listCheckpoints()).toEqual([]);
    await expectNoLeak();
  });

  test.each([
    [NODE, 'before the history is saved'],
    [COORDINATOR, 'before the history is saved'],
  ])('deleting: %s, %s', async (victims, step) => {
    const { turn, request } = await begin();
    const { name, requestId } = request;
    const { id } = await turn.checkpoint(name);
    await crashing(victims, step, () => api.checkpoints.deleteCheckpoint({ name, requestId }));
    expect((await refusal(versionAt({ name }))).reason).toBe('CHECKPOINT_GONE');
    await expectNoLeak();
    await (await write(turn, 'again')).checkpoint(name);
    await api.checkpoints.deleteCheckpoint({ name, requestId });
    expect(await versionAt({ name })).toBe('again');
    expect(await countEvents(turn.computerId, 'checkpoint.deleted', id)).toBe(1);
  });

  test.each([
    [NODE, 'with one snapshot shared'],
    [NODE, 'labelled'],
    [COORDINATOR, 'labelled'],
    [NODE, 'before the files are erased'],
  ])('discarding its computer: %s, %s', async (victims, step) => {
    const { turn } = await begin();
    const [first, second] = [
      await turn.checkpoint(randomUUID()),
      await (await write(turn, 'second')).checkpoint(randomUUID()),
    ];
    await expectNoLeak();
    await crashing(victims, step, () => api.computers.discardComputer({ computerId: turn.computerId }));
    await until('its files to go', () => !diskIdsOf(cluster.nodeDataDir()).includes(turn.computerId));
    await expectNoLeak(1);
    expect([await versionAt({ name: first.name }), await versionAt({ name: second.name })]).toEqual([
      'saved',
      'second',
    ]);
  });
});

describe('an undo', () => {
  async function begin() {
    const conversation = cluster.conversation();
    await writeInTurn(conversation, 'old');
    const turn = await writeInTurn(conversation, 'new');
    await write(casulo.computer(turn.computerId), 'between');
    return { conversation, request: { turnId: turn.id, requestId: randomUUID() }, computerId: turn.computerId };
  }

  async function expectUndoneOnce({ conversation, request, computerId }, restore) {
    expect(await nextTurn(conversation)).toEqual({ version: 'old', start: Start.RESTARTED, cause: Cause.UNDONE });
    expect(await versionAt({ beforeRestore: restore.id })).toBe('between');
    await writeInTurn(conversation, 'later');
    expect((await api.checkpoints.undoTurn(request)).restore).toEqual(restore);
    expect(await nextTurn(conversation)).toMatchObject({ version: 'later', start: Start.CONTINUED });
    await expectNoLeak();
    expect(await countEvents(computerId, 'computer.restored')).toBe(1);
  }

  test.each([
    [NODE, 'staged'],
    [COORDINATOR, 'staged'],
    [NODE, 'with a draft of what it replaces'],
    [NODE, 'with the new disk in place'],
    [COORDINATOR, 'with the new disk in place'],
  ])('%s, %s', async (victims, step) => {
    const begun = await begin();
    const { restore } = await crashing(victims, step, () => api.checkpoints.undoTurn(begun.request));
    await expectUndoneOnce(begun, restore);
  });

  test.each([NODE, COORDINATOR])('%s, as the computer stops', async (victim) => {
    const begun = await begin();
    const events = await docker.getEvents({
      filters: { event: ['kill'], label: [`casulo.computer=${begun.computerId}`] },
    });
    const crashed = once(events, 'data')
      .then(() => kill(victim))
      .then(restart);
    const [{ restore }] = await Promise.all([api.checkpoints.undoTurn(begun.request), crashed]);
    events.destroy();
    await expectUndoneOnce(begun, restore);
  });

  test.each([
    ['with a draft of the disk', { version: 'between', start: Start.CONTINUED }],
    ['staged', { version: 'between', start: Start.CONTINUED }],
    ['before the swap', { version: 'old', start: Start.RESTARTED, cause: Cause.UNDONE }],
  ])('with no retry: the node agent, %s', async (step, found) => {
    const { conversation, request } = await begin();
    await abandoning(NODE, step, (how) => api.checkpoints.undoTurn(request, how));
    await expectNoLeak();
    expect(await nextTurn(conversation)).toMatchObject(found);
  });
});

describe('a fork', () => {
  async function begin() {
    const [source, fork] = [cluster.conversation(), cluster.conversation()];
    const turn = await writeInTurn(source, 'forked');
    await versionAt({ afterTurn: (await writeInTurn(source, 'newer')).id });
    await expectNoLeak();
    return { source, fork, request: { ...fork, checkpoint: { afterTurn: turn.id }, requestId: randomUUID() } };
  }

  test.each([
    [NODE, 'with a draft of the disk'],
    [COORDINATOR, 'with a draft of the disk'],
    [NODE, 'labelled'],
    [COORDINATOR, 'labelled'],
  ])('%s, %s', async (victims, step) => {
    const { source, fork, request } = await begin();
    const { computer } = await crashing(victims, step, () => api.checkpoints.forkCheckpoint(request));
    expect(await nextTurn(fork)).toEqual({ version: 'forked', start: Start.RESTARTED, cause: Cause.FORKED });
    expect((await api.checkpoints.forkCheckpoint(request)).computer.id).toBe(computer.id);
    expect(await nextTurn(source)).toMatchObject({ version: 'newer', start: Start.CONTINUED });
    await expectNoLeak();
    expect(await countEvents(computer.id, 'computer.created')).toBe(1);
  });

  test('with no retry: the node agent, with the new disk in place', async () => {
    const { fork, request } = await begin();
    await abandoning(NODE, 'with the new disk in place', (how) => api.checkpoints.forkCheckpoint(request, how));
    await expectNoLeak();
    expect(await casulo.turn(fork, async (turn) => [turn.start, (await turn.exec('ls')).stdout])).toEqual([
      Start.CLEAN,
      '',
    ]);
  });
});

describe("an environment's build", () => {
  /** Returns once its script is waiting. */
  async function begin() {
    const setup = `echo ran >>runs; echo waiting; ${AWAIT_GATE}; set +o pipefail; ${writing('built')}`;
    const conversation = await cluster.conversationOf({ setup });
    for await (const { log } of api.environments.watchEnvironment({ agentId: conversation.agentId }))
      if (log.includes('waiting')) break;
    const [builderId] = diskIdsOf(cluster.nodeDataDir());
    const finish = () => cluster.openGate(builderId).then(() => casulo.awaitEnvironment(conversation.agentId));
    return { conversation, builderId, finish };
  }

  async function expectBuiltOnce({ conversation, builderId }) {
    expect((await nextTurn(conversation)).version).toBe('built');
    expect(await casulo.turn(conversation, (turn) => turn.readFile('runs', 'utf8'))).toBe('ran\n');
    await expectNoLeak(1);
    expect(diskIdsOf(cluster.nodeDataDir())).toContain(builderId);
  }

  test.each([NODE, COORDINATOR])('%s, as the script runs', async (victim) => {
    const begun = await begin();
    await kill(victim).then(restart).then(begun.finish);
    await expectBuiltOnce(begun);
  });

  test.each([NODE, COORDINATOR])('%s, as the disk is scrubbed', async (victim) => {
    const begun = await begin();
    await crashing(victim, 'as the disk is scrubbed', begun.finish);
    await expectBuiltOnce(begun);
  });

  test('the node agent, as the first conversation gets its copy', async () => {
    const begun = await begin();
    await begun.finish();
    await crashing(NODE, 'with a draft of the disk', () => nextTurn(begun.conversation));
    await expectBuiltOnce(begun);
  });
});
