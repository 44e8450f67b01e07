import { execFile } from 'node:child_process';
import type { Stats } from 'node:fs';
import { chown, lstat, mkdir, readdir, readlink, rename, rm, rmdir, stat } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { CasuloError, errnoOf, quoted } from '../../../shared/errors.js';
import { type FileInfo, FileType } from '../../../shared/generated/casulo/v1/file.js';
import { account } from '../account.js';
import { unlessMissing } from './errors.js';

/** With the longest paths and link targets, a message stays under the size limit. */
const ENTRIES_PER_MESSAGE = 256;

export async function describe(path: string, followLinks = false): Promise<FileInfo> {
  const found = await (followLinks ? stat : lstat)(path);
  return {
    name: basename(path),
    path,
    type: typeOf(found),
    sizeBytes: found.size,
    mode: found.mode & 0o7777,
    uid: found.uid,
    gid: found.gid,
    modifyTime: found.mtime,
    linkTarget: found.isSymbolicLink() ? await readlink(path) : '',
  };
}

function typeOf(found: Stats): FileType {
  if (found.isFile()) return FileType.FILE;
  if (found.isDirectory()) return FileType.FOLDER;
  return found.isSymbolicLink() ? FileType.LINK : FileType.SPECIAL;
}

export async function* list(folder: string): AsyncGenerator<FileInfo[]> {
  const names = (await readdir(folder)).sort();
  for (let at = 0; at < names.length; at += ENTRIES_PER_MESSAGE) {
    const entries = names
      .slice(at, at + ENTRIES_PER_MESSAGE)
      .map((name) => describe(join(folder, name)).catch(unlessMissing));
    yield (await Promise.all(entries)).flatMap((entry) => entry ?? []);
  }
}

/** The folder and those above it that do not exist, outermost first. */
export async function missingFolders(folder: string): Promise<string[]> {
  return (await stat(folder).catch(unlessMissing)) ? [] : [...(await missingFolders(dirname(folder))), folder];
}

export async function makeFolders(folder: string): Promise<void> {
  for (const each of await missingFolders(folder)) {
    if (await mkdir(each, { recursive: true })) await chown(each, account.uid, account.gid);
  }
  if (!(await stat(folder)).isDirectory()) throw new CasuloError('NOT_A_FOLDER', `${quoted(folder)} is not a folder.`);
}

export async function move(path: string, target: string, overwrite: boolean): Promise<void> {
  await lstat(path);
  if (target.startsWith(`${path}/`))
    throw new CasuloError('INVALID_ARGUMENT', `${quoted(path)} cannot move into itself.`);
  if (!overwrite && (await lstat(target).catch(unlessMissing))) {
    throw new CasuloError('FILE_EXISTS', `${quoted(target)} exists. Choose another path, or set overwrite.`);
  }
  await makeFolders(dirname(target));
  try {
    await rename(path, target);
  } catch (error) {
    // Across file systems, and for a folder that came with the image, a move is a copy.
    if (errnoOf(error) !== 'EXDEV') throw error;
    await promisify(execFile)('/bin/mv', ['-fT', '--', path, target]).catch(({ stderr }: { stderr: string }) => {
      throw new CasuloError('FILE_FAILED', `The move failed: ${quoted(stderr)}`);
    });
  }
}

export async function remove(path: string, recursive: boolean): Promise<void> {
  if (path === '/')
    throw new CasuloError('INVALID_ARGUMENT', 'The root folder cannot be removed. Discard the computer.');
  await (!recursive && (await lstat(path)).isDirectory() ? rmdir(path) : rm(path, { recursive }));
}
