import { readFile, rename, writeFile } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import type { DevTools } from './devtools.js';

const SAVE_EVERY_MS = 500;

interface Cookie {
  session: boolean;
  expires?: number;
}

/**
 * Chromium writes cookies to disk only every 30 s, and drops session cookies when it starts and when its last window
 * closes, which would undo a login. This keeps a copy.
 */
export class Cookies {
  /** As last saved. */
  latest: Cookie[] = [];

  constructor(
    private readonly browser: DevTools,
    private readonly file: string,
  ) {}

  /** Restores the last copy, and keeps a new one for as long as the browser runs. */
  async keep(): Promise<void> {
    const saved = await readFile(this.file, 'utf8')
      .then((text) => JSON.parse(text) as Cookie[])
      .catch(() => undefined);
    if (Array.isArray(saved)) {
      // The copy is the newer, also of what was deleted.
      await this.browser.call('Storage.clearCookies');
      await this.restore(saved);
    }
    void this.saveUntilClosed();
  }

  async restore(cookies: Cookie[]): Promise<void> {
    // One at a time, since one that Chromium refuses would fail them all.
    const restore = (cookie: Cookie): Promise<unknown> =>
      this.browser.call('Storage.setCookies', {
        cookies: [{ ...cookie, expires: cookie.session ? undefined : cookie.expires }],
      });
    await Promise.allSettled(cookies.map(restore));
  }

  private async saveUntilClosed(): Promise<void> {
    const { browser, file } = this;
    for (let last = ''; browser.open; await sleep(SAVE_EVERY_MS)) {
      try {
        this.latest = (await browser.call<{ cookies: Cookie[] }>('Storage.getCookies')).cookies;
        const text = JSON.stringify(this.latest);
        if (text === last) continue;
        await writeFile(`${file}.new`, text, { mode: 0o600 });
        await rename(`${file}.new`, file);
        last = text;
      } catch {
        // The browser is closing or the disk is full. The earlier copy stands.
      }
    }
  }
}
