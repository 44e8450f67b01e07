// What goes wrong. Each fault that lasts mends itself.
import { silenceMs } from '../../coordinator/timers.js';
import { Admission, Cause } from '../../shared/api.js';
import { MOMENTS } from './disks.js';
import { cut, during, leader } from './outages.js';
import { removeNode, STORE_FAULTS, STORE_WEIGHTS } from './store-faults.js';

/** Each takes the world and a host, and resolves once it is over. */
export const FAULTS = {
  async 'coordinator crash'(world) {
    const coordinator = leader(world);
    coordinator.process.kill();
    await during(world, world.hosts, 100, 9000);
    coordinator.start();
  },

  async 'coordinator freeze'(world) {
    const { process } = leader(world);
    process.freeze();
    await during(world, world.hosts, 1000, 9000);
    process.thaw();
  },

  'database cut'({ database }) {
    database.losesAnswerTo = () => true;
  },

  'database cut as a move ends'({ database }) {
    database.losesAnswerTo = ({ row }) => row.type === 'casulo.computer.moved';
  },

  async 'node agent crash'(world, host) {
    host.process.kill();
    await during(world, [host], 50, 7000);
    host.start();
  },

  /** These steps are over in a moment too. It waits for one, on any host. */
  async 'crash within a step of history'(world) {
    const { chance, scheduler, hosts, shape } = world;
    const moments = [0, 1].map(() => chance.pick(shape.built ? [...MOMENTS, 'set up'] : MOMENTS));
    const waits = hosts.flatMap((each) => moments.map((name) => each.pool.moments[name].next().then(() => each)));
    const host = await Promise.race([...waits, scheduler.sleep(4000)]);
    if (!host) return;
    await scheduler.sleep(chance.pick([0, chance.between(0, 100)]));
    const victim = chance.pick(['node agent', 'its helpers too', 'host', 'host', 'coordinator']);
    const daemon = victim === 'coordinator' ? leader(world) : host;
    world.note('world', `${victim} killed (${host.id})`);
    if (victim === 'host') host.reboot(true);
    else daemon.process.kill();
    if (victim === 'its helpers too') host.pool.snapshots.killHelpers();
    await during(world, daemon === host ? [host] : hosts, 20, chance.pick([100, 2000]));
    daemon.start();
  },

  async 'host reboot'(world, host) {
    host.reboot(world.chance.odds(0.7));
    await during(world, [host], 500, 7000);
    host.start();
  },

  async 'Docker outage'(world, { docker }) {
    docker.goDown();
    docker.upAt = Infinity;
    await during(world, [], 50, 1500);
    Object.assign(docker, { down: false, upAt: world.scheduler.now });
  },

  async 'Docker events dropped'(world, { docker }) {
    docker.dropsEvents = true;
    await during(world, [], 2000, 10_000);
    docker.dropsEvents = false;
  },

  partition: (world, host) => cut(world, host, ['up', 'down']),
  'one-way partition': (world, host) => cut(world, host, [world.chance.pick(['up', 'down'])]),

  async 'bad network'(world) {
    world.network.mishapOdds = 0.25;
    await during(world, [], 2000, 10_000);
    world.network.mishapOdds = world.shape.mishapOdds ?? 0;
  },

  async 'NATS outage'(world) {
    world.broker.down = true;
    await during(world, [], 100, 10_000);
    world.broker.down = false;
  },

  "coordinator's clock jump": (world) => jump(world, leader(world).machine),
  "node's clock jump": (world, host) => jump(world, host.machine),

  'docker kill'({ chance }, { docker }) {
    const victim = chance.pick([...docker.containers.values()].filter(({ guest }) => guest));
    if (victim) docker.stop(victim, Cause.CRASHED);
  },

  'docker rm'({ chance }, { docker }) {
    const victim = chance.pick([...docker.containers.values()].filter(({ disposable }) => disposable));
    if (victim) docker.remove(victim, Cause.CRASHED);
  },

  "a kill by the pool's guard"({ chance }, host) {
    killByGuard(host, chance.pick(liveContainers(host)));
  },

  async 'proxy killed'({ chance, scheduler }, host) {
    const victim = chance.pick(liveContainers(host));
    if (!victim) return;
    const { guest } = victim;
    guest.proxy.lose();
    // Its container may die between the moment that this is seen and the mending.
    if (chance.odds(0.6) || !(await Promise.race([guest.proxy.missed.next().then(() => true), scheduler.sleep(500)])))
      return;
    await scheduler.sleep(0);
    if (victim.guest === guest) killByGuard(host, victim);
  },

  'disk deleted by hand'({ chance, database, truth }, { id: nodeId, pool }) {
    const settled = ({ nodeId: home, move, spares, hadTurn }) => home === nodeId && hadTurn && !move && !spares?.length;
    const { id } = chance.pick([...database.computers.values()].filter(settled)) ?? {};
    if (!pool.disks.get(id)?.files || pool.filesOf(id) !== pool.disks.get(id).files) return;
    truth.computer(id).diskDeleted = true;
    pool.disks.delete(id);
  },

  async 'upgrade from files in containers'(world, host) {
    host.process.kill();
    await during(world, [host], 200, 3000);
    // Another fault may have ended, and started it.
    if (!host.process.alive && world.scheduler.now - host.docker.askedAt > 100) host.putFilesInContainers();
    host.start();
  },

  'memory kill'({ chance }, { docker }) {
    const victim = chance.pick([...docker.containers.values()].filter(({ guest }) => guest?.process.awake));
    if (!victim) return;
    victim.guest.killForMemory();
    docker.emit(victim, 'oom');
  },

  async 'full pool'(world, { pool }) {
    Object.assign(pool, { low: true, full: world.chance.odds(0.5) });
    await during(world, [], 500, 5000);
    Object.assign(pool, { low: false, full: false });
  },

  'a failed snapshot'(_, { pool }) {
    pool.snapshots.failsNext = true;
  },

  'full disk'({ chance }, { pool }) {
    const disk = chance.pick([...pool.disks.values()]);
    if (disk) disk.full = true;
  },

  'a slow copy'({ hosts }) {
    for (const { pool } of hosts) pool.nextCopyMs = 12_000;
  },

  async cordon(world, { id: nodeId }) {
    await world.caller.ask('fleet', 'cordonNode', { nodeId });
    await during(world, [], 1000, 8000);
    await world.caller.ask('fleet', 'uncordonNode', { nodeId });
  },

  async drain(world, host) {
    if (host === world.hosts[0]) return;
    await world.caller.ask('fleet', 'drainNode', { nodeId: host.id });
    if (world.chance.odds(0.5)) return;
    await during(world, [], 100, 6000);
    await world.caller.ask('fleet', 'uncordonNode', { nodeId: host.id });
  },

  async revoke(world, { id: nodeId }) {
    world.truth.revoked.add(nodeId);
    await world.caller.ask('fleet', 'revokeNode', { nodeId });
  },

  async remove(world, host) {
    if (host !== world.hosts[0]) await removeNode(world, host.id, true);
  },
};

