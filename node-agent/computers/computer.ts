import { isDeepStrictEqual } from 'node:util';
import { Mutex } from 'async-mutex';
import { Cause, ComputerState, type Explanation, ProcessRole, type Size } from '../../shared/api.js';
import { Condition } from '../../shared/condition.js';
import { atMost } from '../../shared/clock.js';
import { CasuloError, hasReason } from '../../shared/errors.js';
import { FactKind, type Report } from '../../shared/node-protocol.js';
import type { Host } from '../host.js';
import { Commands } from '../processes/commands.js';
import { SIGKILL } from '../processes/supervisor.js';
import { ProcessTable } from '../processes/table.js';
import { App } from '../services/app.js';
import { Desktop } from '../services/desktop.js';
import { Boot, type Connection } from './boot.js';
import { ensureDisk } from './disk.js';
import { type ComputerRecord, Journal } from './journal.js';
import { labelSoon } from './recovery.js';
import { type Room, Sizing } from './sizing.js';
import { startContainer } from './start.js';

const { STARTING, RUNNING, HIBERNATED, STOPPED, DISCARDED } = ComputerState;

/** How long Docker may take to say that a container died, and what was done to it before. */
const DIE_EVENT_MS = 400;
const RETRY_MS = 1000;
const RESTING_TICK_MS = 240;
const AWAKE = { idle: undefined, heldBytes: undefined };

/** Reserves this much memory for the computer in all, or throws. */
export type Admit = (computer: Computer, totalBytes: number) => Promise<void>;

const because = (cause: Cause): Explanation => ({ cause, message: '', memoryKill: undefined });

/** One computer's life on this host. Whatever changes its state runs in its queue, one at a time. */
export class Computer {
  readonly journal: Journal;
  readonly processes: ProcessTable;
  readonly commands: Commands;
  readonly desktop = new Desktop(this);
  readonly app: App;
  readonly sizing: Sizing;
  /** Set while it has processes, frozen or not. */
  boot?: Boot;
  reservedBytes = 0;
  /** A start was cut short, so its container may run though the record says otherwise. */
  halfStarted = false;
  /** The highest `order` that the present coordinator has given it. */
  lastOrder = 0;
  private deadline = 0;
  private tickedAt = 0;
  private readonly queue = new Mutex();
  private readonly died = new Condition();

  constructor(
    private readonly host: Host,
    record: ComputerRecord,
    private readonly room: Room,
  ) {
    this.journal = new Journal(host, record);
    this.processes = new ProcessTable(host.store, record.id);
    this.commands = new Commands(host.clock, host.disks, this);
    this.app = new App(host, this);
    this.sizing = new Sizing(host, this, room);
    this.settleReservation();
    this.deadline = host.clock.monotonic() + host.identity.idleTimeoutMs;
  }

  get record(): Readonly<ComputerRecord> {
    return this.journal.record;
  }

  get changing(): boolean {
    return this.queue.isLocked();
  }

  get evictable(): boolean {
    return this.record.state === HIBERNATED && !this.changing;
  }

  get arriving(): boolean {
    return this.record.state === STARTING && this.record.copyId !== undefined;
  }

  /** Its first start failed, and the engine was away when it was to be cleaned up. */
  get abandoned(): boolean {
    return this.record.state === STARTING && !this.arriving && !this.queue.isLocked();
  }

  /** Version 0.1 made it, and its files are still in its container. */
  get inContainer(): boolean {
    return !this.record.image && (this.alive || this.record.state === STOPPED);
  }

  get hasContainer(): boolean {
    return this.alive || !!this.boot;
  }

  private get alive(): boolean {
    return this.record.state === RUNNING || this.record.state === HIBERNATED;
  }

  /** The engine may have applied a resize whose answer was lost. */
  private get limitBytes(): number {
    return Math.max(this.record.size.memoryBytes, this.record.resizingTo?.memoryBytes ?? 0);
  }

  report(): Report {
    const { id, state, size, boot, sequence } = this.record;
    const working = this.processes.boundToTurns();
    return {
      computerId: id,
      state,
      size: size.name,
      boot,
      sequence,
      facts: this.journal.facts,
      hibernateInMs: state === RUNNING ? Math.max(0, this.deadline - this.host.clock.monotonic()) : 0,
      runningSeconds: this.journal.runningMs / 1000,
      cpuSeconds: this.journal.cpuSeconds,
      appRevision: this.app.revision,
      copyId: this.record.copyId ?? '',
      heldBytes: this.record.heldBytes,
      workingTurnIds: [...new Set(working.map(({ turnId }) => turnId))],
      drivenTurnIds: working.filter(({ role }) => role === ProcessRole.DRIVER).map(({ turnId }) => turnId),
    };
  }

