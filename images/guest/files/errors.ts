import { statSync } from 'node:fs';
import { CasuloError, errnoOf, quoted } from '../../../shared/errors.js';
import { nameToBytes } from '../../../shared/file-names.js';

export function unlessMissing(error: unknown): undefined {
  if (errnoOf(error) !== 'ENOENT') throw error;
  return undefined;
}

/** It has gone since it was named, or no call could reach it. */
export function unlessOutOfReach(error: unknown): undefined {
  const errnos = ['ENOENT', 'ENOTDIR', 'ELOOP', 'ENAMETOOLONG', 'EACCES', 'EPERM', 'ESRCH'];
  if (!errnos.includes(errnoOf(error) ?? '')) throw error;
  return undefined;
}

export function notAFile(path: string): CasuloError {
  return new CasuloError('NOT_A_FILE', `${quoted(path)} is a folder or a special file, not a regular file.`);
}

export function incomplete(): CasuloError {
  return new CasuloError('WRITE_INCOMPLETE', 'The stream ended before its last message, so the file was not changed.');
}

export function explain(error: unknown, path: string): unknown {
  const name = quoted(path);
  const errno = errnoOf(error);
  switch (errno) {
    case undefined:
      return error;
    case 'ENOENT':
      return new CasuloError('FILE_NOT_FOUND', `There is no file ${name}.`);
    case 'EISDIR':
    case 'ENXIO':
      return notAFile(path);
    case 'ENOTDIR':
      return new CasuloError('NOT_A_FOLDER', `Part of the path ${name} is a file, not a folder.`);
    case 'ENOTEMPTY':
      return new CasuloError(
        'FOLDER_NOT_EMPTY',
        `The folder ${name} is not empty. Empty it, or remove it recursively.`,
      );
    case 'EEXIST':
      return new CasuloError('FILE_EXISTS', `Something is in the way of ${name}.`);
    case 'EACCES':
    case 'EPERM':
    case 'EROFS':
      return new CasuloError('PERMISSION_DENIED', `${name} is read-only or protected.`);
    case 'ENOSPC':
    case 'EDQUOT':
      return new CasuloError(
        'DISK_FULL',
        `There is no room for ${name}. Delete some files, or raise the agent's disk allowance.`,
      );
    case 'ENAMETOOLONG':
      return new CasuloError('INVALID_ARGUMENT', `A name in the path ${name} is longer than 255 bytes.`);
    case 'ELOOP':
      return new CasuloError('FILE_FAILED', `The path ${name} runs through a loop of links.`);
    default:
      return new CasuloError('FILE_FAILED', `The file system refused ${name} with ${errno}.`);
  }
}

export function requireFolder(path: string): void {
  let folder: boolean;
  try {
    folder = statSync(nameToBytes(path)).isDirectory();
  } catch (error) {
    if (errnoOf(error) === 'ENOENT') throw new CasuloError('FILE_NOT_FOUND', `There is no folder ${quoted(path)}.`);
    folder = false;
  }
  if (!folder) throw new CasuloError('NOT_A_FOLDER', `${quoted(path)} is not a folder.`);
}
