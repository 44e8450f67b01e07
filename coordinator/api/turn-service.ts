import {
  Answer,
  type BeginTurnResponse,
  Cause,
  Start,
  type Turn,
  type TurnServiceDefinition,
  WaitReason,
} from '../../shared/api.js';
import { LIMITS } from '../../shared/limits.js';
import type { Handlers } from '../../shared/rpc/serve.js';
import { DEFAULT_AGENT } from '../agents/agents.js';
import { turnView } from '../computers/views.js';
import type { Core } from '../core.js';
import type { Arrival, TurnRow } from '../store/rows.js';
import { checkOptionalText, checkText, invalid, readPage } from '../checks.js';

const CALLER_CAUSES = [Cause.COMPLETED, Cause.CANCELLED, Cause.FAILED];
const ANSWERS = [Answer.ALLOW_TURN, Answer.ALLOW_CONVERSATION, Answer.REFUSE];

export function turnService({ context, turns, registry }: Core): Handlers<TurnServiceDefinition> {
  const view = (row: TurnRow): Turn => turnView(row, context.timers.signalTimeoutMs);
  const arrived = async (row: TurnRow, found: Arrival): Promise<Partial<BeginTurnResponse>> => ({
    turn: view(row),
    computer: registry.view(await registry.row(row.computerId)),
    start: found.start,
    explanation: found.explanation,
  });

  return {
    async beginTurn(request, signal) {
      checkOptionalText('agent_id', request.agentId);
      checkText('conversation_id', request.conversationId);
      checkOptionalText('turn_id', request.turnId);
      checkOptionalText('checkpoint_group', request.checkpointGroup);
      const row = await turns.begin({ ...request, agentId: request.agentId || DEFAULT_AGENT }, signal);
      return arrived(row, row.began);
    },

    async signalTurn({ turnId }) {
      const { turn } = await turns.open(checkText('turn_id', turnId));
      turn.signal(context.clock.monotonic());
      return { turn: view(turn.row) };
    },

    async pauseTurn({ turnId, reason, pauseId }) {
      checkText('turn_id', turnId);
      checkOptionalText('pause_id', pauseId);
      if (reason !== WaitReason.APPROVAL && reason !== WaitReason.CREDENTIAL) {
        throw invalid('reason must be WAIT_REASON_APPROVAL or WAIT_REASON_CREDENTIAL.');
      }
      return { turn: view(await turns.pause({ turnId, reason, pauseId })) };
    },

    async resumeTurn(request, signal) {
      checkText('turn_id', request.turnId);
      checkOptionalText('resume_id', request.resumeId);
      if (request.payload.length > LIMITS.payloadBytes) {
        throw invalid(`payload has ${request.payload.length} bytes, and the limit is ${LIMITS.payloadBytes}.`);
      }
      const row = await turns.resume(request, signal);
      const hasDriver = registry.find(row.computerId)?.reported.drivenTurnIds.includes(row.id);
      return { ...(await arrived(row, row.resumed ?? { start: Start.CONTINUED })), hasDriver };
    },

    async answerQuestion({ turnId, host, answer }) {
      checkText('turn_id', turnId);
      checkText('host', host);
      if (!ANSWERS.includes(answer)) throw invalid(`answer must be one of ${ANSWERS.join(', ')}.`);
      return { turn: view(await turns.answer({ turnId, host: host.trim().toLowerCase(), answer })) };
    },

    async endTurn({ turnId, cause: given }) {
      checkText('turn_id', turnId);
      const cause = given === Cause.UNSPECIFIED ? Cause.COMPLETED : given;
      if (!CALLER_CAUSES.includes(cause)) throw invalid(`cause must be one of ${CALLER_CAUSES.join(', ')}.`);
      return { turn: view(await turns.end(turnId, cause)) };
    },

    getTurn: async ({ turnId }) => ({ turn: view(await registry.turn(checkText('turn_id', turnId))) }),

    async listTurns(request) {
      const { rows, nextPageToken } = await readPage(request, (page) => context.store.turns(page));
      return { turns: rows.map(view), nextPageToken };
    },

    async *watchTurn({ turnId }, signal) {
      const open = registry.openTurn(checkText('turn_id', turnId));
      for await (const row of open?.turn.watch(signal) ?? [await registry.turn(turnId)]) yield { turn: view(row) };
    },
  };
}
