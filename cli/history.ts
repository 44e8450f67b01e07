// Reads a conversation's history, and picks the turn that a person means when they name none.
import { present } from '../client/api.js';
import type { Casulo, TurnInfo } from '../client/index.js';
import { CheckpointRef, type Restore, type TurnHistory, TurnState } from '../shared/api.js';
import { CasuloError, hasReason, quoted, SetupError } from '../shared/errors.js';
import { word } from '../shared/word.js';
import { computerOf, type Conversation } from './connect.js';
import { lineage } from './lineage.js';

const PAGE_SIZE = 100;

export interface History {
  restores: Restore[];
  /** Newest first. A page is fetched only when it is reached. */
  turns: AsyncIterable<TurnHistory>;
}

export async function historyOf(casulo: Casulo, conversation: Conversation): Promise<History> {
  const request = { computerId: (await computerOf(casulo, conversation)).id, pageSize: PAGE_SIZE };
  let page = await casulo.api.checkpoints.listHistory(request);
  async function* turns(): AsyncGenerator<TurnHistory> {
    yield* page.turns;
    while (page.nextPageToken) {
      page = await casulo.api.checkpoints.listHistory({ ...request, pageToken: page.nextPageToken });
      yield* page.turns;
    }
  }
  return { restores: page.restores, turns: turns() };
}

/** A turn's id is enough for the API, so one pasted from another conversation would act on that one. */
export async function ownTurn(casulo: Casulo, conversation: Conversation, turnId: string): Promise<string> {
  const { agentId, conversationId } = present((await casulo.api.turns.getTurn({ turnId })).turn);
  if (agentId === conversation.agentId && conversationId === conversation.conversationId) return turnId;
  throw new CasuloError(
    'TURN_NOT_FOUND',
    `--turn ${quoted(turnId)} belongs to the conversation ${quoted(conversationId)} of agent ${quoted(agentId)}.`,
  );
}

/** `wrote` is not enough: an open browser writes to the disk in every turn, without changing a listed path. */
async function mayHaveChanged(casulo: Casulo, { turn, wrote }: TurnHistory): Promise<boolean> {
  const { id, state } = present(turn);
  if (wrote === false) return false;
  if (state !== TurnState.ENDED) return true;
  try {
    const { changes, nextPageToken } = await casulo.changes(id, { pageSize: 1 });
    return changes.length > 0 || nextPageToken !== '';
  } catch (error) {
    if (!hasReason(error, 'CHECKPOINT_GONE')) throw error;
    return true;
  }
}

/** The latest turn that has not been undone, and changed something or may have. */
export async function latestWriter(
  casulo: Casulo,
  conversation: Conversation,
  { ended }: { ended: boolean },
): Promise<string> {
  const { turns, restores } = await historyOf(casulo, conversation);
  const [who, advice] = [quoted(conversation.conversationId), 'Give --turn with one that "casulo history" lists.'];
  for await (const step of lineage(turns, restores)) {
    if ('restore' in step)
      throw new SetupError(`No turn of ${who} has changed anything since a checkpoint was restored. ${advice}`);
    const turn = present(step.entry.turn);
    if ((!ended || turn.state === TurnState.ENDED) && (await mayHaveChanged(casulo, step.entry))) return turn.id;
  }
  throw new SetupError(
    restores.length > 0
      ? `Every turn of ${who} that changed something is undone. ${advice}`
      : `No ${ended ? 'ended ' : ''}turn of ${who} has changed anything.`,
  );
}

/** The files as the latest ended turn left them, or as an undo or a restore has since. */
export async function latestCheckpoint(casulo: Casulo, conversation: Conversation): Promise<CheckpointRef> {
  const { turns, restores } = await historyOf(casulo, conversation);
  const [restore] = restores;
  for await (const entry of turns) {
    const { id, state, beginTime } = present(entry.turn);
    if (restore && present(restore.time) > present(beginTime)) break;
    if (state === TurnState.ENDED) return CheckpointRef.fromPartial({ afterTurn: id });
  }
  if (restore) return present(restore.checkpoint);
  throw new SetupError(
    `No turn of ${quoted(conversation.conversationId)} has ended yet. "casulo checkpoint create" saves its files as they are.`,
  );
}

/** How it ended, or else its state. */
export function outcomeOf({ state, explanation }: TurnInfo): string {
  return word(state === TurnState.ENDED && explanation ? explanation.cause : state);
}
