// How a worker carries out each step of plan.ts.
import { Cause, ComputerState, type Explanation } from '../../shared/api.js';
import { atMost } from '../../shared/clock.js';
import { Condition } from '../../shared/condition.js';
import { CasuloError, hasReason } from '../../shared/errors.js';
import { FactKind, type Permits } from '../../shared/node-protocol.js';
import type { Boot } from '../boot/boot.js';
import { SIGKILL } from '../boot/supervisor.js';
import { NO_PERMITS } from '../boot/traffic.js';
import type { Keeper } from '../history/keeper.js';
import type { Host } from '../host.js';
import type { NewFact } from '../journal.js';
import type { ProcessTable } from '../processes/table.js';
import type { Renewal } from './deadline.js';
import { HistorySteps } from './history-steps.js';
import { because, type JournalWriter } from './journal.js';
import type { Look, Step } from './plan.js';
import { type ComputerRecord, filesInContainer, NEW_BOOT } from './record.js';
import { labelOf, labelSoon } from './recovery.js';
import type { SizeSteps } from './size-steps.js';
import { limitsKey, limitsOf } from './sizing.js';
import { startContainer } from './start.js';
import { hasProcesses, reported, settled, type State } from './state.js';

/** How long Docker may take to say that a container died, and what was done to it before. */
const DIE_EVENT_MS = 400;

const REFUSALS = {
  discarded: ['COMPUTER_DISCARDED', "The computer's files are gone."],
  moving: ['UNAVAILABLE', 'The computer is moving to another node. Try again.'],
  'given up': ['UNAVAILABLE', "The computer's start or move was given up. Try again."],
  'no disk': [
    'UNSUPPORTED',
    'The computer has run since before Casulo had checkpoints. It can have them, and be saved, once it has been stopped.',
  ],
} as const;

/** These would spoil a snapshot that is being taken, or hang on its frozen disk. */
const AFTER_SNAPSHOTS = new Set<Step['do']>([
  ...(['boot', 'pause', 'unpause', 'stop', 'erase', 'remove container', 'record files lost'] as const),
  ...(['enlarge disk', 'seal', 'finish restore'] as const),
]);

export class Steps {
  boot?: Boot;
  /** Unset after a restart of the node agent, until a boot that has run on, or the coordinator, gives them. */
  permits?: Permits;
  /** Notified when Docker says that the container has died. */
  readonly died = new Condition();
  private readonly id: string;
  private readonly record: Readonly<ComputerRecord>;
  private readonly history: HistorySteps;

  constructor(
    private readonly host: Host,
    private readonly writer: JournalWriter,
    private readonly processes: ProcessTable,
    private readonly size: SizeSteps,
    private readonly keeper: Keeper,
    private readonly newBoot: (pid: number) => Boot,
    private readonly renew: (renewal: Renewal) => void,
  ) {
    this.record = writer.record;
    this.id = writer.record.id;
    this.history = new HistorySteps(host, writer, keeper);
  }

