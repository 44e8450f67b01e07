// One host's pool. It outlives the node agent, and finishes a step whose caller has died.
import { Condition } from '../../shared/condition.js';
import { CasuloError } from '../../shared/errors.js';
import { SIZES } from '../../shared/sizes.js';
import { MIB } from '../../shared/units.js';
import { savesFor } from './saves.js';
import { Snapshots } from './snapshots.js';

export const MOMENTS = ['frozen', 'taken', 'copied', 'staged', 'swapped', 'set up'];
const IMAGE = 'image';
const FILE_BYTES = 96 * MIB;
const failed = (why) => new CasuloError('COMPUTER_FAILED', why);

export class Pool {
  /** By computer: `files`, `label`, a `draft` that is arriving, its `allowanceBytes`, whether it is `full`, and whether the guard `stopped` it. */
  readonly disks = new Map();
  /** How long the next disk takes to arrive, if that is to be slow. */
  nextCopyMs = 0;
  /** The pool takes no new computers. */
  low = false;
  /** Nor any snapshot or copy. */
  full = false;
  readonly snapshots;
  /** Each is notified as some disk gets to that point of a snapshot, a copy, a restore or a build. */
  readonly moments = Object.fromEntries(MOMENTS.map((name) => [name, new Condition()]));
  /** On the host's monotonic clock. */
  leaseEnd;
  hasImage = false;
  /** Its next save asks for a link that it has no right to. */
  pries = false;

  constructor(
    private readonly world,
    private readonly host,
  ) {
    this.snapshots = new Snapshots(world, host, this);
  }

  /** The pool's guard keeps every command paused. */
  get lapsed() {
    return this.leaseEnd <= this.world.scheduler.now - this.host.machine.bootedAt;
  }

  addDisk(id) {
    return this.disks.get(id) ?? this.disks.set(id, { snapshots: new Map() }).get(id);
  }

  /** A computer's files, wherever they are. */
  filesOf(id) {
    const { docker } = this.host;
    const container = docker.containers.get(id);
    return container && !container.disposable ? container.files : this.disks.get(id)?.files;
  }

  /** The `Disks`, `Snapshots`, `Saves` and `Transfers` of one node agent. */
  clientFor(process) {
    const { world, host, disks } = this;
    const pause = () => process.clock.sleep(world.chance.between(5, 60));
    const step =
      (work) =>
      async (...args) => {
        await process.clock.sleep(world.chance.between(1, 10));
        const result = work(...args);
        await process.clock.sleep(world.chance.between(1, 10));
        return result;
      };
    const unused = (id) => {
      world.check(!host.docker.containers.get(id)?.guest, 'files', `the files of ${id} were copied while it ran`);
      return id;
    };
    const filesOn = (id) => {
      if (!disks.get(id)?.files) throw failed('The disk is gone.');
      return disks.get(id).files;
    };
    async function* pack(list) {
      for (const name of list()) yield (await pause(), Buffer.from(name));
    }
    async function unpack(archive) {
      const files = new Set();
      for await (const data of archive) files.add(Buffer.from(data).toString());
      await pause();
      return files;
    }
    const digest = (files) => Buffer.from(`digest of ${[...files].sort()}`);

    return {
      snapshots: this.snapshots.clientFor(process, step),
      saves: savesFor(world, this, process),
      disks: {
        sizes: async () => ({ sizes: [...SIZES], version: '' }),
        room: () => ({ freeBytes: this.full ? 0 : 2 ** 40, low: this.low, short: this.low, exhausted: false }),
        lease: (until) => {
          const { lapsed } = this;
          this.leaseEnd = until;
          if (lapsed) world.losses.checkRunning();
        },
        leaseEnd: () => this.leaseEnd,
        create: step((id) => (world.checkpoints.filesChanged(id, (this.addDisk(id).files = new Set())), IMAGE)),
        migrate: async (id) => {
          const files = host.docker.containers.get(unused(id))?.files;
          if (!files) throw failed('no such container');
          const disk = this.addDisk(id);
          await pause();
          disk.files = new Set(files);
          world.reach('migration', id);
          await pause();
          return IMAGE;
        },
        prepare: step((id, _, allowanceBytes) => {
          filesOn(id);
          this.snapshots.requireThawed(id, 'started');
          const disk = disks.get(id);
          return Object.assign(disk, {
            stopped: false,
            full: disk.full && allowanceBytes <= disk.allowanceBytes,
            allowanceBytes,
          });
        }),
        // Most kernels enlarge a disk that is in use.
        enlarge: step((id, allowanceBytes) => {
          if (host.id === 'node2') throw failed('The kernel refuses.');
          filesOn(id);
          Object.assign(disks.get(id), { full: false, allowanceBytes });
        }),
        has: (id) => !!disks.get(id)?.files,
        remove: step((id) => {
          this.snapshots.requireThawed(id, 'erased');
          world.losses.erased(host, id);
          disks.delete(id);
        }),
        label: step((id, label) => void (disks.has(id) && (disks.get(id).label = structuredClone(label)))),
        labels: () => new Map([...disks].map(([id, { label }]) => [id, label])),
        usage: (pid) => {
          const { allowanceBytes: sizeBytes, full, files } = disks.get(host.docker.guests.get(pid)?.container.id) ?? {};
          if (!sizeBytes) return undefined;
          const usedBytes = full ? sizeBytes : Math.min(sizeBytes / 2, (1 + (files?.size ?? 0)) * FILE_BYTES);
          return { sizeBytes, usedBytes, freeBytes: sizeBytes - usedBytes, underQuota: false };
        },
        wasStopped: (id) => !!disks.get(id)?.stopped,
        setAside: step(() => undefined),
        collectImages: async () => undefined,
        grown: () => false,
      },
      transfers: {
        imageKeyOf: step(() => 'key'),
        hasImage: step(() => this.hasImage),
        sendImage: () => pack(() => [IMAGE]),
        receiveImage: async (_, archive) => void (this.hasImage = (await unpack(archive)).has(IMAGE)),
        expectDisk: step((id) => (this.addDisk(id), IMAGE)),
        sendDisk: (id) => pack(() => [...filesOn(unused(id))]),
        receiveDisk: async (id, blocks) => {
          const disk = disks.get(id);
          const ms = this.nextCopyMs;
          this.nextCopyMs = 0;
          if (ms > 0) await world.invariants.copying(id, process.clock.sleep(ms), ms);
          disk.draft = await unpack(blocks);
        },
        digestOf: step((id) => digest(filesOn(id))),
        acceptDisk: step((id, sent) => {
          const disk = disks.get(id);
          if (!disk.draft || !digest(disk.draft).equals(sent)) throw new CasuloError('MOVE_FAILED', 'Files differ.');
          disk.files = disk.draft;
        }),
      },
    };
  }
}
