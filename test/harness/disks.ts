import { existsSync, mkdirSync, readdirSync, readFileSync, readlinkSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { DEFAULT_IMAGE_DIR } from '../../shared/connection.js';
import { run } from './programs.js';
import { until } from './wait.js';

const text = (path) => {
  try {
    return readFileSync(path, 'utf8').trim();
  } catch {
    return '';
  }
};

/** The files under this folder that a loop device is attached to. */
export function loopFilesUnder(folder) {
  const files = readdirSync('/sys/block').map((device) => text(`/sys/block/${device}/loop/backing_file`));
  return files.filter((file) => file.startsWith(`${folder}/`));
}

/** Where a running node agent's pool is mounted. */
export const poolOf = (dataDir) => readlinkSync(join(dataDir, 'pool'));

/** None while the pool is being made anew. */
export function diskIdsOf(dataDir) {
  const folder = join(dataDir, 'pool/disks');
  return existsSync(folder) ? readdirSync(folder).sort() : [];
}

/** Once its node agents and containers are gone, each pool's guard unmounts it. */
export function poolsGone(folder) {
  return until(`the pools under ${folder} to be unmounted`, () => loopFilesUnder(folder).length === 0);
}

/** For nodes whose data folders are deleted with disks in them, which would keep their images for ever. */
export function releaseImages(nodeIds) {
  for (const name of existsSync(DEFAULT_IMAGE_DIR) ? readdirSync(DEFAULT_IMAGE_DIR) : []) {
    const users = join(DEFAULT_IMAGE_DIR, name, 'users');
    for (const user of existsSync(users) ? readdirSync(users) : [])
      if (nodeIds.includes(user.split('-')[0])) rmSync(join(users, user), { force: true });
  }
}

/** Mounts a new file system of this size at `folder`. Returns the function that removes it. */
export async function boundedDisk(folder, size, type = 'ext4') {
  const file = `${folder}.img`;
  mkdirSync(folder, { recursive: true });
  await run('truncate', ['-s', size, file]);
  await run(`/sbin/mkfs.${type}`, type === 'ext4' ? ['-q', '-m0', '-E', 'lazy_journal_init=1', file] : ['-q', file]);
  await run('mount', ['-o', type === 'ext4' ? 'loop,noinit_itable' : 'loop', file, folder]);
  return async () => {
    await poolsGone(folder);
    await until('the bounded disk to be unmounted', () =>
      run('umount', [folder]).then(
        () => true,
        () => false,
      ),
    );
    rmSync(file);
  };
}
