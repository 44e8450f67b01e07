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
import { save } from './saving.js';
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
/** `field` takes any text. `page` is anything else in a page, which may heed only keys. */
export type Focus = 'field' | 'page';
/** A frame's keys do not reach its parent, which knows of another origin's frame only that it has the focus. */
const FOCUS = `document.hasFocus() && new Promise((done) => {
  const within = (element) => {
    const inner = (element?.shadowRoot ?? element?.contentDocument)?.activeElement;
    return inner ? within(inner) : element;
  };
  const focused = () => within(document.activeElement);
  if (focused()?.tagName === 'IFRAME') return done('page');
  const view = focused()?.ownerDocument.defaultView ?? window;
  view.addEventListener('keyup', function heard({ code }) {
    if (code !== 'ShiftRight') return;
    view.removeEventListener('keyup', heard, true);
    const field = ':read-write:not([type^=date], [type=time], [type=month], [type=week], [type=number])';
    done(focused()?.matches(field) ? 'field' : 'page');
  }, true);
})`;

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

  async ping(): Promise<void> {
    if (this.devTools?.open) await this.devTools.call('Browser.getVersion').catch(() => undefined);
  }

  async downloads(): Promise<Download[]> {
    // Once this is answered, so is every event that another connection has already heard.
    await this.ping();
    return this.latestDownloads.list();
  }

  save(url: string): Promise<void> {
    return this.whileOpen('could not download the file', (devTools) => save(devTools, url));
  }

  upload(paths: string[], way: Way): Promise<void> {
    return this.whileOpen('did not take the files', (devTools) => upload(devTools, paths, way));
  }

  /**
   * Puts text at the cursor, as an input method does. Undefined unless the focus is one of `where`. Playwright makes
   * every page claim it, so `tap` presses the right Shift, which the page must see, after all the keys before it.
   */
  async insertText(text: string, where: Focus[], tap: () => Promise<void>): Promise<Focus | undefined> {
    const { devTools } = this;
    if (!devTools?.open) return undefined;
    const [page] = await devTools.pages();
    if (!page) return undefined;
    return devTools.inPage(page, async (session) => {
      // The longer the text, the more it is worth waiting for a busy page.
      const patienceMs = FOCUS_MS + text.length;
      const asked = devTools.evaluate(FOCUS, session, patienceMs);
      // Once this is answered, the page is listening.
      await devTools.evaluate('true', session, patienceMs);
      await tap();
      const answer = await asked;
      const focus = where.find((each) => each === answer);
      if (focus) await devTools.call('Input.insertText', { text }, session);
      return focus;
    });
  }

  private whileOpen(failure: string, step: (devTools: DevTools) => Promise<void>): Promise<void> {
    return this.changingTabs.runExclusive(async () => {
      if (!this.devTools?.open) throw new CasuloError('BROWSER_FAILED', 'The browser is closed. Open a page first.');
      await step(this.devTools).catch((error: unknown) => Promise.reject(failed(failure, error)));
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