  /** A call that its coordinator gave up on must not undo a later one. */
  inOrder(order: number): this {
    if (order < this.lastOrder) throw new CasuloError('UNAVAILABLE', 'A later call has overtaken this one.');
    this.lastOrder = order;
    return this;
  }

  /** Nothing shortens a deadline. */
  renew(ms = this.host.identity.idleTimeoutMs): void {
    const { clock, identity } = this.host;
    this.deadline = Math.max(this.deadline, clock.monotonic() + ms);
    // A deadline is one idle timeout after a use.
    this.journal.record.usedAt = Math.max(this.record.usedAt, clock.now() + ms - identity.idleTimeoutMs);
  }

  tick(now: number): void {
    if (this.record.state !== RUNNING) return;
    // Most computers rest most of the time, and then cost little.
    const resting = !!this.boot?.memory.resting(now) && now < this.deadline;
    if (resting && now - this.tickedAt < RESTING_TICK_MS) return;
    this.tickedAt = now;
    this.boot?.tick(resting);
    const due = (): boolean => this.host.clock.monotonic() >= this.deadline;
    if (this.queue.isLocked()) return;
    if (this.sizing.due) this.inBackground(() => this.adjustSize());
    if (!due()) return this.app.tick();
    this.inBackground(async () => {
      if (due()) await this.freeze(Cause.IDLE);
    });
  }

  /** Makes it run, with a full idle timeout ahead. */
  start(admit: Admit, terms = this.record.terms): Promise<void> {
    return this.change(async () => {
      const raised = terms.diskBytes > this.record.terms.diskBytes;
      if (!isDeepStrictEqual(terms, this.record.terms)) {
        this.journal.update({ terms });
        // A power cut must not give it back a network that was taken away. A first boot flushes by itself.
        if (this.record.state !== STARTING) this.host.store.flush();
      }
      if (this.record.sealed && !this.arriving) this.journal.update({ sealed: undefined });
      await this.makeRun(admit);
      await this.boot?.enlargeDisk();
      // New terms come only with a turn that is alone on it. A full disk is of less use than what runs in the background.
      if (raised && this.boot?.needsRestartForDisk()) {
        await this.stop({ ...because(Cause.REQUESTED), diskBytes: terms.diskBytes });
        await this.makeRun(admit);
      }
      this.boot?.memory.forgetPeak();
      this.renew();
    });
  }

  /** Boots a new one that nobody has yet. It stays STARTING, and reserves nothing, until it is started. */
  warmUp(): Promise<void> {
    return this.change(() => this.bootContainer());
  }

  /** Moves a hibernated one's memory to swap. A wake cuts that short. */
  async pushOut(): Promise<void> {
    const { boot } = this;
    if (!boot || !this.evictable) return;
    const pushing = (boot.pushing = new AbortController());
    const heldBytes = await boot.cgroup.pushOut(pushing.signal);
    if (heldBytes === undefined || pushing.signal.aborted || !this.evictable) return;
    this.journal.update({ heldBytes: Math.min(heldBytes, this.record.size.memoryBytes) });
    this.settleReservation();
    this.host.unsent.report(this.record.id);
  }

  /**
   * Its guest, for a call. Wakes it if need be, but does not renew it: that is for the coordinator to decide. Waking
   * gives a full idle timeout, so what the computer itself asks for must not wake it.
   */
  async use({ wake } = { wake: true }): Promise<{ boot: Boot; connection: Connection }> {
    const { state, leavingFor } = this.record;
    if (state !== RUNNING || leavingFor || this.queue.isLocked() || !this.boot?.connection) {
      if (wake) await this.change(() => this.makeRun((computer, bytes) => this.room.admit(computer, bytes)));
      else await this.settled();
    }
    const { boot } = this;
    if (!boot?.connection) throw new CasuloError('UNAVAILABLE', 'The computer has just stopped. Try again.');
    if (wake) this.journal.record.usedAt = this.host.clock.now();
    else if (this.record.state !== RUNNING)
      throw new CasuloError('UNAVAILABLE', 'The computer hibernated meanwhile. Try again.');
    return { boot, connection: boot.connection };
  }

