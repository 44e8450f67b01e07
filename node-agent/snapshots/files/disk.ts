// Reads the blocks and inodes of an ext4 file that nothing writes to. It may be from another host, so no number in it is
// trusted. The layout is in the kernel's Documentation/filesystems/ext4.
import { constants } from 'node:fs';
import { type FileHandle, open } from 'node:fs/promises';
import { setImmediate } from 'node:timers/promises';
import { CasuloError } from '../../../shared/errors.js';
import { DISK_BYTES } from '../../../shared/limits.js';
import { cancelled } from '../../../shared/rpc/status.js';
import { BLOCK_BYTES } from '../../pool/layout.js';

export const INODE_BYTES = 256;
export const INODES_PER_BLOCK = BLOCK_BYTES / INODE_BYTES;
export const ROOT_INODE = 2;
const BLOCKS_PER_GROUP = 8 * BLOCK_BYTES;
const DESCRIPTOR_BYTES = 64;
const GROUPS_PER_BLOCK = BLOCK_BYTES / DESCRIPTOR_BYTES;
const MAGIC = 0xef53;
/** filetype, meta_bg, extent, 64bit and flex_bg. */
const FEATURES = 0x2 | 0x10 | 0x40 | 0x80 | 0x200;
const NEEDS_RECOVERY = 0x4;
const NO_INODES_YET = 0x1;
/** Inodes and folders that are used together lie together, so they are read in clusters. */
export const CLUSTER_BLOCKS = 8;
const KEPT_CLUSTERS = 512;
const STEPS_BETWEEN_PAUSES = 2048;

export interface Group {
  /** The first block of its inodes. */
  table: number;
  /** Those past this many have never been used. */
  inodes: number;
  hasFolders: boolean;
}

export function damaged(cause: string): CasuloError {
  return new CasuloError('COMPUTER_FAILED', `The checkpoint's disk cannot be read: ${cause}.`);
}

export const typeOf = ({ mode }: { mode: number }): number => mode & constants.S_IFMT;
export const isFolder = (file: { mode: number }): boolean => typeOf(file) === constants.S_IFDIR;
export const isFile = (file: { mode: number }): boolean => typeOf(file) === constants.S_IFREG;
export const isLink = (file: { mode: number }): boolean => typeOf(file) === constants.S_IFLNK;

/** Only what is asked for is decoded, since most inodes are passed over after one look. */
export class Inode {
  readonly mode: number;
  readonly links: number;
  private readonly start: number;

  /** `block` is the block of the table that has it. */
  constructor(
    private readonly block: Buffer,
    readonly number: number,
  ) {
    this.start = ((number - 1) % INODES_PER_BLOCK) * INODE_BYTES;
    this.mode = this.half(0);
    this.links = this.half(0x1a);
  }

  get uid(): number {
    return this.half(0x2) + this.half(0x78) * 2 ** 16;
  }

  get gid(): number {
    return this.half(0x18) + this.half(0x7a) * 2 ** 16;
  }

  get size(): number {
    return this.word(0x4) + this.word(0x6c) * 2 ** 32;
  }

  /** Differs from that of any earlier file with the same number. */
  get generation(): number {
    return this.word(0x64);
  }

  /** Of a device file, as `stat` gives it. */
  get device(): number {
    const isDevice = typeOf(this) === constants.S_IFCHR || typeOf(this) === constants.S_IFBLK;
    return isDevice ? this.word(0x28) || this.word(0x2c) : 0;
  }

  get bytes(): Buffer {
    return this.block.subarray(this.start, this.start + INODE_BYTES);
  }

  private half(at: number): number {
    return this.block.readUInt16LE(this.start + at);
  }

  private word(at: number): number {
    return this.block.readUInt32LE(this.start + at);
  }
}

export class Disk {
  readonly uuid: string;
  readonly blocks: number;
  readonly groups: number;
  readonly inodesPerGroup: number;
  /** Those before it are the file system's own. */
  readonly firstInode: number;
  private readonly clusters = new Map<number, Promise<Buffer[]>>();
  private readonly knownGroups = new Map<number, Group>();
  private steps = 0;

  static async open(path: string, signal?: AbortSignal): Promise<Disk> {
    const file = await open(path, 'r');
    try {
      const [{ buffer }, stats] = await Promise.all([file.read(Buffer.alloc(1024), 0, 1024, 1024), file.stat()]);
      return new Disk(path, file, buffer, stats, signal);
    } catch (error) {
      await file.close();
      throw error;
    }
  }

