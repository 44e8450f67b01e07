// One run of a container: its guest, its commands and its cgroup. A command is a script in JSON.
import { Cause, FileServiceDefinition, WaitReason } from '../../shared/api.js';
import { Condition } from '../../shared/condition.js';
import { CasuloError } from '../../shared/errors.js';
import { GuestServiceDefinition } from '../../shared/guest-protocol.js';
import { prepend } from '../../shared/rpc/streams.js';
import { MIB } from '../../shared/units.js';
import { Inbox } from './network.js';
import { Proxy } from './proxy.js';
import { Process } from './scheduler.js';

export const SIGNAL_EVERY_MS = 1000;

export class Guest {
  readonly process;
  readonly proxy;
  /** What the world did to it, each of which would be a true cause of its death. */
  readonly fates = new Set();
  /** The container outlives a guest that was killed for memory. */
  containerUp = true;
  /** It does what it can to stay awake. */
  strays = false;
  /** What it holds of the host's memory, once the rest is in swap. */
  heldBytes;
  writes = 0;
  private trusted = [];
  private guestKills = 0;
  private readonly slots = new Map();
  private readonly pauses = new Map();
  private readonly changed = new Condition();
  private watcher;
  /** Each takes CPU, by which the node agent knows to look. */
  private allocations = 0;

  constructor(
    private readonly world,
    private readonly host,
    private readonly container,
    readonly pid,
  ) {
    this.process = new Process(world.scheduler, host.machine);
    this.proxy = new Proxy(world, host, container.id, this);
    const offer = world.network.listen(`${host.id}/${pid}`, this.process);
    offer(GuestServiceDefinition, this.commands());
    offer(FileServiceDefinition, this.files());
  }

  get usedBytes() {
    let bytes = 50 * MIB;
    for (const each of this.slots.values()) if (!each.exit) bytes += each.bytes;
    return bytes;
  }

  killForMemory() {
    this.fates.add(Cause.OUT_OF_MEMORY);
    this.guestKills++;
    this.process.kill();
  }

  readonly cgroup = {
    prepare: async () => undefined,
    sample: () =>
      this.containerUp
        ? { memoryBytes: this.usedBytes, faultedBytes: 0, cpuSeconds: this.cgroup.cpuSeconds() }
        : undefined,
    peakBytes: () => undefined,
    reached: () => true,
    refusedForks: () => 0,
    // A command is one process, whose id is its slot's name.
    pids: () => this.cgroup.slots(),
    pidsOf: (slot) => (this.cgroup.thrives(slot) ? [slot] : []),
    largestFirst: (slots) => slots.toSorted((a, b) => this.cgroup.slotBytes(b) - this.cgroup.slotBytes(a)),
    slotBytes: (slot) => (this.cgroup.thrives(slot) ? this.slots.get(slot).bytes : 0),
    kill: (slot) => (this.world.reach('excess killed', slot), this.cgroup.signal(slot, 9)),
    swapOut: async (signal) => {
      await this.host.process.clock.sleep(this.world.chance.between(10, 1500), signal);
      if (signal.aborted || this.container.state !== 'paused') return undefined;
      this.world.reach('swapped out', this.container.id);
      return (this.heldBytes = 4 * MIB);
    },
    slotPeakBytes: () => 0,
    spike: () => undefined,
    cpuSeconds: () => this.allocations + this.writes / 10,
    stopSwapping: () => undefined,
    thawed: () => this.containerUp && this.container.state === 'running',
    guestKills: () => (this.containerUp ? this.guestKills : 0),
    kills: (slot) => this.slots.get(slot)?.kills ?? 0,
    slots: () => [...this.slots.keys()].filter((slot) => this.cgroup.thrives(slot)),
    enter: async (slot, pid) => (this.containerUp ? pid : undefined),
    thrives: (slot) => this.containerUp && this.slots.has(slot) && !this.slots.get(slot).exit,
    signal: (slot, signal) => {
      this.process.after(1, () => this.exit(slot, 128 + signal, true));
      return Number(this.cgroup.thrives(slot));
    },
    remove: (slot) => !this.cgroup.thrives(slot),
  };

  private commands() {
    return {
      watch: () => {
        for (const [slot, { running }] of this.slots) if (!running) this.slots.delete(slot);
        const all = [...this.slots];
        this.watcher?.end();
        this.watcher = new Inbox();
        this.watcher.push({
          runningSlots: all.filter(([, { exit }]) => !exit).map(([slot]) => slot),
          exits: all.flatMap(([, { exit }]) => exit ?? []),
          pauses: [...this.pauses.values()],
        });
        return this.watcher;
      },
      prepareShell: ({ slot }) => ({ pid: this.slots.set(slot, { slot, kills: 0, bytes: 0 }).size }),
      run: ({ slot, command, env, background, drivenTurnId }, signal) => {
        const shell = this.slots.get(slot);
        if (!shell || shell.exit) throw new CasuloError('PROCESS_NOT_FOUND', 'The waiting shell is gone.');
        Object.assign(shell, { running: true, env });
        this.world.invariants.served(this.host, this.container.id);
        const script = JSON.parse(command.replace(/^set -e.* ERR; /, ''));
        if (script.callId) this.world.quotas.commandStarted(this.container.id, script.callId);
        if (script.writes) this.world.builds.scriptRan(this.container.id, this);
        if (script.hosts) this.world.permits.commandStarted(this.container.id, script.askedAt, env, this.trusted);
        void this.play(slot, script, drivenTurnId);
        return background ? [{}] : prepend({}, this.output(slot, signal));
      },
      follow: ({ slot }, signal) => this.output(slot, signal),
      trust: ({ certificates }) => ((this.trusted = certificates), {}),
      ping: () => ({}),
      answerPause: ({ pauseId }) => (this.pauses.delete(pauseId), this.changed.notify(), {}),
    };
  }

