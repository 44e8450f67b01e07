// A host, with the real node agent wired as node-agent/index.ts wires it.
import { createServices } from '../../node-agent/api.js';
import { Computers } from '../../node-agent/computers/computers.js';
import { Upkeep } from '../../node-agent/computers/upkeep.js';
import { NodeStore } from '../../node-agent/store.js';
import { Unsent } from '../../node-agent/unsent.js';
import { Uplink } from '../../node-agent/uplink.js';
import { FileServiceDefinition, ProcessServiceDefinition } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { GuestServiceDefinition } from '../../shared/guest-protocol.js';
import * as protocol from '../../shared/node-protocol.js';
import { Docker } from './engine.js';
import { Machine, Process } from './scheduler.js';

export const NODE_SERVICES = {
  node: protocol.NodeServiceDefinition,
  moves: protocol.MoveServiceDefinition,
  processes: ProcessServiceDefinition,
  files: FileServiceDefinition,
};

const RESTART_MS = 1000;
const unreachable = (details) => new CasuloError('UNAVAILABLE', `No answer (${details}).`);
const NO_CGROUP = { sample: () => undefined, slots: () => [], refusedForks: () => 0 };
const EMPTY_DISK = { freeBytes: () => 2 ** 40, usedBytes: () => 0, measure: async () => 0, setAside: () => undefined };

export class Host {
  readonly machine;
  readonly docker;
  readonly store = new NodeStore(':memory:');
  keyId = 'key';
  process;
  computers;
  private runs = 0;

  constructor(
    private readonly world,
    readonly id,
    readonly memoryBytes,
    readonly renewalCapacity,
  ) {
    this.machine = new Machine(id);
    this.docker = new Docker(world, this);
    this.store.saveIdentity({ nodeId: id, installationId: 'simulated', idleTimeoutMs: 0 });
  }

  start() {
    if (this.process?.alive) return;
    const process = (this.process = new Process(this.world.scheduler, this.machine));
    this.run(process).catch((error) => {
      // As systemd would, for one that finds Docker away or is refused.
      this.world.noteError(error);
      process.kill();
      this.world.scheduler.after(RESTART_MS, () => this.start());
    });
  }

  reboot() {
    this.process.kill();
    for (const container of this.docker.containers.values()) this.docker.stop(container, true);
    this.machine.bootedAt = this.world.scheduler.now;
  }

  private async run(process) {
    const { world, id, store, docker, renewalCapacity } = this;
    const { network } = world;
    const host = {
      ...docker.clientFor(process),
      clock: process.clock,
      log: world.logFor(id),
      store,
      identity: store.identity(),
      unsent: new Unsent(),
      disk: EMPTY_DISK,
      diskReserveBytes: 0,
      guestTimeoutMs: 30_000,
      guestHasEnded: () => false,
      warmCount: 0,
      swapFreeBytes: () => 0,
      cgroupOf: (pid) => docker.guests.get(pid)?.cgroup ?? NO_CGROUP,
      linkToGuest(pid) {
        if (!docker.guests.get(pid)?.containerUp) return undefined;
        const { stub, close } = network.channel(process, `${id}/${pid}`, { unreachable });
        return { guest: stub(GuestServiceDefinition), files: stub(FileServiceDefinition), close };
      },
    };
    const computers = (this.computers = new Computers(host, this.memoryBytes));
    await new Upkeep(host, computers).start();

    const address = `${id}:7414`;
    const uplink = new Uplink(host, computers, {
      addresses: world.coordinators.map(({ name }) => name),
      dial: (name) => {
        const { stub, close } = network.channel(process, name, { unreachable, caller: `${id} ${this.keyId}` });
        return { uplink: stub(protocol.UplinkServiceDefinition), close };
      },
      hello: { protocol: protocol.PROTOCOL, version: '0', hostname: id, address, runId: `run${++this.runs}` },
      renewalCapacity,
    });
    const services = createServices(host, computers);
    network.listeners.set(address, {
      process,
      handlers: (service) => services[Object.keys(NODE_SERVICES).find((name) => NODE_SERVICES[name] === service)],
      // The guard of node-agent/listener.ts, which needs a real socket.
      admit(token, method) {
        if (method === 'Ping' || token === uplink.term) return;
        throw new CasuloError('NODE_UNAVAILABLE', 'The node now follows another coordinator.');
      },
    });
    await uplink.joined;
  }
}
