import { randomUUID } from 'node:crypto';
import {
  closeSync,
  existsSync,
  mkdirSync,
  openSync,
  readdirSync,
  realpathSync,
  rmSync,
  statfsSync,
  statSync,
  symlinkSync,
} from 'node:fs';
import { mkdir } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { Mutex } from 'async-mutex';
import { systemClock as clock } from '../../shared/clock.js';
import { CasuloError, messageOf, SetupError } from '../../shared/errors.js';
import type { Log } from '../../shared/log.js';
import { formatMemory, MIB } from '../../shared/units.js';
import { freeBytesAt, readJson, writeDurably } from '../system/files.js';
import { type Bytes, run } from '../system/tools.js';
import { GuardProcess } from './guard-process.js';
import { BLOCK_BYTES, DISK_FILES, diskFolder, DISKS, LIMITS, OWNER, type PoolLimits } from './layout.js';
import { leaseFileOf, writeLease } from './lease.js';
import { LEVELS } from './plan.js';
import { makePoolFile, mountPointOf, mountPoolFile, unmountPoolFile } from './pool-file.js';
import {
  ABOVE_RESERVE_BYTES,
  attachedDisks,
  attachments,
  dirtyBytesOf,
  growableBytes,
  MARGIN_BYTES,
  type PoolPlace,
} from './space.js';

const PACE = { everyBytes: 16 * MIB, lookMs: 50, growingMs: 60_000, fullMs: 5000 };
/** Several calls a second ask for it. */
const ROOM_KEPT_MS = 250;

export interface PoolRoom {
  /** What computers can still write, counting what the pool can grow by. */
  freeBytes: number;
  /** The pool itself will soon be low, or is, so taking disks out of it would help. */
  short: boolean;
  /** The node takes no new computers. */
  low: boolean;
  /** So little is left that no command may start. */
  exhausted: boolean;
}

export interface PoolSettings {
  dataDir: string;
  /** An operator's XFS volume, in place of a file in the data folder. */
  poolDir?: string;
  /** Unset: half of what is free when the pool is made. */
  poolBytes?: number;
  diskReserveBytes: number;
}

export const poolFileIn = (dataDir: string): string => join(dataDir, 'pool.xfs');

/** The XFS file system that holds a node's disks. */
export class Pool {
  /** It stays the same when an empty pool is made anew. */
  id: string = randomUUID();
  private place: PoolPlace = { folder: '' };
  private guard?: GuardProcess;
  private fd?: number;
  private owner?: object;
  private closed = false;
  private warned = false;
  private lastRoom?: PoolRoom & { at: number };
  private readonly changes = new Mutex();

  constructor(
    private readonly settings: PoolSettings,
    private readonly log: Log,
  ) {}

  get folder(): string {
    return this.place.folder;
  }

  get leaseFile(): string {
    return leaseFileOf(this.settings.dataDir);
  }

  /** `poolId`: where the node's records say that its computers' disks are, if it has any. In the wrong pool they would all be given up. */
  async open(poolId: string | undefined): Promise<void> {
    const { dataDir, poolDir } = this.settings;
    const file = poolFileIn(dataDir);
    const wrongPool = new SetupError(
      `This node's computers have their disks in a pool, and ${poolDir ?? file} is not it. ` +
        'Mount its volume, or give the --pool-dir that it had, or none if it had none. If that pool is lost for good, delete node-agent.db and join again.',
    );
    if (poolId && !existsSync(poolDir ? join(poolDir, OWNER) : file)) throw wrongPool;
    if (!poolDir) {
      this.place = { folder: join(dataDir, 'pool') };
      rmSync(this.folder, { force: true });
      if (!(await this.makeFile(file))) return;
    }
    try {
      this.place = poolDir ? { folder: realpathSync(poolDir) } : { folder: mountPointOf(file), file };
      this.fd = poolDir ? openSync(poolDir, 'r') : await mountPoolFile(file, this.folder);
    } catch (error) {
      throw new SetupError(`The pool ${file} cannot be mounted. ${messageOf(error)} Run "casulo doctor".`);
    }
    const found = readJson<{ poolId?: string }>(join(this.folder, OWNER))?.poolId;
    if (poolId && found !== poolId) throw wrongPool;
    this.id = found ?? this.id;
    mkdirSync(join(this.folder, DISKS), { recursive: true, mode: 0o700 });
    dropDrafts(join(this.folder, DISKS));
    await copySingleBlocks(join(this.folder, DISKS)).catch((error: unknown) =>
      this.log.warn({ err: error }, 'small writes to checkpointed files will take more of the pool than they need'),
    );
    if (!poolDir) {
      symlinkSync(this.folder, join(dataDir, 'pool'));
      await this.setLimits(this.limits()?.defaultBytes ?? this.defaultBytes(statSync(file).size));
    }
    this.guard = new GuardProcess(this.place, this.leaseFile, join(dataDir, 'pool-guard.log'), this.log);
    await this.guard.start();
  }

