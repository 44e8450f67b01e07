// The values of secrets and credentials, which never come from the command line.
import { isUtf8 } from 'node:buffer';
import { quoted, SetupError } from '../shared/errors.js';
import { LIMITS } from '../shared/limits.js';
import { printable } from './output.js';
import { askSecret } from './secret-prompt.js';

export function checkNames(names: string[], fromEnv = false): void {
  if (names.some((name) => name.includes('=')))
    throw new SetupError(
      'Give the name alone, since others can read a command line. Pipe the value in, or use --from-env.',
    );
  // The second word may well be the value.
  if (names.length > 1 && !fromEnv)
    throw new SetupError('Give one name, and type its value or pipe it in. For several, use --from-env.');
}

export async function readValues(names: string[], fromEnv = false): Promise<[name: string, value: string][]> {
  const values: [string, string][] = [];
  for (const name of names) values.push([name, fromEnv ? variable(name) : await input(name)]);
  return values;
}

function variable(name: string): string {
  const value = process.env[name];
  if (value === undefined) throw new SetupError(`The variable ${quoted(name)} is not set here. Export it first.`);
  return value;
}

async function input(name: string): Promise<string> {
  const value = await (process.stdin.isTTY
    ? askSecret(`Type or paste ${printable(name)}, then press Enter (not shown): `)
    : readPiped());
  if (value) return value;
  throw new SetupError('No value came, so nothing was set. Type it, pipe it in, or use --from-env.');
}

/** Without the newline that `echo` and editors add. */
async function readPiped(): Promise<string> {
  const parts: Buffer[] = [];
  let bytes = 0;
  for await (const part of process.stdin as AsyncIterable<Buffer>) {
    if ((bytes += part.length) > LIMITS.envValueBytes + '\r\n'.length)
      throw new SetupError(`The value is over the limit of ${LIMITS.envValueBytes} bytes.`);
    parts.push(part);
  }
  const whole = Buffer.concat(parts);
  if (!isUtf8(whole)) throw new SetupError('The value is not UTF-8 text. Encode it, with base64 for one.');
  return new TextDecoder().decode(whole).replace(/\r?\n$/, '');
}
