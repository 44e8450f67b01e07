import { execFile } from 'node:child_process';
import { constants, type Stats } from 'node:fs';
import { chown, lstat, mkdir, open, readdir, readlink, realpath, rename, rm, rmdir, stat } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { CasuloError, errnoOf, quoted } from '../../../shared/errors.js';
import { nameFromBytes, nameToBytes } from '../../../shared/file-names.js';
import { type FileInfo, FileType } from '../../../shared/generated/casulo/v1/file.js';
import { type Account, account } from '../account.js';
import { unlessMissing, unlessOutOfReach } from './errors.js';

/** With the longest paths and link targets, a message stays under the size limit. */
const ENTRIES_PER_MESSAGE = 128;

export type Owner = Pick<Account, 'uid' | 'gid'>;

/** Undefined if the request names nobody. */
export function ownerNamed(user: string): Owner | undefined {
  if (!user) return undefined;
  return user === 'root' ? { uid: 0, gid: 0 } : account;
}

export async function describe(path: string): Promise<FileInfo> {
  return infoOf(path, await lstat(nameToBytes(path)));
}

/** A program can put back a file's time of modification, but not its time of change. */
export async function withVersion(path: string, found: Stats): Promise<FileInfo> {
  const version = [found.ino, found.size, found.mtimeMs, found.ctimeMs].join('-');
  return { ...(await infoOf(path, found)), version };
}

async function infoOf(path: string, found: Stats): Promise<FileInfo> {
  return {
    name: basename(path),
    path,
    type: typeOf(found),
    sizeBytes: found.size,
    mode: found.mode & 0o7777,
    uid: found.uid,
    gid: found.gid,
    modifyTime: found.mtime,
    linkTarget: found.isSymbolicLink() ? nameFromBytes(await readlink(nameToBytes(path), 'buffer')) : '',
    version: '',
    details: undefined,
  };
}

function typeOf(found: Stats): FileType {
  if (found.isFile()) return FileType.FILE;
  if (found.isDirectory()) return FileType.FOLDER;
  return found.isSymbolicLink() ? FileType.LINK : FileType.SPECIAL;
}

export async function namesIn(folder: string): Promise<string[]> {
  return (await readdir(nameToBytes(folder), 'buffer')).map(nameFromBytes);
}

export async function realPath(path: string): Promise<string> {
  return nameFromBytes(await realpath(nameToBytes(path), 'buffer'));
}

/** A name that was made or removed outlasts a power cut only once its folder is flushed. */
export async function flushFolder(folder: string): Promise<void> {
  const handle = await open(nameToBytes(folder), constants.O_RDONLY | constants.O_DIRECTORY);
  await handle.sync().finally(() => handle.close());
}

/** Below the first level, what cannot be read is left out. */
export async function* list(folder: string, depth: number, below = false): AsyncGenerator<FileInfo[]> {
  const names = (await (below ? namesIn(folder).catch(unlessOutOfReach) : namesIn(folder)))?.sort() ?? [];
  for (let at = 0; at < names.length; at += ENTRIES_PER_MESSAGE) {
    const entries = names
      .slice(at, at + ENTRIES_PER_MESSAGE)
      .map((name) => describe(join(folder, name)).catch(below ? unlessOutOfReach : unlessMissing));
    const files = (await Promise.all(entries)).flatMap((entry) => entry ?? []);
    for (const inner of depth > 1 ? files.filter(({ type }) => type === FileType.FOLDER) : []) {
      yield files.splice(0, files.indexOf(inner) + 1);
      yield* list(inner.path, depth - 1, true);
    }
    if (files.length > 0) yield files;
  }
}

/** The folder and those above it that do not exist, outermost first. */
export async function missingFolders(folder: string): Promise<string[]> {
  return (await stat(nameToBytes(folder)).catch(unlessMissing))
    ? []
    : [...(await missingFolders(dirname(folder))), folder];
}

export async function makeFolders(folder: string, { uid, gid }: Owner = account): Promise<void> {
  for (const each of await missingFolders(folder)) {
    if (await mkdir(nameToBytes(each), { recursive: true })) await chown(nameToBytes(each), uid, gid);
    await flushFolder(dirname(each));
  }
  if (!(await stat(nameToBytes(folder))).isDirectory())
    throw new CasuloError('NOT_A_FOLDER', `${quoted(folder)} is not a folder.`);
}

export async function move(path: string, target: string, overwrite: boolean, owner?: Owner): Promise<void> {
  const [from, to] = [nameToBytes(path), nameToBytes(target)];
  await lstat(from);
  if (target.startsWith(`${path}/`))
    throw new CasuloError('INVALID_ARGUMENT', `${quoted(path)} cannot move into itself.`);
  if (!overwrite && (await lstat(to).catch(unlessMissing))) {
    throw new CasuloError('FILE_EXISTS', `${quoted(target)} exists. Choose another path, or set overwrite.`);
  }
  await makeFolders(dirname(target), owner);
  try {
    await rename(from, to);
  } catch (error) {
    // Across file systems, and for a folder that came with the image, a move is a copy.
    if (errnoOf(error) !== 'EXDEV') throw error;
    // Node can pass only text as an argument.
    const moving = promisify(execFile)('/usr/bin/xargs', ['-0', '/bin/mv', '-fT', '--']);
    moving.child.stdin?.on('error', () => undefined).end(Buffer.concat([from, Buffer.of(0), to]));
    await moving.catch(({ stderr }: { stderr: string }) => {
      throw new CasuloError('FILE_FAILED', `The move failed: ${quoted(stderr)}`);
    });
  }
  await flushFolder(dirname(target));
}

export async function remove(path: string, recursive: boolean): Promise<void> {
  if (path === '/')
    throw new CasuloError('INVALID_ARGUMENT', 'The root folder cannot be removed. Discard the computer.');
  const bytes = nameToBytes(path);
  await (!recursive && (await lstat(bytes)).isDirectory() ? rmdir(bytes) : rm(bytes, { recursive }));
}