  async take(step: Exclude<Step, Look>): Promise<void> {
    const { id, record, writer } = this;
    const { engine, disks, transfers, store } = this.host;
    if (AFTER_SNAPSHOTS.has(step.do)) await this.keeper.settled();
    switch (step.do) {
      case 'refuse': {
        const [reason, message] = REFUSALS[step.because];
        throw new CasuloError(reason, message);
      }

      case 'take terms':
        writer.write({ terms: step.terms, size: step.size });
        // A power cut must not give it back a network that was taken away. A first boot flushes by itself.
        return reported(record.state) === ComputerState.STARTING ? undefined : store.flush();
      case 'take permits':
        // If its start then fails, the coordinator must still know that there are some to withdraw.
        if (record.state.is === 'stopped' && step.permits.revision) this.host.unsent.report(id);
        return void (this.permits = step.permits);
      case 'apply permits':
        await this.boot?.permit(this.permits ?? NO_PERMITS, record.state.is === 'running');
        // A report that is still on its way may tell of earlier ones.
        return this.host.unsent.report(id);
      case 'reserve':
        return this.size.reserve(step.bytes, step.heldIds);
      case 'make disk':
        return record.state.is === 'new' ? this.createDisk() : this.migrate(step.signal);
      case 'boot': {
        const bootMs = await this.bootContainer();
        if (step.as === 'running') return this.markBooted(bootMs);
        this.become({ is: 'warm' });
        return this.keeper.prepare();
      }
      case 'assign':
        await this.size.setLimits(limitsOf(record));
        await this.boot?.showSize();
        return this.markBooted();
      case 'set firewall':
        return this.setFirewall();
      case 'enlarge disk':
        return this.enlargeDisk();
      case 'renew':
        this.boot?.memory.forgetPeak();
        return this.renew({ by: 'start of turn' });

      case 'pause':
        this.become({ is: 'hibernating', from: settled(record.state), cause: step.cause });
        await engine.pause(id);
        return this.markHibernated();
      case 'unpause':
        this.boot?.stopSwapping();
        this.become({ is: 'hibernated' });
        await this.boot?.unpause();
        return this.markRunning();
      case 'stop':
        return this.stop(this.explainStop(step));
      case 'erase':
        if (writer.deleted) return;
        this.boot?.memory.sample();
        await engine.remove(id);
        this.endBoot(because(step.cause));
        this.become({ is: 'discarded' });
        await this.keeper.close();
        await disks.remove(id);
        return writer.delete();

      case 'adopt':
        return this.adopt(step.as);
      case 'connect':
        return this.connect();
      case 'remove container':
        await this.endContainer();
        this.endBoot(because(Cause.CRASHED));
        return this.become(record.state.is === 'warm' ? { is: 'new' } : settled(record.state));
      case 'record files lost':
        this.stopBillingIfUnseen();
        await engine.remove(id);
        this.endBoot(because(Cause.CRASHED));
        return this.become({ is: 'discarded' }, { kind: FactKind.VANISHED, explanation: because(Cause.CRASHED) });

      case 'begin resize':
        return writer.write({ resizingTo: step.size });
      case 'finish resize':
        return this.size.resize(record.resizingTo ?? record.size);
      case 'keep growth':
        return writer.write({ baseSize: undefined });
      case 'kill excess':
      case 'shrink':
      case 'set ceiling':
      case 'grow':
      case 'set limits':
        return this.size.adjust(step);

      case 'seal':
        return this.become({ is: 'stopped', sealed: step.sealed || undefined });
      case 'expect disk':
        this.save();
        return writer.write({ image: await transfers.expectDisk(id, step.imageKey) });
      case 'receive disk':
        return transfers.receiveDisk(id, step.data);
      case 'accept disk': {
        let digest: Uint8Array = new Uint8Array();
        for await (const data of step.data) digest = data;
        await transfers.acceptDisk(id, digest, step.signal);
        await disks.label(id, labelOf(record));
        return this.save({ state: { is: 'stopped', sealed: true } });
      }
      default:
        return this.history.take(step);
    }
  }

  private become(state: State, fact?: NewFact, changes?: Partial<ComputerRecord>): void {
    this.size.settle();
    if (fact) this.writer.tell(fact, { ...changes, state });
    else this.writer.write({ ...changes, state });
  }

  /** Writes and flushes the record, so that it survives a power cut. */
  private save(changes?: Partial<ComputerRecord>): void {
    this.writer.write(changes);
    this.host.store.flush();
  }

  private async createDisk(): Promise<void> {
    const { size, terms, environment } = this.record;
    const { disks, snapshots } = this.host;
    this.save();
    if (environment) await snapshots.copy(environment, this.id);
    this.writer.write({ image: environment?.image ?? (await disks.create(this.id, size, terms.diskBytes)) });
  }

  private async migrate(signal?: AbortSignal): Promise<void> {
    const { id, record } = this;
    const { engine, disks, log } = this.host;
    await engine.kill(id);
    const image = await disks.migrate(id, record.layer, record.terms.diskBytes, signal);
    await disks.label(id, labelOf({ ...record, image }));
    this.save({ image, layer: undefined });
    log.info({ computerId: id }, "a computer's files have moved from its container to a disk");
    await engine.remove(id);
  }

  /** Returns how long its container has run. */
  private async bootContainer(): Promise<number> {
    const { record, writer } = this;
    const { clock } = this.host;
    let startedAt = 0;
    this.keeper.forgetStamp();
    const [from, limits] = [settled(record.state), limitsOf(record)];
    const counts = { ...NEW_BOOT, earlierCpuSeconds: writer.totals.cpuSeconds };
    this.become({ is: 'booting', from }, undefined, { ...counts, limits: limitsKey(limits) });
    try {
      this.boot = await startContainer(this.host, record, {
        image: record.image ?? '',
        limits,
        newBoot: (pid) => ((startedAt = clock.monotonic()), this.newBoot(pid)),
        report: (progress) => writer.write(progress),
      });
    } catch (error) {
      if (!hasReason(error, 'NODE_UNAVAILABLE')) this.become(from);
      throw error;
    }
    await this.boot.showSize();
    return clock.monotonic() - startedAt;
  }

  private async setFirewall(): Promise<void> {
    const { terms, state } = this.record;
    // New rules start their counts again.
    await this.boot?.traffic.collect();
    this.writer.write({ firewall: undefined });
    try {
      await this.host.engine.setFirewall(this.id, terms.network);
    } catch (error) {
      // It may have failed because the container has just died, of a cause of its own.
      this.boot?.memory.sample();
      if (hasProcesses(state) && hasReason(error, 'COMPUTER_FAILED')) await this.stop(this.explainDeath());
      throw error;
    }
    this.writer.write({ firewall: String(terms.network) });
  }

