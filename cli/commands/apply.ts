import { isUtf8 } from 'node:buffer';
import { createReadStream } from 'node:fs';
import { isDeepStrictEqual } from 'node:util';
import type { Agent, Casulo } from '../../client/index.js';
import { editAgent, termsOf } from '../../coordinator/agents/edit.js';
import { hasReason, messageOf, SetupError } from '../../shared/errors.js';
import { parseNetwork } from '../../shared/network.js';
import { formatMemory, MIB } from '../../shared/units.js';
import { type Declared, readAgents } from '../agent-file.js';
import { withSomeValues } from '../agent-secrets.js';
import { followBuilds } from '../builds.js';
import { withClient } from '../connect.js';
import { noteClosedHosts } from '../credentials.js';
import type { ConnectFlags } from '../flags.js';
import { note, printable, say, sayJson } from '../output.js';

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

/** The agent as it is now, if there is one. Throws if the coordinator would refuse to change it as declared. */
async function present({ api }: Casulo, { agent, place, places }: Declared): Promise<Agent | undefined> {
  const agentId = agent.id;
  const found = await api.agents.getAgent({ agentId }).catch((error: unknown) => {
    if (!hasReason(error, 'AGENT_NOT_FOUND')) throw error;
  });
  if (!found?.agent || found.agent.sharedEnvironment === agent.sharedEnvironment) return found?.agent;
  const { computers } = await api.computers.listComputers({ agentId, excludeDiscarded: true, pageSize: 1 });
  if (computers.length === 0) return found.agent;
  throw new SetupError(
    `${places.get('shared_environment') ?? place}: shared_environment: It cannot change while the agent has computers. Discard them first.`,
  );
}

async function checkCheckpoint({ api }: Casulo, { agent, places }: Declared): Promise<void> {
  if (!agent.checkpoint) return;
  await api.checkpoints.getCheckpoint({ name: agent.checkpoint }).catch((error: unknown) => {
    if (!hasReason(error, 'CHECKPOINT_NOT_FOUND', 'CHECKPOINT_GONE')) throw error;
    throw new SetupError(`${places.get('checkpoint')}: checkpoint: ${error.message}`);
  });
}

/** Against what the agent keeps: the values that the file leaves out, and its secrets or credentials if the file has none. */
async function checkCredentials(casulo: Casulo, declared: Declared, before: Agent | undefined): Promise<void> {
  const { agent, updateMask, place, places } = declared;
  const had = before?.credentials ?? {};
  const refusal = (why: string): SetupError =>
    new SetupError(`${places.get('credentials') ?? place}: credentials: ${why}`);
  const keepsSecrets = before && !updateMask.includes('secretEnv') && Object.keys(agent.credentials).length > 0;
  const secrets = keepsSecrets ? await casulo.listSecrets(agent.id) : [];
  for (const [name, { value }] of Object.entries(agent.credentials)) {
    if (!value && !Object.hasOwn(had, name)) throw refusal(`${name} is new, so it needs a value or from_env.`);
    if (secrets.includes(name))
      throw refusal(`${name} is still one of the agent's secrets. Give secret_env without it, or "secret_env: []".`);
  }
  try {
    if (before) editAgent({ ...before, credentials: withSomeValues(had) }, agent, updateMask);
  } catch (error) {
    throw refusal(messageOf(error));
  }
}

/** No call gives a value back, so whether one has changed is not known. */
function outcomeOf({ agent, updateMask }: Declared, before: Agent | undefined, after: Agent | undefined): string {
  if (!before) return 'made';
  if (!isDeepStrictEqual(before, after)) return 'changed';
  const set = [
    ...(updateMask.includes('secretEnv') ? ['secrets'] : []),
    ...(Object.values(agent.credentials).some(({ value }) => value) ? ['credentials'] : []),
  ];
  return set.length > 0 ? `${set.join(' and ')} set, otherwise unchanged` : 'unchanged';
}

/** What a file may do by leaving something out. */
function noteOmissions(before: Agent | undefined, after: Agent): void {
  if (before && after.network.length === 0 && !parseNetwork(termsOf(before).network).internet)
    note(`${printable(after.id)} now reaches the internet, since the file has no network.`);
  const gone = Object.keys(before?.credentials ?? {}).filter((name) => !Object.hasOwn(after.credentials, name));
  if (gone.length > 0)
    note(`removed the credentials of ${printable(after.id)} that the file lacks: ${gone.join(', ')}.`);
  noteClosedHosts(after, after.credentials);
}

const hasEnvironment = (agent: Agent | undefined): boolean => Boolean(agent?.setup || agent?.checkpoint);

/** The whole file is checked before any agent is changed. */
export async function apply(file: string, flags: ConnectFlags & { json?: boolean; wait: boolean }): Promise<void> {
  const declared = readAgents(await read(file), file);
  await withClient(flags, async (casulo) => {
    const before: (Agent | undefined)[] = [];
    for (const each of declared) before.push(await present(casulo, each));
    for (const each of declared) await checkCheckpoint(casulo, each);
    for (const [at, each] of declared.entries()) await checkCredentials(casulo, each, before[at]);
    const outcomes: { id: string; outcome: string }[] = [];
    try {
      for (const [at, each] of declared.entries()) {
        const { agent, updateMask, place } = each;
        const after = await casulo.api.agents.putAgent({ agent, updateMask }).catch((error: unknown) => {
          throw new SetupError(`${place}: ${messageOf(error)}`);
        });
        const outcome = outcomeOf(each, before[at], after.agent);
        outcomes.push({ id: agent.id, outcome });
        if (!flags.json) say(`${printable(agent.id)}: ${outcome}`);
        if (after.agent) noteOmissions(before[at], after.agent);
        if (hasEnvironment(before[at]) && !hasEnvironment(agent))
          note(
            `the file gives ${printable(agent.id)} no setup or checkpoint, so its environment is removed. New conversations start from the plain image.`,
          );
      }
    } finally {
      if (flags.json) sayJson(outcomes);
    }
    const built = declared.flatMap(({ agent }) => (hasEnvironment(agent) ? agent.id : []));
    if (flags.wait) await followBuilds(casulo, built);
  });
}
