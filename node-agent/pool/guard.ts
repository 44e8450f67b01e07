// Applies the rules of plan.ts to a pool, and the node's lease to its computers.
import { statfsSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { kill } from 'node:process';
import { systemClock as clock } from '../../shared/clock.js';
import type { Log } from '../../shared/log.js';
import { unlessGone, write } from '../cgroups/files.js';
import { sharedBytesOf } from '../system/extents.js';
import { freeBytesAt } from '../system/files.js';
import { BLOCK_BYTES, RESERVED_BLOCKS, DISK_FILES } from './layout.js';
import { readLease } from './lease.js';
import { Pauses } from './pauses.js';
import {
  afterCount,
  doubtOf,
  growthFor,
  type Ledger,
  LEVELS,
  type Mode,
  modeFor,
  needsCount,
  nextLookInMs,
  quotaFor,
  restraintFor,
  takenBy,
  unexplainedBetween,
  type Usage,
  type Use,
} from './plan.js';
import { growPoolFile } from './pool-file.js';
import * as space from './space.js';
import { type AttachedDisk, MARGIN_BYTES, type PoolPlace } from './space.js';

const RETRY_GROWTH_MS = 5000;
const COUNT_TIMEOUT_MS = 30_000;
const LAPSED_LOOK_MS = 200;

type RunningDisk = Omit<AttachedDisk, 'container'> & NonNullable<AttachedDisk['container']> & Use;

/** What one container may write, counted from when the pool became tight. */
interface Account {
  ledger: Ledger;
  /** Its disk at the last look. */
  last: RunningDisk;
  /** A count of its shared blocks that has ended since then. */
  count?: { sharedBytes: number | undefined; at: Use };
  quotaBytes: number;
  /** Set while it is paused: what its processes had written by then. */
  pausedAtBytes?: number;
  killed?: boolean;
}

export class Guard {
  private mode: Mode = 'open';
  private growing?: Promise<void>;
  /** Set from a failed growth until one has been finished. */
  private growthFailedAt?: number;
  private readonly accounts = new Map<number, Account>();
  private readonly pauses: Pauses;
  /** The processes to pause for lack of room. */
  private restrained: number[] = [];
  /** Those to pause for the lease. Set while that has run out. */
  private lapsed?: number[];
  /** At the last look of a shortage. */
  private usage?: Usage;
  private unexplainedBytes = 0;
  private counting = false;

  constructor(
    private readonly pool: PoolPlace,
    private readonly leaseFile: string,
    private readonly log: Log,
  ) {
    this.pauses = new Pauses(pool.folder);
  }

  /** Takes over from a guard that may have been killed at any step. */
  begin(): void {
    this.enforceLease();
    this.pause([]);
    this.look();
    if (this.mode !== 'limiting') this.liftQuotas(space.attachments(this.pool.folder));
    this.grow(0);
  }

  /** Returns when to look again. */
  look(): number {
    return Math.min(this.enforceLease(), this.lookAtRoom());
  }

  /** Leaves quotas, and the pauses of a lease that has run out, in force for the next guard. */
  async end(): Promise<void> {
    await this.growing;
    this.enforceLease();
    this.pause([]);
  }

  private enforceLease(): number {
    const leftMs = (readLease(this.leaseFile) ?? Infinity) - clock.monotonic();
    if (leftMs > 0 && !this.lapsed) return leftMs;
    if (leftMs > 0) this.log.info('the lease is renewed');
    else if (!this.lapsed) this.log.warn('the lease has run out, so every computer is paused');
    this.lapsed = leftMs > 0 ? undefined : this.commandPids();
    this.pause(this.restrained);
    return LAPSED_LOOK_MS;
  }

  /**
   * The guest runs on, since a node agent that could not reach it would stop its computer. It starts nothing by itself.
   * A computer that Docker has frozen needs no signals.
   */
  private commandPids(): number[] {
    const held = this.pauses.held();
    return space.attachedDisks(this.pool.folder).flatMap(({ container }) => {
      if (!container) return [];
      const { cgroup } = container;
      const pids = cgroup.slots().flatMap((slot) => cgroup.pidsOf(slot));
      return cgroup.thawed() ? pids : pids.filter((pid) => held.has(pid));
    });
  }

  private pause(restrained: number[]): void {
    this.restrained = restrained;
    this.pauses.set([...restrained, ...(this.lapsed ?? [])]);
  }

  private lookAtRoom(): number {
    const { pool } = this;
    const freeBytes = freeBytesAt(pool.folder);
    const leastBytes = freeBytes - space.hostDirtyBytes();
    const failed = this.growthFailedAt !== undefined;
    if (performance.now() - (this.growthFailedAt ?? Infinity) > RETRY_GROWTH_MS) this.grow(0);
    const growableBytes = leastBytes < LEVELS.grow * MARGIN_BYTES && !failed ? space.growableBytes(pool) : 0;
    if (this.mode === 'open' && leastBytes >= LEVELS.eased * MARGIN_BYTES && growableBytes === 0 && !this.growing)
      return nextLookInMs(leastBytes, MARGIN_BYTES);

    const disks = space.attachedDisks(pool.folder);
    // Read again, so that what was written out meanwhile is counted twice, rather than not at all.
    const spareBytes = Math.min(freeBytes, freeBytesAt(pool.folder)) - space.dirtyBytesOf(disks);
    const growthBytes = growthFor({ spareBytes, growableBytes }, MARGIN_BYTES);
    if (growthBytes > 0) this.grow(growthBytes);
    // The file is larger before the pool is, and meanwhile what it can grow by is not known.
    const coming = this.growing && !failed ? Infinity : growableBytes;
    this.enter(modeFor({ spareBytes, growableBytes: coming }, MARGIN_BYTES, this.mode), disks);
    if (this.mode !== 'open') this.restrain(disks, spareBytes, freeBytes);
    return nextLookInMs(spareBytes, MARGIN_BYTES);
  }

  private grow(bytes: number): void {
    const { file, folder } = this.pool;
    if (!file) return;
    this.growing ??= growPoolFile(file, folder, bytes)
      .then(() => (this.growthFailedAt = undefined))
      .catch((error: unknown) => {
        this.growthFailedAt = performance.now();
        this.log.warn({ err: error }, 'the pool could not grow');
      })
      .finally(() => (this.growing = undefined));
  }

  private enter(mode: Mode, disks: AttachedDisk[]): void {
    if (mode === this.mode) return;
    if (this.mode === 'limiting') this.liftQuotas(disks);
    this.mode = mode;
    this.accounts.clear();
    this.usage = undefined;
    this.log.info({ mode, disks: disks.length }, "the pool's room has changed");
    if (mode === 'open') this.pause([]);
  }

  private restrain(disks: AttachedDisk[], spareBytes: number, freeBytes: number): void {
    const usage = space.usageOf(this.pool.folder, disks);
    this.unexplainedBytes += unexplainedBetween(this.usage ?? usage, usage);
    this.usage = usage;
    const { unexplainedBytes } = this;
    const running = disks.flatMap(({ container, ...disk }) =>
      container ? { ...disk, ...container, unexplainedBytes } : [],
    );
    this.updateAccounts(running, spareBytes);
    this.pause([...this.accounts.values()].flatMap((account) => this.restrainOne(account, spareBytes, freeBytes)));
    if (!this.counting) void this.countShared();
  }

  /** One disk at a time, and first the one with the most in doubt. */
  private async countShared(): Promise<void> {
    const doubt = ({ ledger, last }: Account): number => doubtOf(ledger, last);
    const [account] = [...this.accounts.values()]
      .filter((each) => !each.killed && needsCount(doubt(each), each.pausedAtBytes !== undefined))
      .sort((a, b) => doubt(b) - doubt(a));
    if (!account) return;
    const at = account.last;
    this.counting = true;
    const sharedBytes = await sharedBytesOf(at.path, AbortSignal.timeout(COUNT_TIMEOUT_MS)).catch((error: unknown) => {
      this.log.warn({ err: error, disk: at.path }, "a disk's shared blocks could not be counted");
      return undefined;
    });
    account.count = { sharedBytes, at };
    this.counting = false;
  }

  private updateAccounts(running: RunningDisk[], spareBytes: number): void {
    for (const pid of this.accounts.keys()) if (!running.some((each) => each.pid === pid)) this.accounts.delete(pid);
    const newcomers = running.filter(({ pid }) => !this.accounts.has(pid));
    let promisedBytes = 0;
    for (const disk of running) {
      const account = this.accounts.get(disk.pid);
      if (!account) continue;
      const { ledger, count } = account;
      if (count) account.ledger = afterCount(ledger, count.sharedBytes, count.at, disk);
      account.count = undefined;
      account.last = disk;
      promisedBytes += Math.max(0, account.quotaBytes - Math.max(0, takenBy(account.ledger, disk).takenBytes));
    }
    const limiting = this.mode === 'limiting';
    const quotaBytes = limiting ? quotaFor(spareBytes, MARGIN_BYTES, promisedBytes, newcomers.length) : 0;
    for (const disk of newcomers) {
      if (limiting && !setQuota(disk.device, disk.pid, quotaBytes)) continue;
      // Measured anew: a fast writer can pass a whole quota between the look and the setting of that quota.
      const from = { ...disk, ...space.measure(disk) };
      this.accounts.set(disk.pid, { ledger: { from, unsharedBytes: 0 }, last: from, quotaBytes });
    }
  }

  /** Kills the computer if need be. Returns those of its processes that are to be paused. */
  private restrainOne(account: Account, spareBytes: number, freeBytes: number): number[] {
    if (account.killed) return [];
    const { pid, cgroup, path, ...use } = account.last;
    const { quotaBytes, pausedAtBytes } = account;
    const writes = {
      quotaBytes,
      ...takenBy(account.ledger, use),
      writebackBytes: use.writebackBytes,
      whilePausedBytes: pausedAtBytes === undefined ? 0 : space.bytesWrittenBy(cgroup.pids()) - pausedAtBytes,
    };
    const restraint = restraintFor(writes, { mode: this.mode, spareBytes, freeBytes }, MARGIN_BYTES);
    const fields = { disk: path, spareBytes, ...writes };
    switch (restraint) {
      case 'none':
        account.pausedAtBytes = undefined;
        return [];
      case 'pause':
        if (pausedAtBytes === undefined) this.log.info(fields, 'paused a computer');
        account.pausedAtBytes ??= space.bytesWrittenBy(cgroup.pids());
        return cgroup.pids();
      case 'kill':
        // Only SIGKILL ends a write that is under way, which can be of gigabytes.
        for (const each of [...cgroup.pids(), pid]) unlessGone(() => kill(each, 'SIGKILL'));
        account.killed = true;
        unlessGone(() => writeFileSync(join(dirname(path), DISK_FILES.stopped), ''));
        this.log.warn(fields, 'killed a computer that wrote on in a nearly full pool');
        return [];
    }
  }

  private liftQuotas(disks: { device: string }[]): void {
    for (const { device } of disks) write(reservedOf(device), `${RESERVED_BLOCKS}`);
  }
}

const reservedOf = (device: string): string => `/sys/fs/ext4/${device}/reserved_clusters`;

/** ext4 then refuses a write past the quota by itself, and at once. False if the container has no root of its own yet. */
function setQuota(device: string, pid: number, bytes: number): boolean {
  const freeBlocks = unlessGone(() => statfsSync(`/proc/${pid}/root`).bfree);
  if (freeBlocks === undefined) return false;
  write(reservedOf(device), `${Math.max(RESERVED_BLOCKS, freeBlocks - Math.floor(bytes / BLOCK_BYTES))}`);
  return true;
}
