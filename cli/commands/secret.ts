import { quoted, SetupError } from '../../shared/errors.js';
import { withClient } from '../connect.js';
import type { ConnectFlags } from '../flags.js';
import { printable, say, sayJson } from '../output.js';
import { checkNames, readValues } from '../secret-input.js';

type Flags = ConnectFlags & { json?: boolean };

export async function set(agentId: string, names: string[], flags: Flags & { fromEnv?: boolean }): Promise<void> {
  checkNames(names, flags.fromEnv);
  await withClient(flags, async (casulo) => {
    // Before anyone types a value for nothing.
    await casulo.api.agents.getAgent({ agentId });
    await casulo.setSecrets(agentId, Object.fromEntries(await readValues(names, flags.fromEnv)));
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
