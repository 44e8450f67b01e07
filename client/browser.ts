import {
  type Action,
  type ButtonChange,
  type Download,
  DownloadState,
  MouseButton,
  type Point,
  type Screen,
} from '../shared/api.js';
import { systemClock as clock, toDuration } from '../shared/clock.js';
import { CasuloError, quoted } from '../shared/errors.js';
import { type Link, present } from './api.js';
import { check, checkOptions, is } from './checks.js';
import { Files } from './files.js';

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

export interface UploadOptions {
  /** In CSS, of a file input that is not in a frame. By default, the page's only one. */
  selector?: string;
  /** Instead: where a click opens the file picker. */
  at?: Point;
}

const DOWNLOAD_MS = 300_000;
const DOWNLOAD_START_MS = 30_000;
const DOWNLOAD_POLL_MS = 200;
const BUTTONS = { left: MouseButton.LEFT, middle: MouseButton.MIDDLE, right: MouseButton.RIGHT };
const BUTTON = is.oneOf(...Object.keys(BUTTONS));
/** It may have other fields, as Playwright's bounding boxes do. */
const POINT = is.object;

/** A computer's browser and its screen, with a mouse and a keyboard. Nothing runs until `open()`. */
export class Browser {
  /** @internal */
  constructor(
    private readonly link: Link,
    private readonly computerId: string,
  ) {}

  /** Starts them, or returns the ones that run. Throws PAGE_NOT_LOADED, with the cause, if the page cannot be had. */
  async open(url?: string): Promise<OpenedBrowser> {
    const { screen, ...rest } = await this.link.api.screens.openBrowser({ computerId: this.computerId, url });
    return { ...rest, screen: present(screen) };
  }

  /**
   * Like `cdpUrl`, for a Playwright or Puppeteer on this machine, whose downloads and uploads this process then
   * carries. It ends when the signal aborts or, without one, after a minute with no connection.
   */
  async localCdpUrl(options: { signal?: AbortSignal } = {}): Promise<string> {
    checkOptions('localCdpUrl', options, { signal: is.signal });
    const { signal } = options;
    const { relayCdp } = await import('./cdp-relay.js');
    const files = new Files(this.link, this.computerId);
    return relayCdp(
      { files, cdpUrl: async () => (await this.open()).cdpUrl, downloads: () => this.downloads() },
      signal,
    );
  }

  /** The latest ones, oldest first. */
  async downloads(): Promise<Download[]> {
    return (await this.link.api.screens.listDownloads({ computerId: this.computerId })).downloads;
  }

  /** Saves the URL or calls the function, and waits until the download that this begins is a file of the computer. */
  async download(start: string | (() => unknown), options: { timeoutMs?: number } = {}): Promise<Download> {
    check('start', start, typeof start === 'function' ? is.callback : is.text);
    checkOptions('download', options, { timeoutMs: is.milliseconds });
    const timeoutMs = options.timeoutMs ?? DOWNLOAD_MS;
    if (typeof start === 'string') await this.open();
    const earlier = new Set((await this.downloads()).map(({ id }) => id));
    await (typeof start === 'string'
      ? this.link.api.screens.startDownload({ computerId: this.computerId, url: start })
      : start());
    for (const startedAt = clock.monotonic(); ; await clock.sleep(DOWNLOAD_POLL_MS)) {
      const waitedMs = clock.monotonic() - startedAt;
      const download = (await this.downloads()).find(({ id }) => !earlier.has(id));
      if (download?.state === DownloadState.COMPLETED) return download;
      if (download?.state === DownloadState.FAILED)
        throw new CasuloError('BROWSER_FAILED', `The download of ${quoted(download.name)} broke off or was cancelled.`);
      if (download && waitedMs >= timeoutMs)
        throw new CasuloError(
          'DEADLINE_EXCEEDED',
          `The download of ${quoted(download.name)} has not finished. It goes on.`,
        );
      if (!download && waitedMs >= Math.min(timeoutMs, DOWNLOAD_START_MS))
        throw new CasuloError('DEADLINE_EXCEEDED', 'No download began. The browser may be showing the file instead.');
    }
  }

  /** Gives files of the computer to the page in front, as if a person had picked them. */
  async upload(paths: string | string[], options: UploadOptions = {}): Promise<void> {
    checkOptions('upload', options, { selector: is.text, at: POINT });
    const { selector, at } = options;
    const { computerId } = this;
    await this.link.api.screens.uploadFiles({ computerId, paths: [paths].flat(), selector, at: at && pixel(at) });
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

  async click(x: number, y: number, options: ClickOptions = {}): Promise<void> {
    checkOptions('click', options, { button: BUTTON, count: is.wholeNumber });
    const { button, count = 1 } = options;
    await this.act({ $case: 'click', value: { ...buttonChange({ at: { x, y }, button }), count } });
  }

  /** The button stays down until `mouseUp()`, a click, a drag or typing. */
  async mouseDown(options: ButtonOptions = {}): Promise<void> {
    checkOptions('mouseDown', options, { at: POINT, button: BUTTON });
    await this.act({ $case: 'mouseDown', value: buttonChange(options) });
  }

  async mouseUp(options: ButtonOptions = {}): Promise<void> {
    checkOptions('mouseUp', options, { at: POINT, button: BUTTON });
    await this.act({ $case: 'mouseUp', value: buttonChange(options) });
  }

  async drag(from: Point, to: Point): Promise<void> {
    check('from', from, POINT);
    check('to', to, POINT);
    await this.act({ $case: 'drag', value: { from: pixel(from), to: pixel(to) } });
  }

  /** In notches of the wheel. Negative: up, and left. */
  async scroll(options: { at?: Point; down?: number; right?: number }): Promise<void> {
    checkOptions('scroll', options, { at: POINT, down: is.number, right: is.number });
    const { at, down = 0, right = 0 } = options;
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
    check('durationMs', durationMs, is.number);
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

function buttonChange({ at, button }: ButtonOptions): ButtonChange {
  return { at: at && pixel(at), button: BUTTONS[button ?? 'left'] };
}

/** A model's coordinates are often scaled, and so not whole. */
function pixel({ x, y }: Point): Point {
  check('x', x, is.number);
  check('y', y, is.number);
  if (!(x >= 0 && y >= 0)) throw new CasuloError('INVALID_ARGUMENT', `The point ${x}, ${y} is off the screen.`);
  return { x: Math.round(x), y: Math.round(y) };
}
