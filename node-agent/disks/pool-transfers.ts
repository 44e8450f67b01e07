import { createHash, type Hash } from 'node:crypto';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { Mutex } from 'async-mutex';
import { CasuloError } from '../../shared/errors.js';
import { diskFile } from '../pool/layout.js';
import { commit, readJson, writeDurably } from '../system/files.js';
import { type Bytes, readFrom, sha256Of } from '../system/tools.js';
import { digestOf, readBlocks, writeBlocks } from './blocks.js';
import { checkForeign, diskBytesFor, repair } from './ext4.js';
import { TAR, unpack } from './layer.js';
import { type DiskParts, userOf } from './pool-disks.js';
import type { Transfers } from './transfers.js';

/** The same files always give the same archive. */
const SAME_EACH_TIME = [
  '--format=posix',
  '--sort=name',
  '--pax-option=exthdr.name=%d/PaxHeaders/%f,delete=atime,delete=ctime',
];

/**
 * An image's key is the hash of the Docker image that it came from, then the hash of its archive. A node trusts the first
 * only for what it unpacked from its own engine. What it receives is stored under the whole key, and checked against it.
 */
export class PoolTransfers implements Transfers {
  private readonly hashing = new Mutex();

  constructor(private readonly parts: DiskParts) {}

  /** The first time reads the whole image, which a second move, or a second try, then waits for. */
  imageKeyOf(image: string): Promise<string> {
    return this.hashing.runExclusive(async () => {
      const path = this.digestFile(image);
      let digest = readJson<string>(path);
      if (!digest) {
        digest = (await sha256Of(this.archiveOf(image))).toString('hex');
        await writeDurably(path, JSON.stringify(digest));
      }
      return `${image.split('-')[0]}-${digest}`;
    });
  }

  hasImage(key: string): Promise<boolean> {
    return Promise.resolve(this.find(key) !== undefined);
  }

  /** It throws at its end if it no longer has the image's key, which is then worked out again. */
  async *sendImage(image: string, signal: AbortSignal): Bytes {
    const [key, hash] = [await this.imageKeyOf(image), createHash('sha256')];
    yield* hashed(this.archiveOf(image, signal), hash);
    if (hash.digest('hex') === key.split('-')[1]) return;
    await rm(this.digestFile(image), { force: true });
    throw new CasuloError('UNAVAILABLE', "The image's files have changed since the node last read them. Try again.");
  }

  async receiveImage(key: string, archive: Bytes, signal: AbortSignal): Promise<void> {
    const { store } = this.parts;
    const fill = async (folder: string): Promise<void> => {
      const hash = createHash('sha256');
      await unpack(folder, hashed(store.withinReserve(archive), hash), signal);
      if (hash.digest('hex') !== key.split('-')[1])
        throw new CasuloError('MOVE_FAILED', 'The image that arrived is not the one that was sent.');
      // So that the first save of a restored computer need not read the whole image.
      await writeDurably(join(folder, '../digest'), JSON.stringify(key.split('-')[1]));
    };
    await store.add(key, fill, signal);
  }

  async expectDisk(computerId: string, key: string): Promise<string> {
    const { pool, store, nodeId } = this.parts;
    const image = this.find(key);
    if (!image) throw new CasuloError('UNAVAILABLE', "The computer's image is no longer on its new node. Try again.");
    await pool.addDisk(computerId);
    await store.use(image, userOf(nodeId, computerId));
    return image;
  }

  async *sendDisk(computerId: string, signal: AbortSignal): Bytes {
    const disk = diskFile(this.parts.pool.folder, computerId, 'disk');
    // The other node takes only a disk in which there is nothing to repair.
    await repair(disk, signal);
    yield* readBlocks(disk, signal);
  }

  async receiveDisk(computerId: string, blocks: Bytes): Promise<void> {
    const { pool } = this.parts;
    const draft = diskFile(pool.folder, computerId, 'draft');
    await rm(draft, { force: true });
    await writeBlocks(draft, pool.paced(blocks), diskBytesFor(Infinity));
  }

  digestOf(computerId: string, signal: AbortSignal): Promise<Uint8Array> {
    return digestOf(diskFile(this.parts.pool.folder, computerId, 'disk'), signal);
  }

  async acceptDisk(computerId: string, digest: Uint8Array, signal: AbortSignal): Promise<void> {
    const { folder } = this.parts.pool;
    const draft = diskFile(folder, computerId, 'draft');
    if (!(await digestOf(draft, signal)).equals(digest))
      throw new CasuloError('MOVE_FAILED', 'The disk that arrived is not the one that was sent.');
    await checkForeign(draft, signal);
    await commit(draft, diskFile(folder, computerId, 'disk'));
  }

  private digestFile(image: string): string {
    return join(this.parts.store.folderOf(image), '../digest');
  }

  private archiveOf(image: string, signal?: AbortSignal): Bytes {
    const cwd = this.parts.store.folderOf(image);
    // A new hard link, as some backup tools make, counts for tar as a change. The archive's hash shows a real one.
    const create = [...TAR, '--create', '--warning=no-file-changed', ...SAME_EACH_TIME, 'env', 'root'];
    return readFrom(create, { cwd, signal, silent: true, codes: [0, 1] });
  }

  private find(key: string): string | undefined {
    return [key.split('-')[0] ?? '', key].find((name) => this.parts.store.has(name));
  }
}

async function* hashed(archive: Bytes, hash: Hash): Bytes {
  for await (const data of archive) {
    hash.update(data);
    yield data;
  }
}
