import { writeFile } from 'node:fs/promises';
import { ExposePortResponse, OpenBrowserResponse } from '../../shared/api.js';
import { errnoOf, quoted, SetupError } from '../../shared/errors.js';
import { type ConversationFlags, inConversation, withClient, withComputer } from '../connect.js';
import { say, sayJson } from '../output.js';

type Flags = ConversationFlags & { json?: boolean };

const until = (time: Date | undefined): string => `until ${time?.toLocaleString('sv').slice(0, 16)}`;

export function open(conversationId: string, url: string | undefined, flags: Flags): Promise<void> {
  return withClient(flags, async (casulo) => {
    const opened = await inConversation(casulo, { agentId: flags.agent, conversationId }, (computer) =>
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
  flags: Flags & { button?: 'left' | 'middle' | 'right'; double?: boolean },
): Promise<void> {
  return withComputer(conversationId, flags, ({ browser }) =>
    browser.click(x, y, { button: flags.button, count: flags.double ? 2 : 1 }),
  );
}

export function scroll(conversationId: string, direction: string, notches: number, flags: Flags): Promise<void> {
  const signed = direction === 'up' || direction === 'left' ? -notches : notches;
  const axis = direction === 'up' || direction === 'down' ? 'down' : 'right';
  return withComputer(conversationId, flags, ({ browser }) => browser.scroll({ [axis]: signed }));
}

export function type(conversationId: string, text: string, flags: Flags): Promise<void> {
  return withComputer(conversationId, flags, ({ browser }) => browser.type(text));
}

export function press(conversationId: string, keys: string, flags: Flags): Promise<void> {
  return withComputer(conversationId, flags, ({ browser }) => browser.press(keys));
}

export function expose(conversationId: string, port: number, flags: Flags): Promise<void> {
  return withComputer(conversationId, flags, async (computer) => {
    const link = await computer.exposePort(port);
    if (flags.json) sayJson(ExposePortResponse.toJSON(link));
    else say(link.url);
  });
}

export function revoke(conversationId: string, flags: Flags): Promise<void> {
  return withComputer(conversationId, flags, async (computer) => {
    await computer.revokeLinks();
    say('Every link to this computer so far has ended.');
  });
}