  hibernate(): Promise<void> {
    return this.change(() => this.freeze(Cause.REQUESTED));
  }

  stopIfHibernated(cause: Cause): Promise<void> {
    return this.change(async () => {
      if (this.record.state === HIBERNATED) await this.stop(because(cause));
    });
  }

  stopIfRunning(cause: Cause): void {
    this.inBackground(async () => {
      if (this.record.state === RUNNING) await this.stop(because(cause));
    });
  }

  migrateIfStopped(signal: AbortSignal): Promise<void> {
    return this.change(async () => {
      if (this.record.state === STOPPED) await ensureDisk(this.host, this.journal, signal);
    });
  }

  /** The image that its disk stands on, for a move. One that has no disk is stopped and given one. */
  findImage(): Promise<string> {
    return this.change(async () => {
      if (this.inContainer && this.alive) await this.stop(because(Cause.EVICTED));
      return ensureDisk(this.host, this.journal);
    });
  }

  /** Stops it, and keeps it stopped while its files are copied. */
  seal(): Promise<void> {
    return this.change(async () => {
      await this.reconcile();
      if (this.record.state === DISCARDED) return;
      if (this.alive) await this.stop(because(Cause.EVICTED));
      this.journal.update({ sealed: true });
    });
  }

  /** Runs a step of a move in its queue. */
  whileSealed(step: () => Promise<void>): Promise<void> {
    return this.queue.runExclusive(() => {
      if (!this.record.sealed || this.record.state === DISCARDED)
        throw new CasuloError('UNAVAILABLE', 'The move was given up.');
      return step();
    });
  }

  resize(size: Size, admit: Admit): Promise<void> {
    return this.change(async () => {
      if (this.halfStarted || this.record.resizingTo) await this.reconcile();
      const from = this.record.size;
      if (size.name === from.name) return this.journal.update({ baseSize: undefined });
      if (size.memoryBytes < from.memoryBytes || size.cpus < from.cpus) {
        if (this.alive) await this.stop(because(Cause.REQUESTED));
      } else if (this.alive) {
        await admit(this, size.memoryBytes);
      }
      this.journal.update({ resizingTo: size });
      await this.sizing.take(size);
      this.host.store.flush();
    });
  }

  erase(cause: Cause): Promise<void> {
    return this.change(async () => {
      if (this.journal.deleted) return;
      this.boot?.memory.sample();
      await this.host.engine.remove(this.record.id);
      this.endBoot(because(cause));
      await this.host.disks.remove(this.record.id);
      this.journal.update({ state: DISCARDED });
    });
  }

  /** Brings the record in line with what the engine has. */
  audit(): Promise<void> {
    return this.queue.runExclusive(() => this.reconcile().finally(() => this.settleReservation()));
  }

  /** Resolves once the changes asked for so far are done. */
  settled(): Promise<void> {
    return this.queue.runExclusive(() => undefined);
  }

  onEngineEvent(action: string): void {
    const now = this.host.clock.monotonic();
    const memory = this.boot?.memory;
    if (memory && action === 'kill') memory.evidence.killEventAt = now;
    if (memory && action === 'oom') {
      memory.evidence.oomEventAt = now;
      // On v1 the event can come before the kill is counted.
      memory.sample();
      memory.hurry();
    }
    if (action === 'die') this.died.notify();
    if (['die', 'destroy', 'pause', 'unpause', 'start'].includes(action)) {
      const expected =
        { die: STOPPED, destroy: this.inContainer ? DISCARDED : STOPPED, pause: HIBERNATED }[action] ?? RUNNING;
      this.inBackground(async () => {
        if (this.record.state !== expected) await this.reconcile();
      });
    }
  }

  /** If the engine refuses a step, it knows something that the record does not. So look, and try once more. */
  private change<T>(step: () => Promise<T>): Promise<T> {
    return this.queue.runExclusive(async () => {
      try {
        return await step();
      } catch (error) {
        if (!hasReason(error, 'COMPUTER_FAILED')) throw error;
        const before = this.record.sequence;
        await this.reconcile();
        if (this.record.sequence === before) throw error;
        return await step();
      } finally {
        this.settleReservation();
      }
    });
  }

