import { ProcessRole, type Usage } from '../../shared/api.js';
import { within } from '../../shared/clock.js';
import type { BrowserAsk, ExitStatus, WatchResponse } from '../../shared/guest-protocol.js';
import { LIMITS } from '../../shared/limits.js';
import { FactKind, type Permits } from '../../shared/node-protocol.js';
import { firstAndRest, prepend } from '../../shared/rpc/streams.js';
import type { Cgroup } from '../cgroups/cgroup.js';
import { DiskWatch } from '../disks/watch.js';
import type { GuestLink } from '../guest/link.js';
import { Shells } from '../guest/shells.js';
import { checkNews } from '../guest/untrusted.js';
import { Watchdog } from '../guest/watchdog.js';
import type { Host } from '../host.js';
import type { Journal, NewFact } from '../journal.js';
import { MemoryMonitor } from '../memory/monitor.js';
import { SIGKILL, Supervisor } from './supervisor.js';
import { NO_PERMITS, Traffic } from './traffic.js';
import { Trust } from './trust.js';
import type { ProcessTable } from '../processes/table.js';
import type { View } from '../view/views.js';

/** The pause after each message from a guest, so that a flood of them cannot keep the node agent busy. */
const PACE_MS = 20;
/** The most connections in one boot. A healthy guest's stream breaks only when the node agent restarts. */
const MAX_CONNECTIONS = 3;
/** The computer's other wishes wait meanwhile, a withdrawal among them. */
const TRUST_MS = 5000;
const THAW_LOOK = { everyMs: 1, times: 200 };
const SHOW_MS = { working: 200, resting: 5000 };

export interface Connection {
  link: GuestLink;
  shells: Shells;
  watchdog: Watchdog;
  /** These two are as in the guest's WatchResponse. */
  knowsUsers: boolean;
  runsCode: boolean;
}

export interface BootListener {
  onGuestLost(boot: Boot): void;
  onBrowserAsk(ask: BrowserAsk, link: GuestLink): void;
}

/** How a computer's commands reach its present boot. */
export interface Boots {
  /** Set while the computer has processes, frozen or not. */
  readonly boot: Boot | undefined;
  /**
   * Resolves once the computer runs. Waking renews the deadline, so the computer's own requests must not wake it. A use
   * that may write also waits until that cannot get into a checkpoint which is due.
   */
  use(options?: { wake?: boolean; writes?: boolean }): Promise<{ boot: Boot; connection: Connection }>;
}

/** All that belongs to one run of a computer's container, from its start to its stop. */
export class Boot {
  readonly cgroup: Cgroup;
  readonly memory: MemoryMonitor;
  readonly disk: DiskWatch;
  readonly supervisor: Supervisor;
  readonly traffic: Traffic;
  private readonly trust: Trust;
  /** Unset until the guest has been reached, and once it is lost. */
  connection?: Connection;
  /** Set while its memory is on its way to swap. */
  swapping?: AbortController;
  /** A disk allowance that could not be applied while the disk was mounted. */
  refusedDiskBytes?: number;
  /** The pauses that wait for an answer: turn id to pause id. */
  private readonly pauses = new Map<string, string>();
  /** The pauses that the journal has had no room for yet, by turn id. */
  private readonly unreportedPauses = new Map<string, NewFact>();
  /** Cgroups that may belong to no command, to be removed once they are empty. */
  private straySlots: string[] = [];
  private connections = 0;
  /** Unset for a computer that has no disk. That one sees the host's memory and CPUs. */
  private readonly view?: View;
  private shownCpuSeconds?: number;
  private shownSize?: string;
  private shownAt = -Infinity;

  constructor(
    private readonly host: Host,
    private readonly pid: number,
    private readonly journal: Journal,
    private readonly processes: ProcessTable,
    private readonly listener: BootListener,
  ) {
    this.cgroup = host.cgroupOf(pid);
    this.memory = new MemoryMonitor(host.clock, this.cgroup, journal, processes, () =>
      host.unsent.sample(journal.record.id),
    );
    const onDisk = !!journal.record.image;
    this.disk = new DiskWatch(() => (onDisk ? host.disks.usage(pid) : undefined), journal);
    if (onDisk) this.view = host.viewOf(pid, this.cgroup);
    this.traffic = new Traffic(host, pid, this.cgroup, journal, processes);
    this.trust = new Trust(host, journal.record.id);
    this.supervisor = new Supervisor(this.cgroup, journal, processes, this.memory, this.disk, this.traffic);
    processes.cgroupsFound(this.cgroup.slots());
  }

