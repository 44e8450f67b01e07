// Situations that need an exact order or a long time, on the simulated fleet with no faults. Its invariants still hold.
import { expect, test, vi } from 'vitest';
import { Admission, Cause, ComputerState, ErasureStep, Start, WaitReason } from '../../shared/api.js';
import { MoveServiceDefinition } from '../../shared/node-protocol.js';
import { leader } from './outages.js';
import { VALUE_PREFIX } from './permits.js';
import { removeNode } from './store-faults.js';
import { endTurn } from './workload.js';
import { stage } from './world.js';

vi.mock('node:crypto', async (original) => ({ ...(await original()), ...(await import('./chance.js')).seededCrypto }));
vi.mock('node:timers/promises', async (original) => ({ ...(await original()), setImmediate: async () => {} }));

const PATIENT_MS = 600_000;
let count = 0;

function begin({ caller, truth, scheduler }, agentId, conversationId = `chat${++count}`) {
  const request = { agentId, conversationId, turnId: `turn${++count}` };
  truth.begins(request).push(request);
  truth.turn(request.turnId).askedAt = scheduler.now;
  return caller.ask('turns', 'beginTurn', request, PATIENT_MS);
}

/** Signals for this long, and then ends the turn. */
async function work(world, turn, ms) {
  for (const until = world.scheduler.now + ms; world.scheduler.now < until; await world.scheduler.sleep(500))
    await world.caller.ask('turns', 'signalTurn', { turnId: turn.id });
  return (await endTurn(world, turn.id, Cause.COMPLETED)).turn.explanation.cause;
}

/** Begins a turn on the shared computer every two seconds, for as long as the condition holds. */
async function overlap(world, turnMs, goesOn) {
  const { scheduler } = world;
  const turns = [];
  for (; goesOn(); await scheduler.sleep(2000)) {
    const askedAt = scheduler.now;
    const result = begin(world, 'shared').then(async ({ turn }) => ({
      waitedMs: scheduler.now - askedAt,
      cause: await work(world, turn, turnMs),
    }));
    turns.push(result);
  }
  return Promise.all(turns);
}

async function drainUnder(world, turnMs) {
  const { turn, computer } = await begin(world, 'shared');
  await world.caller.ask('fleet', 'drainNode', { nodeId: computer.nodeId });
  const drained = () => world.database.nodes.get(computer.nodeId).admission === Admission.DRAINED;
  return { drained, first: work(world, turn, turnMs) };
}

test.each([
  ['short', 3000],
  ['longer than the first hold', 20_000],
])('a shared computer whose turns always overlap, and are %s, is drained with no turn failing', (_, turnMs) =>
  stage(async (world) => {
    const { drained } = await drainUnder(world, turnMs);
    const giveUpAt = world.scheduler.now + 150_000;
    const turns = await overlap(world, turnMs, () => !drained() && world.scheduler.now < giveUpAt);
    expect(world.scheduler.now).toBeLessThan(giveUpAt);
    expect(new Set(turns.map(({ cause }) => cause))).toEqual(new Set([Cause.COMPLETED]));
  }),
);

test('a drain holds no turn back for one that goes on and on, or while there is no node to go to', () =>
  stage(async (world) => {
    const longestWait = async (ms) => {
      const until = world.scheduler.now + ms;
      return Math.max(...(await overlap(world, 3000, () => world.scheduler.now < until)).map((each) => each.waitedMs));
    };
    const { first } = await drainUnder(world, 30_000);
    expect(await longestWait(20_000)).toBeLessThan(500);
    for (const { id } of world.hosts) await world.caller.ask('fleet', 'cordonNode', { nodeId: id });
    expect(await longestWait(30_000)).toBeLessThan(500);
    await first;
  }));