/** The rest have a weight of 2. A node that is shut out leaves less to test. */
const WEIGHTS = {
  'crash within a step of history': 6,
  'disk deleted by hand': 1,
  revoke: 1,
  remove: 1,
  drain: 4,
  'a slow copy': 4,
  'bad network': 4,
  ...STORE_WEIGHTS,
};

export class Faults {
  readonly underWay = new Set();
  readonly disturbedUntil = new Map();

  constructor(private readonly world) {}

  /** Each seed has only some kinds, so that those meet each other often. */
  async run(meanGapMs) {
    const { world } = this;
    const { chance, scheduler } = world;
    // Only a computer with no checkpoints can be one that version 0.1 left.
    const upgradable = world.truth.settings.versions[0].checkpoints === 0 && !world.shape.drains;
    const likely = [...(world.shape.likelyFaults ?? []), ...(upgradable ? ['upgrade from files in containers'] : [])];
    const kinds = Object.keys({ ...FAULTS, ...(world.bucket && STORE_FAULTS) }).filter((kind) =>
      chance.odds(likely.includes(kind) ? 0.8 : 0.5),
    );
    const weights = Object.fromEntries(
      kinds.map((kind) => [kind, (WEIGHTS[kind] ?? 2) * (likely.includes(kind) ? 4 : 1)]),
    );
    if (world.shape.firstFaults) {
      await scheduler.sleep(chance.between(2000, 8000));
      const kind = chance.pick(world.shape.firstFaults);
      void world.watch(this.inject(kind, world.hosts.toSorted((a, b) => b.pool.disks.size - a.pool.disks.size)[0]));
    }
    while (kinds.length > 0) {
      await scheduler.sleep(chance.between(0, 2 * meanGapMs));
      if (world.calm) return;
      const [kind, host] = [chance.weighted(weights), chance.pick(world.hosts.filter(({ destroyed }) => !destroyed))];
      // A step of the engine is over in a moment, and a fault at a random time would seldom fall within one.
      if (chance.odds(0.5)) {
        await Promise.race([host.docker.changed.next(), scheduler.sleep(meanGapMs)]);
        await scheduler.sleep(chance.between(0, 80));
      }
      if (world.calm) return;
      if (!this.underWay.has(kind)) void world.watch(this.inject(kind, host));
    }
  }

