import { existsSync, statfsSync, statSync } from 'node:fs';
import { rename, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { Mutex } from 'async-mutex';
import type Docker from 'dockerode';
import type { Size } from '../../shared/api.js';
import { CasuloError, hasReason } from '../../shared/errors.js';
import type { Log } from '../../shared/log.js';
import { read, unlessGone } from '../cgroups/files.js';
import { ask } from '../engine/calls.js';
import { nameOf } from '../engine/container.js';
import type { Root } from '../engine/engine.js';
import { DISK_FILES, diskFile, diskFolder, RESERVED_BLOCKS } from '../pool/layout.js';
import { readLease, writeLease } from '../pool/lease.js';
import type { Pool, PoolRoom } from '../pool/pool.js';
import { attachments } from '../pool/space.js';
import { flush, readJson, replaceFile, writeDurably } from '../system/files.js';
import { type Copy, copyOnto, measure, METACOPY } from './copy.js';
import type { Disks, DiskUsage, SetAside } from './disks.js';
import type { DockerImages } from './docker-images.js';
import * as ext4 from './ext4.js';
import type { ImageStore } from './image-store.js';
import { setAside } from './set-aside.js';

export interface DiskParts {
  nodeId: string;
  pool: Pool;
  store: ImageStore;
  images: DockerImages;
  docker: Docker;
  log: Log;
}

/** A disk's name among the users of an image. */
export const userOf = (nodeId: string, computerId: string): string => `${nodeId}-${computerId}`;

/** The disks in a node's pool, and the images that they stand on. */
export class PoolDisks implements Disks {
  private known: Awaited<ReturnType<DockerImages['list']>> = [];
  private keeping?: Promise<void>;
  private readonly blanks = new Mutex();
  private blankBytes?: number;

  constructor(private readonly parts: DiskParts) {}

  async sizes(): Promise<{ sizes: Size[]; version: string }> {
    const { images, pool, log } = this.parts;
    await pool.ensure();
    const known = (this.known = await images.list());
    // Unpacking takes a minute, which only a new computer need wait for.
    this.keeping ??= images
      .keep(known)
      .catch((error: unknown) => log.warn({ err: error }, "an image's files could not be unpacked"))
      .finally(() => (this.keeping = undefined));
    return { sizes: known.map(({ size }) => size), version: String(known.map(({ name }) => name)) };
  }

  room(): PoolRoom {
    return this.parts.pool.room();
  }

  lease(untilMonotonicMs: number | undefined): void {
    writeLease(this.parts.pool.leaseFile, untilMonotonicMs);
  }

  leaseEnd(): number | undefined {
    return readLease(this.parts.pool.leaseFile);
  }

  async create(computerId: string, size: Size, allowanceBytes: number): Promise<string> {
    const { images, store, pool, nodeId } = this.parts;
    const found = this.known.find((each) => each.size.name === size.name);
    if (!found) throw new CasuloError('NO_CAPACITY', `The node has no image for size ${size.name}.`);
    if (found.id) await images.unpack(found.id);
    await pool.addDisk(computerId);
    await Promise.all([store.use(found.name, userOf(nodeId, computerId)), this.blank(computerId, allowanceBytes)]);
    return found.name;
  }

  async migrate(
    computerId: string,
    recorded: string | undefined,
    allowanceBytes: number,
    signal?: AbortSignal,
  ): Promise<string> {
    const { docker, images, store, pool, nodeId } = this.parts;
    const container = await ask(docker.getContainer(nameOf(computerId)).inspect());
    const overlay2 = container.Driver === 'overlay2' ? (container.GraphDriver.Data as { UpperDir?: string }) : {};
    // A layer is of no use without the image under it, whose name and record can be deleted while it is in use.
    const layered = await images.exists(container.Image);
    const layer = layered
      ? (overlay2.UpperDir ?? (recorded && existsSync(recorded) ? recorded : undefined))
      : undefined;
    const volumes = container.Mounts.filter(({ Type }) => Type === 'volume')
      .map(({ Source, Destination }) => ({ folder: Source, at: Destination }))
      .sort((a, b) => a.at.length - b.at.length);
    const sources = [...(layer ? [{ folder: layer, at: '/' }] : []), ...volumes];
    const image = await (layer ? images.unpack(container.Image) : images.unpackContainer(container));
    const { bytes, files } = await measure(sources, signal);

    await pool.makeRoomFor(bytes);
    await pool.addDisk(computerId);
    try {
      await store.use(image, userOf(nodeId, computerId));
      const metacopy = read('/sys/module/overlay/parameters/metacopy') === 'Y\n';
      const wanted = Math.max(allowanceBytes, ext4.allowanceFor(bytes, files));
      await this.fill(computerId, wanted, image, { sources, metacopy, signal });
    } catch (error) {
      await this.remove(computerId);
      if (!hasReason(error, 'COMPUTER_FAILED')) throw error;
      throw new CasuloError(
        'COMPUTER_FAILED',
        `The computer's files could not be moved onto a disk, and are whole in ${layer ?? 'its container'} on its host. ${error.message}`,
      );
    }
    return image;
  }

  async prepare(computerId: string, image: string, allowanceBytes: number): Promise<Root> {
    const { store, log } = this.parts;
    const disk = this.diskOf(computerId);
    for (const left of ['stopped', 'draft'] as const) await rm(this.file(computerId, left), { force: true });
    await ext4.recover(disk);
    await this.fit(computerId, image, allowanceBytes).catch((error: unknown) =>
      log.warn({ computerId, err: error }, 'a disk could not take its new allowance, and starts as it is'),
    );
    const [root, env] = [join(store.folderOf(image), 'root'), store.envOf(image)];
    const pidLink = this.file(computerId, 'pid');
    return { disk, image: root, env, pidLink, allowanceBytes: ext4.allowanceOf(disk, allowanceBytes) };
  }

  async enlarge(computerId: string, allowanceBytes: number): Promise<void> {
    const disk = this.file(computerId, 'disk');
    const device = attachments(this.parts.pool.folder).find(({ path }) => path === disk)?.device;
    if (!device) throw new CasuloError('COMPUTER_FAILED', "The computer's disk is not in use.");
    await ext4.growMounted(disk, device, allowanceBytes);
  }

  has(computerId: string): boolean {
    this.parts.pool.requireMounted();
    return !!statSync(this.file(computerId, 'disk'), { throwIfNoEntry: false });
  }

  async remove(computerId: string): Promise<void> {
    const { pool, store, nodeId } = this.parts;
    // The label goes first, so that what a crash leaves behind is not recovered as a computer.
    await rm(this.file(computerId, 'label'), { force: true });
    await rm(this.file(computerId, 'disk'), { force: true });
    await store.release(userOf(nodeId, computerId));
    const folder = diskFolder(pool.folder, computerId);
    if (!existsSync(folder)) return;
    // A label may be written meanwhile.
    await rm(folder, { recursive: true, force: true, maxRetries: 3 });
    // Otherwise a power cut could bring the disk back, and nothing would delete it again.
    await flush(dirname(folder));
  }

  label(computerId: string, label: object): Promise<void> {
    return writeDurably(this.file(computerId, 'label'), JSON.stringify(label));
  }

  labels<Label>(): Map<string, Label | undefined> {
    return new Map(this.parts.pool.diskIds().map((id) => [id, readJson<Label>(this.file(id, 'label'))]));
  }

  usage(pid: number): DiskUsage | undefined {
    const figures = unlessGone(() => statfsSync(`/proc/${pid}/root`));
    if (!figures) return undefined;
    const { blocks, bfree, bavail, bsize, ffree } = figures;
    return {
      usedBytes: (blocks - bfree) * bsize,
      sizeBytes: (blocks - RESERVED_BLOCKS) * bsize,
      freeBytes: ffree > 0 ? bavail * bsize : 0,
      underQuota: ffree > 0 && bfree - bavail > RESERVED_BLOCKS,
    };
  }

  wasStopped(computerId: string): boolean {
    return existsSync(this.file(computerId, 'stopped'));
  }

  async setAside(computerId: string, paths: string[]): Promise<SetAside | undefined> {
    const disk = this.diskOf(computerId);
    await ext4.recover(disk);
    return setAside(disk, paths).catch(() => ext4.repair(disk).then(() => setAside(disk, paths)));
  }

  collectImages(): Promise<void> {
    return this.parts.store.collect();
  }

  shrink(): Promise<void> {
    return this.blanks.runExclusive(async () => {
      this.blankBytes = undefined;
      await this.parts.pool.shrinkIfEmpty();
    });
  }

  grown(): boolean {
    return this.parts.pool.grown();
  }

  private async fit(computerId: string, image: string, allowanceBytes: number): Promise<void> {
    const disk = this.file(computerId, 'disk');
    const change = ext4.changeFor(disk, allowanceBytes);
    if (!change || this.room().freeBytes === 0) return;
    if ('growTo' in change) return ext4.grow(disk, this.file(computerId, 'draft'), change.growTo);
    if (this.room().freeBytes < change.shrinkTo && this.room().freeBytes < statSync(disk).blocks * 512) return;
    // resize2fs cannot shrink a disk to anywhere near what it holds.
    await ext4.whileMounted(disk, (top) => {
      const copy = { sources: [{ folder: join(top, 'upper'), at: '/' }], metacopy: existsSync(join(top, METACOPY)) };
      return this.fill(computerId, change.shrinkTo, image, copy);
    });
  }

  /** Makes a new disk with these files, which takes the place of any that it had only once it is whole. */
  private async fill(
    computerId: string,
    allowanceBytes: number,
    image: string,
    copy: Omit<Copy, 'image' | 'paced'>,
  ): Promise<void> {
    const { pool, store } = this.parts;
    const draft = this.file(computerId, 'draft');
    await replaceFile(this.file(computerId, 'disk'), draft, async () => {
      await ext4.format(draft, allowanceBytes);
      await copyOnto(draft, {
        ...copy,
        image: join(store.folderOf(image), 'root'),
        paced: (archive) => pool.paced(archive),
      });
      await ext4.recover(draft);
    });
  }

  /** Formatting takes a tenth of a second, and most disks are of one size, so the latest is kept to be cloned. */
  private async blank(computerId: string, allowanceBytes: number): Promise<void> {
    const blank = join(this.parts.pool.folder, 'blank');
    const draft = this.file(computerId, 'draft');
    await this.blanks.runExclusive(async () => {
      if (this.blankBytes !== allowanceBytes) {
        this.blankBytes = undefined;
        await ext4.format(blank, allowanceBytes);
        await flush(blank);
        this.blankBytes = allowanceBytes;
      }
      await ext4.clone(blank, draft);
    });
    await rename(draft, this.file(computerId, 'disk'));
  }

  private diskOf(computerId: string): string {
    if (this.has(computerId)) return this.file(computerId, 'disk');
    throw new CasuloError('COMPUTER_FAILED', "The computer's disk is gone from its host.");
  }

  private file(computerId: string, which: keyof typeof DISK_FILES): string {
    return diskFile(this.parts.pool.folder, computerId, which);
  }
}
