import { randomBytes } from 'node:crypto';
import type { Dir, Dirent } from 'node:fs';
import { mkdir, open, opendir, readFile, rename, rm, rmdir, stat, unlink, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { Semaphore } from 'async-mutex';
import { errnoOf, messageOf } from '../../shared/errors.js';
import type { Bucket, SignedLink } from './bucket.js';
import { CALL_MS, checkedName, checkSize, inTime, prefixOf, unavailable } from './calls.js';

/** A call on a hung mount keeps one of Node's four threads, which the rest of the coordinator needs too. */
const CALLS_AT_ONCE = 2;
const PAGE = 1000;
/** A computer's or an image's folder is this deep: INSTALLATION/computers/ID. */
const OWNED_DEPTH = 3;

const ignoring =
  (...codes: string[]) =>
  (error: unknown): undefined => {
    if (!codes.includes(errnoOf(error) ?? '')) throw error;
  };

async function syncFolder(path: string): Promise<void> {
  const folder = await open(path, 'r');
  // Some network file systems cannot sync a folder.
  await folder
    .sync()
    .catch(ignoring('EINVAL', 'ENOTSUP'))
    .finally(() => folder.close());
}

/** A folder that every host has at the same path. It is never made here: if it is missing, so may its mount be. */
export class FolderBucket implements Bucket {
  readonly url: string;
  readonly #slots = new Semaphore(CALLS_AT_ONCE);

  constructor(private readonly root: string) {
    this.url = pathToFileURL(root).href;
  }

  async get(name: string): Promise<Buffer | undefined> {
    const path = join(this.root, checkedName(name));
    const read = async (): Promise<Buffer> => {
      checkSize(name, (await stat(path)).size);
      return readFile(path);
    };
    return this.#call('read from', () => read().catch(ignoring('ENOENT')));
  }

  async put(name: string, data: Buffer): Promise<void> {
    const path = join(this.root, checkedName(name));
    const draft = `${path}.${randomBytes(6).toString('hex')}.tmp`;
    const write = async (): Promise<void> => {
      await this.#makeFolderOf(name);
      await writeFile(draft, data, { mode: 0o600, flag: 'wx', flush: true });
    };
    await this.#call('write to', async (signal) => {
      try {
        // A delete may have removed the folder while it was still empty.
        await write().catch((error: unknown) => ignoring('ENOENT')(error) ?? write());
        signal.throwIfAborted();
        await rename(draft, path);
      } catch (error) {
        await rm(draft, { force: true }).catch(() => undefined);
        throw error;
      }
      await syncFolder(dirname(path));
    });
  }

  async delete(names: string[]): Promise<void> {
    for (const name of names.map(checkedName))
      await this.#call('delete from', () => unlink(join(this.root, name)).catch(ignoring('ENOENT')));
    for (const folder of new Set(names.map(dirname))) {
      if (folder.split('/').length < OWNED_DEPTH) continue;
      await this.#call('delete from', () =>
        rmdir(join(this.root, folder)).catch(ignoring('ENOENT', 'ENOTEMPTY', 'EEXIST')),
      );
    }
  }

  /** What an interrupted write left is listed too, so that it is deleted with the other garbage. */
  list(folder: string): AsyncIterable<string> {
    return this.#entries(folder, (entry) => !entry.isDirectory());
  }

  folders(folder: string): AsyncIterable<string> {
    return this.#entries(folder, (entry) => entry.isDirectory());
  }

  /** The folder of a link for writing is made here, so that a node which lacks the mount can tell. */
  async sign(name: string, md5?: string): Promise<SignedLink> {
    const path = join(this.root, checkedName(name));
    if (md5 !== undefined) await this.#call('write to', () => this.#makeFolderOf(name));
    return { url: pathToFileURL(path).href, headers: {} };
  }

  close(): void {
    this.#slots.cancel();
  }

  async *#entries(folder: string, wanted: (entry: Dirent) => boolean): AsyncIterable<string> {
    const prefix = prefixOf(folder);
    const opened = await this.#call('list', () =>
      opendir(join(this.root, prefix), { bufferSize: PAGE }).catch(ignoring('ENOENT')),
    );
    if (!opened) return;
    try {
      for (let page: Dirent[]; (page = await this.#call('list', () => nextPage(opened))).length > 0;)
        yield* page.filter(wanted).map(({ name }) => prefix + name);
    } finally {
      // Not awaited, since it would wait behind a read that hangs.
      opened.close().catch(() => undefined);
    }
  }

  /** One level at a time, since a recursive mkdir would make the root too. */
  async #makeFolderOf(name: string): Promise<void> {
    let parent = this.root;
    for (const part of name.split('/').slice(0, -1)) {
      const made = await mkdir(join(parent, part), 0o700).then(() => true, ignoring('EEXIST'));
      if (made) await syncFolder(parent);
      parent = join(parent, part);
    }
  }

  async #call<T>(action: string, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const checked = async (signal: AbortSignal): Promise<T> => {
      signal.throwIfAborted();
      // Afterwards, so that a folder that vanishes meanwhile is not taken for a missing object.
      return work(signal).finally(() => this.#requireRoot());
    };
    return inTime(CALL_MS, (signal) => this.#slots.runExclusive(() => checked(signal))).catch((error: unknown) => {
      throw unavailable(this.url, action, messageOf(error));
    });
  }

  async #requireRoot(): Promise<void> {
    const found = await stat(this.root).catch(ignoring('ENOENT'));
    if (!found) throw new Error('the folder does not exist. Make it, or mount it');
    if (!found.isDirectory()) throw new Error('it is not a folder');
  }
}

async function nextPage(folder: Dir): Promise<Dirent[]> {
  const page: Dirent[] = [];
  for (let entry: Dirent | null; page.length < PAGE && (entry = await folder.read());) page.push(entry);
  return page;
}