test('during a move, a change of the agent is answered, and its other conversations begin', () =>
  stage(async (world) => {
    const { caller, scheduler } = world;
    const { turn, computer } = await begin(world, 'own', 'moving');
    await work(world, turn, 0);
    world.hosts.find(({ id }) => id !== computer.nodeId).pool.nextCopyMs = 20_000;
    await caller.ask('fleet', 'drainNode', { nodeId: computer.nodeId });
    await scheduler.sleep(1000);
    const moving = begin(world, 'own', 'moving');
    await scheduler.sleep(1000);

    const askedAt = scheduler.now;
    const put = (env) => caller.ask('agents', 'putAgent', { agent: { id: 'own', env }, updateMask: ['env'] });
    const [, other] = await Promise.all([put({ A: '1' }), scheduler.sleep(100).then(() => begin(world, 'own'))]);
    await put({ A: '2' });
    expect(scheduler.now - askedAt).toBeLessThan(2000);
    await work(world, other.turn, 0);
    expect(await moving).toMatchObject({ start: Start.RESTARTED, computer: { id: computer.id } });
  }));

/** Leaves a computer with a waiting turn halfway through a slow move. */
async function duringMove(world) {
  const { caller, scheduler, database } = world;
  const { turn, computer } = await begin(world, 'own', 'moving');
  world.truth.turn(turn.id).waitingSince = scheduler.now;
  await caller.ask('turns', 'pauseTurn', { turnId: turn.id, reason: WaitReason.APPROVAL });
  const target = world.hosts.find(({ id }) => id !== computer.nodeId);
  target.pool.nextCopyMs = 8000;
  await caller.ask('fleet', 'drainNode', { nodeId: computer.nodeId });
  await scheduler.sleep(2000);
  const stored = () => database.computers.get(computer.id);
  expect(stored().move).toMatchObject({ nodeId: target.id, copyId: expect.any(String) });
  return { turn, computer, target, stored };
}

test('a turn ends and a computer is discarded during its move, without waiting for it, and no copy is left', () =>
  stage(async (world) => {
    const { turn, computer, target, stored } = await duringMove(world);
    const askedAt = world.scheduler.now;
    expect((await endTurn(world, turn.id, Cause.CANCELLED)).turn.explanation.cause).toBe(Cause.CANCELLED);
    world.truth.computer(computer.id).discardAsked = true;
    void world.caller.ask('computers', 'discardComputer', { computerId: computer.id }, PATIENT_MS);
    await world.scheduler.sleep(200);
    expect([stored().state, world.scheduler.now - askedAt < 500]).toEqual([ComputerState.DISCARDED, true]);
    await world.scheduler.sleep(10_000);
    expect([stored().erasedAt > 0, target.pool.disks.has(computer.id)]).toEqual([true, false]);
  }));

test('a move outlives its coordinator, though the drain that began it is over', () =>
  stage(async (world) => {
    const { computer, target, stored } = await duringMove(world);
    await world.caller.ask('fleet', 'uncordonNode', { nodeId: computer.nodeId });
    const { copyId } = stored().move;
    for (const coordinator of world.coordinators) coordinator.process.kill();
    world.coordinators[0].start();
    expect(await world.scheduler.sleep(1000).then(() => begin(world, 'own', 'moving'))).toMatchObject({
      start: Start.RESTARTED,
      computer: { id: computer.id, nodeId: target.id },
    });
    expect(stored().copyId).not.toBe(copyId);
  }));

test('a computer that has had no turn hibernates, moves, and is there for its first', () =>
  stage(async (world) => {
    const { workers, agents } = world.active.core;
    const { worker, unclaim } = await workers.runAt(
      agents.get({ tenant: 'default', agentId: 'own' }),
      'later',
      ({ create }) => create(),
    );
    unclaim();
    const { id, nodeId } = worker.computer.row;
    await world.scheduler.sleep(world.timers.idleTimeoutMs + 1000);
    expect(world.database.computers.get(id).state).toBe(ComputerState.HIBERNATED);
    await world.caller.ask('fleet', 'drainNode', { nodeId });
    await world.scheduler.sleep(2000);
    const { start, computer } = await begin(world, 'own', 'later');
    expect([start, computer.id, computer.nodeId === nodeId]).toEqual([Start.CLEAN, id, false]);
  }));