  /** Tries once to reach the guest. */
  async connect(): Promise<boolean> {
    const { clock, guestTimeoutMs } = this.host;
    const link = this.connections < MAX_CONNECTIONS && this.host.linkToGuest(this.pid);
    if (!link) return false;
    try {
      const [first, news] = await within(clock, guestTimeoutMs, firstAndRest(link.guest.watch({})));
      if (!first) throw new Error('the guest did not answer');
      const snapshot = checkNews(first);
      await this.cgroup.prepare();
      this.supervisor.adopt(snapshot);
      this.straySlots = this.cgroup.slots();
      const watchdog = new Watchdog(guestTimeoutMs, () => link.guest.ping({}));
      this.connections++;
      const shells = new Shells(link, this.cgroup, watchdog);
      this.connection = { link, watchdog, shells, knowsUsers: snapshot.knowsUsers, runsCode: snapshot.runsCode };
      this.connection.shells.refill(1);
      void this.listen(this.connection, prepend(snapshot, news));
      return true;
    } catch (error) {
      this.host.log.debug({ computerId: this.journal.record.id, err: error }, 'guest not reached');
      link.close();
      return false;
    }
  }

  tick(resting: boolean): void {
    this.memory.tick();
    const now = this.host.clock.monotonic();
    const showing = now - this.shownAt >= SHOW_MS[resting ? 'resting' : 'working'];
    if (showing || !resting) this.disk.sample();
    // One that has used no CPU since has read nothing, and its figures are the same.
    if (showing && resting && this.shownCpuSeconds === this.journal.record.bootCpuSeconds) this.shownAt = now;
    else if (showing) void this.show();
    this.supervisor.tick(resting);
    this.traffic.tick(now);
    this.reportPauses();
    this.connection?.watchdog.tick(now);
    if (this.connection?.watchdog.givenUp) this.giveUp();
    this.straySlots = this.straySlots.filter((slot) => !this.processes.inSlot(slot) && !this.cgroup.remove(slot));
  }

  noteCpu(): void {
    this.journal.noteCpu(this.cgroup.cpuSeconds());
  }

  /** Brings all that it is billed for up to date. */
  async measure(): Promise<void> {
    await this.traffic.collect();
    this.noteCpu();
    this.disk.sample();
  }

  /** Its commands' variables for its credentials. */
  get credentialVariables(): Record<string, string> {
    return this.trust.variablesFor(this.traffic.proxy.permits);
  }

  /** `running`: its guest can be told whom to trust. */
  lacks(permits: Permits, running: boolean): boolean {
    const { permits: inForce = NO_PERMITS, authorities } = this.traffic.proxy;
    return inForce.revision !== permits.revision || (running && !!this.connection && this.trust.due(authorities));
  }

  /** The proxy comes first, so that a withdrawal does not depend on the guest. */
  async permit(permits: Permits, running: boolean): Promise<void> {
    const { proxy } = this.traffic;
    if ((proxy.permits ?? NO_PERMITS).revision !== permits.revision) await proxy.setPermits(permits);
    const { connection } = this;
    if (!running || !connection || !this.trust.due(proxy.authorities)) return;
    await this.trust.tell(proxy.authorities, (certificates) =>
      connection.link.guest.trust({ certificates }, { timeoutMs: TRUST_MS }),
    );
  }

  /** Records a command's exit, once what it was refused is known. */
  async settle(exit: ExitStatus): Promise<void> {
    const process = this.processes.inSlot(exit.slot);
    // Even if nothing waits for it, or its refusals would be blamed on the next command.
    const collecting = process && !process.exit && this.traffic.beforeExit(process);
    // A death for memory is judged by the kernel's counts of that moment.
    const mayBeMemory = exit.complaint || (exit.signaled && !process?.signalsSent[exit.code - 128]);
    if (collecting && !mayBeMemory) await collecting;
    if (!process || this.processes.inSlot(exit.slot) === process) this.supervisor.settle(exit);
  }

  /** Resolves once the computer sees its present size. */
  async showSize(): Promise<void> {
    if (this.shownSize !== this.journal.record.size.name) await this.show();
  }

  /** A failure is only logged, since the computer can work with a stale view. */
  private async show(): Promise<void> {
    const { id, size, bootCpuSeconds: cpuSeconds } = this.journal.record;
    const { memoryBytes: usedBytes = this.cgroup.sample()?.memoryBytes ?? 0, cpus = 0 } = this.memory.usage ?? {};
    this.shownAt = this.host.clock.monotonic();
    this.shownSize = size.name;
    this.shownCpuSeconds = cpuSeconds;
    await this.view
      ?.show({ size, usedBytes, cpuSeconds }, cpus)
      .catch((error: unknown) =>
        this.host.log.warn({ computerId: id, err: error }, "a computer's view of itself is stale"),
      );
  }

  /** True if the disk is nearly full, and only background commands are running. */
  worthRestartingForDisk(): boolean {
    return this.disk.nearlyFull() && this.processes.running().every(({ role }) => role === ProcessRole.BACKGROUND);
  }

