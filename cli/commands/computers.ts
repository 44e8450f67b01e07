import { present } from '../../client/api.js';
import { Computer, ComputerState, SandboxEnd, Size } from '../../shared/api.js';
import { DEFAULT_SIZE, LARGEST_SIZE } from '../../shared/sizes.js';
import { formatMemory } from '../../shared/units.js';
import { word } from '../../shared/word.js';
import { computerOf, listComputers, noteOtherTenants, withClient } from '../connect.js';
import type { ConnectFlags } from '../flags.js';
import { ago, counted, describeLabels, printable, roughly, say, sayJson, sayTable } from '../output.js';
import { describeRetrieval } from '../retrieval.js';
import { typedCommand, typedConversation } from '../shell-quote.js';

type Flags = ConnectFlags & { json?: boolean };

type ListFlags = Flags & {
  agent?: string;
  all?: boolean;
  search?: string;
  outOfMemory?: boolean;
  label?: Record<string, string>;
};

export async function ls(flags: ListFlags): Promise<void> {
  const { search, label: labels, outOfMemory: onlyMemoryKills } = flags;
  const computers = await withClient(flags, async (casulo) => {
    if (flags.agent && !flags.all) await casulo.api.agents.getAgent({ agentId: flags.agent });
    const found = await listComputers(casulo, {
      agentId: flags.agent,
      excludeDiscarded: !flags.all,
      search,
      labels,
      onlyMemoryKills,
    });
    if (found.length === 0) await noteOtherTenants(casulo, flags);
    return found;
  });
  if (flags.json) return sayJson(computers.map((computer) => Computer.toJSON(computer)));
  if (computers.length === 0 && (search || labels || onlyMemoryKills)) return say('No computer matches.');
  if (computers.length === 0) return say(`No computers. Make one with: ${typedCommand('exec')} hello -- uname -a`);
  const anyKill = computers.some(({ lastMemoryKillTime }) => lastMemoryKillTime);
  const anyLabel = computers.some((computer) => describeLabels(computer.labels));
  const saved = (cell: string): string[] => (computers.some(({ save }) => save) ? [cell] : []);
  const labelled = (cell: string): string[] => (anyLabel ? [cell] : []);
  const anySandbox = computers.some(({ sandbox }) => sandbox);
  const sandboxed = (cell: string): string[] => (anySandbox ? [cell] : []);
  sayTable(
    [
      'CONVERSATION',
      'AGENT',
      'SIZE',
      'STATE',
      'AGE',
      'COMPUTER',
      'NODE',
      ...saved('SAVED'),
      'EXPIRES',
      ...sandboxed('SANDBOX'),
      ...labelled('LABELS'),
      anyKill ? 'OUT OF MEMORY' : '',
    ],
    computers.map((computer) => [
      computer.conversationId || '(shared)',
      computer.agentId,
      computer.size,
      describeState(computer),
      roughly(Date.now() - (computer.createTime?.getTime() ?? 0)),
      computer.id,
      computer.nodeId,
      ...saved(describeSave(computer)),
      describeExpiry(computer),
      ...sandboxed(describeSandbox(computer)),
      ...labelled(describeLabels(computer.labels)),
      ago(computer.lastMemoryKillTime),
    ]),
  );
  // One cause usually fails many saves.
  const problem = computers.find(({ save }) => save?.problem)?.save?.problem;
  if (problem) say(`\nSaving fails: ${printable(problem)}`);
}

function describeSave({ state, save }: Computer): string {
  if (!save || state === ComputerState.DISCARDED) return '';
  const { time, unsavedSinceTime, problem } = save;
  const remark = problem ? ', failing' : time && unsavedSinceTime ? ', changed since' : '';
  return `${ago(time) || 'not yet'}${remark}`;
}

function describeSandbox({ state, sandbox }: Computer): string {
  if (!sandbox || state === ComputerState.DISCARDED) return sandbox?.template ?? '';
  const { template, endTime, atTimeout } = sandbox;
  if (!endTime) return `${template}, paused`;
  const fate = atTimeout === SandboxEnd.PAUSE ? 'pauses' : atTimeout === SandboxEnd.STOP ? 'stops' : 'is discarded';
  return `${template}, ${fate} in ${roughly(endTime.getTime() - Date.now())}`;
}

