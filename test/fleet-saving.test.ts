import { randomBytes } from 'node:crypto';
import { Admission, AgentKind, Cause, ComputerState, Recovery, Start } from 'casulo';
import { afterEach, beforeAll, expect, test } from 'vitest';
import { beginOnOwnImage, CHANGES, manifest } from './fleet-files.js';
import { Fleet } from './harness/fleet.js';
import { MIB, ms, useCluster } from './harness/use-cluster.js';
import { refusal, until } from './harness/wait.js';

const NODE_TIMEOUT_MS = 12_000;
const RESTORE_AFTER_MS = 28_000;
/** The first save uploads the image. */
const FIRST_SAVE_MS = 600_000;
const timers = {
  nodeTimeout: `${NODE_TIMEOUT_MS}ms`,
  restoreAfter: `${RESTORE_AFTER_MS}ms`,
  takeoverAfter: '2s',
  // So no computer hibernates, or is saved in the middle of a turn, unless a test has it do so.
  idleTimeout: '1h',
  saveInterval: '1h',
};
let fleet, casulo, api, hosts, store;
useCluster(
  { ...timers, store: true, nodes: [1, 2, 3].map(() => ({ nodeMemory: '64gb' })) },
  (started) => ({ casulo, api, hosts, store } = fleet = started),
  Fleet,
);

beforeAll(async () => {
  const computerId = await casulo.turn({ ...fleet.conversation(), waitForSave: true }, (turn) => turn.computerId);
  await api.computers.discardComputer({ computerId });
}, FIRST_SAVE_MS);
afterEach(async () => {
  store.mend();
  for (const host of hosts) await host.heal();
  await fleet.allReady();
  for (const { id } of hosts) await api.fleet.uncordonNode({ nodeId: id });
  await until('the store', async () => !(await api.store.getStore({})).store.problem);
  expect((await fleet.cli(['down', '--all'])).code).toBe(0);
  await until('every disk to go', async () => (await fleet.census()).found.length === 0);
});

async function sh(workspace, line) {
  const { exitCode, stdout, stderr } = await workspace.exec(line);
  expect({ exitCode, stderr }).toEqual({ exitCode: 0, stderr: '' });
  return stdout;
}

const FILES = `sudo find /workspace -printf '%p %y %m %U %G %n %l %T@\\n' -type f -size -1000M -exec sha256sum {} + | sort`;
const files = (workspace) => sh(workspace, FILES);

/** Has the turn write something of its own, and end. Its `files` are those that it left. */
async function finish(turn, size = '200K') {
  const line = `head -c ${size} /dev/urandom >${turn.id} && ln -f ${turn.id} hard && ln -sf ${turn.id} soft && sudo chown 12:34 hard`;
  await sh(turn, `${line} && sudo chmod 4754 hard`);
  turn.files = await files(turn);
  await turn.end();
  return turn;
}

async function saved(turn) {
  expect((await turn.saved()).save.turnId).toBe(turn.id);
  return turn;
}

async function next({ conversation }, options) {
  return Object.assign(await casulo.beginTurn({ ...conversation, ...options }), { conversation });
}

/** The next turn, at the first moment at which its lost host no longer keeps it from beginning. */
const nextOnceRestored = (turn) =>
  until('a restore', () =>
    next(turn).catch((error) => (error.reason === 'NODE_UNAVAILABLE' ? undefined : Promise.reject(error))),
  );

const recoveryIs = (recovery, { id }) =>
  until(`the recovery to be ${Recovery[recovery]}`, async () => (await fleet.node(id)).recovery === recovery);

async function drain(source, target) {
  for (const { id } of hosts) await api.fleet[id === target.id ? 'uncordonNode' : 'cordonNode']({ nodeId: id });
  const before = [source.traffic.sent, target.traffic.received];
  await api.fleet.drainNode({ nodeId: source.id });
  await until('the drain', async () => (await fleet.node(source.id)).admission === Admission.DRAINED);
  return { sent: source.traffic.sent - before[0], received: target.traffic.received - before[1] };
}