test('an agent is not deleted, nor made shared, under a turn that is beginning', () =>
  stage(async (world) => {
    const { caller, scheduler, database } = world;
    const during = async (method, request) => {
      const beginning = begin(world, 'own');
      await scheduler.sleep(40);
      return Promise.all([beginning, caller.ask('agents', method, request)]);
    };
    const [first, put] = await during('putAgent', { agent: { id: 'own', sharedEnvironment: true } });
    expect(put.refusal).toBe('AGENT_IN_USE');
    await work(world, first.turn, 0);
    world.truth.deletedAgents.add('own');
    const [second] = await during('deleteAgent', { agentId: 'own' });
    expect(database.computers.get(second.computer.id).erasedAt).toBeDefined();
  }));

test('a node whose database is lost finds its disks, also one that a move brought', () =>
  stage(async (world) => {
    const { caller, scheduler, database } = world;
    const { turn, computer } = await begin(world, 'own', 'moved');
    await work(world, turn, 0);
    await caller.ask('fleet', 'drainNode', { nodeId: computer.nodeId });
    await scheduler.sleep(3000);
    const other = await begin(world, 'own', 'busy');
    const host = world.host(other.computer.nodeId);
    expect(database.computers.get(computer.id).nodeId).toBe(host.id);
    await scheduler.sleep(500);

    host.process.kill();
    host.loseDatabase();
    host.start();
    await scheduler.sleep(3000);
    expect(database.turns.get(other.turn.id).explanation.cause).toBe(Cause.CRASHED);
    expect(await begin(world, 'own', 'moved')).toMatchObject({ start: Start.RESTARTED, computer: { id: computer.id } });
    expect(await begin(world, 'own', 'busy')).toMatchObject({
      start: Start.RESTARTED,
      computer: { id: other.computer.id },
    });
  }));

/** Resolves in the moment that Docker makes the change, before the node agent hears of it. */
function containerIs({ docker }, id, state) {
  return docker.changed.until(() => docker.containers.get(id)?.state === state);
}

async function causeOfEnd({ database, scheduler }, turn) {
  while (!database.turns.get(turn.id).explanation) await scheduler.sleep(100);
  return database.turns.get(turn.id).explanation.cause;
}

test('a reboot during a pause is given its true cause', () =>
  stage(async (world) => {
    const { turn, computer } = await begin(world, 'own');
    const host = world.host(computer.nodeId);
    // With nobody to renew it, it hibernates under its turn.
    for (const coordinator of world.coordinators) coordinator.process.kill();
    await containerIs(host, computer.id, 'paused');
    host.reboot(false);
    for (const each of [host, ...world.coordinators]) each.start();
    expect(await causeOfEnd(world, turn)).toBe(Cause.CRASHED);
  }));

test('a power cut just after a death for memory is given its true cause', () =>
  stage(async (world) => {
    const { turn, computer } = await begin(world, 'own');
    const host = world.host(computer.nodeId);
    const container = host.docker.containers.get(computer.id);
    container.guest.killForMemory();
    host.docker.emit(container, 'oom');
    await containerIs(host, computer.id, undefined);
    host.reboot(true);
    host.start();
    expect(await causeOfEnd(world, turn)).toBe(Cause.OUT_OF_MEMORY);
  }));

test('a power cut that hides the report of its stop is given its true cause', () =>
  stage(async (world) => {
    const { caller, network, scheduler } = world;
    // These facts are not flushed, so the power cut sets their numbering back.
    for (let index = 0; index < 3; index++) {
      const { turn } = await begin(world, 'own', 'cut');
      await work(world, turn, 0);
      await caller.ask('computers', 'hibernateComputer', { computerId: turn.computerId });
    }
    const { turn, computer } = await begin(world, 'own', 'cut');
    const host = world.host(computer.nodeId);
    host.reboot(true);
    // It boots again before the coordinator can tell it which numbers are taken.
    for (const { machine } of world.coordinators) network.cuts.add({ from: host.machine, to: machine });
    host.start();
    while (!host.computers) await scheduler.sleep(10);
    await host.computers.get(computer.id).worker.use();
    network.cuts.clear();
    expect(await causeOfEnd(world, turn)).toBe(Cause.CRASHED);
  }));

