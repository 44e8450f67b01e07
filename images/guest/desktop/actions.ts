import { setTimeout as sleep } from 'node:timers/promises';
import { Mutex } from 'async-mutex';
import { toMs } from '../../../shared/clock.js';
import { CasuloError } from '../../../shared/errors.js';
import { type Action, type Hold, MouseButton, type Point } from '../../../shared/generated/casulo/v1/screen.js';
import { LIMITS } from '../../../shared/limits.js';
import type { Browser } from './browser.js';
import { inXNames, run, sendKeys, SETTLE_MS } from './tools.js';
import { type } from './typing.js';

const BUTTONS: Partial<Record<MouseButton, string>> = { [MouseButton.MIDDLE]: '2', [MouseButton.RIGHT]: '3' };

export async function capture(): Promise<Buffer> {
  // scrot opens /dev/stdout, which must then be a real pipe.
  return (await run('env', ['/bin/bash', '-c', 'set -o pipefail; scrot --silent --pointer - | cat'])).stdout;
}

const moveTo = (point: Point | undefined): string[] => (point ? ['mousemove', String(point.x), String(point.y)] : []);
const notches = (button: string, count: number): string[] =>
  count > 0 ? ['click', '--repeat', String(count), '--delay', '30', button] : [];
/** Chromium counts clicks of the same millisecond as one. The question makes a busy screen take each before the pause. */
const clicks = (button: string, count: number): string[] =>
  Array.from({ length: count }, () => ['click', '--delay', '0', button, 'getdisplaygeometry', 'sleep', '0.01']).flat();

/** What is down, each with the timer that lets go of it if its caller forgets to. */
class Held {
  private readonly timers = new Map<string, NodeJS.Timeout>();

  constructor(private readonly up: (name: string) => Promise<unknown>) {}

  add(name: string): void {
    clearTimeout(this.timers.get(name));
    const timer = setTimeout(() => void this.release(name).catch(() => undefined), LIMITS.heldSeconds * 1000);
    this.timers.set(name, timer);
  }

  async release(name: string): Promise<void> {
    clearTimeout(this.timers.get(name));
    this.timers.delete(name);
    await this.up(name);
  }

  async releaseAll(): Promise<void> {
    for (const name of [...this.timers.keys()]) await this.release(name);
  }
}

/** The mouse and the keyboard. There is one of each, so callers take turns. */
export class InputDevices {
  private readonly queue = new Mutex();
  private readonly keys = new Held((chord) => sendKeys('keyup', chord));
  private readonly buttons = new Held((button) => run('xdotool', ['mouseup', button]));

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

  private async one({ $case, value }: NonNullable<Action['action']>, signal: AbortSignal): Promise<unknown> {
    switch ($case) {
      case 'move':
        return run('xdotool', moveTo(value));
      case 'click':
        await this.buttons.releaseAll();
        return run('xdotool', [...moveTo(value.at), ...clicks(BUTTONS[value.button] ?? '1', value.count || 1)]);
      case 'drag': {
        await this.buttons.releaseAll();
        // A page sees a drag only if the pointer moves while the button is down, and more than once.
        const { from = { x: 0, y: 0 }, to = from } = value;
        const halfway = { x: (from.x + to.x) >> 1, y: (from.y + to.y) >> 1 };
        const path = [halfway, to, to].flatMap((point) => ['sleep', '0.05', ...moveTo(point)]);
        return run('xdotool', [...moveTo(from), 'mousedown', '1', ...path, 'mouseup', '1']);
      }
      case 'scroll': {
        const down = notches(value.down > 0 ? '5' : '4', Math.abs(value.down));
        return run('xdotool', [
          ...moveTo(value.at),
          ...down,
          ...notches(value.right > 0 ? '7' : '6', Math.abs(value.right)),
        ]);
      }
      case 'type':
        await this.buttons.releaseAll();
        await this.keys.releaseAll();
        return type(this.browser, value, signal);
      case 'press':
        return sendKeys('key', value);
      case 'mouseDown':
        this.buttons.add(BUTTONS[value.button] ?? '1');
        return run('xdotool', [...moveTo(value.at), 'mousedown', BUTTONS[value.button] ?? '1']);
      case 'mouseUp':
        if (value.at) await run('xdotool', moveTo(value.at));
        return this.buttons.release(BUTTONS[value.button] ?? '1');
      case 'keyDown':
        return this.keyDown(value);
      case 'keyUp':
        return this.keyUp(value);
      case 'hold':
        return this.hold(value, signal);
    }
  }

  private async keyDown(chord: string): Promise<void> {
    this.keys.add(inXNames(chord));
    try {
      await sendKeys('keydown', chord);
    } catch (error) {
      // xdotool has pressed those of the keys that it knows.
      await this.keyUp(chord).catch(() => undefined);
      throw error;
    }
  }

  private keyUp(chord: string): Promise<void> {
    return this.keys.release(inXNames(chord));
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
}
