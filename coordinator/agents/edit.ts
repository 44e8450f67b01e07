import { isDeepStrictEqual } from 'node:util';
import { Agent, AgentKind } from '../../shared/api.js';
import { quoted } from '../../shared/errors.js';
import { DISK_BYTES, LIMITS } from '../../shared/limits.js';
import { checkEntryCount, INTERNET, parseNetwork } from '../../shared/network.js';
import type { Terms } from '../../shared/node-protocol.js';
import { DEFAULT_SIZE, LARGEST_SIZE, sizeNamed, SIZES } from '../../shared/sizes.js';
import { checkEnv, checkOptionalText, invalid } from '../checks.js';
import { knowsLocale } from '../explanations/explain.js';
import type { TenantRow } from '../store/tenant-rows.js';
import { limitTerms } from '../tenants/rules.js';
import { checkTogether, completed, withoutValues } from './credentials.js';
import { parseKeepFiles } from './keeping.js';

const NETWORK_ENTRY_BYTES = 300;

const FIELDS = {
  size: 'size',
  kind: 'kind',
  shared_environment: 'sharedEnvironment',
  env: 'env',
  locale: 'locale',
  max_size: 'maxSize',
  secret_env: 'secretEnv',
  start_command: 'startCommand',
  network: 'network',
  disk_bytes: 'diskBytes',
  max_computers: 'maxComputers',
  checkpoints: 'checkpoints',
  setup: 'setup',
  checkpoint: 'checkpoint',
  keep_files: 'keepFiles',
  credentials: 'credentials',
} as const;

type Field = (typeof FIELDS)[keyof typeof FIELDS];

export function sizeOf({ kind, size }: Agent): string {
  return kind === AgentKind.APP ? LARGEST_SIZE : size || DEFAULT_SIZE;
}

export function termsOf({ network, diskBytes, maxSize }: Agent): Terms {
  return { network: network.length > 0 ? network : [INTERNET], diskBytes: diskBytes || DISK_BYTES.usual, maxSize };
}

/** As a computer of this tenant gets them. */
export function termsFor(tenant: TenantRow, agent: Agent): Terms {
  return limitTerms(tenant, termsOf(agent));
}

/** Their names in the API. */
export function changedFields(before: Agent, after: Agent): string[] {
  return Object.entries(FIELDS).flatMap(([name, field]) =>
    isDeepStrictEqual(before[field], after[field]) ? [] : name,
  );
}

/** As a caller may see it. */
export function withoutSecrets(agent: Agent): Agent {
  return { ...agent, secretEnv: {}, credentials: withoutValues(agent.credentials) };
}

/** How many of a computer's writing turns keep their checkpoints. */
export function checkpointsOf({ checkpoints, sharedEnvironment }: Agent): number {
  return sharedEnvironment ? 0 : (checkpoints ?? LIMITS.checkpointedTurns.usual);
}

/** The agent after a PutAgent. Throws if that would not be a valid one. */
export function editAgent(current: Agent | undefined, given: Agent, mask: string[] = []): Agent {
  const blank = Agent.fromPartial({ id: given.id });
  const isSet = (field: Field): boolean => JSON.stringify(given[field]) !== JSON.stringify(blank[field]);
  const fields = mask.length > 0 ? mask.flatMap(fieldsNamed) : Object.values(FIELDS).filter(isSet);
  const agent: Agent = { ...(current ?? blank), ...Object.fromEntries(fields.map((field) => [field, given[field]])) };
  if (fields.includes('credentials')) agent.credentials = completed(given.credentials, current?.credentials ?? {});
  checkAgent(agent);
  return agent;
}

function fieldsNamed(path: string): Field[] {
  if (path === 'id') return [];
  const named = Object.entries(FIELDS).filter((names) => path === '*' || names.includes(path));
  if (named.length > 0) return named.map(([, field]) => field);
  throw invalid(`update_mask names ${quoted(path)}. The fields are ${Object.keys(FIELDS).join(', ')}.`);
}

function checkAgent(agent: Agent): void {
  if (agent.size) sizeNamed(agent.size);
  if (agent.kind === AgentKind.UNRECOGNIZED) throw invalid('kind must be AGENT_KIND_CHAT or AGENT_KIND_APP.');
  if (agent.kind === AgentKind.APP && agent.size) checkAppSize(agent.size);
  if (agent.startCommand && agent.kind !== AgentKind.APP)
    throw invalid('Only an App has a start_command. Set kind to APP.');
  checkOptionalText('start_command', agent.startCommand, LIMITS.startCommandBytes);
  if (!knowsLocale(agent.locale)) throw invalid(`There is no locale ${quoted(agent.locale)}. Choose en or pt-BR.`);
  if (agent.maxSize && SIZES.indexOf(sizeNamed(agent.maxSize)) < SIZES.indexOf(sizeNamed(sizeOf(agent))))
    throw invalid(
      `max_size ${agent.maxSize} is below the agent's size, ${sizeOf(agent)}. Raise it, or leave it empty.`,
    );
  checkNetworkEntries(agent.network);
  parseNetwork(agent.network);
  if (agent.diskBytes && (agent.diskBytes < DISK_BYTES.least || agent.diskBytes > DISK_BYTES.most))
    throw invalid(
      `A disk allowance of ${agent.diskBytes} bytes is out of range. Give from 64 MiB to 1 PiB, or 0 for the default.`,
    );
  checkEnv('env and secret_env', agent.env, agent.secretEnv);
  checkTogether(agent.credentials, agent);
  const { most } = LIMITS.checkpointedTurns;
  if ((agent.checkpoints ?? 0) > most) throw invalid(`checkpoints is ${agent.checkpoints}, and the limit is ${most}.`);
  parseKeepFiles(agent.keepFiles);
  checkOptionalText('setup', agent.setup, LIMITS.setup.scriptBytes);
  checkOptionalText('checkpoint', agent.checkpoint, LIMITS.namedCheckpoints.nameBytes);
  if (agent.setup && agent.checkpoint)
    throw invalid('An agent has a setup or a checkpoint, not both. Clear one, by naming it in update_mask.');
}

export function checkAppSize(size: string): void {
  if (size !== LARGEST_SIZE) throw invalid(`An App takes only the largest size, ${LARGEST_SIZE}, not ${size}.`);
}

export function checkNetworkEntries(entries: string[]): void {
  checkEntryCount(entries);
  for (const entry of entries) checkOptionalText('An entry of network', entry, NETWORK_ENTRY_BYTES);
}
