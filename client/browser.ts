import { type Action, type ButtonChange, MouseButton, type Point, type Screen } from '../shared/api.js';
import { toDuration } from '../shared/clock.js';
import { CasuloError } from '../shared/errors.js';
import { type Link, present } from './api.js';

export interface OpenedBrowser {
  screen: Screen;
  /** For Playwright's connectOverCDP, or Puppeteer's connect. */
  cdpUrl: string;
  /** The screen was already running. */
  reused: boolean;
}

export interface ClickOptions {
  button?: 'left' | 'middle' | 'right';
  /** 2 for a double click. */
  count?: number;
}

export interface ButtonOptions {
  /** By default, where the pointer is. */
  at?: Point;
  button?: ClickOptions['button'];
}

const BUTTONS = { left: MouseButton.LEFT, middle: MouseButton.MIDDLE, right: MouseButton.RIGHT };

/** A computer's browser and its screen, with a mouse and a keyboard. Nothing runs until `open()`. */
export class Browser {
  /** @internal */
  constructor(
    private readonly link: Link,
    private readonly computerId: string,
  ) {}

  /** Starts them, or returns the ones that run. */
  async open(url?: string): Promise<OpenedBrowser> {
    const { screen, ...rest } = await this.link.api.screens.openBrowser({ computerId: this.computerId, url });
    return { ...rest, screen: present(screen) };
  }

  /** With fresh links. Undefined while there is none. It never wakes the computer. */
  async screen(): Promise<Screen | undefined> {
    return (await this.link.api.screens.getScreen({ computerId: this.computerId })).screen;
  }

  /** A PNG. */
  async screenshot(): Promise<Buffer> {
    return Buffer.from((await this.link.api.screens.takeScreenshot({ computerId: this.computerId })).png);
  }

  async move(x: number, y: number): Promise<void> {
    await this.act({ $case: 'move', value: pixel({ x, y }) });
  }

  async click(x: number, y: number, { button, count = 1 }: ClickOptions = {}): Promise<void> {
    await this.act({ $case: 'click', value: { ...buttonChange({ at: { x, y }, button }), count } });
  }

  /** The button stays down until `mouseUp()`. */
  async mouseDown(options: ButtonOptions = {}): Promise<void> {
    await this.act({ $case: 'mouseDown', value: buttonChange(options) });
  }

  async mouseUp(options: ButtonOptions = {}): Promise<void> {
    await this.act({ $case: 'mouseUp', value: buttonChange(options) });
  }

  async drag(from: Point, to: Point): Promise<void> {
    await this.act({ $case: 'drag', value: { from: pixel(from), to: pixel(to) } });
  }

  /** In notches of the wheel. Negative: up, and left. */
  async scroll({ at, down = 0, right = 0 }: { at?: Point; down?: number; right?: number }): Promise<void> {
    await this.act({
      $case: 'scroll',
      value: { at: at && pixel(at), down: Math.round(down), right: Math.round(right) },
    });
  }

  type(text: string): Promise<void> {
    return this.act({ $case: 'type', value: text });
  }

  /** One key or chord, such as "Enter" or "ctrl+l". */
  press(keys: string): Promise<void> {
    return this.act({ $case: 'press', value: keys });
  }

  /** Keeps a key or chord down for that long. */
  async hold(keys: string, durationMs: number): Promise<void> {
    if (!Number.isFinite(durationMs)) throw new CasuloError('INVALID_ARGUMENT', 'durationMs must be a number.');
    await this.act({ $case: 'hold', value: { keys, duration: toDuration(durationMs) } });
  }

  /** The key or chord stays down until `keyUp()`, say for a click with shift. */
  keyDown(keys: string): Promise<void> {
    return this.act({ $case: 'keyDown', value: keys });
  }

  keyUp(keys: string): Promise<void> {
    return this.act({ $case: 'keyUp', value: keys });
  }

  private async act(action: Action['action']): Promise<void> {
    await this.link.api.screens.performActions({ computerId: this.computerId, actions: [{ action }] });
  }
}

function buttonChange({ at, button = 'left' }: ButtonOptions): ButtonChange {
  if (!Object.hasOwn(BUTTONS, button))
    throw new CasuloError('INVALID_ARGUMENT', "button must be 'left', 'middle' or 'right'.");
  return { at: at && pixel(at), button: BUTTONS[button] };
}

/** A model's coordinates are often scaled, and so not whole. */
function pixel({ x, y }: Point): Point {
  if (!(x >= 0 && y >= 0)) throw new CasuloError('INVALID_ARGUMENT', `The point ${x}, ${y} is off the screen.`);
  return { x: Math.round(x), y: Math.round(y) };
}
