// One try at reading or writing an object through a link.
import { errnoOf, messageOf } from '../../shared/errors.js';

export interface Attempt {
  /** It may be signed, so it belongs in no message. */
  url: URL;
  headers: Record<string, string>;
  signal: AbortSignal;
  stallMs: number;
  onData: () => void;
}

/** A part of an object, or the whole. The part may be put in `room`, which is long enough, to spare the garbage collector. */
export type Wanted = { offset: number; length: number; room?: Buffer } | { mostBytes: number };

export interface Links {
  put(attempt: Attempt, data: Buffer): Promise<void>;
  /** Gives less than was wanted if the object ends sooner. */
  get(attempt: Attempt, wanted: Wanted): Promise<Buffer>;
}

/** The store works, and the object is at fault. The message goes on from "the object". */
export class BadObject extends Error {}

const CAUSES: Record<string, string> = {
  ECONNREFUSED: 'it refused the connection',
  ECONNRESET: 'it closed the connection',
  EPIPE: 'it closed the connection',
  ETIMEDOUT: 'it did not answer',
  EHOSTUNREACH: 'this node has no route to it',
  ENETUNREACH: 'this node has no route to it',
  ENOTFOUND: 'this node cannot look up its name',
  EAI_AGAIN: 'this node cannot look up its name',
  ENOSPC: 'it is full',
  EDQUOT: 'its quota is used up',
  EROFS: 'it is mounted read-only on this node',
  EACCES: 'this node has no permission for its folder',
};

export function causeOf(error: unknown): string {
  return CAUSES[errnoOf(error) ?? ''] ?? messageOf(error);
}

export function stalled(ms: number): Error {
  return new Error(`it did not answer for ${ms / 1000} s`);
}
