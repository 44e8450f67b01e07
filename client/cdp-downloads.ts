import { randomUUID } from 'node:crypto';
import { mkdir, rename, rm, writeFile } from 'node:fs/promises';
import { join, posix } from 'node:path';
import { z } from 'zod';
import type { Download } from '../shared/api.js';
import { hasReason, messageOf, quoted } from '../shared/errors.js';
import { LIMITS } from '../shared/limits.js';
import type { Files } from './files.js';

export const Behavior = z.looseObject({
  behavior: z.enum(['allow', 'allowAndName', 'deny', 'default']),
  downloadPath: z.string().optional(),
  browserContextId: z.string().optional(),
});
export const Beginning = z.object({ guid: z.guid(), suggestedFilename: z.string().max(LIMITS.pathBytes) });
export const Completion = z.looseObject({
  state: z.literal('completed'),
  guid: z.guid(),
  filePath: z.string().max(LIMITS.pathBytes).optional(),
});
type Behavior = z.infer<typeof Behavior>;
type Outcome = { filePath: string } | { state: 'canceled'; filePath: undefined; error: string };

interface Folder {
  local: string;
  /** The one in the computer that stands for it. */
  remote: string;
  byId: boolean;
}

interface Begun {
  name: string;
  /** What the driver wanted then, newest first. Undefined stands for a context that keeps its downloads in the computer. */
  folders: (Folder | undefined)[];
  filePath?: string;
  outcome?: Promise<Outcome | undefined>;
  state: 'begun' | 'copying' | 'over';
}

/** Copies the browser's downloads to the local folders that a driver has asked for. */
export class CdpDownloads {
  private readonly folders: Folder[] = [];
  /** By browser context or page, in the order in which they were last set. */
  private readonly wanted = new Map<string, Folder | undefined>();
  /** By id, oldest first. */
  private readonly begun = new Map<string, Begun>();

  constructor(
    private readonly files: Files,
    private readonly list: () => Promise<Download[]>,
    private readonly closed: AbortSignal,
  ) {}

  /** These two return the parameters for the browser. */
  setForContext(params: Behavior): Behavior {
    const translated = this.set(`context ${params.browserContextId ?? ''}`, params);
    // One switch serves all of a session's contexts.
    return this.folders.length > 0 ? { ...translated, eventsEnabled: true } : translated;
  }

  setForPage(params: Behavior, sessionId = ''): Behavior {
    return this.set(`page ${sessionId}`, params);
  }

  begin({ guid, suggestedFilename: name }: z.infer<typeof Beginning>): void {
    const folders = [...new Set([...this.wanted.values()].reverse())];
    if (this.begun.has(guid) || !folders.some(Boolean)) return;
    if (this.begun.size >= LIMITS.relayedDownloads && !this.forget('over') && !this.forget('begun')) return;
    this.begun.set(guid, { name, folders, state: 'begun' });
  }

  /** What to change in the news of it. Each session that listens is told, and the file is copied once. */
  complete({ guid, filePath }: z.infer<typeof Completion>): Promise<Outcome | undefined> | undefined {
    const download = this.begun.get(guid);
    if (!download) return undefined;
    download.filePath ??= filePath;
    if (download.outcome) return download.outcome;
    download.state = 'copying';
    download.outcome = this.fetch(guid, download)
      .catch((cause: unknown): Outcome => {
        const error = messageOf(cause);
        // The protocol has no place for a cause, so a driver says only "canceled".
        if (!this.closed.aborted)
          process.emitWarning(`The download ${quoted(download.name)} was not copied: ${error}`, 'CasuloWarning');
        return { state: 'canceled', filePath: undefined, error };
      })
      .finally(() => (download.state = 'over'));
    return download.outcome;
  }

  close(): void {
    for (const { remote } of this.folders) this.files.remove(remote).catch(() => undefined);
  }

  private set(scope: string, params: Behavior): Behavior {
    const { behavior, downloadPath: local } = params;
    const allowed = behavior === 'allow' || behavior === 'allowAndName';
    // The browser refuses this.
    if (allowed && local === undefined) return params;
    const folder = allowed && local !== undefined ? this.folderFor(local, behavior !== 'allow') : undefined;
    this.wanted.delete(scope);
    if (behavior !== 'deny') this.wanted.set(scope, folder);
    return folder ? { ...params, behavior: 'allowAndName', downloadPath: folder.remote } : params;
  }

  private folderFor(local: string, byId: boolean): Folder {
    const known = this.folders.find((each) => each.local === local && each.byId === byId);
    const folder = known ?? { local, byId, remote: `/tmp/casulo-downloads/${randomUUID()}` };
    if (!known) this.folders.push(folder);
    return folder;
  }

  /** The oldest in that state. False if there is none. */
  private forget(state: Begun['state']): boolean {
    for (const [id, download] of this.begun) if (download.state === state) return this.begun.delete(id);
    return false;
  }

  private async fetch(id: string, download: Begun): Promise<Outcome | undefined> {
    const { name, folders } = download;
    // The browser's own event may come meanwhile.
    const saved = download.filePath ?? (await this.find(id, folders)) ?? download.filePath;
    const own = folders.find((each) => each?.remote === posix.dirname(saved ?? ''));
    // The browser obeys whichever connection spoke last, so a file that is wanted may be elsewhere.
    const folder = own ?? (folders.every(Boolean) ? folders[0] : undefined);
    if (!folder) return undefined;
    const all = await this.list().catch((error: unknown) => {
      if (hasReason(error, 'UNSUPPORTED')) return [];
      throw error;
    });
    const source = all.find((each) => each.id === id)?.path || saved;
    if (!source) throw new Error('The browser did not say where it saved the file.');
    const target = join(folder.local, (!folder.byId && name.replace(/^\.+|[/\\:]/g, '_')) || id);
    const draft = join(folder.local, `.${randomUUID()}.crdownload`);
    await mkdir(folder.local, { recursive: true });
    try {
      await writeFile(draft, this.files.readFileStream(source), { flag: 'wx', signal: this.closed });
      await rename(draft, target);
    } finally {
      await rm(draft, { force: true });
    }
    if (own && saved && source !== saved) await this.files.remove(saved).catch(() => undefined);
    return { filePath: target };
  }

  /** A page's event does not say where the file is. */
  private async find(id: string, folders: Begun['folders']): Promise<string | undefined> {
    for (const folder of folders) {
      const path = folder && `${folder.remote}/${id}`;
      if (path && (await this.files.stat(path).catch(() => undefined))) return path;
    }
    return undefined;
  }
}
