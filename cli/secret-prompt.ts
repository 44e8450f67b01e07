// A paste reaches a program in pieces, and only the terminal's marks around it tell its newlines from Enter.
import { emitKeypressEvents, type Key } from 'node:readline';
import { SetupError } from '../shared/errors.js';
import { LIMITS } from '../shared/limits.js';

const BRACKETED_PASTE = { on: '\x1b[?2004h', off: '\x1b[?2004l' };
/** After Enter. What is left of an unmarked paste must not reach the shell, which would run it. */
const QUIET_MS = 750;
/** Linux cuts a line to this if it comes before the prompt does. */
const CUT_LINE_BYTES = 4095;
const PIPE_IT = 'Pipe the value in, or use --from-env.';

/** What has been typed and pasted so far. */
class Entry {
  private characters: string[] = [];
  private pasting = false;
  private pasted = false;
  private entered = false;
  private fault?: string;

  get complete(): boolean {
    return this.entered && !this.pasting;
  }

  press({ name, ctrl, sequence = '' }: Key): void {
    if (name === 'paste-start') this.pasting = this.pasted = true;
    else if (name === 'paste-end') this.pasting = false;
    else if (this.pasting) this.add(sequence);
    else if (name === 'return' || name === 'enter' || (ctrl && name === 'd')) this.entered = true;
    else if (this.entered) this.add(sequence);
    else if (name === 'backspace') this.characters.pop();
    else if (ctrl && name === 'u') [this.characters, this.fault] = [[], undefined];
    else if (name !== 'tab' && /\p{Cc}/u.test(sequence)) this.fault ??= 'Only Backspace and Ctrl-U edit the value.';
    else this.add(sequence);
  }

  value(): string {
    // A terminal pastes a newline as a carriage return.
    const text = this.characters.join('').replace(/\r\n?/g, '\n').replace(/\n$/, '');
    if (text.includes('\ufffd')) this.fault ??= 'The value is not UTF-8 text. Encode it, with base64 for one.';
    if (!this.pasted && Buffer.byteLength(text) === CUT_LINE_BYTES)
      this.fault ??= `The terminal may have cut the line short. ${PIPE_IT}`;
    if (this.fault) throw new SetupError(`Nothing was set. ${this.fault}`);
    return text;
  }

  private add(character: string): void {
    if (this.entered) this.fault ??= `Several lines came, and the terminal did not mark where they end. ${PIPE_IT}`;
    else if (this.characters.length <= LIMITS.envValueBytes) this.characters.push(character);
    else this.fault ??= `The value is over the limit of ${LIMITS.envValueBytes} bytes.`;
  }
}

/** Reads a value from the terminal without showing it. Empty if the person gives up. */
export async function askSecret(question: string): Promise<string> {
  const { stdin, stderr } = process;
  const entry = new Entry();
  let quiet: NodeJS.Timeout | undefined;
  emitKeypressEvents(stdin);
  stdin.setRawMode(true);
  stderr.write(stderr.isTTY ? BRACKETED_PASTE.on + question : question);
  const given = await new Promise<boolean>((resolve) => {
    stdin.once('end', () => resolve(false));
    stdin.on('keypress', (_: unknown, key: Key) => {
      if (key.ctrl && key.name === 'c') return resolve(false);
      entry.press(key);
      clearTimeout(quiet);
      if (entry.complete) quiet = setTimeout(resolve, QUIET_MS, true);
    });
  });
  clearTimeout(quiet);
  stdin.removeAllListeners('keypress').setRawMode(false).pause();
  stderr.write(stderr.isTTY ? `${BRACKETED_PASTE.off}\n` : '\n');
  return given ? entry.value() : '';
}
