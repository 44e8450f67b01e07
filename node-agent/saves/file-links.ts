// Objects in a shared folder. The coordinator makes an object's folder when it gives the link, and a node makes none.
// So nothing is ever saved under a mount point that is empty.
import { randomUUID } from 'node:crypto';
import { open, stat, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Semaphore, withTimeout } from 'async-mutex';
import { atMost, systemClock as clock } from '../../shared/clock.js';
import { errnoOf } from '../../shared/errors.js';
import { replaceFile } from '../system/files.js';
import { type Attempt, BadObject, type Links, stalled, type Wanted } from './links.js';

/** A call on a share that has hung keeps one of Node's four threads for good, and turns need the others. */
const threads = new Semaphore(2);

export const fileLinks: Links = {
  put: (attempt, data) =>
    patiently(attempt, async (path, signal) => {
      await requireFolder(dirname(path));
      const draft = `${path}.${randomUUID()}`;
      await replaceFile(path, draft, async () => {
        await writeFile(draft, data, { flag: 'wx', signal });
        // Once this try is given up, the caller may put other data in its buffer.
        signal.throwIfAborted();
      });
    }),

  get: (attempt, wanted) =>
    patiently(attempt, (path) =>
      read(path, wanted).catch(async (error: unknown) => {
        if (errnoOf(error) !== 'ENOENT') throw error;
        // The installation's folder, above computers/ID.
        await requireFolder(join(path, '../../..'));
        throw new BadObject('is missing');
      }),
    ),
};

/** The work's signal tells it that nobody waits for it any longer. */
async function patiently<T>(
  { url, stallMs, signal, onData }: Attempt,
  work: (path: string, givenUp: AbortSignal) => Promise<T>,
): Promise<T> {
  const givenUp = new AbortController();
  let result: [T] | undefined;
  const working = withTimeout(threads, stallMs, stalled(stallMs)).runExclusive(async () => {
    givenUp.signal.throwIfAborted();
    result = [await work(fileURLToPath(url), givenUp.signal)];
  });
  await atMost(clock, stallMs, working, signal).finally(() => givenUp.abort());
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

async function requireFolder(folder: string): Promise<void> {
  await stat(folder).catch((error: unknown) => {
    if (errnoOf(error) !== 'ENOENT') throw error;
    throw new Error(`this node has no folder ${folder}, so the shared folder may not be mounted`);
  });
}
