// One host's snapshots, which lie with their disks. A snapshot is a copy of a disk's set of files.
import { ChangeKind } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { Process } from './scheduler.js';

export const BROWSER_PROFILE = 'browser-profile';
export const listOf = (files) => [...files].sort().join(' ');

const poolFull = () => new CasuloError('DISK_FULL', "The node's pool is full.");

/**
 * It adds to each disk: its `history`, its `snapshots` by id, a `staged` copy, the id that a helper is `taking`, and
 * whether it is `frozen`.
 */
export class Snapshots {
  /** The next snapshot cannot be made. */
  failsNext = false;
  /** As freeze.pl, each outlives the node agent. By disk. */
  private readonly helpers = new Map();
  /** Functions that each delete a snapshot which has yet to be flushed. */
  private readonly unflushed = new Set();

  constructor(
    private readonly world,
    private readonly host,
    private readonly pool,
  ) {}

  /** What they froze stays frozen. */
  killHelpers() {
    for (const [disk, helper] of this.helpers) {
      helper.kill();
      if (disk.frozen) this.world.reach('disk left frozen', this.host.id);
    }
    this.helpers.clear();
  }

  reboot(powerCut) {
    for (const disk of this.pool.disks.values()) disk.frozen = false;
    this.killHelpers();
    for (const lose of this.unflushed) if (powerCut && this.world.chance.odds(0.5)) lose();
    this.unflushed.clear();
  }

  /** Nothing can thaw a disk once its folder is gone, and no container can use one that is frozen. */
  requireThawed(id, verb) {
    const disk = this.pool.disks.get(id);
    this.world.check(!disk?.frozen || this.helpers.has(disk), 'frozen', `${id} was ${verb} with its disk frozen`);
  }

