// The programs that act on the screen.
import { execFile } from 'node:child_process';
import { CasuloError, quoted } from '../../../shared/errors.js';
import { LIMITS } from '../../../shared/limits.js';

/** Lets the browser take one action in before the next, or a screenshot. */
export const SETTLE_MS = 100;
const TOOL_TIMEOUT_MS = 100_000;
/** What people and models write, for what X calls otherwise. */
const KEY_NAMES = new Map(
  Object.entries({
    ...{ enter: 'Return', return: 'Return', esc: 'Escape', escape: 'Escape', tab: 'Tab', space: 'space' },
    ...{ backspace: 'BackSpace', delete: 'Delete', home: 'Home', end: 'End', pageup: 'Page_Up', pagedown: 'Page_Down' },
    ...{ arrowup: 'Up', arrowdown: 'Down', arrowleft: 'Left', arrowright: 'Right', cmd: 'ctrl' },
  }),
);

export function run(program: string, args: string[], input = ''): Promise<{ stdout: Buffer; stderr: Buffer }> {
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

export function inXNames(chord: string): string {
  const keys = chord.split('+').map((key) => KEY_NAMES.get(key.toLowerCase()) ?? key);
  // In a chord, "L" would mean shift as well.
  return keys.map((key) => (keys.length > 1 && key.length === 1 ? key.toLowerCase() : key)).join('+');
}

export async function sendKeys(command: 'key' | 'keydown' | 'keyup', chord: string): Promise<void> {
  const { stderr } = await run('xdotool', [command, '--', inXNames(chord)]);
  if (!stderr.includes('No such key')) return;
  throw new CasuloError(
    'INVALID_ARGUMENT',
    `${quoted(chord)} names a key that X lacks. Try names such as Return, Page_Down or F5.`,
  );
}