test('a drain sends only what is not saved, does without a store that is down, and keeps automatic checkpoints', async () => {
  const [source, target] = hosts;
  const first = await saved(await finish(await fleet.beginOn(source), '48M'));
  const second = await finish(await next(first));
  const third = await saved(await finish(await next(first)));
  await sh(casulo.computer(first.computerId), 'echo unsaved >note');
  const latest = await files(casulo.computer(first.computerId));

  const { sent, received } = await drain(source, target);
  expect(sent).toBeLessThan(12 * MIB);
  expect(received).toBeGreaterThan(48 * MIB);
  expect(await files(casulo.computer(first.computerId))).toBe(latest);
  await casulo.undo(third.id);
  expect(await files(casulo.computer(first.computerId))).toBe(second.files);

  await store.kill();
  try {
    expect((await drain(target, source)).sent).toBeGreaterThan(48 * MIB);
    expect(await files(casulo.computer(first.computerId))).toBe(second.files);
    await casulo.undo(second.id);
    expect(await files(casulo.computer(first.computerId))).toBe(first.files);
  } finally {
    await store.restart();
  }
  await saved(await finish(await next(first)));
});

test('the standby takes over in the middle of a save, and of a restore, and finishes each', async () => {
  const [source, target] = hosts;
  const { port } = new URL(store.endpoint);
  await source.stallAfter(20 * MIB, port);
  const turn = await finish(await fleet.beginOn(source), '48M');
  const saving = turn.saved();
  await source.stalled();
  expect((await fleet.computer(turn.computerId)).save.turnId).toBe('');
  // It wakes up with half a save, and must not finish that.
  await fleet.handOver();
  await source.heal();
  expect((await saving).save.turnId).toBe(turn.id);
  await turn.archive();

  await target.stallAfter(20 * MIB, port);
  const restoring = fleet.beginOn(target, turn.conversation);
  await target.stalled();
  expect(await fleet.computer(turn.computerId)).toMatchObject({ state: ComputerState.ARCHIVED });
  const killed = await fleet.active();
  await killed.program.stop('SIGKILL');
  await target.heal();
  const after = await restoring;
  expect([after.computerId, after.computer.nodeId, await files(after)]).toEqual([
    turn.computerId,
    target.id,
    turn.files,
  ]);
  await after.end();
  await fleet.turnEnded(after);
  expect(fleet.eventsOf(turn.computerId, 'computer.retrieved')).toHaveLength(1);
  await fleet.startCoordinator(killed);
});

test('a host that is cut off freezes its App before that runs elsewhere, and its return overwrites nothing', async () => {
  const [host] = hosts;
  const startCommand =
    'run=$SRANDOM; exec 9<> <(:); while :; do echo $run $EPOCHREALTIME >>ticks; read -t 0.1 -u 9; done';
  const ticksIn = (text) =>
    [...text.matchAll(/^(\d+) ([\d.]+)$/gm)].map(([, run, seconds]) => ({ run, at: seconds * 1000 }));
  const ticksOf = async (workspace) => ticksIn(await sh(workspace, 'touch ticks; cat ticks'));
  const first = await fleet.beginOn(host, await fleet.conversationOf({ kind: AgentKind.APP, startCommand }));
  const { computerId } = first;
  const [{ run }] = await until('a tick', () => ticksOf(first).then((ticks) => ticks.length > 0 && ticks));
  await first.writeFile('note', 'saved');
  await first.end();
  await saved(first);
  const interrupted = await next(first);
  await interrupted.writeFile('note', 'never saved');
  await host.cut();
  const cutAt = Date.now();

  expect((await interrupted.ended()).explanation.cause).toBe(Cause.NODE_LOST);
  const restored = await nextOnceRestored(first);
  expect([restored.computerId, restored.computer.nodeId === host.id]).toEqual([computerId, false]);
  expect((await host.container(computerId).inspect()).State.Paused).toBe(true);
  expect(await restored.readFile('note', 'utf8')).toBe('saved');
  const resumed = await until('a new tick', async () => (await ticksOf(restored)).find((tick) => tick.run !== run));
  await restored.writeFile('note', 'newer');
  await restored.end();
  await saved(restored);

  await host.heal();
  const name = `unsaved-${computerId}`;
  await until('its checkpoint', async () => (await casulo.listCheckpoints()).some((each) => each.name === name));
  await until('the old copy to go', () => !host.computerIds().includes(computerId));
  expect(await casulo.readCheckpointFile({ name }, 'note', 'utf8')).toBe('never saved');
  const last = ticksIn(await casulo.readCheckpointFile({ name }, 'ticks', 'utf8')).at(-1);
  expect([last.run, last.at > cutAt, last.at < resumed.at]).toEqual([run, true, true]);
  expect(await host.containers()).toEqual([]);
  expect(await fleet.computer(computerId)).toMatchObject({ nodeId: restored.computer.nodeId });
  expect(await casulo.computer(computerId).readFile('note', 'utf8')).toBe('newer');
  // Nor in the store.
  await casulo.computer(computerId).archive();
  expect(await casulo.computer(computerId).readFile('note', 'utf8')).toBe('newer');
});

