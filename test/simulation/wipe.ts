// The end of a run with an object store: once everything is deleted, nothing of it stays there.
import { LINK_MS } from '../../coordinator/bucket/bucket.js';
import { ComputerState } from '../../shared/api.js';

const EMPTY_WITHIN_MS = 40_000;

export async function deleteEverything(world) {
  const { caller, database, truth, scheduler, bucket } = world;
  await readNamed(world);
  world.note('world', 'everything is deleted');
  if (world.shape.built) await world.builds.put({});
  let left = [];
  for (const giveUpAt = scheduler.now + EMPTY_WITHIN_MS; scheduler.now < giveUpAt; await scheduler.sleep(1000)) {
    for (const { id: computerId, tenant, state, purpose } of [...database.computers.values()]) {
      if (purpose || state === ComputerState.DISCARDED) continue;
      truth.computer(computerId).discardAsked = true;
      await caller.in(tenant).ask('computers', 'discardComputer', { computerId });
    }
    for (const { name, tenant, gone } of [...database.checkpoints.values()]) {
      truth.checkpoint(name).deleteAsked = true;
      if (!gone) await caller.in(tenant).ask('checkpoints', 'deleteCheckpoint', { name });
    }
    left = [...bucket.objects.keys()].filter((name) => name.includes('/computers/') && !bucket.outOfTime.has(name));
    if (database.useCount > 0) left.push(`${database.useCount} uses`);
    if (left.length === 0) return;
    if (scheduler.now > giveUpAt - EMPTY_WITHIN_MS + 2000) outliveLinks(world);
  }
  world.check(false, 'settles', `the store keeps ${left.join(' ')}`);
}

/** Those whose holder is archived come back from the store for it. */
async function readNamed({ caller, database, checkpoints, rolledBack }) {
  for (const { name, tenant, gone } of rolledBack ? [] : [...database.checkpoints.values()]) {
    if (gone) continue;
    const { data } = await caller
      .in(tenant)
      .ask('checkpoints', 'readCheckpointFile', { checkpoint: { name }, path: 'all' });
    if (data) checkpoints.requireFiles({ name }, `${data}`, 'named', 'a read of');
  }
}

/** What was written late, or by a save that failed, is swept only once no link to it works. */
function outliveLinks({ coordinators, truth }) {
  for (const { machine } of coordinators) machine.skewMs += 6 * LINK_MS;
  truth.jumpedMs += 6 * LINK_MS;
}
