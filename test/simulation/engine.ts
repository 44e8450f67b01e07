// One host's Docker. It outlives the node agent, and finishes a step whose caller has died.
import { Cause } from '../../shared/api.js';
import { Bell } from '../../shared/bell.js';
import { CasuloError } from '../../shared/errors.js';
import { SIZES } from '../../shared/sizes.js';
import { Guest } from './guest.js';
import { Inbox } from './network.js';

const away = () => new CasuloError('NODE_UNAVAILABLE', "The node's Docker engine does not answer.");
const refused = (why) => new CasuloError('COMPUTER_FAILED', `The node's Docker engine refused: ${why}`);

export class Docker {
  readonly containers = new Map();
  readonly guests = new Map();
  readonly changed = new Bell();
  down = false;
  dropsEvents = false;
  /** Added to each step of a copy. */
  copyDelayMs = 0;
  private readonly subscribers = new Set();
  private hasImage = false;

  constructor(
    private readonly world,
    private readonly host,
  ) {}

  /** The `Engine` and `Cargo` of one node agent. A method that is not written here succeeds and does nothing. */
  clientFor(process) {
    const remote = (steps) =>
      new Proxy(steps, {
        get:
          (_, name) =>
          (...args) =>
            this.ask(process, () => steps[name]?.(...args)),
      });
    const engine = remote({ ...this.steps(), events: (signal) => this.subscribe(process, signal) });
    return { engine, cargo: this.cargo(process) };
  }

  goDown() {
    this.down = true;
    for (const { process, inbox } of this.subscribers) process.after(1, () => inbox.end(away()));
    this.subscribers.clear();
  }

  /** `byFault`: not at Casulo's own wish. */
  stop(container, byFault?) {
    const { guest } = container;
    if (!guest) return;
    if (byFault) guest.fates.add(Cause.CRASHED);
    guest.containerUp = false;
    guest.process.kill();
    container.guest = undefined;
    this.emit(container, 'kill');
    this.become(container, 'exited', 'die');
  }

  emit({ id }, action) {
    if (this.dropsEvents) return;
    for (const { process, inbox } of this.subscribers) process.after(2, () => inbox.push({ computerId: id, action }));
  }

  private steps() {
    const { world, host, containers } = this;
    const get = (id, ...states) => {
      const container = containers.get(id);
      if (!container) throw refused('no such container');
      if (states.length > 0 && !states.includes(container.state)) throw refused(`it is ${container.state}`);
      return container;
    };
    return {
      images: () => ({ sizes: [...SIZES], version: '' }),
      list: () => new Map([...containers].map(([id, { state }]) => [id, state])),
      inspect: (id) => containers.get(id) && { state: get(id).state, pid: get(id).guest?.pid ?? 0 },
      layerOf: (id) => get(id).id,
      create: (id, size) => {
        if (containers.has(id)) throw refused('the name is in use');
        containers.set(id, { id, size, files: new Set() });
        this.become(get(id), 'created', 'create');
      },
      start: (id) => {
        const container = get(id, 'created', 'exited', 'running');
        if (container.guest) return;
        container.guest = new Guest(world, host, container, this.guests.size + 1);
        this.guests.set(container.guest.pid, container.guest);
        world.truth.computer(id).runs.push(container.guest);
        this.become(container, 'running', 'start');
        world.invariants.memoryTaken(host);
      },
      pause: (id) => {
        get(id, 'running').guest.process.freeze();
        this.become(get(id), 'paused', 'pause');
        world.invariants.hibernated(host, id);
      },
      unpause: (id) => {
        get(id, 'paused').guest.process.thaw();
        this.become(get(id), 'running', 'unpause');
      },
      kill: (id) => containers.has(id) && this.stop(get(id)),
      setLimits: (id, size) => {
        get(id).size = size;
        world.invariants.memoryTaken(host);
      },
      remove: (id) => {
        if (!containers.has(id)) return;
        this.stop(get(id));
        this.become(get(id), 'removed', 'destroy');
        containers.delete(id);
      },
    };
  }

  private cargo(process) {
    const filesOf = (layer) => {
      if (!this.containers.has(layer)) throw new CasuloError('MOVE_FAILED', 'The layer is gone.');
      return this.containers.get(layer).files;
    };
    const pause = () => process.clock.sleep(this.copyDelayMs + this.world.chance.between(5, 60));
    async function* pack(list) {
      for (const name of list()) yield (await pause(), Buffer.from(name));
    }
    async function unpack(archive, into) {
      for await (const data of archive) into.add(Buffer.from(data).toString());
      await pause();
      return into;
    }
    return {
      imageKeyOf: () => this.ask(process, () => 'key'),
      findImage: () => this.ask(process, () => (this.hasImage ? 'image' : undefined)),
      releaseImage: () => this.ask(process, () => undefined),
      sendImage: () => pack(() => ['image']),
      receiveImage: async (_, archive) => void (this.hasImage = (await unpack(archive, new Set())).has('image')),
      sendFiles: (layer) => pack(() => [...filesOf(layer)]),
      sendCheck: (layer) => pack(() => [...filesOf(layer)]),
      receiveFiles: async (layer, archive) => void (await unpack(archive, filesOf(layer))),
      async compareFiles(layer, archive) {
        const sent = await unpack(archive, new Set());
        if ([...sent].some((name) => !filesOf(layer).has(name))) throw new CasuloError('MOVE_FAILED', 'Files differ.');
      },
    };
  }

  /** An outage that begins between a step and its answer leaves the caller in doubt. */
  private async ask(process, step) {
    const { scheduler, chance } = this.world;
    const { bootedAt } = this.host.machine;
    await scheduler.sleep(chance.between(1, 20));
    let result;
    try {
      if (this.down || bootedAt !== this.host.machine.bootedAt) throw away();
      result = step();
    } finally {
      await process.clock.sleep(chance.between(1, 40));
    }
    if (this.down) throw away();
    return result;
  }

  private subscribe(process, signal) {
    const subscriber = { process, inbox: new Inbox() };
    this.subscribers.add(subscriber);
    process.onDeath.add(() => this.subscribers.delete(subscriber));
    signal.addEventListener('abort', () => subscriber.inbox.end());
    return subscriber.inbox;
  }

  private become(container, state, action) {
    container.state = state;
    this.changed.ring();
    this.world.note(this.host.id, `docker: ${container.id} is ${state}`);
    this.emit(container, action);
  }
}
