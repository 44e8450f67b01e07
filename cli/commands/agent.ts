import { present } from '../../client/api.js';
import type { Casulo } from '../../client/index.js';
import { allPages } from '../../client/pages.js';
import { AdviseSizeResponse, Agent, AgentKind } from '../../shared/api.js';
import { inBatches } from '../../shared/batches.js';
import { DISK_BYTES } from '../../shared/limits.js';
import { INTERNET } from '../../shared/network.js';
import { sizeAdvice } from '../../shared/size-advice.js';
import { DEFAULT_SIZE, LARGEST_SIZE } from '../../shared/sizes.js';
import { formatMemory } from '../../shared/units.js';
import { buildStateOf, followBuilds } from '../builds.js';
import { withClient } from '../connect.js';
import { noteClosedHosts, sayCredentials } from '../credentials.js';
import type { ConnectFlags } from '../flags.js';
import { typedCommand } from '../shell-quote.js';
import { counted, LONGEST_CELL, printable, printableLines, say, sayJson, sayTable } from '../output.js';

type Flags = ConnectFlags & { json?: boolean };

export interface PutFlags extends Flags {
  size?: string;
  maxSize?: string;
  kind?: 'chat' | 'app';
  shared?: boolean;
  locale?: string;
  startCommand?: string;
  network?: string[];
  disk?: number;
  maxComputers?: number;
  keepFiles?: string;
  env?: Record<string, string>;
  secret?: Record<string, string>;
  clearEnv?: boolean;
  clearSecrets?: boolean;
  setup?: string;
  checkpoint?: string;
  checkpoints?: number | '';
  wait: boolean;
}

export async function put(id: string, flags: PutFlags): Promise<void> {
  const changes: Partial<Agent> = {
    size: flags.size ?? (flags.kind === 'app' ? '' : undefined),
    maxSize: flags.maxSize,
    kind: flags.kind && { chat: AgentKind.CHAT, app: AgentKind.APP }[flags.kind],
    sharedEnvironment: flags.shared,
    locale: flags.locale,
    startCommand: flags.startCommand,
    network: flags.network,
    diskBytes: flags.disk,
    maxComputers: flags.maxComputers,
    keepFiles: flags.keepFiles,
    env: flags.env ?? (flags.clearEnv ? {} : undefined),
    secretEnv: flags.secret ?? (flags.clearSecrets ? {} : undefined),
    setup: flags.setup ?? (flags.checkpoint ? '' : undefined),
    checkpoint: flags.checkpoint ?? (flags.setup ? '' : undefined),
    checkpoints: flags.checkpoints === '' ? undefined : flags.checkpoints,
  };
  const updateMask = Object.entries(changes).flatMap(([field, value]) => (value === undefined ? [] : field));
  if (flags.checkpoints === '') updateMask.push('checkpoints');
  await withClient(flags, async (casulo) => {
    const { agent } = await casulo.api.agents.putAgent({ agent: { ...changes, id }, updateMask });
    await show(casulo, present(agent), flags);
    if (flags.network) noteClosedHosts(present(agent), present(agent).credentials);
    if (flags.wait && (flags.setup || flags.checkpoint)) await followBuilds(casulo, [id]);
  });
}

export async function get(agentId: string, flags: Flags): Promise<void> {
  await withClient(flags, async (casulo) =>
    show(casulo, present((await casulo.api.agents.getAgent({ agentId })).agent), flags),
  );
}

export async function advise(agentId: string, flags: Flags): Promise<void> {
  const [advice, { agent }] = await withClient(flags, ({ api }) =>
    Promise.all([api.agents.adviseSize({ agentId }), api.agents.getAgent({ agentId })]),
  );
  if (flags.json) return sayJson(AdviseSizeResponse.toJSON(advice));
  const { presentSize, advisedSize } = advice;
  const text = sizeAdvice(advice, agent?.maxSize).join('\n');
  if (!advisedSize || advisedSize === presentSize) return say(text);
  say(`${text.replace(/\.$/, ':')}\n`);
  say(`  ${typedCommand('agent put', agentId, '--size', advisedSize)}`);
}

