import type { Size } from '../../shared/api.js';
import type { Root } from '../engine/engine.js';
import type { PoolRoom } from '../pool/pool.js';

/** Of a disk that is in use. */
export interface DiskUsage {
  usedBytes: number;
  sizeBytes: number;
  /** What can be written before a write fails. 0 if no file can be made. */
  freeBytes: number;
  /** The host is short of room, and holds it to less than its size. */
  underQuota: boolean;
}

export interface SetAside {
  /** As seen in the computer. */
  folder: string;
  putBack(): Promise<void>;
}

/** A host's disks, by computer id. */
export interface Disks {
  /** The sizes that have an image, and a text that changes when any image does. */
  sizes(): Promise<{ sizes: Size[]; version: string }>;
  room(): PoolRoom;
  /**
   * From this time of the monotonic clock, every computer's processes are kept paused, even if the node agent is dead,
   * until a later time is given. Undefined removes the lease.
   */
  lease(untilMonotonicMs: number | undefined): void;
  /** What `lease` was last given since the host booted, in this run or an earlier one. */
  leaseEnd(): number | undefined;
  /** An empty one. Returns the name of the image that it stands on. */
  create(computerId: string, size: Size, allowanceBytes: number): Promise<string>;
  /** Copies the files of a stopped container that is from before disks, and verifies them. Returns as `create` does. */
  migrate(computerId: string, layer: string | undefined, allowanceBytes: number, signal?: AbortSignal): Promise<string>;
  /** Before each start: checks it if it was not shut down cleanly, and gives it its allowance. */
  prepare(computerId: string, image: string, allowanceBytes: number): Promise<Root>;
  /** Gives one that is in use a larger allowance. Throws where the kernel refuses that. */
  enlarge(computerId: string, allowanceBytes: number): Promise<void>;
  /** Throws if it cannot tell. */
  has(computerId: string): boolean;
  remove(computerId: string): Promise<void>;
  /** Keeps this beside the disk, for when the node's database is lost. */
  label(computerId: string, label: object): Promise<void>;
  /** Every disk, with its label if it has one. */
  labels<Label>(): Map<string, Label | undefined>;
  /** Of the container with this first process. Undefined once that has ended. */
  usage(pid: number): DiskUsage | undefined;
  /** Whether its last run was killed for writing to a pool that had no room. */
  wasStopped(computerId: string): boolean;
  /**
   * Moves a stopped computer's changes to these paths into a folder at its top, so that its image's files show again.
   * Undefined if there were none.
   */
  setAside(computerId: string, paths: string[]): Promise<SetAside | undefined>;
  /** Deletes the images that nothing has stood on for a while. */
  collectImages(): Promise<void>;
  /** The pool is larger than a new one. */
  grown(): boolean;
  /** Makes a grown pool anew, if it holds no disk. */
  shrink(): Promise<void>;
}
