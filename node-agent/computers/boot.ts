import { within } from '../../shared/clock.js';
import type { BrowserAsk, WatchResponse } from '../../shared/guest-protocol.js';
import { LIMITS } from '../../shared/limits.js';
import { FactKind } from '../../shared/node-protocol.js';
import { firstAndRest } from '../../shared/rpc/streams.js';
import type { Cgroup } from '../cgroups/cgroup.js';
import type { GuestLink } from '../guest/link.js';
import { Shells } from '../guest/shells.js';
import type { Host } from '../host.js';
import { MemoryMonitor } from '../memory/monitor.js';
import { SIGKILL, Supervisor } from '../processes/supervisor.js';
import type { ProcessTable } from '../processes/table.js';
import type { Journal } from './journal.js';

/** A guest shares its computer's CPUs with whatever runs there. */
const ANSWER_TIMEOUT_MS = 30_000;

export interface Connection {
  link: GuestLink;
  shells: Shells;
}

export interface BootListener {
  onGuestLost(boot: Boot): void;
  onBrowserAsk(ask: BrowserAsk, link: GuestLink): void;
}

/** All that belongs to one run of a computer's container, from its start to its stop. */
export class Boot {
  readonly cgroup: Cgroup;
  readonly memory: MemoryMonitor;
  readonly supervisor: Supervisor;
  /** Unset until the guest has been reached, and once it is lost. */
  connection?: Connection;
  /** The pauses that wait for an answer: turn id to pause id. */
  private readonly pauses = new Map<string, string>();
  /** Cgroups that may belong to no command, to be removed once they are empty. */
  private straySlots: string[] = [];

  constructor(
    private readonly host: Host,
    private readonly pid: number,
    private readonly journal: Journal,
    private readonly processes: ProcessTable,
    private readonly listener: BootListener,
  ) {
    this.cgroup = host.cgroupOf(pid);
    this.memory = new MemoryMonitor(host.clock, this.cgroup, journal, processes);
    this.supervisor = new Supervisor(this.cgroup, journal, processes, this.memory);
    processes.cgroupsFound(this.cgroup.slots());
  }

  /** Tries once to reach the guest. */
  async connect(): Promise<boolean> {
    const link = this.host.linkToGuest(this.pid);
    if (!link) return false;
    try {
      const [snapshot, news] = await within(this.host.clock, ANSWER_TIMEOUT_MS, firstAndRest(link.guest.watch({})));
      if (!snapshot) throw new Error('the guest did not answer');
      await this.cgroup.prepare();
      this.supervisor.adopt(snapshot);
      this.straySlots = this.cgroup.slots();
      this.connection = { link, shells: new Shells(link, this.cgroup) };
      this.connection.shells.refill(1);
      this.hear(snapshot, link);
      void this.listen(this.connection, news);
      return true;
    } catch (error) {
      this.host.log.debug({ computerId: this.journal.record.id, err: error }, 'guest not reached');
      link.close();
      return false;
    }
  }

  tick(): void {
    this.memory.tick();
    this.supervisor.tick();
    this.straySlots = this.straySlots.filter((slot) => !this.processes.inSlot(slot) && !this.cgroup.remove(slot));
  }

  /** Gives up a shell that ran no command. */
  dropSlot(slot: string): void {
    this.cgroup.signal(slot, SIGKILL);
    this.straySlots.push(slot);
  }

  async answerPause(pauseId: string, payload: Uint8Array): Promise<void> {
    await this.connection?.link.guest.answerPause({ pauseId, payload }, { timeoutMs: ANSWER_TIMEOUT_MS });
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
    this.connection = undefined;
    connection?.link.close();
  }

  private async listen(connection: Connection, news: AsyncIterable<WatchResponse>): Promise<void> {
    try {
      for await (const message of news) this.hear(message, connection.link);
    } catch (error) {
      this.host.log.debug({ computerId: this.journal.record.id, err: error }, 'guest stream broke');
    }
    if (this.connection !== connection) return;
    this.disconnect();
    this.listener.onGuestLost(this);
  }

  private hear({ exits, signalledTurnIds, pauses, browserAsks }: WatchResponse, link: GuestLink): void {
    const fits = (id: string): boolean => id.length <= LIMITS.idBytes;
    for (const turnId of signalledTurnIds.filter(fits)) this.host.unsent.signal(this.journal.record.id, turnId);
    for (const { id, turnId, reason } of pauses) {
      if (!fits(id) || !fits(turnId) || this.pauses.size >= LIMITS.openTurnsPerComputer) continue;
      this.pauses.set(turnId, id);
      this.journal.tell({ kind: FactKind.PAUSE_ASKED, turnId, pauseId: id, waitReason: reason });
    }
    for (const exit of exits) this.supervisor.settle(exit);
    for (const ask of browserAsks) this.listener.onBrowserAsk(ask, link);
  }
}
