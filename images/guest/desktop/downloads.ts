import { link } from 'node:fs/promises';
import { basename, join, parse } from 'node:path';
import { errnoOf } from '../../../shared/errors.js';
import { Download, DownloadState } from '../../../shared/generated/casulo/v1/screen.js';
import { LIMITS } from '../../../shared/limits.js';
import { account } from '../account.js';
import type { DevTools } from './devtools.js';

/** Made by bin/browser. */
const FOLDER = join(account.home, 'Downloads');
/** A data: URL holds the whole file. */
const URL_CHARACTERS = 1000;

interface Beginning {
  guid: string;
  url: string;
  suggestedFilename: string;
}

interface Progress {
  guid: string;
  state: 'inProgress' | 'completed' | 'canceled';
  receivedBytes: number;
  totalBytes: number;
  filePath?: string;
}

/** The latest downloads of this computer's browsers. */
export class Downloads {
  private readonly byId = new Map<string, Download>();
  private finishing: Promise<void> = Promise.resolve();

  async follow(devTools: DevTools): Promise<void> {
    devTools.on<Beginning>('Browser.downloadWillBegin', (beginning) => this.begin(beginning));
    devTools.on<Progress>('Browser.downloadProgress', (progress) => this.advance(progress));
    void devTools.closed.then(async () => {
      for (const download of await this.list()) {
        if (download.state === DownloadState.IN_PROGRESS) download.state = DownloadState.FAILED;
      }
    });
    await devTools.call('Browser.setDownloadBehavior', { behavior: 'default', eventsEnabled: true });
  }

  /** Oldest first. */
  async list(): Promise<Download[]> {
    await this.finishing;
    return [...this.byId.values()];
  }

  private begin({ guid: id, url, suggestedFilename: name }: Beginning): void {
    const state = DownloadState.IN_PROGRESS;
    this.byId.set(id, Download.fromPartial({ id, url: url.slice(0, URL_CHARACTERS), name, state }));
    const [oldest = ''] = this.byId.keys();
    if (this.byId.size > LIMITS.rememberedDownloads) this.byId.delete(oldest);
  }

  private advance({ guid, state, receivedBytes, totalBytes, filePath = '' }: Progress): void {
    const download = this.byId.get(guid);
    if (!download) return;
    Object.assign(download, { receivedBytes, totalBytes: Math.max(0, totalBytes) });
    if (state === 'canceled') download.state = DownloadState.FAILED;
    if (state !== 'completed') return;
    this.finishing = this.finishing.then(async () => {
      // Playwright has the browser save under the id, in a folder of its own.
      download.path ||= basename(filePath) === guid ? await linkByName(filePath, download.name) : filePath;
      download.state = DownloadState.COMPLETED;
    });
  }
}

/** Numbered as Chromium would. Where no link can be made, the file stays only where it is. */
async function linkByName(file: string, wanted: string): Promise<string> {
  const { name, ext } = parse(wanted);
  for (let copy = 0; ; copy++) {
    const path = join(FOLDER, `${name}${copy > 0 ? ` (${copy})` : ''}${ext}`);
    try {
      await link(file, path);
      return path;
    } catch (error) {
      if (errnoOf(error) !== 'EEXIST') return file;
    }
  }
}
