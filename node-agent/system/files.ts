import { execFileSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import {
  chmodSync,
  copyFileSync,
  mkdirSync,
  openSync,
  readdirSync,
  readFileSync,
  renameSync,
  statfsSync,
  statSync,
  truncateSync,
} from 'node:fs';
import { open, rename, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { errnoOf } from '../../shared/errors.js';
import { packagePath } from '../../shared/package-root.js';
import { MIB } from '../../shared/units.js';

/** In memory, and shared by the host's node agents. */
export const RUN_FOLDER = '/run/casulo';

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

/**
 * Copies programs that outlive the node agent into the data folder, and returns where. What runs from them must not
 * point into the package, which an upgrade may move.
 */
export function installFolder(name: 'guest' | 'proxy', dataDir: string): string {
  const source = packagePath(`dist/${name}`);
  const folder = join(dataDir, name);
  mkdirSync(folder, { recursive: true });
  chmodSync(folder, 0o755);
  for (const file of readdirSync(source)) {
    const draft = join(folder, `.${file}`);
    copyFileSync(join(source, file), draft);
    chmodSync(draft, 0o755);
    renameSync(draft, join(folder, file));
  }
  return folder;
}

/** With a code cache from this host's Node, which the image has too. */
export function installGuest(dataDir: string): string {
  const folder = installFolder('guest', dataDir);
  execFileSync(process.execPath, [join(folder, 'guest.cjs'), '--make-cache'], { env: {} });
  chmodSync(join(folder, 'code.cache'), 0o644);
  return folder;
}

/** For the output of a program that outlives the node agent. A log that has grown large starts again. */
export function openLog(path: string): number {
  if ((statSync(path, { throwIfNoEntry: false })?.size ?? 0) > MIB) truncateSync(path);
  return openSync(path, 'a', 0o600);
}
