import { createInterface } from 'node:readline';
import { SetupError } from '../shared/errors.js';

/** Says what is about to be lost, and throws unless the person then types the word. */
export async function confirm(warning: string, word = 'yes'): Promise<void> {
  const { stdin: input, stderr: output } = process;
  if (!input.isTTY) throw new SetupError(`${warning} Nothing was done: without a terminal to ask on, give --yes.`);
  output.write(`${warning}\nType ${word} to go on: `);
  // The terminal's own line editing is enough, and leaves Ctrl-C its usual meaning.
  for await (const line of createInterface({ input })) {
    if (line.trim() === word) return;
    break;
  }
  throw new SetupError('Nothing was done.');
}
