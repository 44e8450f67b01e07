import { execFile } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { Mutex } from 'async-mutex';
import { toMs } from '../../../shared/clock.js';
import { CasuloError, messageOf, quoted } from '../../../shared/errors.js';
import { type Action, type Hold, MouseButton, type Point } from '../../../shared/generated/casulo/v1/screen.js';
import { LIMITS } from '../../../shared/limits.js';
import type { Browser } from './browser.js';
import { stretchesOf } from './keymap.js';

/** Lets the browser take one action in before the next, or a screenshot. */
const SETTLE_MS = 100;
/** Lets a busy browser read the keys that were pressed, before they come to mean other letters. */
const REMAP_MS = 1000;
const TOOL_TIMEOUT_MS = 100_000;
const BUTTONS: Partial<Record<MouseButton, string>> = { [MouseButton.MIDDLE]: '2', [MouseButton.RIGHT]: '3' };
/** What people and models write, for what X calls otherwise. */
const KEY_NAMES = new Map(
  Object.entries({
    ...{ enter: 'Return', return: 'Return', esc: 'Escape', escape: 'Escape', tab: 'Tab', space: 'space' },
    ...{ backspace: 'BackSpace', delete: 'Delete', home: 'Home', end: 'End', pageup: 'Page_Up', pagedown: 'Page_Down' },
    ...{ arrowup: 'Up', arrowdown: 'Down', arrowleft: 'Left', arrowright: 'Right', cmd: 'ctrl' },
  }),
);

function run(program: string, args: string[], input = ''): Promise<{ stdout: Buffer; stderr: Buffer }> {
  const options = { env: { DISPLAY: ':0', LANG: 'C.UTF-8' }, timeout: TOOL_TIMEOUT_MS, maxBuffer: LIMITS.messageBytes };
  return new Promise((resolve, reject) => {
    const child = execFile(`/usr/bin/${program}`, args, { ...options, encoding: 'buffer' }, (error, stdout, stderr) => {
      if (error)
        reject(new CasuloError('SCREEN_NOT_RUNNING', `The screen did not answer: ${quoted(stderr.toString())}`));
      else resolve({ stdout, stderr });
    });
    child.stdin?.on('error', () => undefined).end(input);
  });
}

export async function capture(): Promise<Buffer> {
  // scrot opens /dev/stdout, which must then be a real pipe.
  return (await run('env', ['/bin/bash', '-c', 'set -o pipefail; scrot --silent --pointer - | cat'])).stdout;
}

const moveTo = (point: Point | undefined): string[] => (point ? ['mousemove', String(point.x), String(point.y)] : []);
const clicks = (button: string, count: number): string[] =>
  count > 0 ? ['click', '--repeat', String(count), '--delay', '30', button] : [];

/** The mouse and the keyboard. There is one of each, so callers take turns. */
export class Hands {
  private readonly queue = new Mutex();
  /** The chords that are down, each with the timer that lets go of it if its caller forgets to. */
  private readonly held = new Map<string, NodeJS.Timeout>();

  constructor(private readonly browser: Browser) {}

  async perform(actions: Action[], signal: AbortSignal): Promise<void> {
    await this.queue.acquire();
    try {
      for (const { action } of actions) {
        if (signal.aborted) return;
        if (!action) throw new CasuloError('UNSUPPORTED', 'This computer cannot perform that action.');
        await this.one(action, signal);
        await sleep(SETTLE_MS);
      }
    } finally {
      this.queue.release();
    }
  }

