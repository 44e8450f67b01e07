// What goes wrong only in an installation with an object store, or matters only there.
import { Recovery } from '../../shared/api.js';
import { BUCKET_MOMENTS } from './bucket.js';
import { cut, during, leader } from './outages.js';

/** Most are longer than it takes for a node's computers to be restored elsewhere. */
const ABSENCE_MS = [11_000, 24_000];

export const STORE_FAULTS = {
  'store outage': (world) => whileStore(world, { down: true }, 200),
  'slow store': (world) => whileStore(world, { slowMs: world.chance.pick([200, 1500]) }, 2000),
  'full store': (world) => whileStore(world, { full: true }, 1000),
  'unreliable store': (world) => whileStore(world, { mishapOdds: 0.3 }, 2000),

  /** Mostly one that no node could save again. */
  'damaged object'({ bucket, chance, database }) {
    const names = [...bucket.objects.keys()].filter((each) => /\.(m|\d{1,3})$/.test(each));
    const archived = names.filter((each) => database.computers.get(each.split('/')[2])?.nodeId === '');
    const name = chance.pick(archived.length > 0 && chance.odds(0.8) ? archived : names);
    if (name) bucket.damage(name, chance.pick(['missing', 'spoilt']));
  },

  "a node that asks for another's object"(_, { pool }) {
    pool.pries = true;
  },

  async 'crash within a step of saving'(world, host) {
    const { chance, scheduler, bucket } = world;
    await Promise.race([bucket.moments[chance.pick(BUCKET_MOMENTS)].next(), scheduler.sleep(4000)]);
    await scheduler.sleep(chance.pick([0, chance.between(0, 60)]));
    await crash(world, host);
  },

  async 'host destroyed'(world, host) {
    if (world.hosts.some(({ destroyed }) => destroyed)) return;
    world.replace(host);
    await operate(world, [host]);
  },

  'long partition': (world, host) => isolate(world, [host]),

  async 'long partition with Docker away'(world, host) {
    host.docker.goDown();
    await isolate(world, [host]);
    await during(world, [host], 0, 2000);
    host.docker.down = false;
  },

  async 'long absence of a node agent'(world, host) {
    host.process.kill();
    await Promise.all([during(world, [host], ...ABSENCE_MS), operate(world, [host])]);
    host.start();
  },

  'most of the fleet silent': (world, spared) =>
    isolate(
      world,
      world.hosts.filter((host) => host !== spared),
    ),
};

export const HOST_LOSSES = Object.keys(STORE_FAULTS).filter((kind) => /^(host destroyed|long )/.test(kind));

export const STORE_WEIGHTS = {
  'damaged object': 1,
  'long partition with Docker away': 1,
  'crash within a step of saving': 6,
  'long partition': 4,
};

async function whileStore(world, state, leastMs) {
  const { bucket } = world;
  const before = Object.fromEntries(Object.keys(state).map((key) => [key, bucket[key]]));
  Object.assign(bucket, state);
  await during(world, [], leastMs, 10_000);
  Object.assign(bucket, before);
}

async function crash(world, host) {
  const { chance } = world;
  const victim = chance.pick(['coordinator', 'coordinator', 'frozen coordinator', 'node agent', 'host']);
  const daemon = victim.endsWith('coordinator') ? leader(world) : host;
  const { process } = daemon;
  world.note('world', `${victim} stopped (${host.id})`);
  if (victim === 'host') host.reboot(true);
  else if (victim === 'frozen coordinator') process.freeze();
  else process.kill();
  // A coordinator does not notice a shorter freeze.
  const [leastMs, mostMs] = victim === 'frozen coordinator' ? [1000, 4000] : [20, chance.pick([100, 4000])];
  await during(world, daemon === host ? [host] : world.hosts, leastMs, mostMs);
  if (victim === 'frozen coordinator') process.thaw();
  daemon.start();
}

/** Some nodes return just as their computers are being restored, and some daemons die as that is dealt with. */
async function isolate(world, hosts) {
  const { chance, scheduler, bucket, timers } = world;
  const directions = chance.pick([['up', 'down'], ['up', 'down'], ['up'], ['down']]);
  const restoring = () => scheduler.sleep(timers.restoreAfterMs).then(() => bucket.moments.loading.next());
  const healsEarly = chance.odds(0.25) ? [restoring()] : [];
  const away = async (host) => {
    await cut(world, host, directions, ABSENCE_MS, healsEarly);
    if (chance.odds(0.4)) await scheduler.sleep(chance.between(100, 900)).then(() => crash(world, host));
  };
  await Promise.all([...hosts.map(away), operate(world, hosts)]);
}

/** An operator who sees that nodes are lost, and may do something about one. */
async function operate(world, hosts) {
  const { chance, scheduler, caller, truth } = world;
  await scheduler.sleep(chance.between(5000, 14_000));
  const host = chance.pick(hosts);
  if (!host) return;
  const { id: nodeId } = host;
  const { node } = await caller.ask('fleet', 'getNode', { nodeId });
  if (node?.recovery === Recovery.HELD) world.reach('restores held');
  if (chance.odds(0.3)) await caller.ask('store', 'getStore', { check: true });
  const choice = chance.weighted({ wait: 3, recover: 1, accept: 2, remove: 2 });
  if (choice === 'wait' || (choice === 'remove' && host === world.hosts[0])) return;
  if (choice === 'accept') truth.lossAccepted.add(nodeId);
  if (choice === 'remove') await scheduler.sleep(5000).then(() => removeNode(world, nodeId, false));
  else await caller.ask('fleet', 'recoverNode', { nodeId, acceptLoss: choice === 'accept' });
}

export function removeNode(world, nodeId, discardComputers) {
  world.truth.removed.add(nodeId);
  if (discardComputers) for (const nodes of [world.truth.lossAccepted, world.truth.forcedOut]) nodes.add(nodeId);
  return world.caller.ask('fleet', 'removeNode', { nodeId, discardComputers });
}
