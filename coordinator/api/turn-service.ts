import {
  Answer,
  type BeginTurnResponse,
  Cause,
  Start,
  type Turn,
  type TurnServiceDefinition,
  WaitReason,
} from '../../shared/api.js';
import { quoted } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import { DEFAULT_AGENT } from '../agents/agents.js';
import { turnView } from '../computers/views.js';
import type { Core } from '../core.js';
import type { Arrival, TurnRow } from '../store/rows.js';
import { checkLabels, checkOptionalText, checkText, invalid, readPage } from '../checks.js';
import type { Served } from './gate.js';

const CALLER_CAUSES = [Cause.COMPLETED, Cause.CANCELLED, Cause.FAILED];
const ANSWERS = [Answer.ALLOW_TURN, Answer.ALLOW_CONVERSATION, Answer.REFUSE];

export function turnService({ context, turns, registry, sandboxes }: Core): Served<TurnServiceDefinition> {
  const view = (row: TurnRow): Turn => turnView(row, context);
  const arrived = async (row: TurnRow, found: Arrival): Promise<Partial<BeginTurnResponse>> => ({
    turn: view(row),
    computer: registry.view(await registry.row(row.computerId)),
    start: found.start,
    explanation: found.explanation,
  });

  return {
    async beginTurn(request, signal, { tenant, actor: caller }) {
      checkOptionalText('agent_id', request.agentId);
      checkText('conversation_id', request.conversationId);
      checkOptionalText('turn_id', request.turnId);
      checkOptionalText('checkpoint_group', request.checkpointGroup);
      checkLabels('labels', request.labels);
      checkLabels('turn_labels', request.turnLabels);
      const agentId = request.agentId || DEFAULT_AGENT;
      const sandbox = (await sandboxes.find(request.conversationId))?.row;
      if (sandbox?.tenant === tenant && sandbox.agentId !== agentId)
        throw invalid(
          `The conversation is a sandbox of the agent ${quoted(sandbox.agentId)}. Name that agent, as with --agent.`,
        );
      const row = await turns.begin({ ...request, tenant, caller, agentId }, signal);
      return arrived(row, row.began);
    },

    async signalTurn({ turnId }, _, { tenant }) {
      const { turn } = await turns.open(tenant, checkText('turn_id', turnId));
      turn.signal(context.clock.monotonic());
      return { turn: view(turn.row) };
    },

    async pauseTurn({ turnId, reason, pauseId }, _, { tenant }) {
      checkText('turn_id', turnId);
      checkOptionalText('pause_id', pauseId);
      if (reason !== WaitReason.APPROVAL && reason !== WaitReason.CREDENTIAL) {
        throw invalid('reason must be WAIT_REASON_APPROVAL or WAIT_REASON_CREDENTIAL.');
      }
      return { turn: view(await turns.pause(tenant, { turnId, reason, pauseId })) };
    },

    async resumeTurn(request, signal, { tenant }) {
      checkText('turn_id', request.turnId);
      checkOptionalText('resume_id', request.resumeId);
      if (request.payload.length > LIMITS.payloadBytes) {
        throw invalid(`payload has ${request.payload.length} bytes, and the limit is ${LIMITS.payloadBytes}.`);
      }
      const row = await turns.resume(tenant, request, signal);
      const hasDriver = registry.find(row.computerId)?.reported.drivenTurnIds.includes(row.id);
      return { ...(await arrived(row, row.resumed ?? { start: Start.CONTINUED })), hasDriver };
    },

    async answerQuestion({ turnId, host, answer }, _, { tenant }) {
      checkText('turn_id', turnId);
      checkText('host', host);
      if (!ANSWERS.includes(answer)) throw invalid(`answer must be one of ${ANSWERS.join(', ')}.`);
      return { turn: view(await turns.answer(tenant, { turnId, host: host.trim().toLowerCase(), answer })) };
    },

    async endTurn({ turnId, cause: given }, _, { tenant }) {
      checkText('turn_id', turnId);
      const cause = given === Cause.UNSPECIFIED ? Cause.COMPLETED : given;
      if (!CALLER_CAUSES.includes(cause)) throw invalid(`cause must be one of ${CALLER_CAUSES.join(', ')}.`);
      return { turn: view(await turns.end(tenant, turnId, cause)) };
    },

    getTurn: async ({ turnId }, _, { tenant }) => ({
      turn: view(await registry.turn(tenant, checkText('turn_id', turnId))),
    }),

    async listTurns(request, _, { tenant }) {
      const { rows, nextPageToken } = await readPage(tenant, request, (page) => context.store.turns(page));
      return { turns: rows.map(view), nextPageToken };
    },

    async *watchTurn({ turnId }, signal, { tenant }) {
      const open = registry.openTurn(tenant, checkText('turn_id', turnId));
      for await (const row of open?.turn.watch(signal) ?? [await registry.turn(tenant, turnId)])
        yield { turn: view(row) };
    },
  };
}