  private files() {
    const { world, host, container } = this;
    const write = (path) => this.write(path);
    return {
      async writeFile(messages) {
        let path;
        for await (const message of messages) {
          path ??= message.path;
          if (message.more) continue;
          world.invariants.served(host, container.id);
          await write(path);
          return {};
        }
        throw new CasuloError('WRITE_INCOMPLETE', 'The stream ended before its last message.');
      },
      statFile({ path }) {
        if (!container.files.has(path)) throw new CasuloError('FILE_NOT_FOUND', `There is no ${path}.`);
        return {};
      },
    };
  }

  /** Waits while the disk is frozen. */
  private async write(path) {
    const { world, host, container } = this;
    while (host.pool.disks.get(container.id)?.frozen) await this.process.clock.sleep(10);
    this.writes++;
    if (!world.truth.writesAskedAt.has(path)) host.pool.moments['set up'].notify();
    container.files.add(path);
    if (world.database.computers.get(container.id).nodeId !== host.id) return;
    world.checkpoints.filesChanged(container.id, container.files, { askedAt: world.truth.writesAskedAt.get(path) });
    world.truth.writtenIn.set(path, world.truth.computer(container.id).versions.length - 1);
  }

  private async *output(slot, signal) {
    const command = this.slots.get(slot);
    if (!command) throw new CasuloError('PROCESS_NOT_FOUND', 'The computer no longer knows this command.');
    if (await this.changed.until(() => !!command.exit, signal))
      yield { output: { output: { $case: 'exit', value: command.exit } } };
  }

  private async play(slot, { ms, ending, pauses, strays, mibPerSecond, writes = [], hosts = [], burst = [] }, turnId) {
    if (strays && !this.strays) void this.keepPausing();
    const command = this.slots.get(slot);
    const truth = turnId
      ? this.world.truth.turn(this.world.tenants.idOn(this.container.id, turnId))
      : { causes: new Set() };
    truth.driverSignals = !pauses;
    // A script that is cut short has written all but its last file.
    for (const path of writes.slice(0, -1)) await this.write(path);
    for (const host of burst) this.connect(host, command);
    for (let leftMs = ms; leftMs > 0 && !command.exit; leftMs -= SIGNAL_EVERY_MS) {
      if (turnId) this.watcher?.push({ signalledTurnIds: [turnId] });
      for (const host of hosts) this.connect(host, command);
      if (mibPerSecond) this.allocate(slot, mibPerSecond * MIB);
      await this.process.clock.sleep(Math.min(leftMs, SIGNAL_EVERY_MS));
    }
    if (pauses && !command.exit) {
      truth.waitingSince ??= this.world.scheduler.now;
      this.pauses.set(slot, { id: slot, turnId, reason: WaitReason.APPROVAL });
      this.watcher?.push({ pauses: [this.pauses.get(slot)] });
      await this.changed.until(() => !this.pauses.has(slot));
      await this.process.clock.sleep(100);
    }
    if (command.exit) return;
    for (const path of writes.slice(-1)) await this.write(path);
    if (ending === 'hang') return void (truth.driverSignals = false);
    const [cause, code] = ENDINGS[ending];
    truth.causes.add(cause);
    if (ending === 'memory') command.kills++;
    this.exit(slot, code, ending === 'memory');
  }

  /** With no port, it shows its name. Each of those has a port of its own, so that a count tells which it is of. */
  private connect(host, command) {
    const [name, port] = host.split(':');
    const target = { name, port: Number(port ?? 1000 + this.world.truth.attempts++), named: !port };
    void this.world.watch(this.proxy.connect(target, command));
  }

  /** The kernel kills a command that would take its container past the limit. */
  private allocate(slot, bytes) {
    const command = this.slots.get(slot);
    this.allocations++;
    command.bytes += bytes;
    if (this.usedBytes <= this.container.size.memoryBytes) return;
    command.kills++;
    this.exit(slot, 137, true);
    this.host.docker.emit(this.container, 'oom');
  }

  /** What a command left running, and that speaks for a turn that it made up. */
  private async keepPausing() {
    this.strays = true;
    for (let count = 0; ; await this.process.clock.sleep(2 * SIGNAL_EVERY_MS))
      this.watcher?.push({ pauses: [{ id: `stray${++count}`, turnId: 'made-up', reason: WaitReason.APPROVAL }] });
  }

  private exit(slot, code, signaled) {
    const command = this.slots.get(slot);
    if (!command || command.exit) return;
    command.exit = { slot, code, signaled };
    this.pauses.delete(slot);
    if (command.running) this.watcher?.push({ exits: [command.exit] });
    this.changed.notify();
  }
}

const ENDINGS = { succeed: [Cause.COMPLETED, 0], fail: [Cause.FAILED, 1], memory: [Cause.OUT_OF_MEMORY, 137] };
