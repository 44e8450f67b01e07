import { Mutex } from 'async-mutex';
import { Cause, ComputerState, type Size } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import type { Capacity, Report, Terms } from '../../shared/node-protocol.js';
import { formatMemory } from '../../shared/units.js';
import type { Host } from '../host.js';
import { type Admit, Computer } from './computer.js';
import { type ComputerRecord, newRecord } from './journal.js';
import { planRoom } from './room.js';
import type { Room } from './sizing.js';
import { WarmPool } from './warm.js';

/** The node's computers, and the ledger of the memory that it has promised them. */
export class Computers implements Room {
  /** The sizes whose images the engine had when last asked. */
  sizes: Size[] = [];
  /** How many containers on its host no node agent knows. */
  orphans = 0;
  readonly warm: WarmPool;
  private readonly byId = new Map<string, Computer>();
  private readonly admissions = new Mutex();

  constructor(
    private readonly host: Host,
    readonly memoryBytes: number,
  ) {
    this.warm = new WarmPool(host, (record) => new Computer(host, record, this));
    // A power cut may have taken the record of a change of limits, and another version may have set them otherwise.
    for (const record of host.store.computers()) this.add({ ...record, limits: undefined });
  }

  all(): IterableIterator<Computer> {
    return this.byId.values();
  }

  find(id: string): Computer | undefined {
    return this.byId.get(id);
  }

  get(id: string): Computer {
    const computer = this.byId.get(id);
    if (!computer) throw new CasuloError('COMPUTER_DISCARDED', `The node no longer has the computer ${id}.`);
    return computer;
  }

  capacity(): Omit<Capacity, 'renewalCapacity'> {
    const { freeBytes: diskFreeBytes, low: lowOnDisk } = this.host.disks.room();
    return {
      memoryBytes: this.memoryBytes,
      sizes: this.sizes.map((size) => size.name),
      diskFreeBytes,
      lowOnDisk,
      warmSeeds: this.warm.seeds,
      orphans: this.orphans,
      ownDisks: true,
    };
  }

  /** Promised to nobody. */
  freeBytes(): number {
    let bytes = this.memoryBytes;
    for (const { reservedBytes } of this.all()) bytes -= reservedBytes;
    return bytes;
  }

  grantableBytes(): number {
    let bytes = this.memoryBytes;
    for (const { reservedBytes, evictable, record } of this.all())
      if (!evictable || !record.idle) bytes -= reservedBytes;
    return bytes;
  }

  settled(): Promise<void> {
    return this.admissions.waitForUnlock();
  }

  /** One that is new here, or that a move brings. */
  addNew(record: ComputerRecord): Computer {
    if (this.capacity().lowOnDisk)
      throw new CasuloError(
        'NO_CAPACITY',
        "Disk is short: the node's pool is full, or its host is under its --disk-reserve.",
      );
    const warm = this.warm.take(record.id);
    if (!warm) return this.add(record);
    warm.journal.update({ size: record.size });
    this.byId.set(record.id, warm);
    return warm;
  }

  private add(record: ComputerRecord): Computer {
    const computer = new Computer(this.host, record, this);
    this.byId.set(record.id, computer);
    return computer;
  }

  async create(id: string, sizeName: string, heldIds: string[], terms?: Terms): Promise<Computer> {
    if (terms) this.warm.diskBytes = terms.diskBytes;
    if (this.warm.has(id) && !this.warm.fits(id)) await this.warm.drop(id);
    const computer = this.byId.get(id) ?? this.addNew(newRecord(id, this.size(sizeName)));
    try {
      await computer.start(this.admitSparing(heldIds), terms);
      return computer;
    } catch (error) {
      // If this fails too, the next audit cleans up.
      if (computer.record.state === ComputerState.STARTING) await this.erase(id, Cause.CRASHED).catch(() => undefined);
      throw error;
    }
  }

  /** Returns its last report. */
  async erase(id: string, cause: Cause): Promise<Report | undefined> {
    if (this.warm.has(id)) await this.warm.drop(id);
    const computer = this.byId.get(id);
    if (!computer) return undefined;
    await computer.erase(cause);
    // An earlier call may have finished first, and a move brought another copy since.
    if (this.byId.get(id) === computer) {
      computer.journal.delete();
      this.byId.delete(id);
    }
    await this.giveBackPool();
    return computer.report();
  }

  /** A pool that has grown can be given back only with no disk in it, a warm computer's included. */
  private async giveBackPool(): Promise<void> {
    const { disks, log } = this.host;
    if (this.byId.size > 0 || !disks.grown()) return;
    await this.warm
      .whileEmpty(() => disks.shrink())
      .catch((error: unknown) => log.warn({ err: error }, 'the pool could not be made anew'));
  }

  size(name: string): Size {
    const size = this.sizes.find((each) => each.name === name);
    if (size) return size;
    throw new CasuloError('NO_CAPACITY', `The node has no image for size ${name}. Run "casulo images build" on it.`);
  }

  /** Admission that makes room by stopping hibernated computers, but none of these. */
  admitSparing(heldIds: string[]): Admit {
    return (computer, totalBytes) => this.makeRoom(computer, totalBytes, ({ id }) => !heldIds.includes(id));
  }

  /** With no word from the coordinator, which alone knows whom it is safe to stop, so it goes by what that last said. */
  admit(computer: Computer, totalBytes: number): Promise<void> {
    return this.makeRoom(computer, totalBytes, ({ idle }) => idle === true);
  }

  private makeRoom(
    newcomer: Computer,
    totalBytes: number,
    mayStop: (record: ComputerRecord) => boolean,
  ): Promise<void> {
    return this.admissions.runExclusive(async () => {
      const neededBytes = totalBytes - newcomer.reservedBytes;
      const starting = newcomer.record.state !== ComputerState.RUNNING;
      const occupants = [...this.all()].map(({ record, reservedBytes, evictable, sizing }) => ({
        id: record.id,
        usedAt: record.usedAt,
        reservedBytes: Math.max(
          reservedBytes,
          starting && record.state === ComputerState.RUNNING ? sizing.wantedBytes() : 0,
        ),
        swapped: record.heldBytes !== undefined,
        evictable: evictable && mayStop(record),
      }));
      const plan = planRoom(this.memoryBytes, occupants, neededBytes);
      if ('shortBytes' in plan) {
        throw new CasuloError(
          'NO_CAPACITY',
          `Memory is short: the computer needs ${formatMemory(totalBytes)}, and its node, which has ` +
            `${formatMemory(this.memoryBytes)} for computers, lacks ${formatMemory(plan.shortBytes)} of that. ` +
            'Try again when others have hibernated, or choose a smaller size.',
        );
      }
      // Each has an empty queue, so none can be waiting for this admission in turn.
      await Promise.all(plan.evict.map((id) => this.get(id).stopIfHibernated(Cause.EVICTED)));
      newcomer.reservedBytes = totalBytes;
    });
  }
}
