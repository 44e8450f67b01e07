// How the terminal speaks of checkpoints.
import { type CheckpointRef, Computer, type Restore, RestoreCheckpointResponse } from '../shared/api.js';
import { printable, say, sayJson } from './output.js';
import { typedConversation } from './shell-quote.js';

export function describeRef({ name, beforeTurn, afterTurn, beforeRestore }: Partial<CheckpointRef>): string {
  if (beforeTurn) return `before turn ${printable(beforeTurn)}`;
  if (afterTurn) return `after turn ${printable(afterTurn)}`;
  return beforeRestore ? `before restore ${printable(beforeRestore)}` : `checkpoint ${printable(name ?? '')}`;
}

const filesOf = (ref: Partial<CheckpointRef>): string => `the files ${ref.name ? 'of' : 'from'} ${describeRef(ref)}`;

export function sayForked(computer: Computer, ref: Partial<CheckpointRef>, json?: boolean): void {
  if (json) return sayJson(Computer.toJSON(computer));
  const { conversationId, agentId } = computer;
  say(`${printable(conversationId)} of agent ${printable(agentId)} has a new computer, with ${filesOf(ref)}.`);
}

export function sayRestored(
  { computer, restore }: { computer: Computer; restore?: Restore },
  ref: Partial<CheckpointRef>,
  json?: boolean,
): void {
  if (json) return sayJson(RestoreCheckpointResponse.toJSON({ computer, restore }));
  if (!restore) return sayForked(computer, ref);
  say(`${printable(computer.conversationId)} now has ${filesOf(ref)}, and no processes.`);
  say(
    `To take this back:\n\n  casulo checkpoint restore ${typedConversation(computer, '--before-restore', restore.id)}`,
  );
}
