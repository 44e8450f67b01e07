// What happens to a sandbox only in an exact order or after a long time. The simulation's invariants still hold.
import { expect, test, vi } from 'vitest';
import { Cause, SandboxEnd } from '../../shared/api.js';
import { toDuration } from '../../shared/clock.js';
import { cut } from './outages.js';
import { stage } from './world.js';

vi.mock('node:crypto', async (original) => ({ ...(await original()), ...(await import('./chance.js')).seededCrypto }));
vi.mock('node:timers/promises', async (original) => ({ ...(await original()), setImmediate: async () => {} }));

const timeout = toDuration(60_000);

async function create({ caller }, rest = {}) {
  const agent = { id: 'own', keepFiles: 'forever' };
  await caller.ask('agents', 'putAgent', { agent, updateMask: ['keep_files'] });
  return (await caller.ask('sandboxes', 'createSandbox', { template: 'own', timeout, ...rest })).sandbox;
}

test('a sandbox that crashed and was archived still times out', () =>
  stage(
    async (world) => {
      const { caller, database, scheduler } = world;
      const { id: computerId, nodeId } = (await create(world)).computer;
      const { docker } = world.host(nodeId);
      docker.stop(docker.containers.get(computerId), Cause.CRASHED);
      await scheduler.sleep(1000);
      expect(await caller.ask('computers', 'archiveComputer', { computerId })).not.toHaveProperty('refusal');
      await scheduler.sleep(61_000);
      expect(database.computers.get(computerId).explanation).toMatchObject({ cause: Cause.TIMED_OUT });
    },
    { store: true },
  ));

test('a sandbox whose first turn never began is discarded, even if it was to be paused', () =>
  stage(async (world) => {
    const { database, scheduler, sandboxes } = world;
    database.losesAnswerTo = ({ row }) => row.type === 'casulo.computer.created';
    await create(world, { atTimeout: SandboxEnd.PAUSE });
    await scheduler.sleep(5000);
    world.advanceClocks(sandboxes.nearlyDueAt);
    await scheduler.sleep(20_000);
    const [first] = database.computers.values();
    expect([first.hadTurn, first.explanation?.cause]).toEqual([false, Cause.TIMED_OUT]);
  }));

test.each([
  ['stop', { stop: true }, {}],
  ['reboot', {}, { reboot: true }],
])('a %s ends the processes, though their lost node comes back during the resume', (_, pausing, resuming) =>
  stage(
    async (world) => {
      const { caller, scheduler, active } = world;
      const { id: sandboxId, computer } = await create(world);
      const host = world.host(computer.nodeId);
      const { guest } = host.docker.containers.get(computer.id);
      const healed = cut(world, host, ['up', 'down'], [5000, 5000]);
      await scheduler.sleep(4900);
      await caller.ask('sandboxes', 'pauseSandbox', { sandboxId, ...pausing });
      // Its turn is slow to begin.
      const { turns } = active.core;
      const { begin } = turns;
      turns.begin = (...all) => healed.then(() => scheduler.sleep(1500)).then(() => begin.apply(turns, all));
      const answer = await caller.ask('sandboxes', 'resumeSandbox', { sandboxId, timeout, ...resuming });
      expect([answer.resumed, guest.containerUp]).toEqual([true, false]);
    },
    { hosts: 1 },
  ),
);
