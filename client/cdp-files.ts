import { randomUUID } from 'node:crypto';
import { createReadStream, createWriteStream } from 'node:fs';
import { mkdir, readdir, rm, stat } from 'node:fs/promises';
import { basename, join, posix } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { z } from 'zod';
import type { Download } from '../shared/api.js';
import { hasReason, messageOf } from '../shared/errors.js';
import type { Files } from './files.js';

export interface RemoteBrowser {
  files: Files;
  cdpUrl(): Promise<string>;
  downloads(): Promise<Download[]>;
}

const Call = z.discriminatedUnion('method', [
  z.looseObject({
    method: z.literal('Browser.setDownloadBehavior'),
    params: z.looseObject({ behavior: z.enum(['allow', 'allowAndName']), downloadPath: z.string() }),
  }),
  z.looseObject({
    method: z.literal('DOM.setFileInputFiles'),
    params: z.looseObject({ files: z.array(z.string()) }),
  }),
]);
const Completion = z.looseObject({
  method: z.literal('Browser.downloadProgress'),
  params: z.looseObject({ state: z.literal('completed'), guid: z.guid(), filePath: z.string() }),
});

/** Few messages are of interest, and some are very large. */
function read<T>(data: Buffer, words: string[], shape: z.ZodType<T>): T | undefined {
  if (!words.some((word) => data.includes(word))) return undefined;
  try {
    return shape.parse(JSON.parse(data.toString()));
  } catch {
    return undefined;
  }
}

/**
 * The DevTools protocol names files by their paths, as if the browser shared a disk with its driver. For one
 * connection, this copies them across. Only the driver chooses local folders: the computer is not trusted to.
 */
export class CdpFiles {
  /** By the folder in the computer that stands for each. */
  private readonly folders = new Map<string, { local: string; byId: boolean }>();
  private readonly fetches = new Map<string, Promise<string | undefined>>();
  private readonly closed = new AbortController();

  constructor(private readonly browser: RemoteBrowser) {}

  /** The call as the browser should get it, or else the answer to it. */
  async outward(data: Buffer): Promise<{ call?: Buffer | string; answer?: string }> {
    const call = read(data, ['setDownloadBehavior', 'setFileInputFiles'], Call);
    if (!call) return { call: data };
    try {
      if (call.method === 'DOM.setFileInputFiles') {
        for (const [at, path] of call.params.files.entries()) call.params.files[at] = await this.send(path);
      } else {
        const downloadPath = `/tmp/casulo-downloads/${randomUUID()}`;
        this.folders.set(downloadPath, { local: call.params.downloadPath, byId: call.params.behavior !== 'allow' });
        Object.assign(call.params, { behavior: 'allowAndName', downloadPath, eventsEnabled: true });
      }
      return { call: JSON.stringify(call) };
    } catch (error) {
      const { id, sessionId } = call;
      return { answer: JSON.stringify({ id, sessionId, error: { code: -32000, message: messageOf(error) } }) };
    }
  }

  /** The news that a download is complete, once it is true here. Undefined for every other message. */
  inward(data: Buffer): Promise<string> | undefined {
    const event = this.folders.size > 0 ? read(data, ['Browser.downloadProgress'], Completion) : undefined;
    if (!event) return undefined;
    const { guid, filePath } = event.params;
    // Each session that listens is told.
    const fetched = this.fetches.get(guid) ?? this.fetch(guid, filePath).catch(() => undefined);
    this.fetches.set(guid, fetched);
    return fetched.then((path) =>
      JSON.stringify({ ...event, params: { ...event.params, filePath: path, state: path ? 'completed' : 'canceled' } }),
    );
  }

  close(): void {
    this.closed.abort();
    for (const folder of this.folders.keys()) this.browser.files.remove(folder).catch(() => undefined);
  }

  private async fetch(id: string, saved: string): Promise<string | undefined> {
    const { files } = this.browser;
    const own = this.folders.get(posix.dirname(saved));
    // The browser obeys whichever connection spoke last.
    const folder = own ?? [...this.folders.values()].at(-1);
    if (!folder) return undefined;
    const all = await this.browser.downloads().catch((error: unknown) => {
      if (hasReason(error, 'UNSUPPORTED')) return [];
      throw error;
    });
    const download = all.find((each) => each.id === id);
    const source = download?.path || saved;
    const name = (!folder.byId && download?.name.replace(/^\.+|[/\\:]/g, '_')) || id;
    const target = join(folder.local, name);
    await mkdir(folder.local, { recursive: true });
    try {
      await pipeline(files.readFileStream(source), createWriteStream(target), { signal: this.closed.signal });
    } catch (error) {
      await rm(target, { force: true });
      throw error;
    }
    if (own && source !== saved) await files.remove(saved).catch(() => undefined);
    return target;
  }

  /** Where the computer has it. A path that this machine lacks is taken for one of the computer's. */
  private async send(path: string): Promise<string> {
    if (!(await stat(path).catch(() => undefined))) {
      await this.browser.files.stat(path);
      return path;
    }
    const target = `/tmp/casulo-uploads/${randomUUID()}/${basename(path)}`;
    await this.copy(path, target);
    return target;
  }

  private async copy(path: string, target: string): Promise<void> {
    const { files } = this.browser;
    const { signal } = this.closed;
    const found = await stat(path);
    if (found.isFile()) await files.writeFile(target, createReadStream(path, { signal }));
    if (!found.isDirectory()) return;
    await files.makeFolder(target);
    for (const name of await readdir(path)) await this.copy(join(path, name), `${target}/${name}`);
  }
}
