import { LIMITS } from '../../../shared/limits.js';
import type { DevTools } from './devtools.js';
import { causeOf, type Navigated, notLoaded } from './navigation.js';
import { inBackgroundTab } from './tabs.js';

const DISPOSITION = 'content-disposition';

interface Paused {
  requestId: string;
  /** Unset if the request failed. */
  responseStatusCode?: number;
  responseHeaders?: { name: string; value: string }[];
}

/** Begins a download, even of what the browser could show. A tab requests it, so that it has the browser's logins. */
export function save(devTools: DevTools, url: string): Promise<void> {
  return inBackgroundTab(devTools, async (session) => {
    const call = <T>(method: string, params = {}): Promise<T> =>
      devTools.call(method, params, session, LIMITS.pageSeconds * 1000);
    let status = 0;
    function answer({ requestId, responseStatusCode = 0, responseHeaders = [] }: Paused): Promise<unknown> {
      status = responseStatusCode;
      if (status >= 400) return call('Fetch.failRequest', { requestId, errorReason: 'Aborted' });
      if (status < 200 || status >= 300) return call('Fetch.continueRequest', { requestId });
      const given = responseHeaders.find(({ name }) => name.toLowerCase() === DISPOSITION);
      // What follows the type holds the file's name.
      const value = `attachment; ${given?.value.replace(/^[^;=]*(;|$)/, '') ?? ''}`;
      const headers = [...responseHeaders.filter((header) => header !== given), { name: DISPOSITION, value }];
      return call('Fetch.continueResponse', { requestId, responseCode: status, responseHeaders: headers });
    }

    const over = new AbortController();
    devTools.on<Paused>(
      'Fetch.requestPaused',
      (paused, from) => from === session && answer(paused).catch(() => undefined),
      over.signal,
    );
    try {
      // A service worker's answer would not be paused.
      await call('Network.enable', { maxTotalBufferSize: 0 });
      await call('Network.setBypassServiceWorker', { bypass: true });
      await call('Fetch.enable', { patterns: [{ resourceType: 'Document', requestStage: 'Response' }] });
      const { errorText, isDownload } = await call<Navigated>('Page.navigate', { url });
      if (isDownload) return;
      if (status >= 400) throw notLoaded(url, `its server answered with status ${status}`);
      throw notLoaded(url, errorText ? causeOf(errorText) : 'it is no file that can be saved');
    } finally {
      over.abort();
    }
  });
}
