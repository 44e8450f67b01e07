// A pool in a file of the host's own file system. The file has no holes, so a full host cannot fail a write to it.
import {
  closeSync,
  fstatSync,
  mkdirSync,
  openSync,
  realpathSync,
  rmdirSync,
  statfsSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { unlessGone } from '../cgroups/files.js';
import { RUNTIME_SOURCE } from '../runtime/starts.js';
import { RUN_FOLDER } from '../system/files.js';
import { flush, replaceFile } from '../system/files.js';
import { run } from '../system/tools.js';
import { BTRFS, XFS } from './checks.js';

const MOUNT_ATTEMPTS = 3;

export function makePoolFile(file: string, bytes: number): Promise<void> {
  const draft = `${file}.draft`;
  return replaceFile(file, draft, async () => {
    writeFileSync(draft, '', { mode: 0o600 });
    // Otherwise each write would need new room on the host.
    if (statfsSync(draft).type >>> 0 === BTRFS) await run(['chattr', '+C', draft]);
    await run(['fallocate', '--length', `${bytes}`, draft]);
    await run(['mkfs.xfs', '-q', '-K', '-m', 'reflink=1', draft]);
  });
}

/** Outside the data folder, so that tools which copy or delete that meet only the file. */
export function mountPointOf(file: string): string {
  const { dev, ino } = statSync(file);
  return join(RUN_FOLDER, 'pools', `${dev}-${ino}`);
}

/** Mounts it if need be. Returns an open descriptor, which keeps a guard that is leaving from unmounting it. */
export async function mountPoolFile(file: string, folder: string): Promise<number> {
  // A copy of the data folder may have holes in the file, or share its blocks with the original.
  const { size, blocks } = statSync(file);
  if (statfsSync(file).type === XFS) await run(['xfs_io', '-c', `funshare 0 ${size}`, file]);
  if (blocks * 512 < size) await run(['fallocate', '--length', `${size}`, file]);
  if (statSync(file).blocks * 512 < size)
    throw new Error('Its file system cannot set room aside for it, so give --pool-dir.');
  for (let attempt = 0; ; attempt++) {
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    const fd = unlessGone(() => openSync(folder, 'r'));
    if (fd !== undefined && fstatSync(fd).dev !== statSync(dirname(folder)).dev) {
      await configureDevice(deviceOf(folder));
      return fd;
    }
    if (fd !== undefined) closeSync(fd);
    // A copy of a data folder has the same UUID.
    await run(['mount', '-t', 'xfs', '-o', 'loop,noatime,nouuid,nodev,nosuid', file, folder]).catch(
      (error: unknown) => {
        if (attempt >= MOUNT_ATTEMPTS) throw error;
      },
    );
  }
}

/** Throws while anything has it open. */
export async function unmountPoolFile(folder: string): Promise<void> {
  const device = deviceOf(folder);
  await run(['umount', folder]);
  // This also takes the mount from any namespace that has a copy of it.
  unlessGone(() => rmdirSync(folder));
  // Or its next user would find its discards turned off.
  await run(['perl', RUNTIME_SOURCE, 'remove-loop', device.slice('loop'.length)]);
}

/** With 0 bytes, it finishes a growth that was cut short or failed. */
export async function growPoolFile(file: string, folder: string, bytes: number): Promise<void> {
  const { size } = statSync(file);
  if (bytes > 0) await run(['fallocate', '--offset', `${size}`, '--length', `${bytes}`, file]);
  // After a power cut, a file system that is larger than its file would not mount.
  await flush(file);
  await run(['losetup', '--set-capacity', `/dev/${deviceOf(folder)}`]);
  await run(['xfs_growfs', '-d', folder]);
}

async function configureDevice(device: string): Promise<void> {
  // Or fstrim would make holes in the file.
  writeFileSync(`/sys/block/${device}/queue/discard_max_bytes`, '0');
  // Where the host's file system refuses this, the pool is only cached twice.
  await run(['losetup', '--direct-io=on', `/dev/${device}`], { codes: [0, 1] });
}

function deviceOf(folder: string): string {
  const { dev } = statSync(folder);
  return basename(realpathSync(`/sys/dev/block/${(dev >> 8) & 0xfff}:${(dev & 0xff) | ((dev >>> 12) & 0xfff00)}`));
}
