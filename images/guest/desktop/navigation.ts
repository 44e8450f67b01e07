import { setTimeout as sleep } from 'node:timers/promises';
import { CasuloError, quoted } from '../../../shared/errors.js';
import { LIMITS } from '../../../shared/limits.js';
import type { DevTools } from './devtools.js';
import { frontTab, replaceTab } from './tabs.js';

/** How long the page that is being left gets to answer, to let the request go, and to make way for the response. */
const ALIVE_MS = 3000;
const REQUEST_MS = 5000;
const COMMIT_MS = 10_000;
const ANSWER_MS = LIMITS.pageSeconds * 1000;
const LOAD_MS = 5000;
/** Until a page has been drawn, Chromium drops the clicks on it. */
const LOADED = `new Promise((done) => document.readyState === 'complete' ? done() : addEventListener('load', done))
  .then(() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))))`;

/** The server answered, with an error that has no body or with a request for a password. */
const ANSWERS = ['net::ERR_HTTP_RESPONSE_CODE_FAILURE', 'net::ERR_INVALID_AUTH_CREDENTIALS'];
const ABORTED = 'net::ERR_ABORTED';
const CAUSES: [RegExp, string][] = [
  [/ERR_NAME_/, 'its host name was not found'],
  [/ERR_CONNECTION_REFUSED/, 'the connection was refused'],
  [/ERR_(INTERNET_DISCONNECTED|ADDRESS_UNREACHABLE)/, 'the computer has no way to that address'],
  [/ERR_(PROXY|TUNNEL)_/, 'the proxy did not take the request'],
  [/ERR_CERT_/, "the site's certificate is not trusted"],
  [/ERR_FILE_NOT_FOUND/, 'there is no such file'],
  [/ERR_UNSAFE_PORT/, 'Chromium never connects to that port'],
  [/ERR_ABORTED/, 'it gave no page to show, or loading was stopped'],
];

export interface Navigated {
  /** Unset for a move within the same document. */
  loaderId?: string;
  errorText?: string;
  isDownload?: boolean;
}

/** In the tab that is in front. If the page there stands in the way, a new tab takes its place. */
export async function show(devTools: DevTools, url: string): Promise<void> {
  const tab = await frontTab(devTools);
  if (await navigate(devTools, tab, url, false)) return;
  if (await navigate(devTools, await replaceTab(devTools, tab), url, true)) return;
  throw notLoaded(url, 'even a new tab did not answer');
}

/** False if the tab has crashed, hangs, is blocked by a dialog or will not be left. */
async function navigate(devTools: DevTools, tab: string, url: string, fresh: boolean): Promise<boolean> {
  const over = new AbortController();
  /** Nothing can be in the way in a new tab, so there a delay is only a busy computer. */
  const patience = (ms: number): number => (fresh ? ANSWER_MS : ms);
  const inTime = (step: Promise<unknown>, ms: number): Promise<boolean> =>
    Promise.race([step.then(() => true), sleep(patience(ms), false, { signal: over.signal })]).catch(() => false);

  async function steps(session: string): Promise<boolean> {
    const call = <T>(method: string, params = {}): Promise<T> => devTools.call(method, params, session, 2 * ANSWER_MS);
    const on = <T>(event: string, listener: (params: T) => void): void =>
      devTools.on<T>(event, (params, from) => from === session && listener(params), over.signal);

    // A tab in the background gets little CPU.
    const ready = [call('Page.bringToFront'), call('Page.enable'), call('Network.enable', { maxTotalBufferSize: 0 })];
    if (!(await inTime(Promise.all(ready), ALIVE_MS))) return false;

    const answered = new Set<string>();
    for (const event of ['Network.responseReceived', 'Network.responseReceivedExtraInfo'])
      on<{ requestId: string }>(event, ({ requestId }) => answered.add(requestId));
    const requested = new Promise<void>((resolve) =>
      on<{ type: string; frameId: string }>('Network.requestWillBeSent', ({ type, frameId }) => {
        if (type === 'Document' && frameId === tab) resolve();
      }),
    );
    let left = false;
    const committed = new Promise<void>((resolve) =>
      on<{ frame: { id: string } }>('Page.frameNavigated', ({ frame }) => {
        left ||= frame.id === tab;
        if (left) resolve();
      }),
    );
    const blocked = new Promise<void>((resolve) =>
      on<{ type: string }>('Page.javascriptDialogOpening', ({ type }) => {
        // The new page's own dialog is for whoever looks at it.
        if (left) return resolve();
        call('Page.handleJavaScriptDialog', { accept: type === 'beforeunload' }).catch(() => undefined);
      }),
    );

    const navigation = call<Navigated>('Page.navigate', { url });
    if (!(await inTime(Promise.race([requested, Promise.allSettled([navigation])]), REQUEST_MS))) return false;
    if (!(await inTime(Promise.allSettled([navigation]), ANSWER_MS)))
      throw notLoaded(url, `its server has not answered in ${LIMITS.pageSeconds} s`);
    const { loaderId, errorText, isDownload } = await navigation;
    if (isDownload) return true;
    if (errorText === ABORTED && !fresh && /^https?:/i.test(url) && !answered.has(loaderId ?? '')) return false;
    if (errorText && !ANSWERS.includes(errorText)) throw notLoaded(url, causeOf(errorText));
    if (loaderId && !(await inTime(committed, COMMIT_MS))) return false;
    await Promise.race([devTools.evaluate(LOADED, session, LOAD_MS), blocked]);
    // Else the keyboard stays in the address bar.
    await devTools.call('Page.bringToFront', {}, session, LOAD_MS).catch(() => undefined);
    return true;
  }

  try {
    return await devTools.inPage(tab, steps);
  } catch (error) {
    // The page may have closed its own tab.
    if (error instanceof CasuloError || (await devTools.pages()).includes(tab)) throw error;
    return false;
  } finally {
    over.abort();
  }
}

export function causeOf(errorText: string): string {
  return `${CAUSES.find(([pattern]) => pattern.test(errorText))?.[1] ?? 'the request failed'} (${errorText})`;
}

export function notLoaded(url: string, why: string): CasuloError {
  return new CasuloError('PAGE_NOT_LOADED', `The browser is open, but could not load ${quoted(url)}: ${why}.`);
}