  /** Since when nothing has stood between the host and an active coordinator. */
  undisturbedSince(host) {
    return this.disturbedUntil.get(host) ?? 0;
  }

  /** Since when every call between the two has been made and answered. After a silence, a node first has to be heard. */
  inTouchSince(host) {
    const { active, network, timers } = this.world;
    const syncedAt = active?.hearing.syncedAt.get(host.id) ?? Infinity;
    const disturbedUntil = this.undisturbedSince(host);
    return Math.max(syncedAt + 100, disturbedUntil && disturbedUntil + silenceMs(timers), network.troubledUntil);
  }

  /** They have been in touch for this long, and all of that was after `since`. */
  inTouchFor(host, ms, since) {
    return this.world.scheduler.now - Math.max(since, this.inTouchSince(host)) > ms;
  }

  /** What an operator does afterwards: removes dead hosts, lets revoked nodes join again, and keeps the first node open for the drains. */
  async tidy() {
    const { active, database, hosts, caller, truth } = this.world;
    for (const host of hosts) {
      const { id: nodeId } = host;
      const { revokedAt, removed, admission, lost } = database.nodes.get(nodeId) ?? {};
      if (removed || (host.destroyed && !lost)) continue;
      if (truth.removed.has(nodeId) || host.destroyed) {
        const gently = this.world.bucket && (await removeNode(this.world, nodeId, false));
        if (!gently || gently.refusal) await removeNode(this.world, nodeId, true);
      } else if (admission === Admission.CORDONED || (host === hosts[0] && admission && admission !== Admission.OPEN))
        await caller.ask('fleet', 'uncordonNode', { nodeId });
      else if (revokedAt !== undefined && active) {
        host.keyId += '+';
        await active.core.nodes.enrol(nodeId, host.keyId, Infinity).catch(() => undefined);
        host.process.kill();
        host.start();
      }
    }
  }

  private async inject(kind, host) {
    this.underWay.add(kind);
    this.world.reach(kind, `begins (${host.id})`);
    await (FAULTS[kind] ?? STORE_FAULTS[kind])(this.world, host);
    this.world.note('world', `${kind} is over`);
    this.underWay.delete(kind);
  }
}

function liveContainers({ docker }) {
  return [...docker.containers.values()].filter(({ disposable, guest }) => disposable && guest);
}

function killByGuard({ docker, pool }, victim) {
  if (!pool.disks.has(victim?.id)) return;
  pool.disks.get(victim.id).stopped = true;
  docker.stop(victim, Cause.HOST_DISK_FULL);
}

function jump({ chance, truth }, machine) {
  const ms = chance.pick([-1, 1]) * chance.pick([2000, 20_000, 3_600_000]);
  machine.skewMs += ms;
  truth.jumpedMs += Math.abs(ms);
}
