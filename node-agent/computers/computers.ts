import { Cause, type Size } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import type { Capacity, Report, StartRequest } from '../../shared/node-protocol.js';
import type { Host } from '../host.js';
import type { DiskRef } from '../snapshots/snapshots.js';
import { Computer } from './computer.js';
import { type ComputerRecord, fromStored, newRecord, type StoredRecord } from './record.js';
import { Room } from './room.js';
import { WarmPool } from './warm.js';
import type { Worker } from './worker.js';

/** The node's computers. */
export class Computers {
  readonly room: Room;
  readonly warm: WarmPool;
  private readonly byId = new Map<string, Computer>();

  constructor(
    private readonly host: Host,
    memoryBytes: number,
  ) {
    const room = (this.room = new Room(memoryBytes, () => Array.from(this.all(), ({ worker }) => worker.share)));
    this.warm = new WarmPool(
      host,
      (record) => new Computer(host, room, record),
      (id) => this.stoppedDisk(id),
    );
    for (const stored of host.store.computers<StoredRecord>())
      this.byId.set(stored.id, new Computer(host, room, fromStored(stored)));
  }

  all(): IterableIterator<Computer> {
    return this.byId.values();
  }

  *workers(): Generator<Worker> {
    for (const { worker } of this.all()) yield worker;
  }

  find(id: string): Computer | undefined {
    return this.byId.get(id);
  }

  get(id: string): Computer {
    const computer = this.byId.get(id);
    if (!computer) throw new CasuloError('COMPUTER_DISCARDED', `The node no longer has the computer ${id}.`);
    return computer;
  }

  /** The copy that a move is making. */
  arriving({ computerId, copyId }: { computerId: string; copyId: string }): Computer {
    const computer = this.byId.get(computerId);
    if (computer?.worker.record.state.is === 'arriving' && computer.worker.record.copyId === copyId) return computer;
    throw new CasuloError('UNAVAILABLE', 'The move was cut short. Try again.');
  }

  /** Of a computer that is only copied from, such as an environment. */
  diskOf(id: string): DiskRef {
    const disk = this.stoppedDisk(id);
    if (!disk) throw new CasuloError('UNAVAILABLE', 'The environment or checkpoint has just left its node. Try again.');
    return disk;
  }

  size(name: string): Size {
    const size = this.room.sizes.find((each) => each.name === name);
    if (size) return size;
    throw new CasuloError('NO_CAPACITY', `The node has no image for size ${name}. Run "casulo images build" on it.`);
  }

  capacity(): Omit<Capacity, 'renewalCapacity'> {
    const { freeBytes: diskFreeBytes, low: lowOnDisk, short: poolShort } = this.host.disks.room();
    return {
      memoryBytes: this.room.memoryBytes,
      sizes: this.room.sizes.map((size) => size.name),
      diskFreeBytes,
      lowOnDisk,
      ...this.warm.seeds,
      orphans: this.host.orphans(),
      ownDisks: true,
      saves: true,
      proxies: true,
      knowsUsers: true,
      runsCode: true,
      poolShort,
    };
  }

  /** One that is new here, or that a move brings. */
  addNew(record: ComputerRecord): Computer {
    if (this.host.disks.room().low)
      throw new CasuloError(
        'NO_CAPACITY',
        "Disk is short: the node's pool is full, or its host is under its --disk-reserve.",
      );
    return this.add(record);
  }

  /** A copy of another takes no room in the pool until it runs, so it can be made on a full node and moved from there. */
  add(record: ComputerRecord): Computer {
    const computer = this.warm.take(record.id) ?? new Computer(this.host, this.room, record);
    this.byId.set(record.id, computer);
    return computer;
  }

  async create(request: StartRequest): Promise<Computer> {
    const { computerId: id, createSize, heldComputerIds: heldIds, terms, permits, environmentId, beginning } = request;
    const environment = environmentId ? this.diskOf(environmentId) : undefined;
    if (terms) this.warm.noteUse(environmentId, terms);
    if (!this.byId.has(id)) this.warm.noteDemand(environmentId);
    if (this.warm.has(id) && !this.warm.fits(id, environmentId)) await this.warm.drop(id);
    const size = this.size(createSize);
    const computer = this.byId.get(id) ?? this.addNew({ ...newRecord(id, size), environment });
    try {
      await computer.inOrder(request.order).ask({ to: 'run', heldIds, terms, permits, size, beginning });
      return computer;
    } catch (error) {
      // If this fails too, the next audit cleans up.
      if (computer.worker.record.state.is === 'abandoned') await this.erase(id, Cause.CRASHED).catch(() => undefined);
      throw error;
    }
  }

  /** Returns its last report. */
  async erase(id: string, cause: Cause): Promise<Report | undefined> {
    if (this.warm.has(id)) await this.warm.drop(id);
    const computer = this.byId.get(id);
    if (!computer) return undefined;
    await computer.worker.ask({ to: 'erase', cause });
    // An earlier call may have finished first, and a move brought another copy since.
    if (this.byId.get(id) === computer) this.byId.delete(id);
    await this.giveBackPool();
    return computer.report();
  }

  private stoppedDisk(computerId: string): DiskRef | undefined {
    const { state, image } = this.byId.get(computerId)?.worker.record ?? {};
    return image && state?.is === 'stopped' && state.sealed ? { computerId, image } : undefined;
  }

  /** A pool that has grown can be given back only with no disk in it, a warm computer's included. */
  private async giveBackPool(): Promise<void> {
    const { disks, log } = this.host;
    if (this.byId.size > 0 || !disks.grown()) return;
    await this.warm
      .whileEmpty(() => disks.shrink())
      .catch((error: unknown) => log.warn({ err: error }, 'the pool could not be made anew'));
  }
}
