// A disk is an ext4 file system in a sparse file. Whatever uses one holds that file's lock, a loop device included.
import { closeSync, constants, openSync, readSync, statSync } from 'node:fs';
import { chmod, copyFile, rm, truncate, writeFile } from 'node:fs/promises';
import { CasuloError, messageOf } from '../../shared/errors.js';
import { DISK_BYTES } from '../../shared/limits.js';
import { GIB, MIB } from '../../shared/units.js';
import { BLOCK_BYTES, RESERVED_BLOCKS } from '../pool/layout.js';
import { RUNTIME_SOURCE, STAGE } from '../runtime/starts.js';
import { flush, replaceFile } from '../system/files.js';
import { run, type ToolOptions, whileHeld } from '../system/tools.js';

const BYTES_PER_FILE = 8192;
const INODE_BYTES = 256;
/** A small journal slows the making of many files. */
const journalFor = (allowanceBytes: number): number => (allowanceBytes < 2 * GIB ? 16 : 64) * MIB;
/** Named one by one, so that a disk made on a newer host still opens on an older one. */
const FEATURES =
  'none,has_journal,ext_attr,dir_index,filetype,extent,64bit,flex_bg,meta_bg,sparse_super,large_file,huge_file,dir_nlink,extra_isize,metadata_csum';
/** ext4 leaves out a last group of blocks that is too small to use. */
const LEFT_OUT_BYTES = 8 * MIB;
const TABLES = 1 + (INODE_BYTES + 16) / BYTES_PER_FILE;
/** The reserved blocks and the runtime's ballast. */
const FIXED_BYTES = RESERVED_BLOCKS * BLOCK_BYTES + MIB;
const LOCK_SECONDS = 100;
const NOBODY = '65534';
/** e2fsck's exit codes when it found no errors, or repaired them all. */
const SOUND = [0, 1, 2, 3];

/** The size of the file on which this much can be written. */
export function diskBytesFor(allowanceBytes: number): number {
  const bytes = Math.min(allowanceBytes, DISK_BYTES.largestDisk) + FIXED_BYTES + journalFor(allowanceBytes);
  return Math.ceil((bytes * TABLES) / MIB) * MIB;
}

/** The allowance that was asked for, unless the disk is too small for it. */
export function allowanceOf(path: string, askedBytes: number): number {
  const { bytes, journalBytes } = superblock(path);
  return bytes + LEFT_OUT_BYTES >= diskBytesFor(askedBytes)
    ? askedBytes
    : Math.floor(bytes / TABLES - FIXED_BYTES - journalBytes);
}

/** An allowance that holds this much, with a little to spare. */
export function allowanceFor(bytes: number, files: number): number {
  return Math.max(bytes, files * BYTES_PER_FILE) * 1.05 + 8 * MIB;
}

export async function format(path: string, allowanceBytes: number): Promise<void> {
  await rm(path, { force: true });
  await writeFile(path, '');
  await truncate(path, diskBytesFor(allowanceBytes));
  const journal = `size=${journalFor(allowanceBytes) / MIB}`;
  const sizes = ['-b', BLOCK_BYTES, '-i', BYTES_PER_FILE, '-I', INODE_BYTES, '-m', 0, '-J', journal];
  // A sparse file reads as zeros already.
  const lazily = 'nodiscard,lazy_itable_init=1,lazy_journal_init=1';
  await run(['mke2fs', '-q', '-F', '-t', 'ext4', '-O', FEATURES, '-E', lazily, ...sizes.map(String), path]);
}

export function clone(from: string, to: string): Promise<void> {
  return copyFile(from, to, constants.COPYFILE_FICLONE_FORCE);
}

/** The work gets the disk's top folder. Its processes may use that too. */
export function whileMounted<T>(path: string, work: (top: string) => Promise<T>): Promise<T> {
  return whileHeld(['perl', RUNTIME_SOURCE, 'hold', path], (top, pid) => work(`/proc/${pid}/root${top}`));
}

/** Replays the journal of one that a power cut or a crash left open, and repairs it if the kernel noted an error. */
export async function recover(path: string): Promise<void> {
  if (superblock(path).clean) return;
  await locked(path, ['e2fsck', '-p'], { codes: SOUND }).catch(() => repair(path));
}

export async function repair(path: string, signal?: AbortSignal): Promise<void> {
  await locked(path, ['e2fsck', '-f', '-y'], { codes: SOUND, signal });
}

/** For a disk from another host, which must be checked before the kernel reads it. */
export async function checkForeign(path: string, signal?: AbortSignal): Promise<void> {
  try {
    await checkAsNobody(path, '-n', { signal });
    // The checker does not read a journal that is still to be replayed.
    if (!superblock(path).clean) throw new Error('it was not shut down cleanly');
  } catch (error) {
    throw new CasuloError('MOVE_FAILED', `The disk that arrived is not a sound file system. ${messageOf(error)}`);
  }
}

