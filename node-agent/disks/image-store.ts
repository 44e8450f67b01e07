// Images' files, unpacked once for all of a host's installations. Docker's own copy may be pruned at any time.
//
//   current.json       the image of each size
//   NAME/image/root/   its files
//   NAME/image/env     its variables
//   NAME/users/        a file for each disk that stands on it. An image without this folder is not whole.
import { existsSync, lstatSync, mkdirSync, readdirSync, rmdirSync, statSync } from 'node:fs';
import { mkdir, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import type { SizeImage } from '../../images/labels.js';
import { CasuloError, errnoOf } from '../../shared/errors.js';
import { formatMemory } from '../../shared/units.js';
import { flush, freeBytesAt, readJson, writeDurably } from '../system/files.js';
import { type Bytes, run, withLock } from '../system/tools.js';

/** Another installation may be about to use an image that it has just found here. */
const UNUSED_MS = 60 * 60_000;
const NAME = /^[\da-f]{32}(-[\da-f]{64})?$/;

export interface StoredImage extends SizeImage {
  name: string;
}

export class ImageStore {
  constructor(
    readonly folder: string,
    private readonly reserveBytes = 0,
  ) {}

  current(): StoredImage[] {
    // Only root can look. Anyone else may still build images, to push them.
    if (process.getuid?.() !== 0) return [];
    return (readJson<StoredImage[]>(join(this.folder, 'current.json')) ?? []).filter(({ name }) => this.has(name));
  }

  async setCurrent(images: StoredImage[]): Promise<void> {
    if (!isDeepStrictEqual(images, this.current()))
      await writeDurably(join(this.folder, 'current.json'), JSON.stringify(images));
  }

  has(name: string): boolean {
    return NAME.test(name) && existsSync(join(this.folder, name, 'users'));
  }

  /** The folder that has `root` and `env`. */
  folderOf(name: string): string {
    if (this.has(name)) return join(this.folder, name, 'image');
    throw new CasuloError(
      'COMPUTER_FAILED',
      `The files of the computer's image are not in ${this.folder} on its host. Put ${name} back there, or give the --image-dir that has it.`,
    );
  }

  envOf(name: string): string[] {
    return z.array(z.string()).parse(readJson(join(this.folderOf(name), 'env')));
  }

  /** Adds an image, unless it is here already. `fill` writes `root` and `env` into the folder that it is given. */
  async add(name: string, fill: (folder: string) => Promise<void>, signal?: AbortSignal): Promise<void> {
    if (!NAME.test(name)) throw new CasuloError('INVALID_ARGUMENT', 'That is not the key of an image.');
    if (this.has(name)) return;
    await this.lock(name, signal, async (draft) => {
      if (this.has(name)) return;
      for (const each of ['image', 'users']) await mkdir(join(draft, each), { recursive: true });
      await fill(join(draft, 'image'));
      const [root, env] = ['root', 'env'].map((each) =>
        lstatSync(join(draft, 'image', each), { throwIfNoEntry: false }),
      );
      if (!root?.isDirectory() || !env?.isFile()) throw new CasuloError('MOVE_FAILED', 'The image is not whole.');
      await run(['sync', '--file-system', draft], { signal });
      await removeTree(join(this.folder, name));
      await rename(draft, join(this.folder, name));
      await flush(this.folder);
    });
  }

  /** Passes on an archive that is to be unpacked here, for as long as the host keeps its reserve. */
  async *withinReserve(archive: Bytes): Bytes {
    for await (const data of archive) {
      if (freeBytesAt(this.folder) < this.reserveBytes)
        throw new CasuloError(
          'NO_CAPACITY',
          `Disk is short: the image's files do not fit in ${this.folder} beside the --disk-reserve of ${formatMemory(this.reserveBytes)}.`,
        );
      yield data;
    }
  }

  /** Keeps the image from being deleted until `release`. */
  async use(name: string, user: string): Promise<void> {
    const users = join(this.folderOf(name), '../users');
    await writeFile(join(users, user), '');
    await flush(users);
  }

  async release(user: string): Promise<void> {
    for (const name of this.names()) await rm(join(this.folder, name, 'users', user), { force: true });
  }

  /** Deletes the images that no size has and no disk has used for a while, and what a crash left half made. */
  async collect(): Promise<void> {
    const current = new Set(this.current().map(({ name }) => name));
    for (const name of this.names().filter((each) => !current.has(each))) {
      const users = join(this.folder, name, 'users');
      const changedAt = statSync(users, { throwIfNoEntry: false })?.mtimeMs;
      if (changedAt && (Date.now() - changedAt < UNUSED_MS || readdirSync(users).length > 0)) continue;
      await this.lock(name, undefined, async () => {
        try {
          // This fails if a disk has just begun to use the image. Once it succeeds, none can.
          if (changedAt) rmdirSync(users);
        } catch (error) {
          if (errnoOf(error) !== 'ENOTEMPTY' && errnoOf(error) !== 'ENOENT') throw error;
        }
        if (!this.has(name)) await removeTree(join(this.folder, name));
      });
    }
  }

  private names(): string[] {
    const all = existsSync(this.folder) ? readdirSync(this.folder) : [];
    return [...new Set(all.map((name) => name.replace(/\.draft$/, '')))].filter((name) => NAME.test(name));
  }

  private lock(name: string, signal: AbortSignal | undefined, work: (draft: string) => Promise<void>): Promise<void> {
    // Images have programs that are setuid root.
    mkdirSync(join(this.folder, 'locks'), { recursive: true, mode: 0o700 });
    const draft = join(this.folder, `${name}.draft`);
    const step = async (): Promise<void> => {
      await removeTree(draft);
      await mkdir(draft, { mode: 0o700 });
      await work(draft).finally(() => removeTree(draft));
    };
    return withLock(join(this.folder, 'locks', name), step, signal);
  }
}

async function removeTree(path: string): Promise<void> {
  await run(['rm', '-rf', '--one-file-system', path]);
}
