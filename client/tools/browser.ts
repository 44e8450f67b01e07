import { z } from 'zod';
import { DownloadState } from '../../shared/api.js';
import { hasReason } from '../../shared/errors.js';
import { LIMITS, SCREEN } from '../../shared/limits.js';
import type { Workspace } from '../workspace.js';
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
  mouse: tool({
    description: 'Move the pointer to a point, and press or release the left button there. To drag: down, move, up.',
    input: { ...point, action: z.enum(['move', 'down', 'up']) },
    run(computer, { action, ...at }) {
      const { browser } = computer;
      if (action === 'move') return after(computer, browser.move(at.x, at.y));
      return after(computer, browser[action === 'down' ? 'mouseDown' : 'mouseUp']({ at }));
    },
  }),
  type_text: tool({
    description: 'Type into whatever has the focus. A newline presses Enter.',
    input: { text: z.string() },
    run: (computer, { text }) => after(computer, computer.browser.type(text)),
  }),
  press_key: tool({
    description: 'Press a key or a chord, such as Return or ctrl+l.',
    input: {
      keys: z.string(),
      hold_seconds: z.number().positive().max(LIMITS.heldSeconds).optional().describe('To keep it down'),
    },
    run: (computer, { keys, hold_seconds }) =>
      after(computer, hold_seconds ? computer.browser.hold(keys, hold_seconds * 1000) : computer.browser.press(keys)),
  }),
  upload_files: tool({
    description: 'Give files of the computer to the page, through the button at this point that opens a file picker.',
    input: { paths: z.array(z.string()).min(1).describe('Relative paths start at /workspace'), ...point },
    run: (computer, { paths, ...at }) => after(computer, computer.browser.upload(paths, { at })),
  }),
  list_downloads: tool({
    description: "The browser's latest downloads, and where the computer has them.",
    input: {},
    readOnly: true,
    async run({ browser }) {
      const lines = ((await browser.screen()) ? await browser.downloads() : []).map(
        ({ state, path, name, receivedBytes }) =>
          path
            ? `${path} (${receivedBytes} bytes)`
            : `${name}: ${state === DownloadState.FAILED ? 'failed' : `${receivedBytes} bytes so far`}`,
      );
      return lines.join('\n') || 'Nothing was downloaded.';
    },
  }),
  scroll: tool({
    description: 'Turn the wheel at a point, by notches. A negative number scrolls up.',
    input: { ...point, down: z.number().int() },
    run: (computer, { down, ...at }) => after(computer, computer.browser.scroll({ at, down })),
  }),
};