  private constructor(
    readonly path: string,
    private readonly file: FileHandle,
    superblock: Buffer,
    readonly stats: { dev: number; ino: number; ctimeMs: number; size: number },
    readonly signal?: AbortSignal,
  ) {
    const word = (at: number): number => superblock.readUInt32LE(at);
    const half = (at: number): number => superblock.readUInt16LE(at);
    this.uuid = superblock.toString('hex', 0x68, 0x78);
    this.blocks = word(0x4) + word(0x150) * 2 ** 32;
    this.groups = Math.ceil(this.blocks / BLOCKS_PER_GROUP);
    this.inodesPerGroup = word(0x28);
    this.firstInode = word(0x54);
    if (half(0x38) !== MAGIC) throw damaged('it is not an ext4 file system');
    if (word(0x60) & NEEDS_RECOVERY) throw damaged('it was not shut down cleanly');
    const asFormatted =
      word(0x60) === FEATURES &&
      1024 * 2 ** word(0x18) === BLOCK_BYTES &&
      this.blocks * BLOCK_BYTES < 2 * DISK_BYTES.largestDisk &&
      word(0x20) === BLOCKS_PER_GROUP &&
      half(0x58) === INODE_BYTES &&
      half(0xfe) === DESCRIPTOR_BYTES &&
      this.inodesPerGroup > 0 &&
      this.inodesPerGroup <= BLOCKS_PER_GROUP &&
      this.inodesPerGroup % INODES_PER_BLOCK === 0;
    if (!asFormatted) throw damaged('it is not laid out as Casulo formats a disk');
    if (this.blocks * BLOCK_BYTES > stats.size) throw damaged('its file is cut short');
  }

  close(): Promise<void> {
    return this.file.close();
  }

  /** Lets the node agent's other work run. Awaiting what is already in memory does not. */
  async pause(): Promise<void> {
    await setImmediate();
    if (this.signal?.aborted) throw cancelled();
  }

  async read(position: number, length: number): Promise<Buffer> {
    if (this.signal?.aborted) throw cancelled();
    if (position + length > this.blocks * BLOCK_BYTES) throw damaged('it points past its own end');
    const { buffer, bytesRead } = await this.file.read(Buffer.allocUnsafeSlow(length), 0, length, position);
    if (bytesRead < length) throw damaged('its file is cut short');
    return buffer;
  }

  async block(number: number): Promise<Buffer> {
    if (number >= this.blocks) throw damaged('it points past its own end');
    if (++this.steps % STEPS_BETWEEN_PAUSES === 0) await this.pause();
    const within = number % CLUSTER_BLOCKS;
    return (await this.cluster(number - within))[within] as Buffer;
  }

  async group(number: number): Promise<Group> {
    const within = number % GROUPS_PER_BLOCK;
    // With meta_bg, each block of descriptors opens the groups that it describes. The very first follows the superblock.
    const block = await this.block((number - within) * BLOCKS_PER_GROUP || 1);
    const half = (at: number): number => block.readUInt16LE(within * DESCRIPTOR_BYTES + at);
    const word = (at: number): number => block.readUInt32LE(within * DESCRIPTOR_BYTES + at);
    const group = {
      table: word(0x8) + word(0x28) * 2 ** 32,
      inodes: half(0x12) & NO_INODES_YET ? 0 : Math.max(0, this.inodesPerGroup - half(0x1c)),
      hasFolders: half(0x10) > 0,
    };
    this.knownGroups.set(number, group);
    return group;
  }

  /** One that a folder names. */
  async inode(number: number): Promise<Inode> {
    const [groupNumber, within] = [Math.floor((number - 1) / this.inodesPerGroup), (number - 1) % this.inodesPerGroup];
    if (number < 1 || groupNumber >= this.groups) throw damaged(`it has no inode ${number}`);
    const { table, inodes } = this.knownGroups.get(groupNumber) ?? (await this.group(groupNumber));
    const inode = new Inode(await this.block(table + Math.floor(within / INODES_PER_BLOCK)), number);
    if (within >= inodes || inode.links === 0) throw damaged(`a folder names inode ${number}, which is not in use`);
    if (inode.size > 2 ** 32 * BLOCK_BYTES) throw damaged(`inode ${number} is larger than a file can be`);
    return inode;
  }

  private cluster(first: number): Promise<Buffer[]> {
    let cluster = this.clusters.get(first);
    if (!cluster) {
      const length = Math.min(CLUSTER_BLOCKS, this.blocks - first);
      cluster = this.read(first * BLOCK_BYTES, length * BLOCK_BYTES).then((bytes) =>
        Array.from({ length }, (_, at) => bytes.subarray(at * BLOCK_BYTES, (at + 1) * BLOCK_BYTES)),
      );
      this.clusters.set(first, cluster);
      const [oldest = first] = this.clusters.keys();
      if (this.clusters.size > KEPT_CLUSTERS) this.clusters.delete(oldest);
    }
    return cluster;
  }
}
