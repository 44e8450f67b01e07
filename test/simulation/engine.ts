// One host's Docker. It outlives the node agent, and finishes a step whose caller has died.
import { Condition } from '../../shared/condition.js';
import { CasuloError } from '../../shared/errors.js';
import { Guest } from './guest.js';
import { Inbox } from './network.js';

const away = () => new CasuloError('NODE_UNAVAILABLE', "The node's Docker engine does not answer.");
const refused = (why) => new CasuloError('COMPUTER_FAILED', `The node's Docker engine refused: ${why}`);

export class Docker {
  readonly containers = new Map();
  readonly guests = new Map();
  readonly changed = new Condition();
  down = false;
  dropsEvents = false;
  askedAt = 0;
  /** When its last outage ended, or will. */
  upAt = 0;
  private readonly subscribers = new Set();

  constructor(
    private readonly world,
    private readonly host,
  ) {}

  /** The `Engine` of one node agent. A call of a method that is not written here is a slip. */
  clientFor(process) {
    const steps = Object.entries({ ...this.steps(), events: (signal) => this.subscribe(process, signal) });
    return Object.fromEntries(steps.map(([name, step]) => [name, (...args) => this.ask(process, () => step(...args))]));
  }

  goDown() {
    this.down = true;
    for (const { process, inbox } of this.subscribers) process.after(1, () => inbox.end(away()));
    this.subscribers.clear();
  }

  /** `fate`: why, if not at Casulo's own wish. */
  stop(container, fate?) {
    const { guest } = container;
    if (!guest) return;
    if (fate) guest.fates.add(fate);
    guest.containerUp = false;
    guest.process.kill();
    guest.proxy.end(guest.fates.size === 0);
    container.guest = undefined;
    this.emit(container, 'kill');
    this.become(container, 'exited', 'die');
  }

  remove(container, fate?) {
    this.stop(container, fate);
    this.become(container, 'removed', 'destroy');
    this.containers.delete(container.id);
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
      list: () => new Map([...containers].map(([id, { state, disposable }]) => [id, { state, disposable }])),
      inspect: (id) => containers.get(id) && { state: get(id).state, pid: get(id).guest?.pid ?? 0 },
      lastWords: () => '',
      run: (id, _, size) => {
        if (containers.has(id)) this.remove(get(id));
        const files = host.pool.disks.get(id)?.files;
        if (!files) throw refused("cannot open the computer's disk");
        const container = { id, size, files, disposable: true, warm: host.computers?.warm.has(id) };
        containers.set(id, container);
        container.guest = new Guest(world, host, container, this.guests.size + 1);
        this.guests.set(container.guest.pid, container.guest);
        world.truth.computer(id).runs.push(container.guest);
        this.become(container, 'running', 'start');
        world.invariants.memoryTaken(host, id);
      },
      setFirewall: (id, network) => {
        get(id, 'running', 'paused').network = String(network);
        get(id).guest.proxy.listen(network);
      },
      pause: (id) => {
        get(id, 'running').guest.process.freeze();
        this.become(get(id), 'paused', 'pause');
        world.invariants.hibernated(host, id);
      },
      unpause: (id) => {
        get(id, 'paused').guest.process.thaw();
        get(id).guest.heldBytes = undefined;
        this.become(get(id), 'running', 'unpause');
        world.sandboxes.runs(host, id);
        world.invariants.memoryTaken(host, id);
      },
      kill: (id) => containers.has(id) && this.stop(get(id)),
      setLimits: (id, size) => {
        get(id).size = size;
        world.invariants.memoryTaken(host, id);
      },
      remove: (id) => containers.has(id) && this.remove(get(id)),
    };
  }

  /** An outage that begins between a step and its answer leaves the caller in doubt. */
  private async ask(process, step) {
    const { scheduler, chance } = this.world;
    const { bootedAt } = this.host.machine;
    this.askedAt = scheduler.now;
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
    this.changed.notify();
    this.world.note(this.host.id, `docker: ${container.id} is ${state}`);
    if (state === 'running') this.world.losses.checkRunning();
    this.emit(container, action);
  }
}