  /** What `claim` was last given, in this run or an earlier one. */
  ownedBy<Owner>(): Owner | undefined {
    return this.isEmpty() ? undefined : readJson<Owner>(join(this.folder, OWNER));
  }

  async claim(owner: object): Promise<void> {
    this.owner = owner;
    if (this.fd !== undefined)
      await writeDurably(join(this.folder, OWNER), JSON.stringify({ ...owner, poolId: this.id }));
  }

  requireMounted(): void {
    if (!existsSync(join(this.folder, OWNER)))
      throw new CasuloError('NODE_UNAVAILABLE', "The node's pool of disks cannot be read. Restart its node agent.");
  }

  /** A host that had no room for the pool may have some now. */
  ensure(): Promise<void> {
    return this.changes.runExclusive(() => (this.fd === undefined ? this.reopen() : undefined));
  }

  diskIds(): string[] {
    return this.fd === undefined ? [] : readdirSync(join(this.folder, DISKS));
  }

  /** Makes the disk's folder. */
  addDisk(computerId: string): Promise<void> {
    return this.changes.runExclusive(async () => {
      if (this.fd === undefined) await this.reopen();
      if (this.fd === undefined) throw noRoom();
      this.requireMounted();
      await mkdir(diskFolder(this.folder, computerId), { recursive: true, mode: 0o700 });
    });
  }

  room(): PoolRoom {
    const now = clock.monotonic();
    if (this.lastRoom && (now - this.lastRoom.at < ROOM_KEPT_MS || this.changes.isLocked())) return this.lastRoom;
    if (this.fd === undefined) return { freeBytes: 0, short: false, low: true, exhausted: false };
    const { place, settings } = this;
    const bytes = freeBytesAt(place.folder) + growableBytes(place);
    const underReserve = freeBytesAt(settings.dataDir) < settings.diskReserveBytes;
    this.lastRoom = {
      at: now,
      freeBytes: Math.max(0, bytes - LEVELS.tight * MARGIN_BYTES),
      short: bytes < LEVELS.short * MARGIN_BYTES,
      low: underReserve || bytes < LEVELS.eased * MARGIN_BYTES,
      exhausted: bytes < LEVELS.exhausted * MARGIN_BYTES,
    };
    return this.lastRoom;
  }

  /** For files that leave Docker's folder for the pool. The default size makes way for them. */
  async makeRoomFor(bytes: number): Promise<void> {
    await this.ensure();
    if (this.fd === undefined) throw noRoom();
    const { file } = this.place;
    const neededBytes = bytes + LEVELS.least * MARGIN_BYTES - freeBytesAt(this.folder);
    const before = this.limits()?.defaultBytes ?? 0;
    if (file) await this.setLimits(Math.max(before, statSync(file).size + neededBytes));
    if (neededBytes - MARGIN_BYTES <= growableBytes(this.place)) return;
    if (file) await this.setLimits(before);
    throw noRoom();
  }

  /** Passes on what the node agent is itself to write here, no faster than the pool grows, and not into its last room. */
  async *paced(parts: Bytes): Bytes {
    let unchecked = Infinity;
    for await (const part of parts) {
      if (unchecked >= PACE.everyBytes) await this.awaitRoom().then(() => (unchecked = 0));
      unchecked += part.length;
      yield part;
    }
  }

  grown(): boolean {
    const { file } = this.place;
    return !!file && (statSync(file, { throwIfNoEntry: false })?.size ?? 0) > LEVELS.ample * MARGIN_BYTES;
  }

  /** XFS does not shrink, so the pool is made anew. */
  shrinkIfEmpty(): Promise<void> {
    return this.changes.runExclusive(async () => {
      if (!this.grown() || !this.isEmpty()) return;
      this.room();
      await this.shut();
      await this.reopen();
    });
  }

  /** A pool that is in use stays mounted and guarded. One that holds no disk is deleted. */
  close(): Promise<void> {
    this.closed = true;
    return this.changes.runExclusive(() => {
      if (this.fd !== undefined && this.isEmpty()) writeLease(this.leaseFile, undefined);
      return this.shut();
    });
  }

  private async shut(): Promise<void> {
    const { folder, file } = this.place;
    if (this.fd === undefined) return;
    const [empty, inUse] = [this.isEmpty(), attachments(folder).length > 0];
    if (!inUse) await this.guard?.stop();
    closeSync(this.fd);
    this.fd = undefined;
    this.guard?.leave();
    if (inUse || !file) return;
    try {
      await unmountPoolFile(folder);
    } catch (error) {
      return this.log.warn({ err: error }, 'the pool stays mounted, since something else has it open');
    }
    for (const path of [join(dirname(file), 'pool'), ...(empty ? [file] : [])]) rmSync(path, { force: true });
  }

