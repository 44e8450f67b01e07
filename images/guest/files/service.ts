import { constants } from 'node:fs';
import { chmod, type FileHandle, lstat, open, stat } from 'node:fs/promises';
import { nameToBytes } from '../../../shared/file-names.js';
import type { FileServiceDefinition } from '../../../shared/generated/casulo/v1/file.js';
import type { Handlers } from '../../../shared/rpc/serve.js';
import { firstAndRest, prepend } from '../../../shared/rpc/streams.js';
import { absolute } from '../account.js';
import { readChunks } from '../file-chunks.js';
import { DETAILED_PER_MESSAGE, detailer } from './details.js';
import { list, makeFolders, move, ownerNamed, remove, withVersion } from './entries.js';
import { explain, incomplete, notAFile, requireFolder } from './errors.js';
import { watchFolder } from './watch.js';
import { followLinks, replaceFile } from './write.js';

async function at<T>(given: string, step: (path: string) => Promise<T>): Promise<T> {
  const path = absolute(given);
  try {
    return await step(path);
  } catch (error) {
    throw explain(error, path);
  }
}

const done = (): object => ({});

export const fileService: Handlers<FileServiceDefinition> = {
  async *readFile({ path: given, offset, length = Infinity, describe }) {
    const path = absolute(given);
    let file: FileHandle | undefined;
    try {
      // Opening a FIFO would otherwise wait for a writer.
      file = await open(nameToBytes(path), constants.O_RDONLY | constants.O_NONBLOCK);
      const found = await file.stat();
      if (!found.isFile()) throw notAFile(path);
      if (describe) yield { file: await withVersion(path, found) };
      for await (const data of readChunks(file, offset, length)) yield { data };
    } catch (error) {
      throw explain(error, path);
    } finally {
      await file?.close();
    }
  },

  async writeFile(messages, signal) {
    const [first, rest] = await firstAndRest(messages);
    if (!first) throw incomplete();
    return at(first.path, async (path) => {
      if (first.path.endsWith('/')) throw notAFile(path);
      return { sizeBytes: await replaceFile(await followLinks(path), prepend(first, rest), first, signal) };
    });
  },

  async *listFolder(request) {
    const path = absolute(request.path);
    requireFolder(path);
    try {
      const detailed = request.details && (await detailer());
      for await (const files of list(path, request.depth)) {
        if (!detailed) yield { files };
        else
          while (files.length > 0)
            yield { files: await Promise.all(files.splice(0, DETAILED_PER_MESSAGE).map(detailed)) };
      }
    } catch (error) {
      throw explain(error, path);
    }
  },

  statFile: (request) =>
    at(request.path, async (path) => {
      const file = await withVersion(path, await (request.followLinks ? stat : lstat)(nameToBytes(path)));
      return { file: request.details ? await (await detailer())(file) : file };
    }),

  makeFolder: (request) => at(request.path, (path) => makeFolders(path, ownerNamed(request.user))).then(done),
  moveFile: ({ path: given, target, overwrite, user }) =>
    at(given, (path) => move(path, absolute(target), overwrite, ownerNamed(user))).then(done),
  removeFile: (request) => at(request.path, (path) => remove(path, request.recursive)).then(done),
  setFileMode: (request) => at(request.path, (path) => chmod(nameToBytes(path), request.mode)).then(done),
  watchFolder,
};