test('when two hosts of three go silent together, each waits for an operator, or for its return', async () => {
  const [gone, returning, left] = hosts;
  const turns = [await finish(await fleet.beginOn(gone)), await finish(await fleet.beginOn(returning))];
  await Promise.all(turns.map(saved));
  await Promise.all([gone.cut(), returning.cut()]);
  for (const host of [gone, returning]) await recoveryIs(Recovery.HELD, host);
  expect(await refusal(next(turns[0]))).toMatchObject({
    reason: 'NODE_UNAVAILABLE',
    message: expect.stringContaining(`casulo node recover ${gone.id}`),
  });
  const metrics = await fetch(`http://${(await fleet.active()).flags.httpListen}/metrics`, {
    headers: { authorization: `Bearer ${fleet.token}` },
  });
  expect((await metrics.text()).match(/^casulo_node_restores_held\S* 1$/gm)).toHaveLength(2);

  expect((await fleet.cli(['node', 'recover', gone.name])).code).toBe(0);
  const look = async (turn) => [turn.computer.nodeId, await files(turn)];
  expect(await casulo.turn(turns[0].conversation, look)).toEqual([left.id, turns[0].files]);
  expect((await refusal(next(turns[1]))).reason).toBe('NODE_UNAVAILABLE');

  for (const host of [gone, returning]) await host.heal();
  await fleet.allReady();
  expect(await casulo.turn(turns[1].conversation, look)).toEqual([returning.id, turns[1].files]);
  await until('the old copy to go', () => !gone.computerIds().includes(turns[0].computerId));
});

