// What disks need of a host. Each check throws a SetupError that names what is missing.
import { constants, existsSync, statfsSync } from 'node:fs';
import { copyFile, rm, writeFile } from 'node:fs/promises';
import { release } from 'node:os';
import { join } from 'node:path';
import { SetupError } from '../../shared/errors.js';
import { read } from '../cgroups/files.js';
import { run, TOOL_ENV } from '../system/tools.js';

/** As statfs names them. */
export const [EXT4, XFS, BTRFS] = [0xef53, 0x58465342, 0x9123683e];
/** By Debian's and Ubuntu's names. */
const PACKAGES = {
  xfsprogs: ['mkfs.xfs', 'xfs_growfs', 'xfs_io'],
  e2fsprogs: ['mke2fs', 'e2fsck', 'resize2fs'],
  mount: ['mount', 'losetup'],
  'util-linux': ['fallocate', 'flock', 'setpriv'],
  tar: ['tar'],
  findutils: ['find'],
};

export function checkKernel(version = release()): string {
  const [major = 0, minor = 0] = version.split('.').map((part) => parseInt(part, 10));
  if (major * 1000 + minor < 5019) {
    throw new SetupError(
      `Computers' disks need Linux 5.19 or later, and this host runs ${version}. On Ubuntu 22.04, install linux-generic-hwe-22.04.`,
    );
  }
  if (!['x64', 'arm64'].includes(process.arch)) throw new SetupError("Computers' disks need x86-64 or ARM64.");
  if (!existsSync('/dev/loop-control'))
    throw new SetupError(
      'Computers\' disks need loop devices, and there is no /dev/loop-control. Run "modprobe loop".',
    );
  if (Number(read('/proc/sys/user/max_user_namespaces')) === 0)
    throw new SetupError('Each computer needs a user namespace. Raise the sysctl user.max_user_namespaces from 0.');
  return version;
}

export async function checkTools(): Promise<void> {
  const has = (program: string): boolean =>
    TOOL_ENV.PATH.split(':').some((folder) => existsSync(join(folder, program)));
  const missing = Object.entries(PACKAGES).flatMap(([name, programs]) => (programs.every(has) ? [] : name));
  await run(['perl', '-MJSON::PP', '-e', '']).catch(() => missing.push('perl'));
  if (missing.length > 0)
    throw new SetupError(`Computers' disks need tools that this host lacks. Run: apt-get install ${missing.join(' ')}`);
}

export async function checkVolume(folder: string): Promise<void> {
  if (!existsSync(folder)) throw new SetupError(`--pool-dir ${folder} does not exist. Mount its volume there.`);
  if (statfsSync(folder).type !== XFS)
    throw new SetupError(`--pool-dir ${folder} is not on XFS. Mount there a volume made with "mkfs.xfs -m reflink=1".`);
  const [original, copy] = [join(folder, '.probe'), join(folder, '.probe-copy')];
  try {
    await writeFile(original, 'x');
    await copyFile(original, copy, constants.COPYFILE_FICLONE_FORCE);
  } catch {
    throw new SetupError(
      `--pool-dir ${folder} cannot be written, or has no reflinks. Make its volume with "mkfs.xfs -m reflink=1".`,
    );
  } finally {
    await Promise.allSettled([rm(original), rm(copy)]);
  }
}
