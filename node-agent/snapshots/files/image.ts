// An image's files, in a folder of the host. Its links point into the host, so none is ever followed: a path is made
// only by `child`, one name at a time, from a folder that was itself found in that way.
import { constants, type Stats } from 'node:fs';
import { lstat, open, readdir, readlink, stat } from 'node:fs/promises';
import { errnoOf } from '../../../shared/errors.js';
import type { Contents } from './contents.js';
import { isFolder } from './disk.js';
import { isName } from './folders.js';

export interface ImageFile {
  /** On the host, with a character for each byte. */
  path: string;
  mode: number;
  uid: number;
  gid: number;
  size: number;
  device: number;
}

export const hostPath = ({ path }: { path: string }): Buffer => Buffer.from(path, 'latin1');

function described(path: string, { mode, uid, gid, size, rdev }: Stats): ImageFile {
  return { path, mode, uid, gid, size, device: rdev };
}

export async function rootOf(image: string): Promise<ImageFile> {
  return described(Buffer.from(image).toString('latin1'), await stat(image));
}

export async function child(folder: ImageFile | undefined, name: string): Promise<ImageFile | undefined> {
  if (!folder || !isFolder(folder) || !isName(name)) return undefined;
  const path = `${folder.path}/${name}`;
  try {
    return described(path, await lstat(hostPath({ path })));
  } catch (error) {
    if (errnoOf(error) === 'ENOENT' || errnoOf(error) === 'ENAMETOOLONG') return undefined;
    throw error;
  }
}

export function namesIn(folder: ImageFile): Promise<string[]> {
  return readdir(hostPath(folder), 'latin1');
}

export function targetOf(link: ImageFile): Promise<string> {
  return readlink(hostPath(link), 'latin1');
}

/** `size` is the computer's idea of it. */
export function contentsOf(file: ImageFile, size: number): Contents {
  return {
    imageFile: file.path,
    runAt: (offset) =>
      Promise.resolve(
        offset < file.size
          ? { position: offset, length: Math.min(size, file.size) - offset }
          : { length: size - offset },
      ),
    async read(position, length) {
      const handle = await open(hostPath(file), constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
      return (await handle.read(Buffer.alloc(length), 0, length, position).finally(() => handle.close())).buffer;
    },
  };
}
