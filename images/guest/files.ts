import { randomUUID } from 'node:crypto';
import { constants } from 'node:fs';
import { chown, type FileHandle, mkdir, open, readlink, realpath, rename, rm, stat } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { CasuloError, errnoOf, quoted } from '../../shared/errors.js';
import type { FileServiceDefinition, WriteFileRequest } from '../../shared/generated/casulo/v1/file.js';
import { CHUNK_BYTES } from '../../shared/limits.js';
import type { Handlers } from '../../shared/rpc/serve.js';
import { firstAndRest, prepend } from '../../shared/rpc/streams.js';
import { absolute, account } from './account.js';

export function fileService(): Handlers<FileServiceDefinition> {
  return {
    async *readFile(request) {
      const path = absolute(request.path);
      let file: FileHandle | undefined;
      try {
        // Opening a FIFO would otherwise wait for a writer.
        file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK);
        if (!(await file.stat()).isFile()) throw notAFile(path);
        for await (const data of file.createReadStream({ highWaterMark: CHUNK_BYTES, autoClose: false })) {
          yield { data: data as Buffer };
        }
      } catch (error) {
        throw explain(error, path);
      } finally {
        await file?.close();
      }
    },

    async writeFile(messages) {
      const [first, rest] = await firstAndRest(messages);
      if (!first) throw incomplete();
      const path = absolute(first.path);
      try {
        if (first.path.endsWith('/')) throw notAFile(path);
        return { sizeBytes: await replaceFile(await followLinks(path), prepend(first, rest)) };
      } catch (error) {
        throw explain(error, path);
      }
    },
  };
}

/** Writes beside the file and renames, so that it changes whole or not at all. It keeps its owner and mode. */
async function replaceFile(path: string, messages: AsyncIterable<WriteFileRequest>): Promise<number> {
  const existing = await stat(path).catch(unlessMissing);
  if (existing && !existing.isFile()) throw notAFile(path);
  const missingFolders = await missingFoldersOf(path);
  const draftPath = join(dirname(missingFolders[0] ?? path), `.casulo-${randomUUID()}`);
  const draft = await open(draftPath, 'wx', 0o600);
  try {
    let sizeBytes = 0;
    let more = true;
    for await (const message of messages) {
      await draft.appendFile(message.data);
      sizeBytes += message.data.length;
      more = message.more;
    }
    if (more) throw incomplete();
    const { uid, gid } = existing ?? account;
    await draft.chown(uid, gid);
    await draft.chmod(existing?.mode ?? 0o644);
    // An executable that is still open for writing cannot be run.
    await draft.close();
    for (const folder of missingFolders) {
      if (await mkdir(folder, { recursive: true })) await chown(folder, account.uid, account.gid);
    }
    await rename(draftPath, path);
    return sizeBytes;
  } catch (error) {
    await draft.close();
    await rm(draftPath, { force: true });
    throw error;
  }
}

/** Outermost first. */
async function missingFoldersOf(path: string): Promise<string[]> {
  const folder = dirname(path);
  return (await stat(folder).catch(unlessMissing)) ? [] : [...(await missingFoldersOf(folder)), folder];
}

/** A write goes through a link, as `>` does, whether or not its target exists. A loop of links fails in realpath. */
async function followLinks(path: string): Promise<string> {
  const real = await realpath(path).catch(unlessMissing);
  if (real) return real;
  const target = await readlink(path).catch(unlessMissing);
  return target ? followLinks(resolve(await realpath(dirname(path)), target)) : path;
}

function unlessMissing(error: unknown): undefined {
  if (errnoOf(error) !== 'ENOENT') throw error;
  return undefined;
}

function notAFile(path: string): CasuloError {
  return new CasuloError('NOT_A_FILE', `${quoted(path)} is a folder or a special file, not a regular file.`);
}

function incomplete(): CasuloError {
  return new CasuloError('WRITE_INCOMPLETE', 'The stream ended before its last message, so the file was not changed.');
}

function explain(error: unknown, path: string): unknown {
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
    case 'EACCES':
    case 'EPERM':
    case 'EROFS':
      return new CasuloError('PERMISSION_DENIED', `${name} is read-only or protected.`);
    case 'ENOSPC':
    case 'EDQUOT':
      return new CasuloError('DISK_FULL', `There is no room for ${name}. Delete some files and try again.`);
    case 'ENAMETOOLONG':
      return new CasuloError('INVALID_ARGUMENT', `A name in the path ${name} is longer than 255 bytes.`);
    case 'ELOOP':
      return new CasuloError('FILE_FAILED', `The path ${name} runs through a loop of links.`);
    default:
      return new CasuloError('FILE_FAILED', `The file system refused ${name} with ${errno}.`);
  }
}