test('a turn is told of both losses when two hosts were lost since the last', () =>
  stage(
    async (world) => {
      const { caller, scheduler, database, truth, timers } = world;
      await caller.ask('agents', 'putAgent', {
        agent: { id: 'own', keepFiles: 'forever' },
        updateMask: ['keep_files'],
      });
      const { turn, computer } = await begin(world, 'own', 'unlucky');
      const computerId = computer.id;
      await work(world, turn, 0);
      await caller.ask('computers', 'saveComputer', { computerId });
      const loseHost = async () => {
        world.replace(world.host(database.computers.get(computerId).nodeId));
        await scheduler.sleep(timers.restoreAfterMs + 1000);
        truth.computer(computerId).lossAccepted = true;
        await caller.ask('computers', 'retrieveComputer', { computerId, acceptLoss: true });
      };
      await work(world, (await begin(world, 'own', 'unlucky')).turn, 0);
      await loseHost();
      await caller.ask('files', 'writeFile', [{ computerId, path: 'outside' }]);
      await loseHost();
      const { explanation } = await begin(world, 'own', 'unlucky');
      expect(explanation.lostWork).toMatchObject({ savedTurnId: turn.id, finishedTurns: 1, outsideChanges: true });
    },
    { store: true },
  ));

test('a dead node with nothing unsaved is removed without force, and its environment is not built again', () =>
  stage(
    async (world) => {
      const { scheduler, database, timers } = world;
      await world.builds.put({ script: { ms: 100, ending: 'succeed', writes: ['tool'] } });
      const { turn, computer } = await begin(world, 'built');
      await work(world, turn, 0);
      await world.caller.ask('computers', 'saveComputer', { computerId: computer.id });
      await scheduler.sleep(timers.saveIntervalMs);
      for (const host of [...world.hosts]) world.replace(host);
      await scheduler.sleep(timers.restoreAfterMs + 1000);
      expect(await removeNode(world, computer.nodeId, false)).toMatchObject({ archivedComputers: 1 });
      const { id, nodeId } = (await begin(world, 'built')).computer;
      expect([[...world.host(nodeId).pool.filesOf(id)], database.builds.size]).toEqual([['tool'], 1]);
    },
    { store: true },
  ));

test('a command that waits for its host to restart has its stand-ins', () =>
  stage(
    async (world) => {
      const { caller, permits, scheduler } = world;
      const value = `${VALUE_PREFIX}value`;
      permits.values.set(value, 'own ');
      const credentials = { KEY: { value, hosts: ['one.listed.test'] } };
      await caller.ask('network', 'setCredentials', { agentId: 'own', credentials });
      const { turn, computer } = await begin(world, 'own');
      await work(world, turn, 0);
      permits.returned(scheduler.now, [computer], () => false, [value]);

      const host = world.host(computer.nodeId);
      host.reboot(false);
      await scheduler.sleep(2500);
      const command = JSON.stringify({ ms: 100, ending: 'succeed', hosts: [], askedAt: scheduler.now });
      const exec = caller.ask('processes', 'exec', { computerId: computer.id, command });
      host.start();
      expect((await exec).event.event.value.code).toBe(0);
    },
    { online: true },
  ));

test('an erasure waits for a node that is away, and leaves a fork the saved files that it shares', () =>
  stage(
    async (world) => {
      const { caller, scheduler, erasures, truth, bucket } = world;
      const { turn, computer } = await begin(world, 'own', 'erased');
      truth.writesAskedAt.set('shared', scheduler.now);
      await caller.ask('files', 'writeFile', [{ computerId: computer.id, turnId: turn.id, path: 'shared' }]);
      await work(world, turn, 0);
      await caller.ask('computers', 'saveComputer', { computerId: computer.id });
      const request = { checkpoint: { afterTurn: turn.id }, conversationId: 'fork' };
      const computerId = (await caller.ask('checkpoints', 'forkCheckpoint', request)).computer.id;
      await caller.ask('computers', 'archiveComputer', { computerId });

      const host = world.host(computer.nodeId);
      host.process.kill();
      const target = { tenant: 'default', agentId: 'own', conversationId: 'erased' };
      erasures.asked(target);
      const { erasure } = await caller.ask('erasures', 'eraseConversation', target);
      await scheduler.sleep(8000);
      const waiting = await caller.ask('erasures', 'getErasure', { erasureId: erasure.id });
      expect(waiting.erasure.problem).toContain(`${host.id} is away`);
      host.start();
      await caller.ask('erasures', 'watchErasure', { erasureId: erasure.id }, PATIENT_MS);
      expect(erasures.took(computer)).toBe(true);
      expect([...bucket.objects.keys()].filter((name) => name.includes(computer.id))).toHaveLength(1);
      const { nodeId } = (await begin(world, 'own', 'fork')).computer;
      expect([...world.host(nodeId).pool.filesOf(computerId)]).toEqual(['shared']);
    },
    { store: true, erases: true },
  ));

