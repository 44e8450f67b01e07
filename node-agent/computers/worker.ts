import { Mutex } from 'async-mutex';
import { Cause, ComputerState } from '../../shared/api.js';
import { CasuloError, hasReason } from '../../shared/errors.js';
import { Fact, type Report, type Sample } from '../../shared/node-protocol.js';
import { Boot, type BootListener, type Boots, type Connection } from '../boot/boot.js';
import { NO_PERMITS } from '../boot/traffic.js';
import type { ContainerState } from '../engine/engine.js';
import { Keeper } from '../history/keeper.js';
import { MIB } from '../../shared/units.js';
import type { Host } from '../host.js';
import type { Journal } from '../journal.js';
import type { ProcessTable } from '../processes/table.js';
import { Deadline, type Renewal } from './deadline.js';
import { JournalWriter } from './journal.js';
import { type Observed, plan, type Step, type Wish } from './plan.js';
import { type ComputerRecord, filesInContainer } from './record.js';
import type { Occupant, Room } from './room.js';
import { SizeSteps } from './size-steps.js';
import { hasProcesses, reported, settled } from './state.js';
import { Steps } from './steps.js';

const RETRY_MS = 1000;
const RESTING_TICK_MS = 240;
/** No wish needs half as many. */
const MOST_STEPS = 40;
/** What a container costs its host outside its cgroup: Docker's shim, and the kernel's threads, mounts and network. */
const OUTSIDE_CGROUP_BYTES = 8 * MIB;
const TICK: Wish = { to: 'tick' };

/**
 * Takes one computer's wishes in turn, and the steps that plan.ts gives for each. It alone writes the computer's record,
 * here and through its helpers: `Steps`, `SizeSteps` and `HistorySteps`.
 */
export class Worker implements Boots {
  readonly id: string;
  readonly journal: Journal;
  readonly record: Readonly<ComputerRecord>;
  readonly keeper: Keeper;
  private readonly size: SizeSteps;
  private readonly writer: JournalWriter;
  private readonly deadline: Deadline;
  private readonly queue = new Mutex();
  private readonly steps: Steps;
  private tickedAt = 0;
  private retryAt = 0;

  constructor(
    private readonly host: Host,
    room: Room,
    record: ComputerRecord,
    processes: ProcessTable,
    onBrowserAsk: BootListener['onBrowserAsk'],
  ) {
    this.id = record.id;
    this.record = record;
    this.journal = this.writer = new JournalWriter(host, record);
    this.deadline = new Deadline(host.clock, host.identity);
    const evict = (): Promise<void> => this.ask({ to: 'stop', cause: Cause.EVICTED, onlyIf: 'hibernated' });
    this.size = new SizeSteps(host, room, this.writer, this, evict);
    const onGuestLost = (boot: Boot): void => {
      boot.memory.sample();
      this.askLater(TICK);
    };
    const newBoot = (pid: number): Boot => new Boot(host, pid, this.journal, processes, { onBrowserAsk, onGuestLost });
    this.keeper = new Keeper(host, this.journal, () => (record.state.is === 'stopped' ? 0 : record.pid));
    this.steps = new Steps(host, this.writer, processes, this.size, this.keeper, newBoot, (renewal) =>
      this.renew(renewal),
    );
    if (hasProcesses(record.state)) this.renew({ by: 'node agent restart' });
  }

  get boot(): Boot | undefined {
    return this.steps.boot;
  }

  /** Its share of the node's memory. */
  get share(): Occupant {
    return this.size;
  }

  get busy(): boolean {
    return this.queue.isLocked();
  }

  get running(): boolean {
    return settled(this.record.state).is === 'running';
  }

  /** Picks up the checkpoints, and clears away the restore, that an earlier node agent left half done. */
  async recover(): Promise<void> {
    const { id, image, restoring, state } = this.record;
    if (!image || state.is === 'discarded') return;
    if (!restoring && this.host.snapshots.isStaged(id)) await this.host.snapshots.unstage(id);
    this.keeper.recover();
    if (state.is === 'stopped') this.keeper.catchUp();
  }

