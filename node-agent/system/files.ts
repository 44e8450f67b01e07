import { randomUUID } from 'node:crypto';
import { readFileSync, statfsSync } from 'node:fs';
import { open, rename, rm } from 'node:fs/promises';
import { dirname } from 'node:path';
import { errnoOf } from '../../shared/errors.js';

/** Syncs a file, or a folder's list of names, so that it survives a power cut. */
export async function flush(path: string): Promise<void> {
  const file = await open(path);
  await file.sync().finally(() => file.close());
}

/** Renames a finished draft into place. A power cut leaves either the whole draft or the old file. */
export async function commit(draft: string, path: string): Promise<void> {
  await flush(draft);
  await rename(draft, path);
  await flush(dirname(path));
}

/** `make` writes the draft, which then replaces the file at `path`. The draft is deleted if anything fails. */
export async function replaceFile(path: string, draft: string, make: () => Promise<void>): Promise<void> {
  try {
    await rm(draft, { force: true });
    await make();
    await commit(draft, path);
  } finally {
    await rm(draft, { force: true });
  }
}

export function writeDurably(path: string, data: string | Buffer, mode = 0o600): Promise<void> {
  const draft = `${path}.${randomUUID()}`;
  return replaceFile(path, draft, async () => {
    const file = await open(draft, 'wx', 0o600);
    await Promise.all([file.writeFile(data), file.chmod(mode)]).finally(() => file.close());
  });
}

/** For Casulo's own files. Undefined if there is none. */
export function readJson<T>(path: string): T | undefined {
  try {
    return JSON.parse(readFileSync(path, 'utf8')) as T;
  } catch (error) {
    if (errnoOf(error) === 'ENOENT') return undefined;
    throw error;
  }
}

/** On the file system that holds the path. */
export function freeBytesAt(path: string): number {
  const { bavail, bsize } = statfsSync(path);
  return bavail * bsize;
}