  /** Memory stays reserved for as long as the container may be using it. */
  private settleReservation(): void {
    this.reservedBytes = this.alive || this.halfStarted ? (this.record.heldBytes ?? this.limitBytes) : 0;
  }

  private inBackground(step: () => Promise<void>): void {
    this.change(step).catch((error: unknown) => {
      this.host.log.warn({ computerId: this.record.id, err: error }, 'a change of state failed');
      this.renew(RETRY_MS);
    });
  }

  private async makeRun(admit: Admit): Promise<void> {
    if (this.record.sealed) throw new CasuloError('UNAVAILABLE', 'The computer is moving to another node. Try again.');
    // A pause or kill whose answer was lost may have happened.
    if (this.alive && (!this.boot || this.record.leavingFor)) await this.reconcile();
    if (this.alive) await this.refence();
    if (this.record.state === HIBERNATED) {
      if (this.record.heldBytes !== undefined) await admit(this, this.limitBytes);
      this.boot?.holdIn();
      if (this.record.idle) this.journal.update(AWAKE);
      await (this.boot?.unpause() ?? this.host.engine.unpause(this.record.id));
      this.markRunning();
    }
    await this.reachGuest();
    if (this.record.state === DISCARDED) throw new CasuloError('COMPUTER_DISCARDED', "The computer's files are gone.");
    if (this.record.state !== RUNNING) await this.bootUp(admit);
    await this.adjustSize();
    this.journal.record.usedAt = this.host.clock.now();
  }

  private async bootUp(admit: Admit): Promise<void> {
    // A warm one may have died, and a start that was cut short may still have the disk.
    if (this.halfStarted || (this.boot && !this.boot.connection)) await this.reconcile();
    // Before it takes any memory, since this may take minutes.
    if (this.inContainer) await ensureDisk(this.host, this.journal);
    await admit(this, this.limitBytes);
    if (this.boot?.connection) {
      // It is warm.
      await this.sizing.applyLimits();
      await this.boot.showSize();
      await this.refence();
    } else {
      await this.bootContainer();
    }
    this.app.hurry();
    this.markRunning({ boot: this.record.boot + 1, warnedPercent: 0, crashed: undefined });
    // Before anyone is told that it runs, since a record that a power cut leaves as STARTING is erased with its files.
    this.host.store.flush();
    void labelSoon(this.host, this.record);
  }

  private async bootContainer(): Promise<void> {
    if (this.record.state === STARTING) {
      this.journal.update();
      this.host.store.flush();
    }
    const image = await ensureDisk(this.host, this.journal);
    await this.sizing.applyLimits();
    this.halfStarted = true;
    const launch = { image, limits: this.sizing.limits, newBoot: (pid: number): Boot => this.newBoot(pid) };
    this.boot = await startContainer(this.host, this.journal, launch).catch((error: unknown) => {
      this.halfStarted = hasReason(error, 'NODE_UNAVAILABLE');
      throw error;
    });
    this.halfStarted = false;
    await this.boot.showSize();
  }

  /** A change of its agent's network, for one that has its processes. */
  private async refence(): Promise<void> {
    const { id, terms, fenced } = this.record;
    if (fenced === String(terms.network)) return;
    this.journal.update({ fenced: undefined });
    try {
      await this.host.engine.setFirewall(id, terms.network);
    } catch (error) {
      if (this.alive && hasReason(error, 'COMPUTER_FAILED')) await this.stop(because(Cause.CRASHED));
      throw error;
    }
    this.journal.update({ fenced: String(terms.network) });
  }

  private newBoot(pid: number): Boot {
    return new Boot(this.host, pid, this.journal, this.processes, {
      onGuestLost: (boot) => {
        boot.memory.sample();
        this.inBackground(() => this.reachGuest());
      },
      onBrowserAsk: (ask, link) => void this.desktop.answer(ask, link),
    });
  }

  /** A running computer whose guest cannot be reached is dead, whatever its container says. */
  private async reachGuest(): Promise<void> {
    const { boot } = this;
    if (this.record.state !== RUNNING || !boot || boot.connection) return;
    const dieEvent = this.died.next();
    if (await boot.connect()) return;
    boot.memory.sample();
    if (boot.memory.evidence.guestKillAt === undefined) await atMost(this.host.clock, DIE_EVENT_MS, dieEvent);
    await this.stop(this.explainDeath());
  }

