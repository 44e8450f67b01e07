// Node's recursive watch and the libraries for this take names as text, and so miss those that are not UTF-8.
import { type FSWatcher, watch } from 'node:fs';
import { lstat } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { CasuloError, errnoOf } from '../../../shared/errors.js';
import { nameFromBytes, nameToBytes } from '../../../shared/file-names.js';
import { ChangeKind, type FileChange } from '../../../shared/generated/casulo/v1/file.js';
import { LIMITS } from '../../../shared/limits.js';
import { namesIn } from './entries.js';
import { unlessOutOfReach } from './errors.js';

/** A file that is written all the time is reported this often. */
const ROUND_MS = 50;

/** What was last seen at a path. */
interface Entry {
  readonly path: string;
  type?: 'folder' | 'other';
  /** Differs once a file has been replaced or written. */
  version?: string;
  permissions?: string;
  /** Stays the same in a move. An inode's number alone is soon used again. */
  identity?: string;
  children?: Map<string, Entry>;
  watcher?: FSWatcher;
}

/** Its path is absolute. */
export type Change = Omit<FileChange, 'file'>;

export interface TreeOptions {
  recursive: boolean;
  ignores(name: string): boolean;
  onChange(change: Change): void;
  onFailure(error: unknown): void;
}

/** The kernel says only which name in a folder to look at. What changed there follows from what was seen before. */
export class TreeWatcher {
  private readonly root: Entry;
  /** The names to look at, by folder. */
  private readonly touched = new Map<Entry, Set<string>>();
  /** This round's changes, each with the identity of a file that left its path or came to it. */
  private readonly found: [Change, string | undefined][] = [];
  private touchedCount = 0;
  private entryCount = 0;
  private state: 'starting' | 'idle' | 'looking' | 'closed' = 'starting';

  constructor(
    path: string,
    private readonly options: TreeOptions,
  ) {
    this.root = { path };
  }

  /** Resolves once every folder is watched. */
  async start(): Promise<void> {
    await this.look(this.root);
    void this.catchUp();
  }

  close(): void {
    this.state = 'closed';
    this.forget(this.root);
  }

  private get closed(): boolean {
    return this.state === 'closed';
  }

  private touch(folder: Entry, name: string): void {
    if (this.options.ignores(name)) return;
    const names = this.touched.get(folder) ?? new Set();
    if (!names.has(name) && ++this.touchedCount > LIMITS.watchedPaths * 2) return this.options.onFailure(tooMany());
    this.touched.set(folder, names.add(name));
    if (this.state === 'idle') void this.catchUp();
  }

  private async catchUp(): Promise<void> {
    if (this.closed) return;
    this.state = 'looking';
    try {
      // The kernel tells of a move's two names together, and they must fall in one round.
      await nextTurn();
      while (this.touched.size > 0 && !this.closed) {
        const round = [...this.touched];
        this.touched.clear();
        this.touchedCount = 0;
        for (const [folder, names] of round) for (const name of names) await this.lookIn(folder, name, true);
        // What happens to a folder itself comes under its own name, and the root has no parent to tell of it.
        if (round.some(([folder, names]) => folder === this.root && names.has(basename(folder.path))))
          await this.look(this.root);
        this.tell();
        await sleep(ROUND_MS);
      }
    } catch (error) {
      this.options.onFailure(error);
    }
    if (!this.closed) this.state = 'idle';
  }

  private async lookIn({ children, path }: Entry, name: string, touched = false): Promise<void> {
    if (!children || this.options.ignores(name)) return;
    const entry = children.get(name) ?? { path: join(path, name) };
    children.set(name, entry);
    await this.look(entry, touched && name !== basename(path));
    if (!entry.type) children.delete(name);
  }

  /** Times are coarse, so a file that the kernel named counts as modified even if it looks the same. */
  private async look(entry: Entry, touched = false): Promise<void> {
    if (this.closed) return;
    const found = await lstat(nameToBytes(entry.path)).catch(unlessOutOfReach);
    if (this.closed) return;
    const type = found && (found.isDirectory() ? 'folder' : 'other');
    if (type !== entry.type) this.forget(entry);
    if (!found) return;
    const version = `${found.ino} ${found.size} ${found.mtimeMs}`;
    const permissions = `${found.mode} ${found.uid} ${found.gid}`;
    const identity = `${found.ino} ${found.birthtimeMs}`;
    const arrived = entry.type && identity === entry.identity ? undefined : identity;
    if (!entry.type) {
      if (this.entryCount++ > LIMITS.watchedPaths) throw tooMany();
      this.report(ChangeKind.CREATED, entry, arrived);
    } else if (type === 'other' && (touched || version !== entry.version))
      this.report(ChangeKind.MODIFIED, entry, arrived, version === entry.version && permissions !== entry.permissions);
    Object.assign(entry, { type, version, permissions, identity });
    if (type === 'folder' && (this.options.recursive || entry === this.root)) await this.enter(entry);
  }

  /** It may be another folder by now, even with the same inode number, so it is watched and read afresh. */
  private async enter(folder: Entry): Promise<void> {
    const earlier = folder.watcher;
    const children = (folder.children ??= new Map<string, Entry>());
    try {
      folder.watcher = watch(nameToBytes(folder.path), 'buffer', (_, name) => {
        if (name) this.touch(folder, nameFromBytes(name));
      }).on('error', (error) => this.options.onFailure(error));
    } catch (error) {
      if (['ENOSPC', 'EMFILE'].includes(errnoOf(error) ?? '')) throw unwatchable('the host has no watches left');
      unlessOutOfReach(error);
      // It has just gone, and the news of that goes with its earlier watch. The root has no parent to tell of it.
      if (errnoOf(error) === 'ENOENT' && folder === this.root) this.touch(folder, basename(folder.path));
    }
    earlier?.close();
    const names = (await namesIn(folder.path).catch(unlessOutOfReach)) ?? [];
    for (const name of new Set([...children.keys(), ...names])) await this.lookIn(folder, name);
  }

  private forget(entry: Entry): void {
    for (const child of entry.children?.values() ?? []) this.forget(child);
    entry.watcher?.close();
    if (entry.type) {
      this.entryCount--;
      this.report(ChangeKind.REMOVED, entry, entry.identity);
    }
    entry.type = entry.children = entry.watcher = undefined;
  }

  private report(kind: ChangeKind, { path }: Entry, identity: string | undefined, permissionsOnly = false): void {
    if (this.state === 'looking') this.found.push([{ kind, path, permissionsOnly, moved: false }, identity]);
  }

  /** A file that left one path and came to another within a round has moved. */
  private tell(): void {
    const round = this.found.splice(0);
    const [left, arrived] = [new Set<unknown>(), new Set<unknown>()];
    for (const [{ kind }, identity] of round) (kind === ChangeKind.REMOVED ? left : arrived).add(identity);
    for (const [change, identity] of round)
      this.options.onChange({ ...change, moved: left.has(identity) && arrived.has(identity) });
  }
}

function tooMany(): CasuloError {
  return unwatchable(`it holds over ${LIMITS.watchedPaths} files`);
}

function unwatchable(cause: string): CasuloError {
  return new CasuloError('LIMIT_EXCEEDED', `The folder cannot be watched: ${cause}. Leave some out with ignore_names.`);
}
