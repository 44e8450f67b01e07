import { existsSync, readdirSync, statSync } from 'node:fs';
import { link, mkdir, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { Mutex } from 'async-mutex';
import { CasuloError, errnoOf, quoted } from '../../shared/errors.js';
import { showName } from '../../shared/file-names.js';
import { DISK_BYTES, LIMITS } from '../../shared/limits.js';
import type { History } from '../../shared/node-protocol.js';
import { read } from '../cgroups/files.js';
import { FLATTENED } from '../disks/docker-images.js';
import * as ext4 from '../disks/ext4.js';
import { type DiskParts, userOf } from '../disks/pool-disks.js';
import { type DISK_FILES, diskFile, diskFolder } from '../pool/layout.js';
import { attachments } from '../pool/space.js';
import { flush, readJson, replaceFile, writeDurably } from '../system/files.js';
import { type Bytes, run } from '../system/tools.js';
import { compare } from './files/compare.js';
import type { Layers } from './files/overlay.js';
import { readFile } from './files/read.js';
import { findSecret } from './files/secrets.js';
import { changedSince, deviceOf, freezeAndCopy } from './freeze.js';
import { countFitting } from './sharing.js';
import type { DiskRef, Snapshots } from './snapshots.js';
import { receiveSnapshots, sendSnapshots } from './wire.js';

/** Ends the name of one that came from another host. Any copy of it is checked before the kernel reads that. */
const FOREIGN = '.foreign';
/** The folder's name, wherever the account's home is. */
const BROWSER_PROFILE = 'casulo-browser';

/** Each snapshot is a reflink copy of a disk, in that disk's folder. */
export class PoolSnapshots implements Snapshots {
  readonly changedSince = changedSince;
  /** A count runs a tool for each snapshot, so those that nobody waits for go one at a time. */
  private readonly counting = new Mutex();

  constructor(private readonly parts: DiskParts) {}

  load(computerId: string): History | undefined {
    this.parts.pool.requireMounted();
    return readJson(this.file(computerId, 'history'));
  }

  async save(computerId: string, history: History): Promise<void> {
    await writeDurably(this.file(computerId, 'history'), JSON.stringify(history));
    const kept = new Set(history.snapshots.flatMap(({ id }) => [`${id}`, `${id}${FOREIGN}`]));
    for (const name of this.names(computerId))
      if (!kept.has(name)) await rm(join(this.file(computerId, 'snapshots'), name), { force: true });
  }

  async take(computerId: string, id: number, pid: number, onHeld: () => void): Promise<string> {
    const path = join(await this.makeFolder(computerId), `${id}`);
    await rm(path, { force: true });
    const device = deviceOf(pid);
    if (!device) {
      const disk = this.file(computerId, 'disk');
      await ext4.recover(disk);
      await replaceFile(path, `${path}.draft`, () => ext4.clone(disk, `${path}.draft`));
      return '';
    }
    const folder = diskFolder(this.parts.pool.folder, computerId);
    let held = false;
    const attempt = (): Promise<string> => freezeAndCopy(device, folder, id, () => ((held = true), onHeld()));
    const stamp = await attempt().catch(async (error: unknown) => {
      if ((await this.recover(computerId)).includes(id)) return '';
      // Until writes have been let through, a second copy would have the same files.
      if (held) throw error;
      return attempt();
    });
    await flush(path);
    return stamp;
  }

  async recover(computerId: string): Promise<number[]> {
    const { folder: pool } = this.parts.pool;
    const [folder, frozen] = [diskFolder(pool, computerId), this.file(computerId, 'frozen')];
    if (existsSync(frozen)) await run(['flock', folder, 'true']);
    const id = Number(read(frozen));
    const attached = id && attachments(pool).find(({ path }) => path === this.file(computerId, 'disk'));
    if (attached) await freezeAndCopy(attached.device, folder, id);
    await rm(frozen, { force: true });
    return this.names(computerId).flatMap((name) => Number(name.replace(FOREIGN, '')) || []);
  }

  countFitting(computerId: string, ids: number[], { urgent }: { urgent: boolean }): Promise<number> {
    const disk = this.file(computerId, 'disk');
    // With what the file system itself uses, so that emptying a full disk can always be undone.
    const count = (): Promise<number> => countFitting(disk, this.pathsOf(computerId, ids), statSync(disk).size);
    return urgent ? count() : this.counting.runExclusive(count);
  }

  async copy(from: DiskRef, computerId: string): Promise<void> {
    await this.parts.pool.addDisk(computerId);
    await this.copyTo(from, computerId, 'disk');
  }

  async share(from: DiskRef[], computerId: string): Promise<void> {
    await this.parts.pool.addDisk(computerId);
    const folder = await this.makeFolder(computerId);
    for (const snapshot of from) {
      const path = this.pathOf(snapshot);
      await this.useImage(computerId, snapshot.image);
      await link(path, join(folder, `${snapshot.id}${path.endsWith(FOREIGN) ? FOREIGN : ''}`));
    }
    await flush(folder);
    const draft = this.file(computerId, 'draft');
    await replaceFile(this.file(computerId, 'disk'), draft, () => ext4.format(draft, DISK_BYTES.least));
  }

  stage(from: DiskRef, computerId: string): Promise<void> {
    return this.copyTo(from, computerId, 'staged');
  }

  isStaged(computerId: string): boolean {
    return existsSync(this.file(computerId, 'staged'));
  }

  async unstage(computerId: string): Promise<void> {
    for (const left of ['staged', 'draft'] as const) await rm(this.file(computerId, left), { force: true });
  }

  async swap(computerId: string): Promise<void> {
    if (this.isStaged(computerId)) await rename(this.file(computerId, 'staged'), this.file(computerId, 'disk'));
    await flush(diskFolder(this.parts.pool.folder, computerId));
  }

  compare(...[before, after, page, signal]: Parameters<Snapshots['compare']>): ReturnType<Snapshots['compare']> {
    return compare(this.layersOf(before), this.layersOf(after), page, signal);
  }

  read(...[from, file, signal]: Parameters<Snapshots['read']>): Bytes {
    return readFile(this.layersOf(from), file, signal);
  }

  async scrub(computerId: string, secrets: Record<string, string>, image: string): Promise<void> {
    if (existsSync(join(this.parts.store.folderOf(image), 'root', FLATTENED))) {
      throw new CasuloError(
        'SETUP_FAILED',
        "The checkpoint has the image of a computer from version 0.1. That computer's own files are part of the image, where the browser's profile and secrets cannot be removed.",
      );
    }
    const disk = this.file(computerId, 'disk');
    await ext4.recover(disk);
    // Neither tool follows a link, and nothing runs that could turn a folder into one.
    const profiles = ['-name', BROWSER_PROFILE, '-type', 'd', '-prune', '-exec', 'rm', '-rf', '{}', '+'];
    await ext4.whileMounted(disk, (top) => run(['find', '.', ...profiles], { cwd: join(top, 'upper') }));
    await ext4.recover(disk);
    const found = await findSecret(disk, secrets);
    if (!found) return;
    // It may be the name that has it.
    const values = Object.values(secrets).filter((value) => Buffer.byteLength(value) >= LIMITS.setup.leastSecretBytes);
    const path = values.reduce((rest, value) => rest.replaceAll(value, '***'), found.path);
    throw new CasuloError(
      'SETUP_FAILED',
      `The file ${quoted(showName(path))} contains the value of the secret ${found.name}, which every computer would get a copy of.`,
    );
  }

  send(computerId: string, ids: number[], signal: AbortSignal): Bytes {
    return sendSnapshots(this.file(computerId, 'disk'), this.pathsOf(computerId, ids), signal);
  }

  async receive(computerId: string, ids: number[], blocks: Bytes, signal: AbortSignal): Promise<void> {
    const paths = ids.map(await this.expect(computerId));
    await receiveSnapshots(
      this.file(computerId, 'draft'),
      paths,
      blocks,
      (data) => this.parts.pool.paced(data),
      signal,
    );
    await flush(this.file(computerId, 'snapshots'));
  }

  /** Makes a place for snapshots from another host, and says where each goes. */
  async expect(computerId: string): Promise<(id: number) => string> {
    const folder = await this.makeFolder(computerId);
    return (id) => join(folder, `${id}${FOREIGN}`);
  }

  /** Its path, if it is still here. */
  find({ computerId, id }: Omit<DiskRef, 'image'>): string | undefined {
    const own = id ? join(this.file(computerId, 'snapshots'), `${id}`) : this.file(computerId, 'disk');
    return [own, own + FOREIGN].find((each) => existsSync(each));
  }

  private async copyTo(from: DiskRef, computerId: string, which: 'disk' | 'staged'): Promise<void> {
    const [source, draft] = [this.pathOf(from), this.file(computerId, 'draft')];
    const copying = replaceFile(this.file(computerId, which), draft, async () => {
      await ext4.clone(source, draft).catch((error: unknown) => {
        if (errnoOf(error) === 'ENOENT') throw justDeleted();
        throw errnoOf(error) === 'ENOSPC' ? new CasuloError('DISK_FULL', "The node's pool is full.") : error;
      });
      if (source.endsWith(FOREIGN)) await ext4.repairForeign(draft);
    });
    await Promise.all([copying, this.useImage(computerId, from.image)]);
  }

  private useImage(computerId: string, image: string): Promise<void> {
    return this.parts.store.use(image, userOf(this.parts.nodeId, computerId));
  }

  private layersOf(from: DiskRef): Layers {
    return { disk: this.pathOf(from), image: join(this.parts.store.folderOf(from.image), 'root') };
  }

  private pathsOf(computerId: string, ids: number[]): string[] {
    return ids.map((id) => this.pathOf({ computerId, id }));
  }

  private pathOf(snapshot: Omit<DiskRef, 'image'>): string {
    const path = this.find(snapshot);
    if (!path) throw justDeleted();
    return path;
  }

  private names(computerId: string): string[] {
    const folder = this.file(computerId, 'snapshots');
    return existsSync(folder) ? readdirSync(folder) : [];
  }

  private async makeFolder(computerId: string): Promise<string> {
    const folder = this.file(computerId, 'snapshots');
    if (!existsSync(folder)) await mkdir(folder);
    return folder;
  }

  private file(computerId: string, which: keyof typeof DISK_FILES): string {
    return diskFile(this.parts.pool.folder, computerId, which);
  }
}

/** A repeat of the call is told why. */
export function justDeleted(): CasuloError {
  return new CasuloError('UNAVAILABLE', 'The checkpoint or environment has just been deleted or moved. Try again.');
}
