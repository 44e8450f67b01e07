import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Mutex } from 'async-mutex';
import { CasuloError, messageOf } from '../../../shared/errors.js';
import { account } from '../account.js';
import { keepCookies } from './cookies.js';
import { DevTools } from './devtools.js';

/** Made by bin/browser. */
const PROFILE = join(account.home, '.config/casulo-browser');
const START_MS = 60_000;
const POLL_MS = 25;
const LOAD_MS = 5000;
const ALIVE_MS = 2000;
const FOCUS_MS = 1000;
const LOADED = `document.readyState === 'complete' || new Promise((done) => addEventListener('load', done))`;
/** A frame's keys do not reach its parent, which knows only that the frame has the focus. */
const GETS_KEYS = `document.hasFocus() && (document.activeElement?.tagName === 'IFRAME' ||
  new Promise((done) => addEventListener('keyup', () => done(true), { capture: true, once: true })))`;

/** The browser that the node agent started, as the guest drives it. */
export class Browser {
  private devTools?: DevTools;
  private readonly connecting = new Mutex();

  /** Waits until it has a page, and its cookies are back. */
  ready(signal: AbortSignal): Promise<DevTools> {
    return this.connecting.runExclusive(async () => {
      const giveUpAt = performance.now() + START_MS;
      while (!this.devTools?.open) {
        try {
          const [port, path = ''] = (await readFile(join(PROFILE, 'DevToolsActivePort'), 'utf8')).split('\n');
          const devTools = await DevTools.connect(Number(port), path);
          while ((await devTools.pages()).length === 0 && performance.now() < giveUpAt) await sleep(POLL_MS);
          await keepCookies(devTools, join(PROFILE, 'cookies.json'));
          this.devTools = devTools;
        } catch (error) {
          if (signal.aborted || performance.now() > giveUpAt) throw failed('did not start', error);
          await sleep(POLL_MS);
        }
      }
      return this.devTools;
    });
  }

  /** In the tab that is in front. A page that is slow, or that fails to load, is shown as it is. */
  async show(devTools: DevTools, url: string): Promise<void> {
    try {
      const [page] = await devTools.pages();
      if (page && (await devTools.inPage(page, (session) => navigate(devTools, session, url)))) return;
      // The tab has crashed, hangs or is blocked by a dialog, so a new one takes its place.
      const { targetId } = await devTools.call<{ targetId: string }>('Target.createTarget', { url: 'about:blank' });
      if (page) await devTools.call('Target.closeTarget', { targetId: page });
      await devTools.inPage(targetId, (session) => navigate(devTools, session, url, LOAD_MS));
    } catch (error) {
      throw failed('could not open the page', error);
    }
  }

  /**
   * Puts text at the cursor, as an input method does. False unless a page has the focus. Playwright makes every
   * page claim that, so `tap` presses a harmless key, which the page must see.
   */
  async insertText(text: string, tap: () => Promise<void>): Promise<boolean> {
    const { devTools } = this;
    if (!devTools?.open) return false;
    const [page] = await devTools.pages();
    if (!page) return false;
    return devTools.inPage(page, async (session) => {
      const focused = devTools.evaluate(GETS_KEYS, session, FOCUS_MS);
      // Once this is answered, the page is listening.
      await devTools.evaluate('true', session, FOCUS_MS);
      await tap();
      if (!(await focused)) return false;
      await devTools.call('Input.insertText', { text }, session);
      return true;
    });
  }
}

/** False if the tab does not answer. */
async function navigate(devTools: DevTools, session: string, url: string, patienceMs = ALIVE_MS): Promise<boolean> {
  if (!(await devTools.evaluate('true', session, patienceMs))) return false;
  const begun = await devTools.call('Page.navigate', { url }, session, LOAD_MS).catch(() => undefined);
  if (begun) await devTools.evaluate(LOADED, session, LOAD_MS);
  // Else the keyboard stays in the address bar.
  await devTools.call('Page.bringToFront', {}, session, LOAD_MS).catch(() => undefined);
  return true;
}

function failed(what: string, error: unknown): CasuloError {
  return new CasuloError('BROWSER_FAILED', `The browser ${what}: ${messageOf(error).slice(0, 200)}.`);
}