  private one({ $case, value }: NonNullable<Action['action']>, signal: AbortSignal): Promise<unknown> {
    switch ($case) {
      case 'move':
        return run('xdotool', moveTo(value));
      case 'click':
        return run('xdotool', [...moveTo(value.at), ...clicks(BUTTONS[value.button] ?? '1', value.count || 1)]);
      case 'drag': {
        // A page sees a drag only if the pointer moves while the button is down, and more than once.
        const { from = { x: 0, y: 0 }, to = from } = value;
        const halfway = { x: (from.x + to.x) >> 1, y: (from.y + to.y) >> 1 };
        const path = [halfway, to, to].flatMap((point) => ['sleep', '0.05', ...moveTo(point)]);
        return run('xdotool', [...moveTo(from), 'mousedown', '1', ...path, 'mouseup', '1']);
      }
      case 'scroll': {
        const down = clicks(value.down > 0 ? '5' : '4', Math.abs(value.down));
        return run('xdotool', [
          ...moveTo(value.at),
          ...down,
          ...clicks(value.right > 0 ? '7' : '6', Math.abs(value.right)),
        ]);
      }
      case 'type':
        return this.type(value);
      case 'press':
        return sendKeys('key', value);
      case 'mouseDown':
      case 'mouseUp':
        return run('xdotool', [...moveTo(value.at), $case.toLowerCase(), BUTTONS[value.button] ?? '1']);
      case 'keyDown':
        return this.keyDown(value);
      case 'keyUp':
        return this.keyUp(value);
      case 'hold':
        return this.hold(value, signal);
    }
  }

  private async keyDown(chord: string): Promise<void> {
    const name = inXNames(chord);
    const letGo = (): Promise<void> => this.keyUp(chord).catch(() => undefined);
    clearTimeout(this.held.get(name));
    this.held.set(
      name,
      setTimeout(() => void letGo(), LIMITS.heldSeconds * 1000),
    );
    try {
      await sendKeys('keydown', chord);
    } catch (error) {
      // xdotool has pressed those of the keys that it knows.
      await letGo();
      throw error;
    }
  }

  private keyUp(chord: string): Promise<void> {
    const name = inXNames(chord);
    clearTimeout(this.held.get(name));
    this.held.delete(name);
    return sendKeys('keyup', chord);
  }

  /** Other callers, such as a person on a control link, get their turns meanwhile. */
  private async hold({ keys, duration }: Hold, signal: AbortSignal): Promise<void> {
    await this.keyDown(keys);
    this.queue.release();
    await sleep(duration ? toMs(duration) : 0, undefined, { signal }).catch(() => undefined);
    try {
      await this.keyUp(keys);
    } finally {
      await this.queue.acquire();
    }
  }

  private async type(text: string): Promise<void> {
    for (const chord of [...this.held.keys()]) await this.keyUp(chord);
    // Clearing the modifiers turns Caps Lock off.
    const keys = (part: string): Promise<unknown> =>
      run('xdotool', ['type', '--clearmodifiers', '--delay', '6', '--file', '-'], part);
    for (const [index, part] of text
      .replace(/\r\n?/g, '\n')
      .split(/([\n\t])/)
      .entries()) {
      if (index % 2 === 1) {
        await sendKeys('key', part === '\n' ? 'Return' : 'Tab');
        await sleep(SETTLE_MS);
      } else if (/^[ -~]*$/.test(part)) {
        if (part) await keys(part);
      } else {
        const inserted = await this.browser
          .insertText(part, () => sendKeys('key', 'Shift_R'))
          .catch((error: unknown) => {
            throw new CasuloError('BROWSER_FAILED', `The browser did not take the text: ${messageOf(error)}.`);
          });
        // Outside a page, as in the address bar, it must be typed.
        for (const { stretch, layout } of inserted ? [] : stretchesOf(part)) {
          await run('xkbcomp', ['-w', '0', '-', ':0'], layout);
          await keys(stretch);
          await sleep(REMAP_MS);
        }
      }
    }
  }
}

function inXNames(chord: string): string {
  const keys = chord.split('+').map((key) => KEY_NAMES.get(key.toLowerCase()) ?? key);
  // In a chord, "L" would mean shift as well.
  return keys.map((key) => (keys.length > 1 && key.length === 1 ? key.toLowerCase() : key)).join('+');
}

async function sendKeys(command: 'key' | 'keydown' | 'keyup', chord: string): Promise<void> {
  const { stderr } = await run('xdotool', [command, '--', inXNames(chord)]);
  if (!stderr.includes('No such key')) return;
  throw new CasuloError(
    'INVALID_ARGUMENT',
    `${quoted(chord)} names a key that X lacks. Try names such as Return, Page_Down or F5.`,
  );
}