  /** Resolves once the wish is met. If Docker refuses a step, it knows something that the record does not: so look, and try again. */
  ask(wish: Wish): Promise<void> {
    return this.queue.runExclusive(async () => {
      try {
        await this.pursue(wish).catch(async (error: unknown) => {
          if (!hasReason(error, 'COMPUTER_FAILED') || wish.to === 'check') throw error;
          const before = this.record.sequence;
          await this.pursue({ to: 'check' });
          if (this.record.sequence === before) throw error;
          await this.pursue(wish);
        });
      } catch (error) {
        const { state } = this.record;
        if (wish.to === 'run' && ['new', 'warm'].includes(settled(state).is))
          this.writer.write({ state: { is: 'abandoned', mayStillRun: state.is === 'booting' } });
        throw error;
      } finally {
        this.size.settle();
      }
    });
  }

  askLater(wish: Wish): void {
    this.ask(wish).catch((error: unknown) => {
      this.host.log.warn({ computerId: this.id, err: error }, 'a change of state failed');
      this.retryAt = this.host.clock.monotonic() + RETRY_MS;
    });
  }

  /** Resolves once the wishes so far are done with. */
  settled(): Promise<void> {
    return this.queue.runExclusive(() => undefined);
  }

  renew(renewal: Renewal): void {
    this.writer.writeLater({ usedAt: Math.max(this.record.usedAt, this.deadline.renew(renewal)) });
  }

  /** A use does not renew it, which is for the coordinator to decide. */
  async use({ wake = true, writes = true } = {}): Promise<{ boot: Boot; connection: Connection }> {
    if (this.record.state.is !== 'running' || this.busy || !this.boot?.connection || this.permitsDue)
      await (wake ? this.ask({ to: 'wake' }) : this.settled());
    if (writes) await this.keeper.writable();
    const { boot } = this;
    if (!boot?.connection) throw new CasuloError('UNAVAILABLE', 'The computer has just stopped. Try again.');
    if (wake) this.writer.writeLater({ usedAt: this.host.clock.now() });
    else if (!this.running) throw new CasuloError('UNAVAILABLE', 'The computer hibernated meanwhile. Try again.');
    return { boot, connection: boot.connection };
  }

  /** Samples it, and hibernates or resizes it if that is due. True if it runs on. */
  tick(now: number): boolean {
    this.keeper.tick(now, this.running);
    if (!this.running) return false;
    // Most computers rest most of the time, and then cost little.
    const resting = !!this.boot?.memory.resting(now) && this.deadline.leftMs > 0;
    if (resting && now - this.tickedAt < RESTING_TICK_MS) return false;
    this.tickedAt = now;
    this.boot?.tick(resting);
    if (this.busy || now < this.retryAt) return false;
    if (plan(TICK, this.record, this.observe([]))) this.askLater(TICK);
    return this.deadline.leftMs > 0;
  }

  /** Looks at it, unless Docker's list of containers agrees with its record. */
  async audit(listed: ContainerState | undefined): Promise<void> {
    // Saves the billing totals.
    if (this.running && this.boot) this.writer.write();
    const look = { container: listed && { state: listed, pid: this.record.pid }, hasDisk: this.hasDisk() };
    if (plan({ to: 'check' }, this.record, this.observe([{ do: 'look' }], look))) await this.ask({ to: 'check' });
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
    if (action === 'die') this.steps.died.notify();
    const { RUNNING, HIBERNATED, STOPPED, DISCARDED } = ComputerState;
    const destroy = filesInContainer(this.record) ? DISCARDED : STOPPED;
    const unless = { die: STOPPED, destroy, pause: HIBERNATED, unpause: RUNNING, start: RUNNING }[action];
    if (unless) this.askLater({ to: 'check', unless });
  }