test('an erasure does not wait an hour for its sweeps when the clock is set back by one', () =>
  stage(
    async (world) => {
      const { caller, scheduler, erasures, truth, bucket } = world;
      const { turn, computer } = await begin(world, 'own', 'erased');
      await work(world, turn, 0);
      await caller.ask('computers', 'saveComputer', { computerId: computer.id });
      const target = { tenant: 'default', agentId: 'own', conversationId: 'erased' };
      erasures.asked(target);
      const { erasure } = await caller.ask('erasures', 'eraseConversation', target);
      const step = async () => (await caller.ask('erasures', 'getErasure', { erasureId: erasure.id })).erasure.step;
      while ((await step()) === ErasureStep.FILES) await scheduler.sleep(10);
      expect(await step()).toBe(ErasureStep.SAVED_DATA);

      leader(world).machine.skewMs -= 3_600_000;
      truth.jumpedMs += 3_600_000;
      const jumpedAt = scheduler.now;
      await caller.ask('erasures', 'watchErasure', { erasureId: erasure.id }, PATIENT_MS);
      expect(scheduler.now - jumpedAt).toBeLessThan(60_000);
      expect([...bucket.objects.keys()].filter((name) => name.includes(computer.id))).toEqual([]);
    },
    { store: true, erases: true },
  ));

test('a late call of a failed move does not stop a busy computer whose files are in its container', () =>
  stage(
    async (world) => {
      const { turn, computer } = await begin(world, 'own', 'old');
      await work(world, turn, 0);
      const host = world.host(computer.nodeId);
      host.process.kill();
      await world.scheduler.sleep(200);
      host.putFilesInContainers();
      host.start();
      const busy = await begin(world, 'own', 'old');
      expect(host.pool.disks.has(computer.id)).toBe(false);

      const { handlers } = world.network.listeners.get(`${host.id}:7414`).services.get(MoveServiceDefinition);
      await expect(handlers.nameImage({ computerId: computer.id, order: 1 })).rejects.toThrow('overtaken');
      expect(await work(world, busy.turn, 1000)).toBe(Cause.COMPLETED);
    },
    { checkpoints: 0 },
  ));

test.each(['the same', 'a restarted'])(
  '%s coordinator does not build on an image whose deletion may yet land',
  (which) =>
    stage(
      async (world) => {
        const { caller, scheduler, truth, bucket } = world;
        const saveNew = async () => {
          const { turn, computer } = await begin(world, 'own');
          await work(world, turn, 0);
          await caller.ask('computers', 'saveComputer', { computerId: computer.id }, PATIENT_MS);
          return computer.id;
        };
        const [late, land] = [[], bucket.delete.bind(bucket)];
        bucket.delete = (name) => (name.includes('/images/') ? late.push(name) : land(name));
        const computerId = await saveNew();
        truth.computer(computerId).discardAsked = true;
        await caller.ask('computers', 'discardComputer', { computerId });
        await scheduler.sleep(15_000);
        const coordinator = leader(world);
        // Past the day for which an unused image is kept.
        coordinator.machine.skewMs += 25 * 3_600_000;
        truth.jumpedMs += 25 * 3_600_000;
        while (!late.some((name) => name.includes('.whole'))) await scheduler.sleep(100);
        if (which === 'a restarted') {
          coordinator.process.kill();
          coordinator.start();
          await scheduler.sleep(10_000);
        }

        await saveNew();
        late.forEach(land);
        expect([...bucket.objects.keys()].filter((name) => name.includes('.whole'))).toHaveLength(1);
      },
      { store: true },
    ),
);
