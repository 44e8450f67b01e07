// What a pool holds.
import { join } from 'node:path';
import { CasuloError } from '../../shared/errors.js';

export const DISKS = 'disks';
/** The node's identity. A folder without it is no pool, or one that is not mounted. */
export const OWNER = 'node.json';
export const LIMITS = 'limits.json';
export const GUARD_PID = 'guard.pid';
/** The processes that the guard has paused, for the next one if it dies. */
export const HELD = 'held';

/** Of a disk's file system. */
export const BLOCK_BYTES = 4096;
/** What the runtime keeps back on each disk, for ext4's own use. */
export const RESERVED_BLOCKS = 4096;

/** In each computer's folder. */
export const DISK_FILES = {
  disk: 'disk',
  /** A disk that is being made, resized or received. It becomes the disk by a rename. */
  draft: 'draft',
  label: 'label.json',
  /** A folder of reflink copies of the disk, each named by its id, and the list of what each one is. */
  snapshots: 'snapshots',
  history: 'history.json',
  /** Has the id of the snapshot for which the disk may be frozen. */
  frozen: 'frozen',
  /** The checkpoint that a restore is about to make the disk. */
  staged: 'staged',
  /** A link to the file that has its container's first process, for as long as there is one. */
  pid: 'pid',
  /** Left by the guard when it kills the computer. */
  stopped: 'stopped',
} as const;

/** How far a pool in a file may grow. */
export interface PoolLimits {
  /** From --pool-size. */
  givenBytes?: number;
  defaultBytes: number;
  reserveBytes: number;
}

export function diskFolder(pool: string, computerId: string): string {
  if (!/^\w{1,64}$/.test(computerId)) throw new CasuloError('INVALID_ARGUMENT', 'That is not the id of a computer.');
  return join(pool, DISKS, computerId);
}

export function diskFile(pool: string, computerId: string, which: keyof typeof DISK_FILES): string {
  return join(diskFolder(pool, computerId), DISK_FILES[which]);
}
