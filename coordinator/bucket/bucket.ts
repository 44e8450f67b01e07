/** A signed link works for this long. */
export const LINK_MS = 10 * 60_000;

/** What lets a node read or write one object, with no credentials of its own. */
export interface SignedLink {
  url: string;
  headers: Record<string, string>;
}

/**
 * An object store. Names are paths of letters, digits, dots and hyphens, below the place that --object-store names.
 * Every call ends in bounded time. One that fails throws STORE_UNAVAILABLE, whose message names the cause.
 */
export interface Bucket {
  /** As it may be shown, with no secret in it. */
  readonly url: string;
  /** Undefined if there is no such object. */
  get(name: string): Promise<Buffer | undefined>;
  /** Whole or not at all, and durable once it resolves. */
  put(name: string, data: Buffer): Promise<void>;
  /** One that does not exist is no error. */
  delete(names: string[]): Promise<void>;
  /** The whole names of the objects directly in a folder, in any order. */
  list(folder: string): AsyncIterable<string>;
  /** The whole names of the folders directly in a folder, in any order. */
  folders(folder: string): AsyncIterable<string>;
  /** With `md5`, in base64, it is for writing those contents. Without, it is for reading, in ranges too. */
  sign(name: string, md5?: string): Promise<SignedLink>;
  close(): void;
}
