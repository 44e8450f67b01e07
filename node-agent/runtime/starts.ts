// What the runtime is told of each container that it may start. Only root can write these records.
import { chmodSync, mkdirSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { CasuloError, messageOf } from '../../shared/errors.js';
import { packagePath } from '../../shared/package-root.js';
import { RUN_FOLDER } from '../system/files.js';

export const RUNTIME_NAME = 'casulo';
export const RUNTIME_SOURCE = packagePath('dist/node-agent/runtime/runtime.pl');
/** An empty folder, on which disks are mounted in namespaces of their own. */
export const STAGE = join(RUN_FOLDER, 'stage');
const STARTS = join(RUN_FOLDER, 'starts');
/** Longer than the runtime accepts a record for. */
const STALE_MS = 10 * 60_000;

export interface StartRecord {
  disk: string;
  /** The folder of the image's files. */
  image: string;
  /** The runtime makes this a link to the file that has the container's first process. */
  pidLink: string;
  guest: string;
  guestAt: string;
  /** Each is mounted at `at`, and all of them in the folder `filesAt`, where the node agent can rewrite them. */
  files: { name: string; at: string; text: string; writable?: boolean }[];
  filesAt: string;
}

/** Makes the runtime's folders, and withdraws the records that killed node agents left. */
export function prepareStarts(): void {
  // `runc exec` starts in the folder that was the container's root, even where nothing is mounted on it.
  mkdirSync(join(STAGE, 'root'), { recursive: true, mode: 0o711 });
  // Whatever the umask: a computer's root passes through it.
  chmodSync(RUN_FOLDER, 0o711);
  mkdirSync(STARTS, { recursive: true, mode: 0o700 });
  for (const path of readdirSync(STARTS).map((name) => join(STARTS, name))) {
    const writtenAt = statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;
    if (Date.now() - writtenAt > STALE_MS) rmSync(path, { force: true });
  }
}

export async function withStartRecord<T>(
  containerId: string,
  record: StartRecord,
  start: () => Promise<T>,
): Promise<T> {
  const path = join(STARTS, containerId);
  try {
    writeFileSync(path, JSON.stringify(record), { mode: 0o600 });
  } catch (error) {
    throw new CasuloError('COMPUTER_FAILED', `The node agent cannot write to ${STARTS}: ${messageOf(error)}`);
  }
  return start().finally(() => rmSync(path, { force: true }));
}