/** For a copy of a snapshot from another host. One that was taken in use may list files that were deleted while open. */
export async function repairForeign(path: string): Promise<void> {
  await checkForeign(path).catch(async () => {
    await checkAsNobody(path, '-y', { codes: SOUND });
    await checkForeign(path);
  });
}

/** Nobody cannot enter the disk's folder, so e2fsck is given the open file. */
async function checkAsNobody(path: string, answer: '-n' | '-y', options: ToolOptions): Promise<void> {
  await chmod(path, answer === '-n' ? 0o644 : 0o666);
  const check = `exec setpriv --reuid ${NOBODY} --regid ${NOBODY} --clear-groups --no-new-privs env -i PATH=/usr/sbin:/sbin e2fsck -f ${answer} /proc/self/fd/3 3<"$0"`;
  await run(['sh', '-c', check, path], options);
}

/** How it should change to have this allowance, if at all. It never becomes too small for what it holds. */
export function changeFor(path: string, allowanceBytes: number): { growTo: number } | { shrinkTo: number } | undefined {
  const { bytes, usedBytes, files } = superblock(path);
  const wanted = diskBytesFor(allowanceBytes);
  if (wanted >= bytes) return wanted > bytes + LEFT_OUT_BYTES ? { growTo: allowanceBytes } : undefined;
  const needed = allowanceFor(usedBytes, files);
  if (needed <= allowanceBytes) return { shrinkTo: allowanceBytes };
  // So that one which is over its allowance is not copied at every start.
  return diskBytesFor(needed) < 0.75 * bytes ? { shrinkTo: needed } : undefined;
}

/** resize2fs corrupts the disk if it is interrupted, so it works on a copy. */
export function grow(path: string, draft: string, allowanceBytes: number): Promise<void> {
  return replaceFile(path, draft, async () => {
    await locked(path, ['true']);
    await clone(path, draft);
    await repair(draft);
    await locked(draft, ['resize2fs'], {}, `${diskBytesFor(allowanceBytes) / MIB}M`);
    await locked(draft, ['e2fsck', '-f', '-n']);
  });
}

/** The kernel does this through the journal. A second mount of the device is the same file system. */
export async function growMounted(path: string, device: string, allowanceBytes: number): Promise<void> {
  const bytes = diskBytesFor(allowanceBytes);
  if (bytes <= superblock(path).bytes) return;
  await truncate(path, Math.max(bytes, statSync(path).size));
  await flush(path);
  // While the device is held open, it cannot be given to another disk.
  const steps = `exec 3<"/dev/$0" && [ "$(cat "/sys/block/$0/loop/backing_file")" = "$1" ] && losetup --set-capacity "/dev/$0" &&
    mount -t ext4 -o nodev,nosuid,noexec "/dev/$0" "$2" && resize2fs "/dev/$0" "$3"`;
  await run(['unshare', '--mount', 'sh', '-c', steps, device, path, STAGE, `${bytes / MIB}M`]);
}

function locked(path: string, tool: string[], options: ToolOptions = {}, ...rest: string[]): Promise<string> {
  const lock = ['flock', '--no-fork', '--timeout', `${LOCK_SECONDS}`, '--conflict-exit-code', '100', '--verbose'];
  return run([...lock, path, ...tool, path, ...rest], options);
}

function superblock(path: string): {
  clean: boolean;
  bytes: number;
  journalBytes: number;
  usedBytes: number;
  files: number;
} {
  const block = Buffer.alloc(1024);
  const fd = openSync(path, 'r');
  try {
    readSync(fd, block, 0, block.length, 1024);
  } finally {
    closeSync(fd);
  }
  const wide = (low: number, high: number): number => block.readUInt32LE(low) + block.readUInt32LE(high) * 2 ** 32;
  const [inodes, freeInodes] = [block.readUInt32LE(0x0), block.readUInt32LE(0x10)];
  const [valid, needsRecovery] = [block.readUInt16LE(0x3a) === 1, (block.readUInt32LE(0x60) & 0x4) !== 0];
  const journalBytes = block.readUInt32LE(0x14c);
  return {
    journalBytes,
    clean: valid && !needsRecovery,
    bytes: wide(0x4, 0x150) * BLOCK_BYTES,
    usedBytes: (wide(0x4, 0x150) - wide(0xc, 0x158)) * BLOCK_BYTES - inodes * INODE_BYTES - journalBytes,
    files: inodes - freeInodes,
  };
}
