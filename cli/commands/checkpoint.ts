import { pipeline } from 'node:stream/promises';
import type { Command } from 'commander';
import type { Casulo } from '../../client/index.js';
import { Checkpoint, type CheckpointRef } from '../../shared/api.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import { sayForked, sayRestored } from '../checkpoint-words.js';
import { type Conversation, type ConversationFlags, showingRetrieval, withClient, withComputer } from '../connect.js';
import type { ConnectFlags } from '../flags.js';
import { ago, printable, say, sayJson, sayTable } from '../output.js';
import { typedCommand } from '../shell-quote.js';

type Flags = ConnectFlags & { json?: boolean; agent?: string };
type RefFlags = Flags & Partial<Omit<CheckpointRef, 'name'>>;

function refOf(name: string | undefined, flags: RefFlags, command: Command): Partial<CheckpointRef> {
  const { beforeTurn, afterTurn, beforeRestore } = flags;
  const ref = { name, beforeTurn, afterTurn, beforeRestore };
  if (Object.values(ref).filter(Boolean).length === 1) return ref;
  return command.error(
    `error: give one of a checkpoint's name, --before-turn, --after-turn and --before-restore.\nUsage: casulo checkpoint ${command.name()} ${command.usage()}`,
  );
}

/** For a command whose optional name comes before the argument that it needs. */
const nameAnd = (first: string, second: string | undefined): [string | undefined, string] =>
  second === undefined ? [undefined, first] : [first, second];

export function create(conversationId: string, name: string, flags: Flags & ConversationFlags): Promise<void> {
  return withComputer(conversationId, flags, async (computer) => {
    const checkpoint = await computer.checkpoint(name);
    if (flags.json) sayJson(Checkpoint.toJSON(checkpoint));
    else say(`Saved the files of ${printable(conversationId)} as the checkpoint ${printable(name)}.`);
  });
}

export async function ls(conversationId: string | undefined, flags: Flags): Promise<void> {
  const agentId = flags.agent ?? (conversationId && (process.env.CASULO_AGENT || 'default'));
  const checkpoints = await withClient(flags, (casulo) => casulo.listCheckpoints({ agentId, conversationId }));
  if (flags.json) return sayJson(checkpoints.map((checkpoint) => Checkpoint.toJSON(checkpoint)));
  if (checkpoints.length === 0)
    return say(`No named checkpoints. Make one with: ${typedCommand('checkpoint create')} CONVERSATION NAME`);
  const anySaved = checkpoints.some(({ saved }) => saved);
  sayTable(
    ['CHECKPOINT', 'CONVERSATION', 'AGENT', 'TAKEN', 'NODE', anySaved ? 'SAVED' : ''],
    checkpoints.map((each) => [
      each.name,
      each.conversationId || '(shared)',
      each.agentId,
      ago(each.createTime),
      each.nodeId,
      anySaved ? (each.saved ? 'yes' : 'not yet') : '',
    ]),
  );
}

/** The API would give a mistyped conversation a computer. */
async function checkKnown(casulo: Casulo, conversation: Conversation): Promise<void> {
  const { agentId, conversationId } = conversation;
  const { agents, computers, turns, checkpoints } = casulo.api;
  const request = { ...conversation, pageSize: 1 };
  await agents.getAgent({ agentId });
  if ((await computers.listComputers(request)).computers.length > 0) return;
  if ((await turns.listTurns(request)).turns.length > 0) return;
  // A named checkpoint outlasts the records of its computer and turns.
  if ((await checkpoints.listCheckpoints(request)).checkpoints.length > 0) return;
  throw new CasuloError(
    'COMPUTER_NOT_FOUND',
    `Agent ${quoted(agentId)} has no conversation ${quoted(conversationId)}. "casulo checkpoint fork" starts a new one from a checkpoint.`,
  );
}

export async function restore(
  conversationId: string,
  name: string | undefined,
  flags: RefFlags & ConversationFlags,
  command: Command,
): Promise<void> {
  const ref = refOf(name, flags, command);
  // To the API an empty id means the checkpoint's own conversation.
  if (!conversationId) command.error("error: the conversation's id is empty.");
  const conversation = { agentId: flags.agent, conversationId };
  const restored = await withClient(flags, async (casulo) => {
    await checkKnown(casulo, conversation);
    return showingRetrieval(casulo, conversation, casulo.restore(ref, conversation));
  });
  sayRestored(restored, ref, flags.json);
}

export async function fork(
  first: string,
  second: string | undefined,
  flags: RefFlags,
  command: Command,
): Promise<void> {
  const [name, conversationId] = nameAnd(first, second);
  const ref = refOf(name, flags, command);
  const computer = await withClient(flags, (casulo) => casulo.fork(ref, { agentId: flags.agent, conversationId }));
  sayForked(computer, ref, flags.json);
}

export function cat(first: string, second: string | undefined, flags: RefFlags, command: Command): Promise<void> {
  const [name, path] = nameAnd(first, second);
  const ref = refOf(name, flags, command);
  return withClient(flags, (casulo) =>
    pipeline(casulo.readCheckpointFileStream(ref, path), process.stdout, { end: false }),
  );
}

export function rm(names: string[], flags: Flags): Promise<void> {
  return withClient(flags, async (casulo) => {
    // All are looked up first, so that one mistyped name changes nothing.
    for (const name of names) await casulo.api.checkpoints.getCheckpoint({ name });
    for (const name of names) {
      await casulo.deleteCheckpoint(name);
      if (!flags.json) say(`Deleted the checkpoint ${printable(name)}.`);
    }
    if (flags.json) sayJson(names.map((name) => ({ name })));
  });
}