  private async reopen(): Promise<void> {
    if (this.closed) return;
    await this.open(undefined);
    if (this.owner) await this.claim(this.owner);
  }

  private isEmpty(): boolean {
    const disks = join(this.folder, DISKS);
    return existsSync(disks) && readdirSync(disks).length === 0;
  }

  /** The file grows before the pool does, so for a moment the pool may seem to have no room and no way to get any. */
  private async awaitRoom(): Promise<void> {
    const since = clock.monotonic();
    for (; ; await clock.sleep(PACE.lookMs)) {
      const spareBytes = freeBytesAt(this.folder) - dirtyBytesOf(attachedDisks(this.folder));
      if (spareBytes >= LEVELS.eased * MARGIN_BYTES) return;
      if (clock.monotonic() - since > (growableBytes(this.place) > 0 ? PACE.growingMs : PACE.fullMs)) throw noRoom();
    }
  }

  /** False if the host has no room for it. The node then takes no computers, and serves those that need no disk. */
  private async makeFile(file: string): Promise<boolean> {
    const { poolBytes, diskReserveBytes, dataDir } = this.settings;
    const leastBytes = LEVELS.least * MARGIN_BYTES;
    if (poolBytes !== undefined && poolBytes < leastBytes)
      throw new SetupError(`On this host, --pool-size must be at least ${formatMemory(leastBytes)}.`);
    if (existsSync(file)) return true;
    const freeBytes = freeBytesAt(dataDir);
    const roomBytes = freeBytes - diskReserveBytes - ABOVE_RESERVE_BYTES;
    if (roomBytes < leastBytes) {
      const [needs, has] = [formatMemory(freeBytes - roomBytes + leastBytes), formatMemory(freeBytes)];
      if (!this.warned)
        this.log.warn(
          { dataDir, needs, has },
          'no room for a pool of disks; free some, lower --disk-reserve, or give --pool-dir',
        );
      this.warned = true;
      return false;
    }
    const bytes = Math.min(LEVELS.ample * MARGIN_BYTES, poolBytes ?? this.defaultBytes(0), roomBytes);
    await makePoolFile(file, Math.floor(bytes / MIB) * MIB).catch((error: unknown) => {
      throw new SetupError(`The pool ${file} cannot be made. ${messageOf(error)} Run "casulo doctor".`);
    });
    return true;
  }

  private defaultBytes(ownBytes: number): number {
    return Math.max(LEVELS.least * MARGIN_BYTES, (freeBytesAt(this.settings.dataDir) + ownBytes) / 2);
  }

  private limits(): PoolLimits | undefined {
    return readJson(join(this.folder, LIMITS));
  }

  private setLimits(defaultBytes: number): Promise<void> {
    const { poolBytes: givenBytes, diskReserveBytes: reserveBytes } = this.settings;
    const limits: PoolLimits = { givenBytes, defaultBytes, reserveBytes };
    return writeDurably(join(this.folder, LIMITS), JSON.stringify(limits));
  }
}

/** Deletes what a crash left half made. A disk's draft would keep its blocks, and the files in them, out of every count. */
function dropDrafts(disks: string): void {
  const { draft, label, history } = DISK_FILES;
  for (const folder of readdirSync(disks, { withFileTypes: true }).filter((entry) => entry.isDirectory()))
    for (const name of readdirSync(join(disks, folder.name)))
      if (name === draft || name.startsWith(`${label}.`) || name.startsWith(`${history}.`))
        rmSync(join(disks, folder.name, name), { force: true });
}

/**
 * By default XFS sets 32 blocks aside when one shared block is overwritten, and keeps them for minutes. New files inherit
 * this hint from their folder.
 */
async function copySingleBlocks(folder: string): Promise<void> {
  const bytes = Math.max(BLOCK_BYTES, statfsSync(folder).bsize);
  const hint = await run(['xfs_io', '-r', '-c', 'cowextsize', folder]);
  if (hint.startsWith(`[${bytes}]`)) return;
  // For disks from before there was a hint. The top folder comes last, so a crash leaves this to be done again.
  const disks = ['-depth', '-maxdepth', '2', '(', '-type', 'd', '-o', '-name', DISK_FILES.disk, ')'];
  await run(['find', folder, ...disks, '-exec', 'xfs_io', '-r', '-c', `cowextsize ${bytes}`, '{}', '+']);
}

function noRoom(): CasuloError {
  return new CasuloError(
    'NO_CAPACITY',
    "Disk is short: the computer's files do not fit in the node's pool. Free some of its host's disk, raise its --pool-size, or discard computers.",
  );
}
