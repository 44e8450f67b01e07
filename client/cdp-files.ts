import { z } from 'zod';
import type { Download } from '../shared/api.js';
import { messageOf } from '../shared/errors.js';
import { Behavior, Beginning, CdpDownloads, Completion } from './cdp-downloads.js';
import { CdpUploads } from './cdp-uploads.js';
import type { Files } from './files.js';

export interface RemoteBrowser {
  files: Files;
  cdpUrl(): Promise<string>;
  downloads(): Promise<Download[]>;
}

const sessionId = z.string().optional();
const CALL_WORDS = ['setDownloadBehavior', 'setFileInputFiles', 'Target.closeTarget'];
const Call = z.discriminatedUnion('method', [
  z.looseObject({
    method: z.literal(['Browser.setDownloadBehavior', 'Page.setDownloadBehavior']),
    params: Behavior,
    sessionId,
  }),
  z.looseObject({
    method: z.literal('DOM.setFileInputFiles'),
    params: z.looseObject({ files: z.array(z.string()) }),
    sessionId,
  }),
  z.looseObject({ method: z.literal('Target.closeTarget'), params: z.looseObject({ targetId: z.string() }) }),
]);
const EVENT_WORDS = ['.downloadWillBegin', '.downloadProgress', 'Target.detachedFromTarget'];
const Event = z.discriminatedUnion('method', [
  z.looseObject({ method: z.literal(['Browser.downloadWillBegin', 'Page.downloadWillBegin']), params: Beginning }),
  z.looseObject({ method: z.literal(['Browser.downloadProgress', 'Page.downloadProgress']), params: Completion }),
  z.looseObject({
    method: z.literal('Target.detachedFromTarget'),
    params: z.object({ sessionId: z.string(), targetId: z.string() }),
  }),
]);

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
  private readonly closed = new AbortController();
  private readonly downloads: CdpDownloads;
  private readonly uploads: CdpUploads;

  constructor(browser: RemoteBrowser) {
    this.downloads = new CdpDownloads(browser.files, () => browser.downloads(), this.closed.signal);
    this.uploads = new CdpUploads(browser.files, this.closed.signal);
  }

  /** The call as the browser should get it, or else the answer to it. */
  async outward(data: Buffer): Promise<{ call?: Buffer | string; answer?: string }> {
    const call = read(data, CALL_WORDS, Call);
    if (!call) return { call: data };
    try {
      if (call.method === 'Target.closeTarget') this.uploads.expectClose(call.params.targetId);
      else if (call.method === 'DOM.setFileInputFiles')
        call.params.files = await this.uploads.send(call.params.files, call.sessionId);
      else if (call.method === 'Page.setDownloadBehavior')
        call.params = this.downloads.setForPage(call.params, call.sessionId);
      else call.params = this.downloads.setForContext(call.params);
      return { call: JSON.stringify(call) };
    } catch (error) {
      const { id, sessionId } = call;
      return { answer: JSON.stringify({ id, sessionId, error: { code: -32000, message: messageOf(error) } }) };
    }
  }

  /** The news that a download is complete, once it is true here. Undefined for every other message. */
  inward(data: Buffer): Promise<string> | undefined {
    const event = read(data, EVENT_WORDS, Event);
    switch (event?.method) {
      case undefined:
        return undefined;
      case 'Target.detachedFromTarget':
        return void this.uploads.detached(event.params.sessionId, event.params.targetId);
      case 'Browser.downloadWillBegin':
      case 'Page.downloadWillBegin':
        return void this.downloads.begin(event.params);
      case 'Browser.downloadProgress':
      case 'Page.downloadProgress':
        return this.downloads
          .complete(event.params)
          ?.then((outcome) => JSON.stringify({ ...event, params: { ...event.params, ...outcome } }));
    }
  }

  close(): void {
    this.closed.abort();
    this.downloads.close();
  }
}