  /** The coordinator has its facts up to this one. `idle`: and no work waits on it. */
  acknowledge(sequence: number, idle: boolean): void {
    const { state } = this.record;
    if (idle && sequence === this.record.sequence && state.is === 'hibernated')
      this.writer.write({ state: { ...state, idle } });
    this.writer.acknowledge(sequence);
  }

  /** Moves a hibernated one's memory to swap. It is outside the queue, so that a wake can cut it short. */
  async swapOut(): Promise<void> {
    const { boot } = this;
    if (!boot || !this.size.evictable) return;
    const swapping = (boot.swapping = new AbortController());
    const heldBytes = await boot.cgroup.swapOut(swapping.signal);
    if (heldBytes === undefined || swapping.signal.aborted || !this.size.evictable) return;
    const held = Math.min(heldBytes + OUTSIDE_CGROUP_BYTES, this.record.size.memoryBytes);
    this.writer.write({ state: { is: 'hibernated', idle: this.size.idle, heldBytes: held } });
    this.host.unsent.report(this.id);
  }

  /** As the node agent stops. The computer stays as it is. */
  async letGo(): Promise<void> {
    await this.settled();
    await this.keeper.close();
    await this.boot?.traffic.collect();
    this.boot?.close(false);
    this.writer.write();
  }

  report(): Omit<Report, 'appRevision' | 'workingTurnIds' | 'drivenTurnIds' | 'turnCommands'> {
    this.boot?.noteCpu();
    const { state, size, boot, sequence, facts, copyId = '' } = this.record;
    const known = settled(state);
    return {
      ...{ computerId: this.id, state: reported(state), size: size.name, boot, sequence, copyId },
      ...this.writer.totals,
      diskBytes: this.boot?.disk.usage?.usedBytes ?? 0,
      openTurn: this.keeper.openTurn,
      permitsRevision: (this.boot ? this.boot.traffic.proxy.permits : this.steps.permits)?.revision ?? '',
      facts: facts.map((fact) => Fact.fromJSON(fact)),
      hibernateInMs: this.running ? this.deadline.leftMs : 0,
      heldBytes: known.is === 'hibernated' ? known.heldBytes : undefined,
    };
  }

  takeSample(): Sample | undefined {
    const { id: computerId, boot, writer } = this;
    if (!this.running) return undefined;
    return { computerId, usage: boot?.usage, peakBytes: boot?.memory.takePeak() ?? 0, ...writer.totals };
  }

  private get permitsDue(): boolean {
    return !!this.boot?.lacks(this.steps.permits ?? NO_PERMITS, this.record.state.is === 'running');
  }

  private async pursue(wish: Wish): Promise<void> {
    const taken: Step[] = [];
    let look: Observed['look'];
    for (let step; (step = plan(wish, this.record, this.observe(taken, look)));) {
      if (taken.push(step) > MOST_STEPS) throw new Error(`the plan to ${wish.to} does not end`);
      look = step.do === 'look' ? await this.look() : void (await this.steps.take(step));
    }
  }

  private observe(taken: Step[], look?: Observed['look']): Observed {
    const { boot, record } = this;
    const refused = boot?.refusedDiskBytes === record.terms.diskBytes;
    return {
      taken,
      look,
      guest: boot ? (boot.connection ? 'connected' : 'lost') : 'none',
      deadlinePassed: this.deadline.leftMs === 0,
      permitsDue: this.permitsDue,
      proxyLost: boot?.traffic.proxy.lost,
      reservedBytes: this.size.reservedBytes,
      memory: this.running ? this.size.memoryIfDue() : undefined,
      diskRefused: refused ? (taken.length > 0 && boot.worthRestartingForDisk() ? 'full' : 'roomy') : undefined,
    };
  }

  private async look(): Promise<Observed['look']> {
    return { container: await this.host.engine.inspect(this.id), hasDisk: this.hasDisk() };
  }

  private hasDisk(): boolean {
    return !!this.record.image && this.host.disks.has(this.id);
  }
}
