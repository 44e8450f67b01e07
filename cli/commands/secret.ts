import { isUtf8 } from 'node:buffer';
import { quoted, SetupError } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import { withClient } from '../connect.js';
import type { ConnectFlags } from '../flags.js';
import { printable, say, sayJson } from '../output.js';
import { askSecret } from '../secret-prompt.js';

type Flags = ConnectFlags & { json?: boolean };

export async function set(agentId: string, names: string[], flags: Flags & { fromEnv?: boolean }): Promise<void> {
  if (names.some((name) => name.includes('=')))
    throw new SetupError(
      'Give the name alone, since others can read a command line. Pipe the value in, or use --from-env.',
    );
  // The second word may well be the value.
  if (names.length > 1 && !flags.fromEnv)
    throw new SetupError('Give one name, and type its value or pipe it in. For several, use --from-env.');
  await withClient(flags, async (casulo) => {
    // Before anyone types a value for nothing.
    await casulo.api.agents.getAgent({ agentId });
    const secrets: [string, string][] = [];
    for (const name of names) secrets.push([name, flags.fromEnv ? variable(name) : await input(name)]);
    await casulo.setSecrets(agentId, Object.fromEntries(secrets));
  });
  if (flags.json) sayJson(names);
  else say(`Set ${names.join(', ')} for the agent ${printable(agentId)}. Each computer takes that at its next turn.`);
}

export async function rm(agentId: string, names: string[], flags: Flags): Promise<void> {
  await withClient(flags, async (casulo) => {
    const present = await casulo.listSecrets(agentId);
    const missing = names.find((name) => !present.includes(name));
    if (missing !== undefined)
      throw new SetupError(
        `The agent has no secret ${quoted(missing)}, so none was removed. It has ${present.join(', ') || 'none'}.`,
      );
    await casulo.removeSecrets(agentId, names);
  });
  if (flags.json) sayJson(names);
  else
    say(`Removed ${names.join(', ')} from the agent ${printable(agentId)}. Each computer takes that at its next turn.`);
}

export async function ls(agentId: string, flags: Flags): Promise<void> {
  const names = await withClient(flags, (casulo) => casulo.listSecrets(agentId));
  if (flags.json) sayJson(names);
  else for (const name of names) say(name);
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