  get usage(): Usage | undefined {
    const { usedBytes: diskBytes = 0, sizeBytes: diskLimitBytes = 0 } = this.disk.usage ?? {};
    return this.memory.usage && { ...this.memory.usage, diskBytes, diskLimitBytes };
  }

  /** Call it when the computer hibernates or stops. */
  leaveCpus(): void {
    this.view?.close();
  }

  /** Call it when the guest hangs or breaks the protocol. The computer is then stopped. */
  giveUp(): void {
    if (!this.connection) return;
    this.host.log.warn({ computerId: this.journal.record.id }, 'gave up on a guest that hangs or talks nonsense');
    this.connections = MAX_CONNECTIONS;
    this.disconnect();
    this.listener.onGuestLost(this);
  }

  /** Stops moving the computer's memory to swap. Call it before the computer runs again. */
  stopSwapping(): void {
    this.swapping?.abort();
    this.cgroup.stopSwapping();
  }

  /**
   * Resolves once the kernel has thawed the computer, which is a third sooner than Docker answers. Docker holds the
   * container's lock until it answers, so later calls keep their order. If the answer is lost, the record is still true.
   */
  async unpause(): Promise<void> {
    const { engine, clock } = this.host;
    // If someone else has already thawed it, only Docker's answer shows that this call is done.
    let looking = !this.cgroup.thawed();
    const answer = engine.unpause(this.journal.record.id).finally(() => (looking = false));
    answer.catch(() => undefined);
    for (let looks = 0; looks < THAW_LOOK.times && looking; looks++) {
      await clock.sleep(THAW_LOOK.everyMs);
      if (this.cgroup.thawed()) return;
    }
    return answer;
  }

  /** Gives up a shell that ran no command. */
  dropSlot(slot: string): void {
    this.cgroup.signal(slot, SIGKILL);
    this.straySlots.push(slot);
  }

  async answerPause(pauseId: string, payload: Uint8Array): Promise<void> {
    await this.connection?.watchdog.expect(this.connection.link.guest.answerPause({ pauseId, payload }));
    for (const [turnId, id] of this.pauses) if (id === pauseId) this.pauses.delete(turnId);
  }

  /** A background command outlives its turn, and must not wait for ever. A frozen guest hears this when it wakes. */
  refusePause(turnId: string): void {
    const pauseId = this.pauses.get(turnId);
    if (!this.pauses.delete(turnId)) return;
    this.connection?.link.guest.answerPause({ pauseId, turnEnded: true }).catch(() => undefined);
  }

  disconnect(): void {
    const { connection } = this;
    this.swapping?.abort();
    this.connection = undefined;
    connection?.link.close();
  }

  /** `over`: its container has gone. Otherwise the node agent is stopping, and the computer runs on. */
  close(over: boolean): void {
    this.disconnect();
    if (over) this.leaveCpus();
    this.traffic.proxy.close(over);
  }

  private reportPauses(): void {
    for (const [turnId, fact] of this.unreportedPauses)
      if (!this.pauses.has(turnId) || this.journal.tell(fact)) this.unreportedPauses.delete(turnId);
  }

  private async listen(connection: Connection, news: AsyncIterable<WatchResponse>): Promise<void> {
    try {
      for await (const message of news) await this.handleNews(checkNews(message), connection);
    } catch (error) {
      this.host.log.debug({ computerId: this.journal.record.id, err: error }, 'guest stream broke');
    }
    if (this.connection !== connection) return;
    this.disconnect();
    this.listener.onGuestLost(this);
  }

  private async handleNews(
    { exits, signalledTurnIds, pauses, browserAsks }: WatchResponse,
    connection: Connection,
  ): Promise<void> {
    const { clock, unsent } = this.host;
    const pace = async (): Promise<void> => {
      await clock.sleep(PACE_MS);
      if (this.connection !== connection) throw new Error('the guest is no longer heard');
    };
    // A signal from inside the computer counts only for a turn whose commands still have processes there.
    const working = new Set(this.processes.withCgroups().map(({ turnId }) => turnId));
    for (const turnId of signalledTurnIds) if (working.has(turnId)) unsent.signal(this.journal.record.id, turnId);
    for (const { id, turnId, reason } of pauses) {
      if (this.pauses.size >= LIMITS.openTurnsPerComputer || this.pauses.get(turnId) === id) continue;
      this.pauses.set(turnId, id);
      this.unreportedPauses.set(turnId, { kind: FactKind.PAUSE_ASKED, turnId, pauseId: id, waitReason: reason });
      this.reportPauses();
      await pace();
    }
    await Promise.all(exits.map((exit) => this.settle(exit)));
    for (const ask of browserAsks) this.listener.onBrowserAsk(ask, connection.link);
    await pace();
  }
}
