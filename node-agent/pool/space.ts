// What the kernel says of a pool, and of the disks in use on it.
import { existsSync, readdirSync, statfsSync, statSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { dirname, join } from 'node:path';
import { MIB } from '../../shared/units.js';
import type { Cgroup } from '../cgroups/cgroup.js';
import { field, read, unlessGone } from '../cgroups/files.js';
import { cgroupOf } from '../cgroups/linux.js';
import { freeBytesAt, readJson } from '../system/files.js';
import { BLOCK_BYTES, DISK_FILES, DISKS, GUARD_PID, LIMITS, type PoolLimits } from './layout.js';
import { marginFor, type Usage } from './plan.js';

export const MARGIN_BYTES = marginFor(availableParallelism());
/** So that the daemons' own writes do not take a host whose pool has stopped growing under its reserve. */
export const ABOVE_RESERVE_BYTES = 128 * MIB;
/** XFS does not grow by much less. */
const LEAST_GROWTH_BYTES = 16 * MIB;
const SECTOR_BYTES = 512;

export interface PoolPlace {
  /** Where it is mounted. */
  folder: string;
  /** Unset for an operator's volume. */
  file?: string;
}

interface Attachment {
  /** Such as `loop7`. */
  device: string;
  path: string;
}

export interface AttachedDisk extends Attachment {
  /** Unset while no container runs on it. */
  container?: { pid: number; cgroup: Cgroup };
  /** What it has accepted and not yet written out, or more. */
  dirtyBytes: number;
  /** The part of that which is being written out at this moment. The two sums below may count it twice. */
  writebackBytes: number;
  /** What it has in the pool, shared or not. */
  storedBytes: number;
  /** Its dirty and stored bytes. */
  heldBytes: number;
  /** All that it has accepted since it was mounted, though some of it took no new room. */
  writtenBytes: number;
}

export function growableBytes({ folder, file }: PoolPlace): number {
  const limits = readJson<PoolLimits>(join(folder, LIMITS));
  const size = file && statSync(file, { throwIfNoEntry: false })?.size;
  if (!limits || !size) return 0;
  const hostBytes = freeBytesAt(dirname(file)) - limits.reserveBytes - ABOVE_RESERVE_BYTES;
  const bytes = Math.min((limits.givenBytes ?? limits.defaultBytes) - size, hostBytes);
  return bytes < LEAST_GROWTH_BYTES ? 0 : bytes;
}

/** The process that guards the pool, if one does. */
export function guardOf(folder: string): number | undefined {
  const pid = Number(read(join(folder, GUARD_PID)));
  return read(`/proc/${pid}/cmdline`).includes(`guard-main.js\0${folder}\0`) ? pid : undefined;
}

/** Far cheaper than asking each disk, and never less than their sum. */
export function hostDirtyBytes(): number {
  const lines = read('/proc/meminfo').matchAll(/^(?:Dirty|Writeback):\s+(\d+)/gm);
  return [...lines].reduce((sum, [, kib]) => sum + Number(kib) * 1024, 0);
}

export function attachments(folder: string): Attachment[] {
  // A busy host keeps hundreds of idle loop devices, and this test costs less than a read that fails.
  const attached = readdirSync('/sys/block').filter((device) => existsSync(`/sys/block/${device}/loop`));
  return attached
    .map((device) => ({ device, path: read(`/sys/block/${device}/loop/backing_file`).trim() }))
    .filter(({ path }) => path.startsWith(`${join(folder, DISKS)}/`));
}

export const attachedDisks = (folder: string): AttachedDisk[] => attachments(folder).map(measure);

export function measure({ device, path }: Attachment): AttachedDisk {
  const container = containerOf(Number(read(join(dirname(path), DISK_FILES.pid))));
  // Before the rest, so that what is written out meanwhile is not counted twice.
  const writtenOutBytes = SECTOR_BYTES * Number(read(`/sys/block/${device}/stat`).trim().split(/\s+/)[6] ?? 0);
  const delayedBytes = BLOCK_BYTES * Number(read(`/sys/fs/ext4/${device}/delayed_allocation_blocks`));
  const { waitingBytes = 0, writebackBytes = 0 } = container?.cgroup.unwritten() ?? {};
  const dirtyBytes = Math.max(delayedBytes, waitingBytes + writebackBytes);
  const storedBytes = SECTOR_BYTES * (unlessGone(() => statSync(path).blocks) ?? 0);
  return {
    device,
    path,
    container,
    dirtyBytes,
    writebackBytes,
    storedBytes,
    heldBytes: dirtyBytes + storedBytes,
    writtenBytes: writtenOutBytes + dirtyBytes,
  };
}

export const dirtyBytesOf = (disks: AttachedDisk[]): number =>
  disks.reduce((sum, { dirtyBytes }) => sum + dirtyBytes, 0);

export function usageOf(folder: string, disks: AttachedDisk[]): Usage {
  const { blocks, bfree, bsize } = statfsSync(folder);
  return { usedBytes: (blocks - bfree) * bsize, disks: new Map(disks.map((disk) => [disk.path, disk.storedBytes])) };
}

/** What these processes have written to files since they began. A flush adds nothing to it. */
export const bytesWrittenBy = (pids: number[]): number =>
  pids.reduce((sum, pid) => sum + field(read(`/proc/${pid}/io`), 'write_bytes:'), 0);

/** If its ids are the host's, it has only taken the number of a process that ended. */
export function isInComputer(pid: number): boolean {
  return /^\s*0\s+[1-9]/.test(read(`/proc/${pid}/uid_map`));
}

function containerOf(pid: number): AttachedDisk['container'] {
  if (!isInComputer(pid)) return undefined;
  try {
    return { pid, cgroup: cgroupOf(pid) };
  } catch {
    return undefined;
  }
}
