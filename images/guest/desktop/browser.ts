import { writeFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Mutex } from 'async-mutex';
import { BROWSER_CLOSED } from '../../../shared/browser.js';
import { CasuloError, messageOf } from '../../../shared/errors.js';
import type { Download } from '../../../shared/generated/casulo/v1/screen.js';
import { SOCKET_FOLDER } from '../../../shared/guest-protocol.js';
import { account } from '../account.js';
import { Cookies } from './cookies.js';
import { DevTools } from './devtools.js';
import { Downloads } from './downloads.js';
import { show } from './navigation.js';
import { ensureTab } from './tabs.js';
import { upload, type Way } from './uploads.js';
import { closeDialogs, nameScreen } from './windows.js';

/** Made by bin/browser. */
const PROFILE = join(account.home, '.config/casulo-browser');
/** Read by bin/browser, which an upgrade replaces under a guest that runs on. */
const OPENS_TABS = `/${SOCKET_FOLDER}/opens-tabs`;
const START_MS = 60_000;
const POLL_MS = 25;
const FOCUS_MS = 1000;
/** A frame's keys do not reach its parent, which knows only that the frame has the focus. */
const GETS_KEYS = `document.hasFocus() && (document.activeElement?.tagName === 'IFRAME' ||
  new Promise((done) => addEventListener('keyup', function heard({ code }) {
    if (code !== 'ShiftRight') return;
    removeEventListener('keyup', heard, true);
    done(true);
  }, true)))`;

/** The browser that the node agent started, as the guest drives it. */
export class Browser {
  private devTools?: DevTools;
  private readonly connecting = new Mutex();
  private readonly changingTabs = new Mutex();
  private readonly naming = new Mutex();
  private readonly latestDownloads = new Downloads();

  constructor() {
    writeFileSync(OPENS_TABS, '');
  }

  /** Waits until it has a page, and its cookies are back. */
  ready(signal: AbortSignal): Promise<DevTools> {
    return this.connecting.runExclusive(async () => {
      const giveUpAt = performance.now() + START_MS;
      while (!this.devTools?.open) {
        let devTools: DevTools | undefined;
        try {
          const [port, path = ''] = (await readFile(join(PROFILE, 'DevToolsActivePort'), 'utf8')).split('\n');
          devTools = await DevTools.connect(Number(port), path);
          await ensureTab(devTools);
          const cookies = new Cookies(devTools, join(PROFILE, 'cookies.json'));
          await cookies.keep();
          await this.latestDownloads.follow(devTools);
          await this.attend(devTools, cookies);
          this.devTools = devTools;
        } catch (error) {
          devTools?.close();
          if (signal.aborted || performance.now() > giveUpAt) throw failed('did not start', error);
          await sleep(POLL_MS);
        }
      }
      return this.devTools;
    });
  }

  /** One page at a time, so that each call's page is really opened. */
  show(devTools: DevTools, url: string, signal: AbortSignal): Promise<void> {
    return this.changingTabs.runExclusive(async () => {
      signal.throwIfAborted();
      await closeDialogs();
      await show(devTools, url).catch((error: unknown) => Promise.reject(failed('could not open the page', error)));
    });
  }

  async downloads(): Promise<Download[]> {
    // Once this is answered, so is every event that another connection has already heard.
    if (this.devTools?.open) await this.devTools.call('Browser.getVersion').catch(() => undefined);
    return this.latestDownloads.list();
  }

  upload(paths: string[], way: Way): Promise<void> {
    return this.changingTabs.runExclusive(async () => {
      if (!this.devTools?.open) throw new CasuloError('BROWSER_FAILED', 'The browser is closed. Open a page first.');
      await upload(this.devTools, paths, way).catch((error: unknown) =>
        Promise.reject(failed('did not take the files', error)),
      );
    });
  }

  /**
   * Puts text at the cursor, as an input method does. False unless a page has the focus. Playwright makes every
   * page claim that, so `tap` presses the right Shift, which the page must see, after all the keys before it.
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

  /** Keeps the screen from going black unexplained. */
  private async attend(devTools: DevTools, cookies: Cookies): Promise<void> {
    devTools.on('Target.targetDestroyed', () => {
      const logins = cookies.latest.filter(({ session }) => session);
      const reopen = async (): Promise<unknown> => (await ensureTab(devTools)) && cookies.restore(logins);
      return this.changingTabs.runExclusive(reopen).catch(() => undefined);
    });
    await devTools.call('Target.setDiscoverTargets', { discover: true, filter: [{ type: 'page' }] });
    await this.naming.runExclusive(() => nameScreen('casulo'));
    void devTools.closed.then(() => this.naming.runExclusive(() => nameScreen(BROWSER_CLOSED)));
  }
}

function failed(what: string, error: unknown): CasuloError {
  if (error instanceof CasuloError) return error;
  return new CasuloError('BROWSER_FAILED', `The browser ${what}: ${messageOf(error).slice(0, 200)}.`);
}
