import type { Link, Saved } from '../../shared/node-protocol.js';
import type { DiskRef } from '../snapshots/snapshots.js';

/** One job's way to the object store. */
export interface Job {
  /** With `md5`, in base64, the link is for writing. It lasts some minutes, so each try asks for a new one. */
  link(name: string, md5?: string): Promise<Pick<Link, 'url' | 'headers'>>;
  /** Call it often: a job that tells of no progress for minutes is given up. A total of 0 is not known. */
  progress(doneBytes: number, totalBytes: number): void;
  signal: AbortSignal;
}

export interface Written {
  /** The names of all the objects without which it cannot be read, those that it shares with its base included. */
  objects: string[];
  sentBytes: number;
}

/** An earlier save that a new one may share objects with. `local`: the snapshot that it was, if that is still here. */
export interface Base {
  saved: Saved;
  local?: DiskRef;
}

/**
 * Puts a host's snapshots and images in the object store, and gets them back. A save writes objects named `NAME.n`, and
 * last its manifest, `NAME.m`. These throw STORE_UNAVAILABLE if the store fails, and SAVE_DAMAGED if an object is missing or
 * not what was written.
 */
export interface Saves {
  /** Sends only what differs from the base. */
  save(from: DiskRef, to: Saved, base: Base | undefined, job: Job): Promise<Written>;
  /**
   * Gives a computer that is arriving these snapshots, which share the blocks that they have in common. They count as
   * having come from another host. On disk when it resolves.
   */
  load(computerId: string, snapshots: { id: number; saved: Saved }[], job: Job): Promise<void>;
  /** `private`: it holds a computer's own files. */
  saveImage(image: string, to: Saved, job: Job): Promise<Written & { private: boolean }>;
  loadImage(imageKey: string, from: Saved, job: Job): Promise<void>;
  /** Writes a small object, and reads it back. */
  check(name: string, job: Job): Promise<void>;
}
