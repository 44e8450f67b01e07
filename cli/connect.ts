import { readFileSync } from 'node:fs';
import { Casulo, Cause, type Computer, Start, TurnState, type Workspace } from '../client/index.js';
import type { ListComputersRequest } from '../shared/api.js';
import { CasuloError, hasReason, quoted } from '../shared/errors.js';
import { LIMITS } from '../shared/limits.js';
import { noteFirstBuild } from './builds.js';
import type { ConnectFlags } from './flags.js';

function createClient({ dataDir, address, token, tls, tlsCa }: ConnectFlags, retryForMs?: number): Casulo {
  return new Casulo({ dataDir, address, token, retryForMs, tls: tlsCa ? { ca: readFileSync(tlsCa) } : tls });
}

/** Fails at once if there is no coordinator. Once there has been one, the work outlasts its restart. */
export async function withClient<T>(flags: ConnectFlags, work: (casulo: Casulo) => Promise<T>): Promise<T> {
  const [probe, casulo] = [createClient(flags, 0), createClient(flags)];
  try {
    await probe.api.agents.listSizes({}, { timeoutMs: 10_000 });
    return await work(casulo);
  } finally {
    probe.close();
    casulo.close();
  }
}

/** Every page of a list. */
export async function allPages<Page extends { nextPageToken: string }>(
  list: (request: { pageSize: number; pageToken: string }) => Promise<Page>,
): Promise<Page[]> {
  const pages: Page[] = [];
  do pages.push(await list({ pageSize: LIMITS.pageSize, pageToken: pages.at(-1)?.nextPageToken ?? '' }));
  while (pages.at(-1)?.nextPageToken);
  return pages;
}

export async function listComputers(
  casulo: Casulo,
  filter: Partial<Omit<ListComputersRequest, 'pageSize' | 'pageToken'>>,
): Promise<Computer[]> {
  const pages = await allPages((page) => casulo.api.computers.listComputers({ ...filter, ...page }));
  return pages.flatMap(({ computers }) => computers);
}

export interface Conversation {
  agentId: string;
  conversationId: string;
}

export async function computerOf(casulo: Casulo, conversation: Conversation): Promise<Computer> {
  const { agentId, conversationId } = conversation;
  // An empty filter would match every computer.
  if (!conversationId) throw new CasuloError('INVALID_ARGUMENT', "The conversation's id is empty.");
  await casulo.api.agents.getAgent({ agentId });
  const [computer] = await listComputers(casulo, { ...conversation, excludeDiscarded: true });
  if (computer) return computer;
  const message = `The conversation ${quoted(conversationId)} of agent ${quoted(agentId)} has no computer. "casulo ls" lists those that do.`;
  throw new CasuloError('COMPUTER_NOT_FOUND', message);
}

export type ConversationFlags = ConnectFlags & { agent: string };

/** Works in a conversation's existing computer, outside any turn. */
export function withComputer<T>(
  conversationId: string,
  flags: ConversationFlags,
  work: (computer: Workspace, casulo: Casulo) => Promise<T>,
): Promise<T> {
  return withClient(flags, async (casulo) => {
    const { id } = await computerOf(casulo, { agentId: flags.agent, conversationId });
    return work(casulo.computer(id), casulo);
  });
}

/** Works in a turn of its own. If the conversation has one open, it works beside that instead of superseding it. */
export async function inConversation<T>(
  casulo: Casulo,
  conversation: Conversation & { clean?: boolean; checkpointGroup?: string },
  work: (workspace: Workspace, lost?: string) => Promise<T>,
): Promise<T> {
  const { agentId, conversationId, clean } = conversation;
  const [last] = (await casulo.api.turns.listTurns({ agentId, conversationId, pageSize: 1 })).turns;
  if (last && last.state !== TurnState.ENDED && conversationId && !clean) return work(casulo.computer(last.computerId));
  let begun = false;
  const stopNoting = noteFirstBuild(casulo, agentId);
  try {
    return await casulo.turn(conversation, (turn) => {
      begun = true;
      stopNoting();
      // Whoever asked for a loss need not be told of it. Files may have been discarded by someone else.
      const asked = turn.explanation?.cause === Cause.REQUESTED && (clean || turn.start !== Start.CLEAN);
      return work(turn, asked ? undefined : turn.explanation?.message);
    });
  } catch (error) {
    stopNoting();
    if (begun || clean || !hasReason(error, 'TURN_IN_PROGRESS')) throw error;
    return inConversation(casulo, conversation, work);
  }
}
