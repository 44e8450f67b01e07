import { readFileSync } from 'node:fs';
import { present } from '../client/api.js';
import {
  Casulo,
  type CasuloOptions,
  Cause,
  type Computer,
  ComputerState,
  type Question,
  type Retrieval,
  Start,
  TokenRole,
  type Turn,
  type TurnInfo,
  TurnState,
  type Workspace,
} from '../client/index.js';
import { allPages } from '../client/pages.js';
import { isUnanswered } from '../client/questions.js';
import { withProgress } from '../client/saving.js';
import type { ListComputersRequest } from '../shared/api.js';
import { CasuloError, hasReason, quoted } from '../shared/errors.js';
import { noteFirstBuild } from './builds.js';
import type { ConnectFlags } from './flags.js';
import { note } from './output.js';
import { progressLine, withWayOut } from './retrieval.js';

export function clientOptions(flags: ConnectFlags): CasuloOptions {
  const { dataDir, address, token, tenant = null, tls, tlsCa } = flags;
  return { dataDir, address, token, tenant, tls: tlsCa ? { ca: readFileSync(tlsCa) } : tls };
}

const createClient = (flags: ConnectFlags, retryForMs?: number): Casulo =>
  new Casulo({ ...clientOptions(flags), retryForMs });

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

/** For work that is about a tenant, not in one. The tenant of --tenant may not exist yet, or any more. */
export function outsideTenant<T>(flags: ConnectFlags, work: (casulo: Casulo) => Promise<T>): Promise<T> {
  return withClient({ ...flags, tenant: undefined }, work);
}

/** Works in the tenant of --tenant or of a tenant's token. An admin who names none works in each, one after another. */
export function inEachTenant<T>(
  flags: ConnectFlags,
  work: (casulo: Casulo, tenant: string) => Promise<T>,
): Promise<T[]> {
  return withClient(flags, async (own) => {
    const { token, tenant } = await own.caller();
    if (flags.tenant || token.role !== TokenRole.ADMIN) return [await work(own, tenant.id)];
    const results: T[] = [];
    for (const { id } of await own.listTenants()) {
      const casulo = createClient({ ...flags, tenant: id });
      try {
        results.push(await work(casulo, id));
      } catch (error) {
        if (!hasReason(error, 'TENANT_NOT_FOUND', 'BEING_ERASED')) throw error;
      } finally {
        casulo.close();
      }
    }
    return results;
  });
}

/** An admin could take what one tenant has for all that there is. */
export async function noteOtherTenants(casulo: Casulo, flags: ConnectFlags): Promise<void> {
  if (flags.tenant || (await casulo.caller()).token.role !== TokenRole.ADMIN) return;
  const { tenants } = await casulo.api.tenants.listTenants({ pageSize: 2 });
  if (tenants.length > 1) note('this is only the tenant default. For another, give --tenant.');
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
  const [computer] = await listComputers(casulo, { agentId, conversationId, excludeDiscarded: true });
  if (computer) return computer;
  const message = `The conversation ${quoted(conversationId)} of agent ${quoted(agentId)} has no computer. "casulo ls" lists those that do.`;
  throw new CasuloError('COMPUTER_NOT_FOUND', message);
}

export async function latestTurn(
  casulo: Casulo,
  { agentId, conversationId }: Conversation,
): Promise<TurnInfo | undefined> {
  // An empty filter would match every turn.
  if (!conversationId) return undefined;
  return (await casulo.api.turns.listTurns({ agentId, conversationId, pageSize: 1 })).turns[0];
}

interface Retrieving extends Conversation {
  acceptLoss?: boolean;
  /** In place of the line on a terminal. */
  onRetrieval?: (progress: Retrieval) => void;
}

/** Any use of it would have to wait for the object store. */
const isAway = ({ state, save }: Computer): boolean =>
  save !== undefined && (state === ComputerState.ARCHIVED || state === ComputerState.UNREACHABLE);

export async function retrieveComputer(casulo: Casulo, computerId: string, whose: Retrieving): Promise<Computer> {
  const line = progressLine();
  const { acceptLoss, onRetrieval = line.onRetrieval } = whose;
  try {
    return await casulo.computer(computerId).retrieve({ acceptLoss, onRetrieval });
  } catch (error) {
    throw withWayOut(error, whose);
  } finally {
    line.clear();
  }
}

