import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { DownloadState, ExposePortResponse, ListDownloadsResponse, OpenBrowserResponse } from '../../shared/api.js';
import { errnoOf, quoted, SetupError } from '../../shared/errors.js';
import { inConversation, type TurnFlags, visitOf, withClient, withComputer, withComputerInPlace } from '../connect.js';
import { note, printable, say, sayJson, sayTable } from '../output.js';

type Flags = TurnFlags & { json?: boolean };
type ButtonFlags = Flags & { button?: 'left' | 'middle' | 'right' };

const until = (time: Date | undefined): string => `until ${time?.toLocaleString('sv').slice(0, 16)}`;

export function open(conversationId: string, url: string | undefined, flags: Flags): Promise<void> {
  return withClient(flags, async (casulo) => {
    const opened = await inConversation(casulo, visitOf(conversationId, flags), (computer) =>
      computer.browser.open(url),
    );
    if (flags.json) return sayJson(OpenBrowserResponse.toJSON(opened));
    say(`Watch    ${opened.screen.viewUrl}
Control  ${opened.screen.controlUrl}
CDP      ${opened.cdpUrl}

Whoever has one of these links can use it, ${until(opened.screen.expireTime)}. "casulo revoke" ends them.`);
  });
}

export function screenshot(conversationId: string, file: string, flags: Flags): Promise<void> {
  return withComputer(conversationId, flags, async ({ browser }) => {
    const png = await browser.screenshot();
    if (file === '-') process.stdout.write(png);
    else
      await writeFile(file, png).catch((error: unknown) =>
        Promise.reject(new SetupError(`Cannot write ${quoted(file)} (${errnoOf(error)}).`)),
      );
  });
}

export function click(
  conversationId: string,
  x: number,
  y: number,
  flags: ButtonFlags & { double?: boolean },
): Promise<void> {
  return withComputer(conversationId, flags, ({ browser }) =>
    browser.click(x, y, { button: flags.button, count: flags.double ? 2 : 1 }),
  );
}

export function mouse(
  conversationId: string,
  action: 'move' | 'down' | 'up',
  x: number,
  y: number,
  flags: ButtonFlags,
): Promise<void> {
  return withComputer(conversationId, flags, ({ browser }) => {
    if (action === 'move') return browser.move(x, y);
    return browser[action === 'down' ? 'mouseDown' : 'mouseUp']({ at: { x, y }, button: flags.button });
  });
}

export function scroll(conversationId: string, direction: string, notches: number, flags: Flags): Promise<void> {
  const signed = direction === 'up' || direction === 'left' ? -notches : notches;
  const axis = direction === 'up' || direction === 'down' ? 'down' : 'right';
  return withComputer(conversationId, flags, ({ browser }) => browser.scroll({ [axis]: signed }));
}

export function type(conversationId: string, text: string, flags: Flags): Promise<void> {
  return withComputer(conversationId, flags, ({ browser }) => browser.type(text));
}

export function press(
  conversationId: string,
  keys: string,
  flags: Flags & { hold?: number; down?: boolean; up?: boolean },
): Promise<void> {
  return withComputer(conversationId, flags, ({ browser }) => {
    if (flags.hold) return browser.hold(keys, flags.hold);
    return browser[flags.down ? 'keyDown' : flags.up ? 'keyUp' : 'press'](keys);
  });
}

export function download(conversationId: string, url: string, flags: Flags & { timeout?: number }): Promise<void> {
  return withClient(flags, async (casulo) => {
    const { path } = await inConversation(casulo, visitOf(conversationId, flags), ({ browser }) =>
      browser.download(url, { timeoutMs: flags.timeout }),
    );
    say(printable(path));
  });
}

export function downloads(conversationId: string, flags: Flags): Promise<void> {
  return withComputer(conversationId, flags, async ({ browser }) => {
    const all = await browser.downloads();
    if (flags.json) return sayJson(ListDownloadsResponse.toJSON({ downloads: all }));
    if (all.length === 0) return say('The browser has downloaded nothing since the computer started.');
    const stateOf = (state: DownloadState): string =>
      state === DownloadState.COMPLETED ? 'completed' : state === DownloadState.FAILED ? 'failed' : 'in progress';
    sayTable(
      ['STATE', 'BYTES', 'FILE'],
      all.map(({ state, receivedBytes, path, name }) => [stateOf(state), String(receivedBytes), path || name]),
    );
  });
}

export function upload(
  conversationId: string,
  paths: string[],
  flags: Flags & { selector?: string; at?: string },
): Promise<void> {
  const [, x, y] = /^(\d+), ?(\d+)$/.exec(flags.at ?? '') ?? [];
  if (flags.at !== undefined && !x) throw new SetupError('--at takes a point, such as 640,400.');
  const at = x ? { x: Number(x), y: Number(y) } : undefined;
  return withComputer(conversationId, flags, ({ browser }) => browser.upload(paths, { selector: flags.selector, at }));
}

export function relay(conversationId: string, flags: Flags): Promise<void> {
  return withComputer(conversationId, flags, async ({ browser }) => {
    const stop = new AbortController();
    const interrupted = Promise.race([once(process, 'SIGINT'), once(process, 'SIGTERM')]);
    say(await browser.localCdpUrl({ signal: stop.signal }));
    note('Give that to Playwright or Puppeteer on this machine. Ctrl-C ends it.');
    await interrupted;
    stop.abort();
  });
}

export function expose(conversationId: string, port: number, flags: Flags): Promise<void> {
  return withComputer(conversationId, flags, async (computer) => {
    const link = await computer.exposePort(port);
    if (flags.json) sayJson(ExposePortResponse.toJSON(link));
    else say(link.url);
  });
}

export function revoke(conversationId: string, flags: Flags): Promise<void> {
  return withComputerInPlace(conversationId, flags, async (computer) => {
    await computer.revokeLinks();
    say('Every link to this computer so far has ended.');
  });
}
