import type { PathChange } from '../../shared/api.js';
import type { CompareRequest, History, ReadRequest } from '../../shared/node-protocol.js';
import type { Bytes } from '../system/tools.js';

/** One of a computer's snapshots or, with no id, its disk while it is stopped. */
export interface DiskRef {
  computerId: string;
  id?: number;
  image: string;
}

/** The files of a host's snapshots. `pid` is the first process of the computer's container, or 0 if it has none. */
export interface Snapshots {
  /** What `save` was last given. */
  load(computerId: string): History | undefined;
  /** Durable once it resolves. It then deletes the snapshots that the history does not list. */
  save(computerId: string, history: History): Promise<void>;
  /**
   * Copies the disk as it is at one moment. Calls `onHeld` once no later write can get into the copy. Returns a stamp
   * for `changedSince`.
   */
  take(computerId: string, id: number, pid: number, onHeld: () => void): Promise<string>;
  /** Whether the running computer may have written anything since it was given this stamp. */
  changedSince(pid: number, stamp: string): Promise<boolean>;
  /** Waits for a `take` that an earlier node agent began, and thaws the disk. Returns the ids of the whole snapshots. */
  recover(computerId: string): Promise<number[]>;
  /** How many of these, from the first on, fit in one allowance. Blocks that the disk has too are not counted. */
  countFitting(computerId: string, ids: number[], how: { urgent: boolean }): Promise<number>;
  /** Gives a new computer a disk with these files. */
  copy(from: DiskRef, computerId: string): Promise<void>;
  /** Gives a new computer these snapshots of another, and an empty disk. */
  share(from: DiskRef[], computerId: string): Promise<void>;
  /** Puts a copy beside the computer's disk, for `swap`. */
  stage(from: DiskRef, computerId: string): Promise<void>;
  isStaged(computerId: string): boolean;
  /** Deletes a copy that a crash left before its restore was recorded. */
  unstage(computerId: string): Promise<void>;
  /** Makes what was staged the disk of the stopped computer, in one step. Does nothing if that has been done. */
  swap(computerId: string): Promise<void>;
  compare(
    before: DiskRef,
    after: DiskRef,
    page: Pick<CompareRequest, 'folder' | 'afterPath' | 'limit'>,
    signal: AbortSignal,
  ): Promise<{ changes: PathChange[]; more: boolean }>;
  read(from: DiskRef, file: Omit<ReadRequest, 'source'>, signal: AbortSignal): Bytes;
  /** Deletes the browser's profile from a stopped computer. Throws SETUP_FAILED if it still holds one of the secrets. */
  scrub(computerId: string, secrets: Record<string, string>, image: string): Promise<void>;
  /** For a move, after the disk. A block that several of them, or the disk, share is sent once. */
  send(computerId: string, ids: number[], signal: AbortSignal): Bytes;
  receive(computerId: string, ids: number[], blocks: Bytes, signal: AbortSignal): Promise<void>;
}
