import { join, relative } from 'node:path';
import { Condition } from '../../../shared/condition.js';
import { CasuloError } from '../../../shared/errors.js';
import {
  ChangeKind,
  type FileChange,
  type WatchFolderRequest,
  type WatchFolderResponse,
} from '../../../shared/generated/casulo/v1/file.js';
import { LIMITS } from '../../../shared/limits.js';
import { absolute } from '../account.js';
import { DETAILED_PER_MESSAGE, detailer } from './details.js';
import { describe, realPath } from './entries.js';
import { explain, requireFolder, unlessOutOfReach } from './errors.js';
import { TreeWatcher } from './tree-watcher.js';
import { isDraft } from './write.js';

/** With the longest paths, a message stays under the size limit. */
const CHANGES_PER_MESSAGE = 256;

let watches = 0;

export async function* watchFolder(
  request: WatchFolderRequest,
  signal: AbortSignal,
): AsyncGenerator<Partial<WatchFolderResponse>> {
  requireFolder(absolute(request.path));
  const root = await realPath(absolute(request.path));
  if (watches >= LIMITS.watchesPerComputer) {
    throw new CasuloError('LIMIT_EXCEEDED', `The computer already has ${watches} folders watched. Close one first.`);
  }
  const changed = new Condition();
  const changes: FileChange[] = [];
  const state: { overflowed?: boolean; failure?: Error } = {};
  const watcher = new TreeWatcher(root, {
    recursive: request.recursive,
    ignores: (name) => isDraft(name) || request.ignoreNames.includes(name),
    onChange(change) {
      if (changes.length >= LIMITS.unsentChanges) state.overflowed = true;
      else changes.push({ ...change, path: relative(root, change.path), file: undefined });
      changed.notify();
    },
    onFailure(error) {
      state.failure ??= error as Error;
      watcher.close();
      changed.notify();
    },
  });
  watches++;
  try {
    await watcher.start();
    if (!state.failure) yield {};
    while (await changed.until(() => changes.length > 0 || !!state.failure, signal)) {
      if (state.failure) throw state.failure;
      const { overflowed } = state;
      state.overflowed = false;
      const next = changes.splice(0, request.details ? DETAILED_PER_MESSAGE : CHANGES_PER_MESSAGE);
      yield { overflowed, changes: request.details ? await withFiles(absolute(request.path), next) : next };
    }
  } catch (error) {
    throw explain(error, root);
  } finally {
    watches--;
    watcher.close();
  }
}

async function withFiles(folder: string, changes: FileChange[]): Promise<FileChange[]> {
  const detailed = await detailer();
  return Promise.all(
    changes.map(async (change) => {
      if (change.kind === ChangeKind.REMOVED) return change;
      return { ...change, file: await describe(join(folder, change.path)).then(detailed, unlessOutOfReach) };
    }),
  );
}