function describeExpiry({ state, expireTime }: Computer): string {
  if (state === ComputerState.DISCARDED) return '';
  if (!expireTime) return 'never';
  const leftMs = expireTime.getTime() - Date.now();
  // One that runs is not discarded, however short its keeping time.
  return leftMs <= 0 && state === ComputerState.RUNNING ? 'once idle' : `in ${roughly(leftMs)}`;
}

function describeState({ state, hibernateTime, explanation, retrieval }: Computer): string {
  if (retrieval) return `retrieving (${describeRetrieval(retrieval)})`;
  if (hibernateTime) return `running (${roughly(hibernateTime.getTime() - Date.now())} to hibernate)`;
  return explanation && state !== ComputerState.UNREACHABLE && state !== ComputerState.ARCHIVED
    ? `${word(state)} (${word(explanation.cause)})`
    : word(state);
}

export async function resize(conversationId: string, size: string, flags: Flags & { agent: string }): Promise<void> {
  await withClient(flags, async (casulo) => {
    const before = await computerOf(casulo, { agentId: flags.agent, conversationId });
    const after = present((await casulo.api.computers.resizeComputer({ computerId: before.id, size })).computer);
    if (flags.json) return sayJson(Computer.toJSON(after));
    const stopped = after.state === ComputerState.STOPPED && before.state !== after.state;
    say(
      `${printable(conversationId)} is now ${after.size}.${stopped ? ` ${after.nodeId === before.nodeId ? 'Shrinking' : 'Moving to a node with room'} stopped its programs; its files are kept.` : ''}`,
    );
  });
}

export async function hibernate(conversationId: string, flags: Flags & { agent: string }): Promise<void> {
  await withClient(flags, async (casulo) => {
    const { id } = await computerOf(casulo, { agentId: flags.agent, conversationId });
    const computer = present((await casulo.api.computers.hibernateComputer({ computerId: id })).computer);
    if (flags.json) sayJson(Computer.toJSON(computer));
    else say(`The computer of ${printable(conversationId)} is ${word(computer.state)}.`);
  });
}

export async function rm(conversationIds: string[], flags: Flags & { agent: string }): Promise<void> {
  await withClient(flags, async (casulo) => {
    // All are looked up first, so that one mistyped name changes nothing.
    const found = await Promise.all(
      conversationIds.map((conversationId) => computerOf(casulo, { agentId: flags.agent, conversationId })),
    );
    const discarded: unknown[] = [];
    for (const [index, { id }] of found.entries()) {
      const computer = present((await casulo.api.computers.discardComputer({ computerId: id })).computer);
      discarded.push(Computer.toJSON(computer));
      const files = computer.eraseTime ? 'Its files are deleted.' : 'Its node deletes the files when it is back.';
      if (flags.json) continue;
      say(`Discarded the computer of ${printable(conversationIds[index] ?? '')}. ${files}`);
      const { agentId, conversationId } = computer;
      const { length } = await casulo.listCheckpoints({ agentId, conversationId });
      const listing = conversationId
        ? `casulo checkpoint ls ${typedConversation(computer)}`
        : typedCommand('checkpoint ls', '--agent', agentId);
      if (length > 0) say(`Kept ${counted(length, 'named checkpoint')}. For the list: ${listing}`);
    }
    if (flags.json) sayJson(discarded);
  });
}

export async function sizes(flags: Flags): Promise<void> {
  const { sizes: all } = await withClient(flags, (casulo) => casulo.api.agents.listSizes({}));
  if (flags.json) return sayJson(all.map((size) => Size.toJSON(size)));
  const notes = new Map([
    [DEFAULT_SIZE, 'default'],
    [LARGEST_SIZE, 'Apps'],
  ]);
  sayTable(
    ['SIZE', 'CPUS', 'MEMORY', ''],
    all.map(({ name, cpus, memoryBytes }) => [name, String(cpus), formatMemory(memoryBytes), notes.get(name) ?? '']),
  );
}
