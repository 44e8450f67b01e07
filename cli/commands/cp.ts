import { createReadStream, createWriteStream, statSync } from 'node:fs';
import { rename, rm } from 'node:fs/promises';
import { basename, dirname, join, posix } from 'node:path';
import { pipeline } from 'node:stream/promises';
import type { Workspace } from '../../client/index.js';
import { errnoOf, hasReason, quoted, SetupError } from '../../shared/errors.js';
import { CHUNK_BYTES } from '../../shared/limits.js';
import { computerOf, inConversation, withClient } from '../connect.js';
import type { ConnectFlags } from '../flags.js';

export interface Copy {
  direction: 'in' | 'out';
  local: string;
  conversationId: string;
  path: string;
}

/** Ids and paths may both hold colons, so the id ends at the first ":/", or else at the last colon. */
export function parseCopy(source: string, target: string): Copy {
  let remotes = [source, target].filter((each) => each.includes(':'));
  if (remotes.length === 2) remotes = remotes.filter((each) => !/^\.?\//.test(each));
  const [remote] = remotes;
  if (remote === undefined || remotes.length > 1) {
    throw new SetupError('Exactly one side must be CONVERSATION:PATH. Start a local path that has a colon with "./".');
  }
  const colon = remote.includes(':/') ? remote.indexOf(':/') : remote.lastIndexOf(':');
  const where = { conversationId: remote.slice(0, colon), path: remote.slice(colon + 1) };
  return remote === target
    ? { ...where, direction: 'in', local: source }
    : { ...where, direction: 'out', local: target };
}

export async function cp(source: string, target: string, flags: ConnectFlags & { agent: string }): Promise<void> {
  const { direction, local, conversationId, path } = parseCopy(source, target);
  const conversation = { agentId: flags.agent, conversationId };
  if (direction === 'out') {
    const destination = local === '-' ? local : localTarget(local, posix.basename(path));
    return withClient(flags, async (casulo) =>
      download(casulo.computer((await computerOf(casulo, conversation)).id), path, destination),
    );
  }
  if (local !== '-') {
    const found = statSync(local, { throwIfNoEntry: false });
    if (!found) throw new SetupError(`There is no file ${quoted(local)} on this machine.`);
    if (found.isDirectory())
      throw new SetupError(`${quoted(local)} is a folder. Pipe tar through "casulo exec" to copy one.`);
  }
  await withClient(flags, (casulo) =>
    inConversation(casulo, conversation, (workspace) => upload(workspace, local, path)),
  );
}

async function upload(workspace: Workspace, local: string, path: string): Promise<void> {
  if (local === '-') return void (await workspace.writeFile(path, process.stdin));
  const send = async (to: string): Promise<void> => {
    await workspace.writeFile(
      to,
      (async function* () {
        yield* createReadStream(local, { highWaterMark: CHUNK_BYTES });
      })(),
    );
  };
  const inFolder = posix.join(path, basename(local));
  if (path === '' || path.endsWith('/')) return send(inFolder);
  await send(path).catch((error: unknown) =>
    hasReason(error, 'NOT_A_FILE') ? send(inFolder) : Promise.reject(error as Error),
  );
}

function localTarget(local: string, name: string): string {
  const isFolder = (path: string): boolean => statSync(path, { throwIfNoEntry: false })?.isDirectory() ?? false;
  const target = isFolder(local) || local.endsWith('/') ? join(local, name) : local;
  if (!isFolder(dirname(target)))
    throw new SetupError(`There is no folder ${quoted(dirname(target))} on this machine.`);
  return target;
}

async function download(workspace: Workspace, path: string, target: string): Promise<void> {
  const data = workspace.readFileStream(path);
  if (target === '-') return pipeline(data, process.stdout, { end: false });
  const existing = statSync(target, { throwIfNoEntry: false });
  // A device such as /dev/null must not be replaced.
  if (existing && !existing.isFile()) return pipeline(data, createWriteStream(target));
  const draft = join(dirname(target), `.casulo-${process.pid}`);
  try {
    await pipeline(data, createWriteStream(draft, { flags: 'wx', mode: existing?.mode }));
    await rename(draft, target);
  } catch (error) {
    await rm(draft, { force: true });
    throw errnoOf(error) ? new SetupError(`Cannot write ${quoted(target)} (${errnoOf(error)}).`) : error;
  }
}
