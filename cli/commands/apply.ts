import { isUtf8 } from 'node:buffer';
import { createReadStream } from 'node:fs';
import { isDeepStrictEqual } from 'node:util';
import { hasReason, messageOf, SetupError } from '../../shared/errors.js';
import { formatMemory, MIB } from '../../shared/sizes.js';
import { readAgents } from '../agent-file.js';
import { withClient } from '../connect.js';
import type { ConnectFlags } from '../flags.js';
import { printable, say, sayJson } from '../output.js';

const LARGEST_BYTES = 8 * MIB;

async function read(file: string): Promise<string> {
  const parts: Buffer[] = [];
  let bytes = 0;
  for await (const part of (file === '-' ? process.stdin : createReadStream(file)) as AsyncIterable<Buffer>) {
    if ((bytes += part.length) > LARGEST_BYTES)
      throw new SetupError(`${file} is over ${formatMemory(LARGEST_BYTES)}. Split it.`);
    parts.push(part);
  }
  const whole = Buffer.concat(parts);
  if (!isUtf8(whole) || whole.includes(0)) throw new SetupError(`${file} is not UTF-8 text. Save it as that.`);
  return whole.toString();
}

/** The whole file is checked before any agent is changed. */
export async function apply(file: string, flags: ConnectFlags & { json?: boolean }): Promise<void> {
  const declared = readAgents(await read(file), file);
  const outcomes: { id: string; outcome: string }[] = [];
  await withClient(flags, async ({ api }) => {
    for (const { agent, updateMask, place } of declared) {
      const before = await api.agents.getAgent({ agentId: agent.id }).catch((error: unknown) => {
        if (!hasReason(error, 'AGENT_NOT_FOUND')) throw error;
      });
      const after = await api.agents.putAgent({ agent, updateMask }).catch((error: unknown) => {
        throw new SetupError(`${place}: ${messageOf(error)}`);
      });
      const same = updateMask.includes('secretEnv') ? 'secrets set, otherwise unchanged' : 'unchanged';
      const outcome = !before ? 'made' : isDeepStrictEqual(before, after) ? same : 'changed';
      outcomes.push({ id: agent.id, outcome });
      if (!flags.json) say(`${printable(agent.id)}: ${outcome}`);
    }
  });
  if (flags.json) sayJson(outcomes);
}