export async function ls(flags: Flags): Promise<void> {
  await withClient(flags, async (casulo) => {
    const agents = (await allPages(casulo.api.agents.listAgents)).flatMap((page) => page.agents);
    if (flags.json) sayJson(agents.map((agent) => Agent.toJSON(agent)));
    else await table(casulo, agents);
  });
}

export async function rm(agentId: string, flags: Flags): Promise<void> {
  await withClient(flags, (casulo) => casulo.api.agents.deleteAgent({ agentId }));
  if (flags.json) sayJson({ id: agentId });
  else say(`Deleted the agent ${printable(agentId)}, with its computers and turns.`);
}

const hasCredentials = ({ credentials }: Agent): boolean => Object.keys(credentials).length > 0;

async function show(casulo: Casulo, agent: Agent, { json }: Flags): Promise<void> {
  if (json) return sayJson(Agent.toJSON(agent));
  await table(casulo, [agent]);
  if (agent.network.join(',').length > LONGEST_CELL) say(`\nNetwork: ${printable(agent.network.join(' '))}`);
  if (agent.startCommand) say(`\nStart command: ${printable(agent.startCommand)}`);
  if (agent.setup)
    say(
      `\nSetup:\n${printableLines(agent.setup)
        .trimEnd()
        .replace(/^(?=.)/gm, '  ')}`,
    );
  if (agent.checkpoint) say(`\nNew computers start from the checkpoint ${printable(agent.checkpoint)}.`);
  if (agent.checkpoints !== undefined)
    say(`\nCheckpoints: ${agent.checkpoints ? `kept for ${counted(agent.checkpoints, 'turn')}` : 'off'}`);
  if (hasCredentials(agent)) {
    say();
    sayCredentials(agent.credentials);
  }
  const secrets = await casulo.listSecrets(agent.id);
  if (secrets.length > 0) say(`\nSecrets: ${secrets.join(' ')}`);
  if (Object.keys(agent.env).length > 0) say();
  for (const [name, value] of Object.entries(agent.env)) say(printable(`${name}=${value}`));
}

async function table(casulo: Casulo, agents: Agent[]): Promise<void> {
  const builds = new Map<string, string>();
  await inBatches(
    agents.filter(({ setup, checkpoint }) => setup || checkpoint),
    async ({ id }) => void builds.set(id, await buildStateOf(casulo, id)),
  );
  const anyKeep = agents.some(({ keepFiles }) => keepFiles);
  const anyCredentials = agents.some(hasCredentials);
  sayTable(
    [
      'AGENT',
      'KIND',
      'SIZE',
      'DISK',
      'NETWORK',
      'COMPUTERS',
      'LOCALE',
      'ENV',
      ...(anyCredentials ? ['CREDENTIALS'] : []),
      ...(anyKeep ? ['KEEPS FILES'] : []),
      builds.size > 0 ? 'BUILD' : '',
    ],
    agents.map(
      ({
        id,
        kind,
        size,
        sharedEnvironment,
        locale,
        env,
        diskBytes,
        network,
        maxComputers,
        maxSize,
        keepFiles,
        credentials,
      }) => [
        id,
        kind === AgentKind.APP ? 'app' : 'chat',
        `${size || (kind === AgentKind.APP ? LARGEST_SIZE : DEFAULT_SIZE)}${maxSize && ` to ${maxSize}`}`,
        formatMemory(diskBytes || DISK_BYTES.usual),
        network.join(',') || INTERNET,
        sharedEnvironment ? 'one shared' : `one each${maxComputers ? `, up to ${maxComputers}` : ''}`,
        locale || 'en',
        Object.keys(env).join(' '),
        ...(anyCredentials ? [Object.keys(credentials).join(' ')] : []),
        ...(anyKeep ? [keepFiles] : []),
        builds.get(id) ?? '',
      ],
    ),
  );
}
