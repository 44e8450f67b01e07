import { z } from 'zod';
import type { Workspace } from '../../client/index.js';
import { hasReason } from '../../shared/errors.js';
import { SCREEN } from '../../shared/limits.js';
import { type Content, tool } from './tool.js';

const point = { x: z.number().min(0), y: z.number().min(0) };

/** The screen once the action is over, so that a model need not ask for it. */
async function after({ browser }: Workspace, action?: Promise<unknown>): Promise<Content> {
  try {
    await action;
    return [{ type: 'image', mimeType: 'image/png', data: (await browser.screenshot()).toString('base64') }];
  } catch (error) {
    throw hasReason(error, 'SCREEN_NOT_RUNNING') ? new Error('The browser is not open. Call open_browser.') : error;
  }
}

export const BROWSER_TOOLS = {
  open_browser: tool({
    description: "Open a URL in the computer's Chromium. Also gives a link at which the person can watch.",
    input: { url: z.string().describe('With its scheme') },
    async run(computer, { url }) {
      const { screen } = await computer.browser.open(url);
      return [{ type: 'text', text: `The person can watch at ${screen.viewUrl}` }, ...(await after(computer))];
    },
  }),
  screenshot: tool({
    description: `The browser's screen, ${SCREEN.width} by ${SCREEN.height}. Call open_browser first.`,
    input: {},
    readOnly: true,
    run: (computer) => after(computer),
  }),
  click: tool({
    description: 'Click at a point of the screen.',
    input: {
      ...point,
      button: z.enum(['left', 'middle', 'right']).default('left'),
      count: z.number().int().min(1).max(3).default(1),
    },
    run: (computer, { x, y, ...options }) => after(computer, computer.browser.click(x, y, options)),
  }),
  type_text: tool({
    description: 'Type into whatever has the focus. A newline presses Enter.',
    input: { text: z.string() },
    run: (computer, { text }) => after(computer, computer.browser.type(text)),
  }),
  press_key: tool({
    description: 'Press a key or a chord, such as Return or ctrl+l.',
    input: { keys: z.string() },
    run: (computer, { keys }) => after(computer, computer.browser.press(keys)),
  }),
  scroll: tool({
    description: 'Turn the wheel at a point, by notches. A negative number scrolls up.',
    input: { ...point, down: z.number().int() },
    run: (computer, { down, ...at }) => after(computer, computer.browser.scroll({ at, down })),
  }),
};
