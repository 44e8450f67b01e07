import { setTimeout as sleep } from 'node:timers/promises';
import { SCREEN } from '../../../shared/limits.js';
import type { DevTools } from './devtools.js';

const CLOSE_MS = 10_000;
const POLL_MS = 25;

interface Window {
  windowId: number;
  bounds: { width: number; height: number };
}

/** The tab in front, once the pop-ups that would cover it are closed. */
export async function frontTab(devTools: DevTools): Promise<string> {
  const tabs: string[] = [];
  const popUps: string[] = [];
  for (const page of await devTools.pages()) {
    // A page that cannot be asked about has just closed.
    const popUp = await isPopUp(devTools, page).catch(() => undefined);
    if (popUp !== undefined) (popUp ? popUps : tabs).push(page);
  }
  const tab = tabs[0] ?? (await newTab(devTools));
  await Promise.all(popUps.map((popUp) => close(devTools, popUp)));
  return tab;
}

export async function replaceTab(devTools: DevTools, tab: string): Promise<string> {
  const fresh = await newTab(devTools);
  // First, or a page of the same site could be given the process that hangs.
  await close(devTools, tab);
  return fresh;
}

/** True if there was none. */
export async function ensureTab(devTools: DevTools): Promise<boolean> {
  if ((await devTools.pages()).length > 0) return false;
  await newTab(devTools);
  return true;
}

export async function inBackgroundTab(devTools: DevTools, step: (sessionId: string) => Promise<void>): Promise<void> {
  const tab = await newTab(devTools, true);
  try {
    await devTools.inPage(tab, step);
  } finally {
    await close(devTools, tab);
  }
}

async function newTab(devTools: DevTools, background?: true): Promise<string> {
  return (await devTools.call<{ targetId: string }>('Target.createTarget', { url: 'about:blank', background }))
    .targetId;
}

async function close(devTools: DevTools, targetId: string): Promise<void> {
  await devTools.call('Target.closeTarget', { targetId }).catch(() => undefined);
  const giveUpAt = performance.now() + CLOSE_MS;
  while ((await devTools.pages()).includes(targetId) && performance.now() < giveUpAt) await sleep(POLL_MS);
}

/** A page's own script could say, but it may hang. */
async function isPopUp(devTools: DevTools, page: string): Promise<boolean> {
  const windowOf = (targetId: string): Promise<Window> => devTools.call('Browser.getWindowForTarget', { targetId });
  const { targetInfo } = await devTools.call<{ targetInfo: { openerId?: string } }>('Target.getTargetInfo', {
    targetId: page,
  });
  const own = await windowOf(page);
  if (!targetInfo.openerId) return false;
  const openers = await windowOf(targetInfo.openerId).catch(() => undefined);
  // A link in a pop-up opens a tab in the browser's own window, which is the larger.
  return own.windowId !== openers?.windowId && own.bounds.width <= (openers?.bounds.width ?? SCREEN.width - 1);
}
