// What is on the screen around the browser's pages, and so out of DevTools' reach.
import { execFile } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';

const TOOL_MS = 15_000;
const CLOSE_ATTEMPTS = 10;
const CLOSE_MS = 200;

/** What it printed. Nothing, if the window or the screen has gone. */
async function ask(program: string, ...args: string[]): Promise<string> {
  const running = promisify(execFile)(`/usr/bin/${program}`, args, { env: { DISPLAY: ':0' }, timeout: TOOL_MS });
  return (await running.catch(() => undefined))?.stdout ?? '';
}

/** Viewers are told of the name. */
export async function nameScreen(name: string): Promise<void> {
  await ask('tigervncconfig', '-set', `desktop=${name}`);
}

export async function anotherProgramHasFocus(): Promise<boolean> {
  const window = (await ask('xdotool', 'getwindowfocus')).trim();
  const names = window && (await ask('xprop', '-id', window, 'WM_CLASS'));
  return names.includes('"') && !/"chromium/i.test(names);
}

/** Cancels the browser's file pickers, which cover the page and take its input. */
export async function closeDialogs(): Promise<void> {
  for (let attempt = 0; attempt < CLOSE_ATTEMPTS; attempt++) {
    const dialog = await findDialog();
    if (!dialog) return;
    await ask('xdotool', 'windowfocus', dialog, 'key', 'Escape');
    await sleep(CLOSE_MS);
  }
}

async function findDialog(): Promise<string | undefined> {
  // The browser's own windows have their profile in this name, and GTK's do not.
  const windows = await ask('xdotool', 'search', '--onlyvisible', '--classname', '^chromium$');
  for (const window of windows.split('\n').filter(Boolean)) {
    if ((await ask('xprop', '-id', window, '_NET_WM_WINDOW_TYPE')).includes('_DIALOG')) return window;
  }
  return undefined;
}
