import { relative } from 'node:path';
import { Condition } from '../../../shared/condition.js';
import { CasuloError } from '../../../shared/errors.js';
import type { FileChange, WatchFolderRequest, WatchFolderResponse } from '../../../shared/generated/casulo/v1/file.js';
import { LIMITS } from '../../../shared/limits.js';
import { absolute } from '../account.js';
import { realPath } from './entries.js';
import { explain, requireFolder } from './errors.js';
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
    onChange(kind, path) {
      if (changes.length >= LIMITS.unsentChanges) state.overflowed = true;
      else changes.push({ kind, path: relative(root, path) });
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
      yield { overflowed, changes: changes.splice(0, CHANGES_PER_MESSAGE) };
    }
  } catch (error) {
    throw explain(error, root);
  } finally {
    watches--;
    watcher.close();
  }
}
