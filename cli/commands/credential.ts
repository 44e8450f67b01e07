import { present } from '../../client/api.js';
import type { Casulo, CredentialOwner, ListedCredentials } from '../../client/index.js';
import { quoted, SetupError } from '../../shared/errors.js';
import { parseHost } from '../../shared/network.js';
import { computerOf, withClient } from '../connect.js';
import { noteClosedHosts, sayCredentials } from '../credentials.js';
import type { ConnectFlags } from '../flags.js';
import { printable, say, sayJson } from '../output.js';
import { checkNames, readValues } from '../secret-input.js';

type Flags = ConnectFlags & { json?: boolean; conversation?: string };
type SetFlags = Flags & { fromEnv?: boolean; host?: string[]; header?: string };

const ownerOf = (agentId: string, { conversation: conversationId }: Flags): CredentialOwner =>
  conversationId ? { agentId, conversationId } : agentId;

const describe = (agentId: string, { conversation }: Flags): string =>
  conversation ? `the conversation ${printable(conversation)}` : `the agent ${printable(agentId)}`;

/** A misspelt conversation must not pass for one that has none. */
async function credentialsOf(casulo: Casulo, agentId: string, flags: Flags): Promise<ListedCredentials> {
  if (flags.conversation) await computerOf(casulo, { agentId, conversationId: flags.conversation });
  return casulo.listCredentials(ownerOf(agentId, flags));
}

export async function set(agentId: string, names: string[], flags: SetFlags): Promise<void> {
  const { fromEnv, host: hosts, header } = flags;
  checkNames(names, fromEnv);
  for (const host of hosts ?? []) parseHost(host, '--host');
  await withClient(flags, async (casulo) => {
    // Before anyone types a value for nothing.
    const agent = present((await casulo.api.agents.getAgent({ agentId })).agent);
    const known = { ...agent.credentials, ...(await credentialsOf(casulo, agentId, flags)) };
    if (!hosts && !names.every((name) => Object.hasOwn(known, name)))
      throw new SetupError('A new credential needs the hosts that are to get it, as in --host api.example.com.');
    // The coordinator would take new hosts with no header to mean Authorization.
    const credentials = (await readValues(names, fromEnv)).map(
      ([name, value]) => [name, { value, hosts, header: header ?? known[name]?.header }] as const,
    );
    await casulo.setCredentials(ownerOf(agentId, flags), Object.fromEntries(credentials));
    const now = Object.entries(await casulo.listCredentials(ownerOf(agentId, flags)));
    const changed = now.filter(([name]) => names.includes(name));
    if (flags.json) sayJson(Object.fromEntries(changed));
    else
      for (const [name, { hosts }] of changed)
        say(`Set ${name} for ${describe(agentId, flags)}. From now on it is sent to ${hosts.join(', ')}.`);
    noteClosedHosts(agent, Object.fromEntries(changed));
  });
}

export async function rm(agentId: string, names: string[], flags: Flags): Promise<void> {
  await withClient(flags, async (casulo) => {
    const known = Object.keys(await credentialsOf(casulo, agentId, flags));
    const missing = names.find((name) => !known.includes(name));
    if (missing !== undefined)
      throw new SetupError(
        `${quoted(missing)} is no credential of ${describe(agentId, flags)}, so none was removed. It has ${known.join(', ') || 'none'}.`,
      );
    await casulo.removeCredentials(ownerOf(agentId, flags), names);
  });
  if (flags.json) sayJson(names);
  else say(`Removed ${names.join(', ')} from ${describe(agentId, flags)}.`);
}

export async function ls(agentId: string, flags: Flags): Promise<void> {
  const credentials = await withClient(flags, (casulo) => credentialsOf(casulo, agentId, flags));
  if (flags.json) sayJson(credentials);
  else sayCredentials(credentials);
}
