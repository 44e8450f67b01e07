// What the tests of node-agent/saves/ share: a real XFS for disks, and a folder for objects.
import { createHash, randomBytes } from 'node:crypto';
import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { ImageStore } from '../../node-agent/disks/image-store.js';
import { PoolTransfers } from '../../node-agent/disks/pool-transfers.js';
import { PoolSaves } from '../../node-agent/saves/pool-saves.js';
import { PoolSnapshots } from '../../node-agent/snapshots/pool-snapshots.js';
import { boundedDisk } from './disks.js';
import { run } from './programs.js';

/** The same for the same seed, and it does not compress. */
export const noise = (seed, bytes) => createHash('shake128', { outputLength: bytes }).update(`${seed}`).digest();

export class SavesHost {
  private count = 0;

  static async start() {
    const host = new SavesHost();
    host.scratch = fs.mkdtempSync(join(tmpdir(), 'casulo-test-'));
    host.pool = { folder: join(host.scratch, 'pool'), paced: (bytes) => bytes };
    host.removePool = await boundedDisk(host.pool.folder, '2G', 'xfs');
    await run('/sbin/xfs_io', ['-c', 'cowextsize 4096', host.pool.folder]);
    host.bucket = join(host.scratch, 'bucket');
    fs.mkdirSync(host.bucket);
    Object.assign(host, host.node());
    return host;
  }

  async stop() {
    await this.removePool();
    fs.rmSync(this.scratch, { recursive: true });
  }

  /** With images of its own. */
  node() {
    const parts = { pool: this.pool, store: new ImageStore(fs.mkdtempSync(join(this.scratch, 'images'))) };
    const transfers = new PoolTransfers(parts);
    return { images: parts.store, transfers, saves: new PoolSaves(parts, new PoolSnapshots(parts), transfers) };
  }

  job(own = {}) {
    const link = async (name, md5) => {
      if (md5) fs.mkdirSync(dirname(this.pathOf(name)), { recursive: true });
      return { url: pathToFileURL(this.pathOf(name)).href, headers: {} };
    };
    return { link, progress: () => {}, signal: new AbortController().signal, ...own };
  }

  pathOf(object) {
    return join(this.bucket, object);
  }

  /** A name and a key for a new save. */
  saved(owner) {
    return { name: `computers/${owner}/save${++this.count}`, key: randomBytes(32) };
  }

  objectsOf(owner) {
    return fs.readdirSync(this.pathOf(`computers/${owner}`)).map((name) => `computers/${owner}/${name}`);
  }

  bytesOf(objects) {
    return objects.reduce((sum, name) => sum + fs.statSync(this.pathOf(name)).size, 0);
  }

  computer(diskBytes) {
    const computer = new Computer(this, `c${++this.count}`);
    fs.mkdirSync(join(computer.folder, 'snapshots'), { recursive: true });
    fs.writeFileSync(computer.disk, '');
    fs.truncateSync(computer.disk, diskBytes);
    return computer;
  }

  /** Gives a new computer these saves, and returns their files. */
  async load(saves, job = this.job()) {
    const computer = (this.arriving = this.computer(0));
    const snapshots = saves.map(({ saved }, at) => ({ id: at + 1, saved }));
    await this.saves.load(computer.id, snapshots, job);
    return snapshots.map(({ id }) => `${computer.pathOf(id)}.foreign`);
  }
}

class Computer {
  private count = 0;

  constructor(
    private readonly host,
    readonly id,
  ) {
    this.folder = join(host.pool.folder, 'disks', id);
    this.disk = join(this.folder, 'disk');
  }

  pathOf(id) {
    return join(this.folder, 'snapshots', `${id}`);
  }

  write(offset, data) {
    const fd = fs.openSync(this.disk, 'r+');
    fs.writeSync(fd, data, 0, data.length, offset);
    fs.closeSync(fd);
  }

  /** Each range is an offset and a length. */
  async discard(...ranges) {
    await run('/sbin/xfs_io', [...ranges.flatMap((range) => ['-c', `fpunch ${range.join(' ')}`]), this.disk]);
  }

  becomes(path) {
    fs.rmSync(this.disk);
    fs.copyFileSync(path, this.disk, fs.constants.COPYFILE_FICLONE_FORCE);
  }

  /** Takes a snapshot, and saves that. What it returns can be the next one's base. */
  async save(base, job = this.host.job()) {
    const local = { computerId: this.id, id: ++this.count, image: '' };
    const [path, saved] = [this.pathOf(local.id), this.host.saved(this.id)];
    fs.copyFileSync(this.disk, path, fs.constants.COPYFILE_FICLONE_FORCE);
    return { local, path, saved, ...(await this.host.saves.save(local, saved, base, job)) };
  }
}
