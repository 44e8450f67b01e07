// Text is entered by keys or, where it is long or no key has its letters, through the page.
import { setTimeout as sleep } from 'node:timers/promises';
import { CasuloError, messageOf } from '../../../shared/errors.js';
import type { Browser, Focus } from './browser.js';
import { run, sendKeys, SETTLE_MS } from './tools.js';
import { anotherProgramHasFocus } from './windows.js';

const KEY_MS = 6;
/** For a letter that no key has, xdotool remaps one for part of this time, in which the program must read it. */
const REMAPPED_KEY_MS = 100;
/** Keys take about a second for this many characters. */
const LONG_TEXT = 200;
/** For a line that is no longer, keys are as quick as asking the page. */
const SHORT_LINE = 16;
const CATCH_UP_TURNS = 8;
const BEYOND_ASCII = /([^ -~]{1,100})/u;

export async function type(browser: Browser, text: string, signal: AbortSignal): Promise<void> {
  if (!text) return catchUp(browser);
  const insert = (part: string, where: Focus[]): Promise<Focus | undefined> =>
    browser
      .insertText(part, where, () => sendKeys('key', 'Shift_R'))
      .catch((error: unknown) => {
        throw new CasuloError('BROWSER_FAILED', `The browser did not take the text: ${messageOf(error)}.`);
      });
  const parts = text.replace(/\r\n?/g, '\n').split(/([\n\t])/);
  const long = text.length > LONG_TEXT;
  let inField = false;
  for (const part of parts.filter(Boolean)) {
    if (signal.aborted) return;
    if (part === '\n' || part === '\t') {
      await sendKeys('key', part === '\n' ? 'Return' : 'Tab');
      // The focus may be about to move, which it does not between the lines of a long text in one field.
      if (!(long && inField && part === '\n')) await sleep(SETTLE_MS);
    } else if (BEYOND_ASCII.test(part)) {
      const focus = await insert(part, ['field', 'page']);
      inField = focus === 'field';
      if (!focus) await typeOutsidePage(part, signal);
    } else if (long && part.length > SHORT_LINE) {
      inField = !!(await insert(part, ['field']));
      if (!inField) await pressKeys(part);
    } else await pressKeys(part);
  }
}

/**
 * The address bar reads a paste in several exchanges with the screen, which keys can overtake, and gives no sign when
 * it is done. So both get turns to answer, which take the longer the busier they are.
 */
async function catchUp(browser: Browser): Promise<void> {
  for (let turn = 0; turn < CATCH_UP_TURNS; turn++) {
    await browser.ping();
    await run('xdotool', ['getdisplaygeometry']);
  }
}

/** As in the address bar, where a busy browser misreads a remapped key, and lets keys overtake a paste. */
async function typeOutsidePage(text: string, signal: AbortSignal): Promise<void> {
  const another = await anotherProgramHasFocus();
  for (const [index, part] of text.split(BEYOND_ASCII).entries()) {
    if (signal.aborted) return;
    if (index % 2 === 0) await pressKeys(part);
    else if (another) await pressKeys(part, REMAPPED_KEY_MS);
    else await run('xdotool', ['key', '--clearmodifiers', '--delay', String(KEY_MS), ...[...part].flatMap(byNumber)]);
  }
}

/** The keys by which GTK's input method, which the browser uses, takes any letter. */
function byNumber(letter: string): string[] {
  return ['ctrl+shift+u', ...(letter.codePointAt(0) ?? 0).toString(16), 'space'];
}

async function pressKeys(text: string, delayMs = KEY_MS): Promise<void> {
  // Clearing the modifiers turns Caps Lock off.
  if (text) await run('xdotool', ['type', '--clearmodifiers', '--delay', String(delayMs), '--file', '-'], text);
}