  private async enlargeDisk(): Promise<void> {
    const { diskBytes } = this.record.terms;
    try {
      await this.host.disks.enlarge(this.id, diskBytes);
      this.writer.write({ diskBytes });
    } catch (error) {
      if (this.boot) this.boot.refusedDiskBytes = diskBytes;
      this.host.log.info({ computerId: this.id, err: error }, 'a disk gets its larger allowance at its next start');
    }
  }

  private adopt(as: 'running' | 'hibernated'): void {
    const known = settled(this.record.state);
    this.boot ??= this.newBoot(this.record.pid);
    this.permits ??= this.boot.traffic.proxy.permits;
    this.keeper.catchUp();
    if (known.is === as) return this.become(known);
    if (as === 'hibernated') return this.markHibernated();
    this.boot.stopSwapping();
    this.markRunning();
  }

  /** If the guest cannot be reached, this gathers the evidence of why. */
  private async connect(): Promise<void> {
    const { boot } = this;
    const dieEvent = this.died.next();
    if (!boot || (await boot.connect())) return;
    boot.memory.sample();
    if (boot.memory.evidence.guestKillAt === undefined) await atMost(this.host.clock, DIE_EVENT_MS, dieEvent);
  }

  private explainStop({ cause, diskBytes }: Step & { do: 'stop' }): Explanation {
    if (!cause) return this.explainDeath();
    // The record of a stop that was cut short has only its cause, and the evidence has the figures.
    const death = this.record.state.is === 'stopping' ? this.explainDeath() : undefined;
    return death?.cause === cause ? death : { ...because(cause), diskBytes };
  }

  private explainDeath(): Explanation {
    if (this.host.disks.wasStopped(this.id)) return because(Cause.HOST_DISK_FULL);
    return this.boot?.memory.explainDeath() ?? because(Cause.CRASHED);
  }

  private async stop(explanation: Explanation): Promise<void> {
    const { record, writer } = this;
    this.stopBillingIfUnseen();
    this.keeper.forgetStamp();
    if (!this.boot) this.keeper.giveUpDue();
    this.become({ is: 'stopping', from: settled(record.state), cause: explanation.cause });
    // The evidence goes with the container, so after a power cut only the record can tell the cause.
    this.host.store.flush();
    await this.boot?.measure();
    await this.endContainer();
    writer.atomically(() => {
      this.endBoot(explanation);
      const changes = { screenId: undefined, ceiling: undefined, crashed: explanation.cause === Cause.CRASHED };
      this.become({ is: 'stopped' }, { kind: FactKind.STOPPED, explanation }, changes);
      this.size.giveBack();
    });
  }

  /** Nobody knows when it died while the node agent was down, so it is billed only up to its last record. */
  private stopBillingIfUnseen(): void {
    if (!this.boot) this.writer.writeLater({ runningSince: undefined });
  }

  private endContainer(): Promise<void> {
    const { engine } = this.host;
    // A turn usually follows an undo at once.
    return filesInContainer(this.record)
      ? engine.kill(this.id)
      : engine.remove(this.id, { hurry: !!this.record.restoring });
  }

  private endBoot(explanation: Explanation): void {
    this.boot?.close(true);
    this.boot = undefined;
    for (const process of this.processes.withCgroups()) {
      if (!process.exit) this.processes.update(process, { exit: { code: 128 + SIGKILL, explanation } });
      this.processes.cgroupRemoved(process);
    }
  }

  /** A boot holds memory and uses CPU like any other running time. A warm one ran for nobody. */
  private markBooted(bootMs = 0): void {
    this.markRunning({ boot: this.record.boot + 1, crashed: undefined, runningMs: this.writer.runningMs + bootMs });
    // Before anyone is told that it runs, since a record that a power cut leaves as new is erased with its files.
    this.host.store.flush();
    void labelSoon(this.host, this.record);
  }

  private markRunning(changes?: Partial<ComputerRecord>): void {
    this.renew({ by: 'boot or wake' });
    const fact = { kind: FactKind.STARTED, setAside: this.record.setAside };
    this.become({ is: 'running' }, fact, { ...changes, setAside: undefined });
  }

  private markHibernated(): void {
    const { state } = this.record;
    this.boot?.memory.sample();
    this.boot?.leaveCpus();
    const explanation = because(state.is === 'hibernating' ? state.cause : Cause.REQUESTED);
    this.become({ is: 'hibernated' }, { kind: FactKind.HIBERNATED, explanation });
    // Nothing ticks from now on, and a turn may be waiting on it.
    void this.boot?.traffic.collect();
  }
}
