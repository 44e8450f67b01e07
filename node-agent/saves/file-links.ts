// Objects in a shared folder.
import { randomUUID } from 'node:crypto';
import { chmod, chown, mkdir, open, stat, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Semaphore, withTimeout } from 'async-mutex';
import { atMost, systemClock as clock } from '../../shared/clock.js';
import { errnoOf } from '../../shared/errors.js';
import { flush, replaceFile } from '../system/files.js';
import { type Attempt, BadObject, type Links, stalled, type Wanted } from './links.js';

/** A call on a share that has hung keeps one of Node's four threads for good, and turns need the others. */
const threads = new Semaphore(2);

export const fileLinks: Links = {
  put: (attempt, data) =>
    patiently(attempt, async (path) => {
      await requireShare(path);
      for (const folder of [join(path, '../..'), dirname(path)]) await makeFolder(folder);
      const draft = `${path}.${randomUUID()}`;
      await replaceFile(path, draft, () => writeFile(draft, data, { flag: 'wx', signal: attempt.signal }));
    }),

  get: (attempt, wanted) =>
    patiently(attempt, (path) =>
      read(path, wanted).catch(async (error: unknown) => {
        if (errnoOf(error) !== 'ENOENT') throw error;
        await requireShare(path);
        throw new BadObject('is missing');
      }),
    ),
};

async function patiently<T>({ url, stallMs, signal, onData }: Attempt, work: (path: string) => Promise<T>): Promise<T> {
  let result: [T] | undefined;
  const working = withTimeout(threads, stallMs, stalled(stallMs)).runExclusive(async () => {
    signal.throwIfAborted();
    result = [await work(fileURLToPath(url))];
  });
  await atMost(clock, stallMs, working, signal);
  if (!result) throw stalled(stallMs);
  onData();
  return result[0];
}

async function read(path: string, wanted: Wanted): Promise<Buffer> {
  const file = await open(path);
  try {
    const { offset, length } = 'length' in wanted ? wanted : { offset: 0, length: (await file.stat()).size };
    if ('mostBytes' in wanted && length > wanted.mostBytes) throw new BadObject('is too long');
    const data = Buffer.allocUnsafe(length);
    let bytes = 0;
    while (bytes < length) {
      const { bytesRead } = await file.read(data, bytes, length - bytes, offset + bytes);
      if (bytesRead === 0) break;
      bytes += bytesRead;
    }
    return data.subarray(0, bytes);
  } finally {
    await file.close();
  }
}

/** A node makes only an object's folder and the one above it. So nothing is saved under a mount point that is empty. */
async function requireShare(path: string): Promise<void> {
  const top = join(path, '../../..');
  await stat(top).catch((error: unknown) => {
    throw errnoOf(error) === 'ENOENT' ? new Error(`this node has no folder ${top}, so it may not be mounted`) : error;
  });
}

/** With its parent's owner and mode, if the share allows that, since a coordinator that is not root must delete from it. */
async function makeFolder(folder: string): Promise<void> {
  try {
    await mkdir(folder);
  } catch (error) {
    if (errnoOf(error) === 'EEXIST') return;
    throw error;
  }
  const { uid, gid, mode } = await stat(dirname(folder));
  await chmod(folder, mode).catch(() => undefined);
  await chown(folder, uid, gid).catch(() => undefined);
  await flush(dirname(folder));
}
