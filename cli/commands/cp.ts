import { createWriteStream, type Stats, statSync } from 'node:fs';
import { open, rename, rm } from 'node:fs/promises';
import { basename, dirname, join, posix } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { FileType, type Workspace } from '../../client/index.js';
import { errnoOf, quoted, SetupError } from '../../shared/errors.js';
import { nameToBytes } from '../../shared/file-names.js';
import { CHUNK_BYTES } from '../../shared/limits.js';
import { inConversation, type TurnFlags, visitOf, withClient, withComputer } from '../connect.js';
import { note, printable } from '../output.js';
import { typedName } from '../shell-quote.js';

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

export async function cp(source: string, target: string, flags: TurnFlags & { recursive?: boolean }): Promise<void> {
  const { direction, local, conversationId, path } = parseCopy(source, target);
  const requireRecursive = (folder: string): void => {
    if (!flags.recursive) throw new SetupError(`${quoted(folder)} is a folder. Give -r to copy it.`);
  };

  if (direction === 'out') {
    if (flags.label ?? flags.turnLabel) throw new SetupError('A copy out of a computer begins no turn to label.');
    return withComputer(conversationId, flags, async (computer) => {
      const { type, mode } = await computer.stat(path || '.', { followLinks: true });
      if (type !== FileType.FOLDER)
        return download(computer, path, local === '-' ? local : localTarget(local, path), mode & 0o777);
      requireRecursive(path);
      if (local === '-') throw new SetupError('A folder cannot go to standard output. Run tar with "casulo exec".');
      for (const name of await computer.copyOut(path || '.', localTarget(local, path))) {
        note(`left out ${printable(typedName(name))}: it is a special file, or leads outside the folder.`);
      }
    });
  }

  const found = local === '-' ? undefined : localFile(local);
  if (!found && local !== '-') throw new SetupError(`There is no file ${quoted(local)} on this machine.`);
  if (found?.isDirectory()) requireRecursive(local);
  await withClient(flags, (casulo) =>
    inConversation(casulo, visitOf(conversationId, flags), async (workspace) => {
      if (!found) return void (await workspace.writeFile(path, process.stdin));
      const there = await workspace.stat(path || '.', { followLinks: true }).catch(() => undefined);
      const to = there?.type === FileType.FOLDER || path.endsWith('/') ? posix.join(path, nameOf(local)) : path;
      if (found.isDirectory()) return workspace.copyIn(local, to);
      const data = (await open(nameToBytes(local))).createReadStream({ highWaterMark: CHUNK_BYTES });
      await workspace.writeFile(to, data, { mode: found.isFile() ? found.mode & 0o777 : undefined });
    }),
  );
}

function localFile(path: string): Stats | undefined {
  return statSync(nameToBytes(path), { throwIfNoEntry: false });
}

/** As with cp, a source goes into a target that is a folder under its own name, and `folder/.` is what it holds. */
function nameOf(source: string): string {
  return basename(source) === '..' ? '.' : basename(source);
}

function localTarget(local: string, source: string): string {
  const isFolder = (path: string): boolean => localFile(path)?.isDirectory() ?? false;
  const target = isFolder(local) || local.endsWith('/') ? join(local, nameOf(source)) : local;
  if (!isFolder(dirname(target)))
    throw new SetupError(`There is no folder ${quoted(dirname(target))} on this machine.`);
  return target;
}

async function download(workspace: Workspace, path: string, target: string, mode: number): Promise<void> {
  const data = workspace.readFileStream(path);
  if (target === '-') return pipeline(data, process.stdout, { end: false });
  const existing = localFile(target);
  // A device such as /dev/null must not be replaced.
  if (existing && !existing.isFile()) return pipeline(data, createWriteStream(nameToBytes(target)));
  const draft = nameToBytes(join(dirname(target), `.casulo-${process.pid}`));
  try {
    await pipeline(data, createWriteStream(draft, { flags: 'wx', mode: existing?.mode ?? mode }));
    await rename(draft, nameToBytes(target));
  } catch (error) {
    await rm(draft, { force: true });
    throw errnoOf(error) ? new SetupError(`Cannot write ${quoted(target)} (${errnoOf(error)}).`) : error;
  }
}