  private explainDeath(): Explanation {
    if (this.host.disks.wasStopped(this.record.id)) return because(Cause.HOST_DISK_FULL);
    return this.boot?.memory.explainDeath() ?? because(Cause.CRASHED);
  }

  private endContainer(): Promise<void> {
    return this.host.engine[this.inContainer ? 'kill' : 'remove'](this.record.id);
  }

  private async freeze(cause: Cause): Promise<void> {
    if (this.record.state !== RUNNING) return;
    this.journal.update({ leavingFor: cause });
    await this.host.engine.pause(this.record.id);
    this.markHibernated(cause);
  }

  private async stop(explanation: Explanation): Promise<void> {
    this.journal.update({ leavingFor: explanation.cause });
    await this.endContainer();
    this.markStopped(explanation);
  }

  /** A failure here is no reason to refuse a turn, and the next tick tries again. */
  private async adjustSize(): Promise<void> {
    if (this.record.state !== RUNNING || !this.sizing.due) return;
    await this.sizing.adjust().catch((error: unknown) => {
      this.host.log.warn({ computerId: this.record.id, err: error }, "a computer's limits could not be changed");
    });
  }

  private async reconcile(): Promise<void> {
    const { engine, disks } = this.host;
    const { id, state, pid, leavingFor } = this.record;
    if (state === DISCARDED || this.arriving) return;
    if (state === STARTING) {
      await engine.remove(id);
      return this.endBoot(because(Cause.CRASHED));
    }
    const container = await engine.inspect(id);
    const up = container?.state === 'running' || container?.state === 'paused';
    const sameBoot = this.alive && up && container.pid === pid;
    // Nobody knows when it died while the node agent was down, so it is billed only up to the last record.
    if (!this.boot && !sameBoot) this.journal.record.runningSince = undefined;

    if (this.inContainer ? !container : !disks.has(id)) {
      await engine.remove(id);
      const explanation = because(Cause.CRASHED);
      this.endBoot(explanation);
      return this.journal.tell({ kind: FactKind.VANISHED, explanation }, { state: DISCARDED });
    }
    if (sameBoot) {
      this.boot ??= this.newBoot(pid);
      if (container.state === 'paused' && state === RUNNING) this.markHibernated(leavingFor ?? Cause.REQUESTED);
      if (container.state === 'running' && state === HIBERNATED) {
        this.boot.holdIn();
        this.markRunning();
      }
      if (this.record.leavingFor) this.journal.update({ leavingFor: undefined });
      await this.reachGuest();
    } else {
      const death = leavingFor ? because(leavingFor) : this.alive && this.explainDeath();
      // If it is up, someone else started it, or a start was cut short.
      if (this.inContainer ? up : container) await this.endContainer();
      this.halfStarted = false;
      if (this.alive) this.markStopped(death || because(Cause.CRASHED));
    }
    if (this.record.resizingTo) await this.sizing.take(this.record.resizingTo);
  }

  private markRunning(changes: Partial<ComputerRecord> = {}): void {
    this.renew();
    this.journal.tell(
      { kind: FactKind.STARTED, setAside: this.record.setAside },
      { ...changes, ...AWAKE, state: RUNNING, setAside: undefined },
    );
  }

  private markHibernated(cause: Cause): void {
    this.boot?.memory.sample();
    this.boot?.leaveCpus();
    const fact = { kind: FactKind.HIBERNATED, explanation: because(cause) };
    this.journal.tell(fact, { state: HIBERNATED, leavingFor: undefined });
  }

  private markStopped(explanation: Explanation): void {
    this.journal.atomically(() => {
      this.endBoot(explanation);
      this.journal.tell(
        { kind: FactKind.STOPPED, explanation },
        {
          ...AWAKE,
          state: STOPPED,
          leavingFor: undefined,
          screenId: undefined,
          crashed: explanation.cause === Cause.CRASHED,
        },
      );
      this.sizing.giveBack();
    });
  }

  private endBoot(explanation: Explanation): void {
    this.boot?.disconnect();
    this.boot?.leaveCpus();
    this.boot = undefined;
    this.halfStarted = false;
    this.reservedBytes = 0;
    for (const process of this.processes.withCgroups()) {
      if (!process.exit) this.processes.update(process, { exit: { code: 128 + SIGKILL, explanation } });
      this.processes.cgroupRemoved(process);
    }
  }
}
