// The database is lost, often with every host, and the installation is rebuilt from an earlier copy and the object store.
import { ComputerState, Cause } from '../../shared/api.js';
import { listOf } from './snapshots.js';
import { deleteEverything } from './wipe.js';

const PATIENT_MS = 30_000;

/** `work`: that of the callers, who must have given up before the coordinator is back. */
export async function rebuildAfterDisaster(world, backup, work) {
  const { chance, scheduler, database, bucket, faults, truth, coordinators } = world;
  world.rolledBack = true;
  for (const coordinator of coordinators) coordinator.halt();
  const computers = [...database.computers.values()].filter(({ purpose }) => !purpose);
  const named = [...database.checkpoints.values()].filter(({ gone }) => !gone);
  const hostsToo = chance.odds(0.6);
  const doomed = world.hosts.filter(({ id }) => hostsToo || truth.removed.has(id) || truth.revoked.has(id));
  for (const host of doomed) host.destroy();
  world.reach(hostsToo ? 'everything lost but the store' : 'database lost');
  await Promise.all(work);
  while (faults.underWay.size + bucket.lateWrites > 0) await scheduler.sleep(500);
  world.endMishaps();

  const hasRecord = ({ id }) => [...bucket.objects.keys()].some((name) => name.includes(`${id}/record.`));
  const swept = computers.filter((row) => row.state === ComputerState.DISCARDED && !hasRecord(row));
  database.restore(backup);
  world.addHost();
  for (const coordinator of coordinators) coordinator.resume();
  await putFleetInOrder(world);
  for (const row of computers) if (row.state !== ComputerState.DISCARDED && row.saved) await requireBack(world, row);
  for (const row of named) await requireNamed(world, row);
  // One whose host still had it may be saved and archived anew.
  for (const { id } of swept) {
    const row = database.computers.get(id);
    const missing = row.state === ComputerState.ARCHIVED && row.saved ? world.saved.missingOf(row) : [];
    world.check(missing.length === 0, 'rebuilt', `${id} is archived without ${missing}`);
  }
  await deleteEverything(world);
}

async function putFleetInOrder(world) {
  const { scheduler, caller, timers, chance, coordinators } = world;
  if (chance.odds(0.5)) {
    await scheduler.sleep(chance.between(0, 300));
    for (const { process } of coordinators) process.kill();
    for (const coordinator of coordinators) coordinator.start();
  }
  await scheduler.sleep(timers.nodeTimeoutMs + 2000);
  for (const { id: nodeId, destroyed } of world.hosts) {
    if (destroyed) await caller.ask('fleet', 'removeNode', { nodeId, discardComputers: true }, PATIENT_MS);
    else await caller.ask('fleet', 'uncordonNode', { nodeId });
  }
}

async function requireBack(world, before) {
  const { caller, database, truth, saved, bucket } = world;
  const { id: computerId, tenant, agentId, conversationId } = before;
  const { refusal } = await caller
    .in(tenant)
    .ask('computers', 'retrieveComputer', { computerId, acceptLoss: true }, PATIENT_MS);
  const { nodeId, explanation } = database.computers.get(computerId);
  if (refusal === 'COMPUTER_DISCARDED' && [Cause.EXPIRED, Cause.TIMED_OUT].includes(explanation?.cause)) return;
  if (refusal === 'SAVE_DAMAGED' && bucket.damaged.size > 0) return;
  world.check(!refusal, 'rebuilt', `${computerId} of ${conversationId || agentId} is not back: ${refusal}`);
  const { versions, diskDeleted } = truth.computer(computerId);
  if (refusal || !nodeId || diskDeleted) return;
  const [had, has] = [listOf(saved.headOf(before)), listOf(world.host(nodeId).pool.filesOf(computerId) ?? ['no disk'])];
  const since = versions.slice(versions.findIndex(({ list }) => list === had)).map(({ list }) => list);
  world.check(since.includes(has), 'rebuilt', `${computerId} was saved with [${had}], and is back with [${has}]`);
  world.reach('computer rebuilt', computerId);
}

async function requireNamed(world, { name, tenant, computerId }) {
  const caller = world.caller.in(tenant);
  const { savedAs, deleteAsked } = world.truth.checkpoint(name);
  if (!savedAs || deleteAsked) return;
  // Its computer may be back from being discarded, and would then count as having lost work.
  const retrieval = await caller.ask('computers', 'retrieveComputer', { computerId, acceptLoss: true }, PATIENT_MS);
  const request = { checkpoint: { name }, path: 'all' };
  const { data = '', refusal } = await caller.ask('checkpoints', 'readCheckpointFile', request, PATIENT_MS);
  // A loss is accepted only by a retrieval that succeeds.
  const cause = refusal === 'UNSAVED_WORK' ? retrieval.refusal : refusal;
  if (cause === 'SAVE_DAMAGED' && world.bucket.damaged.size > 0) return;
  const right = !refusal && `${data}` === listOf(world.saved.filesIn(savedAs));
  world.check(right, 'rebuilt', `the saved ${name} is back as ${refusal ?? `[${data}]`}`);
  world.reach('named checkpoint rebuilt', name);
}
