import { closeSync, constants, openSync } from 'node:fs';
import { errnoOf } from '../../shared/errors.js';

export const O_PATH = 0o10000000;

/**
 * Opens a path in a container through its first process. Root in the computer may have put a link anywhere, so each
 * step is opened without following one. Undefined if it is not there.
 */
export function openInside(pid: number, names: string[], flags: number): number | undefined {
  const folders: number[] = [];
  const next = (name = ''): string =>
    folders.length ? `/proc/self/fd/${folders.at(-1)}/${name}` : `/proc/${pid}/root/${name}`;
  try {
    for (const name of names.slice(0, -1))
      folders.push(openSync(next(name), O_PATH | constants.O_NOFOLLOW | constants.O_DIRECTORY));
    return openSync(next(names.at(-1)), flags | constants.O_NOFOLLOW);
  } catch (error) {
    if (['ENOENT', 'ENOTDIR', 'ESRCH'].includes(errnoOf(error) ?? '')) return undefined;
    throw error;
  } finally {
    for (const folder of folders) closeSync(folder);
  }
}
