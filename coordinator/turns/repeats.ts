// How a repeated pause or resume is recognised. A retry may come after any number of other calls.
import { createHash } from 'node:crypto';
import { LIMITS } from '../../shared/limits.js';
import type { TurnRow } from '../store/rows.js';

type Call = 'pause' | 'resume';

/** Ids may be long, and the row is written whole at each change. */
function digest(call: Call, id: string): string {
  return createHash('sha256').update(`${call} ${id}`).digest('base64url').slice(0, 16);
}

export function hasHad({ appliedCalls }: TurnRow, call: Call, id: string): boolean {
  return !!appliedCalls?.includes(digest(call, id));
}

/** The turn, with this call among those that it has had. A call with no id cannot be told from a new one. */
export function withCall(turn: TurnRow, call: Call, id: string): TurnRow {
  if (!id) return turn;
  return { ...turn, appliedCalls: [...(turn.appliedCalls ?? []), digest(call, id)].slice(-LIMITS.rememberedTurnCalls) };
}

/** A resume whose payload arrived has had its effect, even if it was never committed: the driver has paused anew. */
export function resumeWasDelivered({ answered, pauseId }: TurnRow): boolean {
  return !!answered && !!pauseId && answered.pauseId !== pauseId;
}

export function isRepeatedResume(turn: TurnRow, resumeId: string): boolean {
  if (!resumeId) return false;
  if (turn.resumed?.resumeId === resumeId || hasHad(turn, 'resume', resumeId)) return true;
  return turn.answered?.resumeId === resumeId && resumeWasDelivered(turn);
}
