import { readFile, rename, writeFile } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import type { DevTools } from './devtools.js';

const SAVE_EVERY_MS = 500;

interface Cookie {
  session: boolean;
  expires?: number;
}

/**
 * Chromium writes cookies to disk only every 30 s, and drops session cookies when it starts, so a stop or a crash
 * would undo a login. This restores the last copy, and keeps a new one for as long as the browser runs.
 */
export async function keepCookies(browser: DevTools, file: string): Promise<void> {
  const saved = await readFile(file, 'utf8')
    .then((text) => JSON.parse(text) as Cookie[])
    .catch(() => undefined);
  if (Array.isArray(saved)) {
    // The copy is the newer, also of what was deleted.
    await browser.call('Storage.clearCookies');
    // One at a time, since one that Chromium refuses would fail them all.
    const restore = (cookie: Cookie): Promise<unknown> =>
      browser.call('Storage.setCookies', {
        cookies: [{ ...cookie, expires: cookie.session ? undefined : cookie.expires }],
      });
    await Promise.allSettled(saved.map(restore));
  }
  void saveUntilClosed(browser, file);
}

async function saveUntilClosed(browser: DevTools, file: string): Promise<void> {
  for (let last = ''; browser.open; await sleep(SAVE_EVERY_MS)) {
    try {
      const text = JSON.stringify((await browser.call<{ cookies: Cookie[] }>('Storage.getCookies')).cookies);
      if (text === last) continue;
      await writeFile(`${file}.new`, text, { mode: 0o600 });
      await rename(`${file}.new`, file);
      last = text;
    } catch {
      // The browser is closing or the disk is full. The earlier copy stands.
    }
  }
}
