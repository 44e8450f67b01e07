// A host with the real node agent, on a simulated engine, pool and network.
import { composeNode } from '../../node-agent/compose.js';
import { Unsent } from '../../node-agent/unsent.js';
import { Cause, FileServiceDefinition } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { GuestServiceDefinition } from '../../shared/guest-protocol.js';
import * as protocol from '../../shared/node-protocol.js';
import { Teardown } from '../../shared/teardown.js';
import { Pool } from './disks.js';
import { Docker } from './engine.js';
import { VolatileStore } from './node-store.js';
import { Machine, Process } from './scheduler.js';

const RESTART_MS = 1000;
const unreachable = (details) => new CasuloError('UNAVAILABLE', `No answer (${details}).`);
const NO_CGROUP = { sample: () => undefined, slots: () => [], refusedForks: () => 0 };
const NO_VIEW = { show: async () => undefined, close: () => undefined };

export class Host {
  readonly machine;
  readonly docker;
  readonly pool;
  readonly warmCount;
  readonly swapBytes;
  store = new VolatileStore();
  keyId = 'key';
  destroyed = false;
  process;
  computers;
  private runs = 0;

  constructor(
    private readonly world,
    readonly id,
    readonly memoryBytes,
    readonly renewalCapacity,
  ) {
    this.warmCount = Number(world.chance.odds(0.4));
    this.swapBytes = world.chance.pick([0, memoryBytes]);
    this.machine = new Machine(id);
    this.docker = new Docker(world, this);
    this.pool = new Pool(world, this);
    this.store.saveIdentity({ nodeId: id, installationId: 'simulated', idleTimeoutMs: 0 });
  }

  start() {
    if (this.process?.alive || this.destroyed) return;
    const process = (this.process = new Process(this.world.scheduler, this.machine));
    this.run(process).catch((error) => {
      // As systemd would, for one that finds Docker away or is refused.
      this.world.noteError(error);
      process.kill();
      this.world.scheduler.after(RESTART_MS, () => this.start());
    });
  }

  /** `powerCut`: what the node agent had not flushed is lost. */
  reboot(powerCut) {
    this.process.kill();
    if (powerCut && this.store.loseUnflushed()) this.world.reach('unflushed writes lost', this.id);
    this.pool.snapshots.reboot(powerCut);
    for (const container of this.docker.containers.values()) this.docker.stop(container, Cause.CRASHED);
    this.pool.leaseEnd = undefined;
    this.machine.bootedAt = this.world.scheduler.now;
  }

  /** For good, with its disks. They stay in the fake only to judge by. */
  destroy() {
    this.reboot(true);
    this.destroyed = true;
    this.world.faults.disturbedUntil.set(this, Infinity);
  }

  /** While no node agent runs: leaves the computers as version 0.1 would have, with their files in their containers. */
  putFilesInContainers() {
    const { store, docker, pool } = this;
    for (const record of store.computers()) {
      const { id, size, state, image, cursor, restoring } = record;
      const { files, stopped, history, staged } = pool.disks.get(id) ?? {};
      // That version had no guard to leave its mark.
      if (!image || !files || stopped || /STARTING|DISCARDED/.test(state)) continue;
      // Nor had it checkpoints, or hidden computers.
      const { purpose, loosePins } = this.world.database.computers.get(id) ?? {};
      const marked = (cursor?.mark && cursor.keep !== 0) || cursor?.taking;
      if (history || staged || restoring || marked || purpose || loosePins?.length) continue;
      if (!docker.containers.has(id)) docker.containers.set(id, { id, size, state: 'exited' });
      Object.assign(docker.containers.get(id), { files, disposable: false });
      docker.containers.get(id).guest?.proxy.lose();
      pool.disks.delete(id);
      store.saveComputer({ ...record, image: undefined, cursor: undefined });
    }
    store.flush();
  }

  /** While no node agent runs. The identity is what the pool would give back. */
  loseDatabase() {
    const identity = this.store.identity();
    this.store.close();
    this.store = new VolatileStore();
    this.store.saveIdentity(identity);
    for (const { guest } of this.docker.containers.values()) guest?.fates.add(Cause.CRASHED);
  }

  private async run(process) {
    const { world, id, store, docker, renewalCapacity } = this;
    const { network } = world;
    const host = {
      engine: docker.clientFor(process),
      ...this.pool.clientFor(process),
      clock: process.clock,
      log: world.logFor(id),
      store,
      identity: store.identity(),
      unsent: new Unsent(),
      engineFreeBytes: () => 2 ** 40,
      viewOf: () => NO_VIEW,
      proxyOf: (_, pid, onNotice) => docker.guests.get(pid).proxy.linkTo(process, onNotice),
      diskReserveBytes: 0,
      guestTimeoutMs: 30_000,
      guestHasEnded: () => false,
      warmCount: this.warmCount,
      swapFreeBytes: () => this.swapBytes,
      orphans: () => 0,
      cgroupOf: (pid) => docker.guests.get(pid)?.cgroup ?? NO_CGROUP,
      linkToGuest(pid) {
        if (!docker.guests.get(pid)?.containerUp) return undefined;
        const { stub, close } = network.channel(process, `${id}/${pid}`, { unreachable });
        return { guest: stub(GuestServiceDefinition), files: stub(FileServiceDefinition), close };
      },
    };
    const address = `${id}:7414`;
    this.computers = undefined;
    const { computers, uplink } = await composeNode(host, new Teardown(), {
      memoryBytes: this.memoryBytes,
      stopping: new AbortController(),
      listen: () => ({ offer: network.listen(address, process), close() {} }),
      addresses: world.coordinators.map(({ name }) => name),
      dial: (name) => {
        const { stub, close } = network.channel(process, name, { unreachable, certified: `${id} ${this.keyId}` });
        return { uplink: stub(protocol.UplinkServiceDefinition), close };
      },
      hello: { protocol: protocol.PROTOCOL, version: '0', hostname: id, address, runId: `run${++this.runs}` },
      renewalCapacity,
    });
    this.computers = computers;
    await uplink.joined;
  }
}