/** For a call that may have to wait for the conversation's computer, and prints nothing meanwhile. */
export async function showingRetrieval<T>(casulo: Casulo, conversation: Conversation, call: Promise<T>): Promise<T> {
  const line = progressLine();
  try {
    return await withProgress(call, () => computerOf(casulo, conversation), line.onRetrieval);
  } catch (error) {
    throw withWayOut(error, conversation);
  } finally {
    line.clear();
  }
}

export type ConversationFlags = ConnectFlags & { agent: string };

/** Of a command that begins turns. */
export type TurnFlags = ConversationFlags & { label?: Record<string, string>; turnLabel?: Record<string, string> };

type Work<T> = (computer: Workspace, casulo: Casulo) => Promise<T>;

/** Works in a conversation's existing computer, outside any turn. */
export function withComputer<T>(conversationId: string, flags: ConversationFlags, work: Work<T>): Promise<T> {
  return withClient(flags, async (casulo) => {
    const conversation = { agentId: flags.agent, conversationId };
    const computer = await computerOf(casulo, conversation);
    // The work would do this too, but its output could not be kept apart from the progress.
    if (isAway(computer)) await retrieveComputer(casulo, computer.id, conversation);
    return work(casulo.computer(computer.id), casulo);
  });
}

/** The same for work that does not need its files, and so must not wait for them. */
export function withComputerInPlace<T>(conversationId: string, flags: ConversationFlags, work: Work<T>): Promise<T> {
  return withClient(flags, async (casulo) => {
    const conversation = { agentId: flags.agent, conversationId };
    const { id } = await computerOf(casulo, conversation);
    return work(casulo.computer(id), casulo).catch((error: unknown) => {
      throw withWayOut(error, conversation);
    });
  });
}

interface Visit extends Retrieving {
  clean?: boolean;
  checkpointGroup?: string;
  labels?: Record<string, string>;
  turnLabels?: Record<string, string>;
  /** It gets no turn for a question of one that is somebody else's. */
  onQuestion?: (question: Question, turn?: Turn) => void;
}

export function visitOf(conversationId: string, { agent, label, turnLabel }: TurnFlags): Visit {
  return { agentId: agent, conversationId, labels: label, turnLabels: turnLabel };
}

/** Passes on the questions of somebody else's turn for as long as the work takes. */
async function beside<T>(casulo: Casulo, turnId: string, { onQuestion }: Visit, work: Promise<T>): Promise<T> {
  if (!onQuestion) return work;
  const [over, told] = [new AbortController(), new Set<string>()];
  const follow = async (): Promise<void> => {
    for await (const { questions } of casulo.watchTurn(turnId, over.signal))
      for (const question of questions.filter((each) => isUnanswered(each) && !told.has(each.host))) {
        told.add(question.host);
        onQuestion(question);
      }
  };
  // If the coordinator cannot be reached, the work says so.
  follow().catch(() => undefined);
  return work.finally(() => over.abort());
}

/** Works in a turn of its own. If the conversation has one open, it works beside that instead of superseding it. */
export async function inConversation<T>(
  casulo: Casulo,
  conversation: Visit,
  work: (workspace: Workspace, lost?: string) => Promise<T>,
): Promise<T> {
  const { agentId, clean } = conversation;
  const last = await latestTurn(casulo, conversation);
  if (last && last.state !== TurnState.ENDED && !clean) {
    const { computerId } = last;
    let computer = present((await casulo.api.computers.getComputer({ computerId })).computer);
    if (isAway(computer)) computer = await retrieveComputer(casulo, computerId, conversation);
    if (computer.state !== ComputerState.DISCARDED) {
      if (conversation.labels ?? conversation.turnLabels)
        note('the labels are not used: the conversation has an open turn, so this begins none.');
      return beside(casulo, last.id, conversation, work(casulo.computer(computerId)));
    }
  }
  let begun = false;
  const stopNoting = noteFirstBuild(casulo, agentId);
  const line = progressLine();
  try {
    return await casulo.turn({ onRetrieval: line.onRetrieval, ...conversation }, (turn) => {
      begun = true;
      stopNoting();
      line.clear();
      // Whoever asked for a loss need not be told of it. Files may have been discarded by someone else.
      const asked = turn.explanation?.cause === Cause.REQUESTED && (clean || turn.start !== Start.CLEAN);
      return work(turn, asked ? undefined : turn.explanation?.message);
    });
  } catch (error) {
    stopNoting();
    line.clear();
    if (begun || clean || !hasReason(error, 'TURN_IN_PROGRESS')) throw withWayOut(error, conversation);
    return inConversation(casulo, conversation, work);
  }
}