  /** `step` makes a function take time, during which the node agent may die. */
  clientFor(process, step) {
    const { world, host, pool } = this;
    const { chance, checkpoints } = world;
    const { disks } = pool;
    const pause = (mostMs = 10) => process.clock.sleep(chance.between(1, mostMs));
    const folderOf = (computerId) => {
      if (!disks.has(computerId)) throw new Error(`ENOENT: the folder of ${computerId}`);
      return disks.get(computerId);
    };
    const filesOf = ({ computerId, id }) => {
      const files = id ? disks.get(computerId)?.snapshots.get(id) : disks.get(computerId)?.files;
      if (!files) throw new CasuloError('UNAVAILABLE', 'The checkpoint has just been deleted or moved.');
      return files;
    };
    const clone = (from) => {
      if (pool.full) throw poolFull();
      return new Set(filesOf(from));
    };
    const stopped = (computerId, verb) => {
      world.check(!host.docker.containers.get(computerId)?.guest, 'restores', `${computerId} was ${verb} while it ran`);
      return folderOf(computerId);
    };
    const stampOf = (pid) => {
      const guest = host.docker.guests.get(pid);
      return guest?.containerUp ? `${pid} ${guest.writes}` : undefined;
    };

    return {
      load: (computerId) => structuredClone(disks.get(computerId)?.history),
      save: async (computerId, history) => {
        await pause();
        const disk = Object.assign(folderOf(computerId), { history: structuredClone(history) });
        // XFS keeps one log, in order, so this flush also covers each snapshot that is whole by now.
        this.unflushed.clear();
        checkpoints.saved(host, computerId);
        await pause();
        for (const id of disk.snapshots.keys())
          if (!history.snapshots.some((each) => each.id === id)) disk.snapshots.delete(id);
      },
      take: async (computerId, id, pid, onHeld) => {
        await pause(3);
        const disk = folderOf(computerId);
        disk.snapshots.delete(id);
        if (this.failsNext)
          throw ((this.failsNext = false), new CasuloError('COMPUTER_FAILED', 'It cannot be copied.'));
        if (!stampOf(pid)) {
          await pause(60);
          stopped(computerId, 'copied unfrozen').snapshots.set(id, clone({ computerId }));
          return pause().then(() => '');
        }
        const { stamp, lose } = await this.freezeAndCopy(process, disk, id, onHeld, () => stampOf(pid));
        await pause(30);
        this.unflushed.delete(lose);
        return stamp ?? '';
      },
      changedSince: async (pid, stamp) => stampOf(pid) !== stamp || (await pause(4), stampOf(pid) !== stamp),
      recover: async (computerId) => {
        const disk = disks.get(computerId);
        if (!disk) return [];
        if (this.helpers.has(disk)) world.reach('snapshot outlived its node agent', computerId);
        do await pause();
        while (this.helpers.has(disk));
        if (disk.taking && (disk.frozen || host.docker.containers.get(computerId)?.guest))
          await this.freezeAndCopy(process, disk, disk.taking);
        disk.taking = undefined;
        return [...disk.snapshots.keys()];
      },
      // Each holds one block of its own, and one for each file that neither the disk nor an earlier one has.
      countFitting: step((computerId, ids) => {
        const counted = new Set(filesOf({ computerId }));
        const most = counted.size + world.snapshotBlocks;
        for (const [index, id] of ids.entries()) {
          for (const block of [id, ...filesOf({ computerId, id })]) counted.add(block);
          if (counted.size > most) return index;
        }
        return ids.length;
      }),
      copy: async (from, computerId) => {
        const disk = await step(() => pool.addDisk(computerId))();
        disk.files = clone(from);
        // What is loaded from the object store is not the computer yet.
        if (from.computerId !== computerId) checkpoints.filesChanged(computerId, disk.files);
        pool.moments.copied.notify();
        await pause(60);
      },
      share: async (from, computerId) => {
        const disk = await step(() => pool.addDisk(computerId))();
        for (const snapshot of from) disk.snapshots.set(snapshot.id, filesOf(snapshot));
        pool.moments.copied.notify();
        await pause(60);
        disk.files = new Set();
      },
      stage: step((from, computerId) => {
        folderOf(computerId).staged = clone(from);
        pool.moments.staged.notify();
      }),
      isStaged: (computerId) => !!disks.get(computerId)?.staged,
      unstage: step((computerId) => {
        world.reach('staged copy left over', computerId);
        folderOf(computerId).staged = undefined;
      }),
      swap: step((computerId) => {
        const disk = stopped(computerId, 'restored');
        if (!disk.staged) return;
        checkpoints.restored(host, computerId, disk.files, disk.staged);
        Object.assign(disk, { files: disk.staged, staged: undefined });
        pool.moments.swapped.notify();
      }),
      compare: step((before, after) => {
        const only = (files, others, kind) => [...files].flatMap((path) => (others.has(path) ? [] : { path, kind }));
        const [found, left] = [filesOf(before), filesOf(after)];
        return { changes: [...only(left, found, ChangeKind.CREATED), ...only(found, left, ChangeKind.REMOVED)] };
      }),
      // Whatever the path, a read gives the list of all its files.
      async *read(from) {
        yield Buffer.from(await step(() => listOf(filesOf(from)))());
      },
      scrub: step((computerId, secrets) => {
        const { files } = stopped(computerId, 'scrubbed');
        files.delete(BROWSER_PROFILE);
        if (Object.values(secrets).some((value) => files.has(value)))
          throw new CasuloError('SETUP_FAILED', 'A file contains the value of a secret.');
      }),
      async *send(computerId, ids) {
        for (const id of ids) yield Buffer.from(await step(() => JSON.stringify([...filesOf({ computerId, id })]))());
      },
      receive: async (computerId, ids, blocks) => {
        const [disk, awaited] = [folderOf(computerId), [...ids]];
        for await (const data of blocks) disk.snapshots.set(awaited.shift(), new Set(JSON.parse(`${data}`)));
        await pause();
        if (awaited.length > 0) throw new CasuloError('MOVE_FAILED', 'Snapshots are missing.');
      },
    };
  }

  /** Only a node agent that is still alive hears of its progress. */
  private async freezeAndCopy(process, disk, id, onHeld?, stampOf?) {
    const { scheduler, chance } = this.world;
    const helper = new Process(scheduler, this.host.machine);
    const work = () => helper.clock.sleep(chance.between(2, chance.pick([30, 30, 30, 500])));
    const lose = () => (this.world.reach('unflushed snapshot lost', this.host.id), disk.snapshots.delete(id));
    this.helpers.set(disk, helper);
    disk.taking = id;
    await work();
    disk.frozen = true;
    this.pool.moments.frozen.notify();
    if (onHeld) process.after(1, onHeld);
    await work();
    if (!disk.snapshots.has(id)) {
      disk.snapshots.set(id, new Set(disk.files));
      this.unflushed.add(lose);
      this.pool.moments.taken.notify();
    }
    const stamp = stampOf?.();
    await helper.clock.sleep(2);
    Object.assign(disk, { frozen: false, taking: undefined });
    this.helpers.delete(disk);
    await process.clock.sleep(1);
    return { stamp, lose };
  }
}