test('a host is destroyed with its disks, and each conversation goes on from its last saved turn, told what was lost', async () => {
  const [host] = hosts;
  const rare = await beginOnOwnImage(fleet, host);
  const data = randomBytes(MIB);
  await rare.writeFile('data', data);
  await rare.end();

  const idle = await fleet.beginOn(host);
  expect(await idle.exec(CHANGES)).toMatchObject({ exitCode: 0 });
  const whole = await manifest(idle);
  await idle.end();
  await api.computers.hibernateComputer({ computerId: idle.computerId });

  const early = await finish(await fleet.beginOn(host));
  await casulo.computer(early.computerId).checkpoint('early');
  const named = await finish(await next(early));

  // It needs objects of its origin, which is gone by the time of the loss.
  const origin = await saved(await finish(await fleet.beginOn(host), '4M'));
  const conversation = fleet.conversation();
  await fleet.onlyOn(host, () => casulo.fork(origin.id, conversation));
  const fork = await saved(await finish(await next({ conversation })));
  await api.computers.discardComputer({ computerId: origin.computerId });

  const built = await fleet.onlyOn(host, async () => {
    const first = await fleet.conversationOf({ setup: 'head -c 1M /dev/urandom >built' });
    return finish(await next({ conversation: first }));
  });
  const midTurn = await finish(await fleet.beginOn(host));
  const behind = await finish(await fleet.beginOn(host));
  const all = [rare, idle, named, fork, built, midTurn, behind];
  // This one has nothing left that could be unsaved.
  await casulo.computer(idle.computerId).save();
  await Promise.all(all.map(saved));
  for (const { computerId } of all) expect((await fleet.computer(computerId)).nodeId).toBe(host.id);
  const running = await next(midTurn);
  await sh(running, 'rm hard; echo half >half');
  store.cut();
  const unsaved = await finish(await next(behind));
  const newcomer = await finish(await fleet.beginOn(host));

  const destroyedAt = new Date();
  const replacing = fleet.replace(host);
  await until('the host to die', () => !host.agent.running);
  store.mend();
  const fresh = await replacing;
  expect((await running.ended()).explanation.cause).toBe(Cause.NODE_LOST);

  const NOTHING = { finishedTurns: 0, outsideChanges: false, runningTurn: false };
  /** Checks what the turn is told, and returns it. */
  const told = async (turn, before, lost, words) => {
    expect([turn.computerId, turn.start]).toEqual([before.computerId, Start.RESTARTED]);
    const lostWork = { ...NOTHING, savedTurnId: before.id, ...lost };
    expect(turn.explanation).toMatchObject({ cause: Cause.NODE_LOST, lostWork });
    expect(turn.explanation.message).toContain(words);
    const { time, data } = await fleet.event('computer.recovered', turn.computerId);
    expect([data.fromNodeId, data.explanation.message]).toEqual([host.id, turn.explanation.message]);
    // Its last heartbeat was a little before its end.
    expect(ms(destroyedAt, time)).toBeGreaterThan(RESTORE_AFTER_MS - NODE_TIMEOUT_MS);
    return turn;
  };
  const woken = await told(await nextOnceRestored(idle), idle, { backgroundChanges: false }, 'No file was lost.');
  expect(await manifest(woken)).toBe(whole);
  const quiet = async (before) => told(await next(before), before, { backgroundChanges: true }, 'in the background');
  for (const before of [named, fork, built]) expect(await files(await quiet(before))).toBe(before.files);
  const rarely = await quiet(rare);
  expect([(await rarely.readFile('data')).equals(data), (await rarely.stat('/only-in-this-image')).sizeBytes]).toEqual([
    true,
    0,
  ]);
  const words = 'What was lost: the changes of the turn that was running.';
  expect(await files(await told(await next(midTurn), midTurn, { runningTurn: true }, words))).toBe(midTurn.files);

  for (const turn of [behind, newcomer]) expect((await refusal(next(turn))).reason).toBe('UNSAVED_WORK');
  expect((await refusal(casulo.computer(behind.computerId).exec('true'))).reason).toBe('UNSAVED_WORK');
  expect((await fleet.node(host.id)).unsavedComputers).toBe(2);
  const accepted = await next(behind, { acceptLoss: true });
  await told(accepted, behind, { finishedTurns: 1 }, 'What was lost: the changes of the last finished turn.');
  expect(await files(accepted)).toBe(behind.files);
  expect((await refusal(unsaved.saved())).reason).toBe('WORK_LOST');
  const anew = await next(newcomer, { acceptLoss: true });
  expect([anew.start, anew.explanation.message]).toEqual([
    Start.CLEAN,
    expect.stringContaining('before its files were first saved'),
  ]);

  // The named checkpoint and the environment have outlasted it too, and the environment is not built again.
  const fromName = fleet.conversation();
  await casulo.fork({ name: 'early' }, fromName);
  expect(await casulo.turn(fromName, files)).toBe(early.files);
  const sibling = await fleet.beginOn(fresh, fleet.conversation(built.conversation.agentId));
  expect(built.files).toContain(await sh(sibling, 'sha256sum /workspace/built'));
  expect((await fleet.cli(['node', 'rm', host.id])).code).toBe(0);
}, 600_000);

test('once all is deleted the bucket holds nothing of computers, and no log holds a key or a signed link', async () => {
  const left = () => store.list(`${fleet.installationId}/computers/`);
  await until('the sweep', async () => (await left()).length === 0).catch(() => {});
  expect(await left()).toEqual([]);
  const log = fleet.daemons.map(({ stderr }) => stderr).join('');
  for (const secret of [store.env.AWS_SECRET_ACCESS_KEY, 'X-Amz-Signature']) expect(log).not.toContain(secret);
});
