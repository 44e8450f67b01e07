import { basename, relative } from 'node:path';
import { realpath } from 'node:fs/promises';
import { watch } from 'chokidar';
import { Bell } from '../../../shared/bell.js';
import { CasuloError, errnoOf } from '../../../shared/errors.js';
import {
  ChangeKind,
  type FileChange,
  type WatchFolderRequest,
  type WatchFolderResponse,
} from '../../../shared/generated/casulo/v1/file.js';
import { LIMITS } from '../../../shared/limits.js';
import { absolute } from '../account.js';
import { requireFolder } from './errors.js';

const CHANGES_PER_MESSAGE = 500;
const KINDS: Record<string, ChangeKind> = {
  add: ChangeKind.CREATED,
  addDir: ChangeKind.CREATED,
  change: ChangeKind.MODIFIED,
  unlink: ChangeKind.REMOVED,
  unlinkDir: ChangeKind.REMOVED,
};

let watches = 0;

export async function* watchFolder(
  request: WatchFolderRequest,
  signal: AbortSignal,
): AsyncGenerator<Partial<WatchFolderResponse>> {
  requireFolder(absolute(request.path));
  const root = await realpath(absolute(request.path));
  if (watches >= LIMITS.watchesPerComputer) {
    throw new CasuloError('LIMIT_EXCEEDED', `The computer already has ${watches} folders watched. Close one first.`);
  }
  const changed = new Bell();
  const changes: FileChange[] = [];
  const paths = new Set<string>();
  const state: { ready?: true; overflowed?: boolean; failure?: CasuloError } = {};
  const fail = (cause: string): void => {
    state.failure ??= new CasuloError(
      'LIMIT_EXCEEDED',
      `The folder cannot be watched: ${cause}. Leave some out with ignore_names.`,
    );
    changed.ring();
  };
  const ignored = (path: string): boolean => {
    const name = basename(path);
    // WriteFile's drafts are nobody's business.
    if (path !== root && (name.startsWith('.casulo-') || request.ignoreNames.includes(name))) return true;
    if (paths.add(path).size > LIMITS.watchedPaths) fail(`it holds over ${LIMITS.watchedPaths} files`);
    return state.failure !== undefined;
  };
  const depth = request.recursive ? undefined : 0;
  const watcher = watch(root, { ignoreInitial: true, followSymlinks: false, atomic: false, depth, ignored })
    .on('all', (event, path) => {
      const kind = KINDS[event];
      if (kind === ChangeKind.REMOVED) paths.delete(path);
      if (changes.length >= LIMITS.unsentChanges) state.overflowed = true;
      else if (kind) changes.push({ kind, path: relative(root, path) });
      changed.ring();
    })
    .on(
      'error',
      (error) => void (['ENOSPC', 'EMFILE'].includes(errnoOf(error) ?? '') && fail('the host has no watches left')),
    )
    .on('ready', () => {
      state.ready = true;
      changed.ring();
    });
  watches++;
  try {
    await changed.until(() => !!(state.ready ?? state.failure), signal);
    do {
      if (state.failure) throw state.failure;
      const { overflowed } = state;
      state.overflowed = false;
      yield { overflowed, changes: changes.splice(0, CHANGES_PER_MESSAGE) };
    } while (await changed.until(() => changes.length > 0 || !!state.failure, signal));
  } finally {
    watches--;
    await watcher.close();
  }
}
