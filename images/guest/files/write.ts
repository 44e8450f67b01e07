import { randomUUID } from 'node:crypto';
import { open, readlink, rename, rm, stat } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { nameFromBytes, nameToBytes } from '../../../shared/file-names.js';
import type { WriteFileRequest } from '../../../shared/generated/casulo/v1/file.js';
import { free } from '../../../shared/rpc/free.js';
import { cancelled } from '../../../shared/rpc/status.js';
import { account } from '../account.js';
import { setAttributes } from './attributes.js';
import { flushFolder, makeFolders, missingFolders, ownerNamed, realPath } from './entries.js';
import { incomplete, notAFile, unlessMissing } from './errors.js';

export const isDraft = (name: string): boolean => /^\.casulo-[\da-f-]{36}$/.test(name);

/** Writes beside the file and renames, so that it changes whole or not at all. */
export async function replaceFile(
  path: string,
  messages: AsyncIterable<WriteFileRequest>,
  { mode, user = '', attributes = {} }: Partial<WriteFileRequest>,
  signal: AbortSignal,
): Promise<number> {
  const existing = await stat(nameToBytes(path)).catch(unlessMissing);
  if (existing && !existing.isFile()) throw notAFile(path);
  // Missing folders are made only once the whole file has come.
  const [outermost = path] = await missingFolders(dirname(path));
  const draftPath = nameToBytes(join(dirname(outermost), `.casulo-${randomUUID()}`));
  const draft = await open(draftPath, 'wx', 0o600);
  try {
    let sizeBytes = 0;
    let more = true;
    for await (const message of messages) {
      await draft.appendFile(message.data);
      sizeBytes += message.data.length;
      more = message.more;
      free(message.data);
    }
    if (more) throw incomplete();
    if (Object.keys(attributes).length > 0) await setAttributes(draftPath, attributes);
    const { uid, gid } = ownerNamed(user) ?? existing ?? account;
    await draft.chown(uid, gid);
    await draft.chmod(mode ?? existing?.mode ?? 0o644);
    await draft.sync();
    // An executable that is still open for writing cannot be run.
    await draft.close();
    if (signal.aborted) throw cancelled();
    await makeFolders(dirname(path), ownerNamed(user));
    await rename(draftPath, nameToBytes(path));
    await flushFolder(dirname(path));
    return sizeBytes;
  } catch (error) {
    await draft.close();
    await rm(draftPath, { force: true });
    throw error;
  }
}

/** A write goes through a link, as `>` does, whether or not its target exists. A loop of links fails in realpath. */
export async function followLinks(path: string): Promise<string> {
  const real = await realPath(path).catch(unlessMissing);
  if (real) return real;
  const target = await readlink(nameToBytes(path), 'buffer').catch(unlessMissing);
  return target ? followLinks(resolve(await realPath(dirname(path)), nameFromBytes(target))) : path;
}
