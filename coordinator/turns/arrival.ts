import { Cause, Start } from '../../shared/api.js';
import { explain } from '../explanations/explain.js';
import type { Arrival, ComputerRow, LastVisit } from '../store/rows.js';

export interface History {
  /** The conversation's latest turn: the one before a new turn, or the turn itself when it resumes. */
  lastTurn?: Omit<LastVisit, 'cause'> & Partial<LastVisit>;
  /** The present computer's boot before this call woke it. */
  bootBefore: number;
}

/**
 * What is left of a conversation's earlier work. It is judged against the conversation's own last turn, so a loss
 * is told even if another conversation, or a call outside any turn, has since restarted or replaced the computer.
 */
export function arrival(
  computer: Pick<ComputerRow, 'id' | 'boot' | 'hadTurn' | 'stopExplanation' | 'locale' | 'replaced'>,
  { lastTurn, bootBefore }: History,
): Arrival {
  if (computer.replaced) return { start: Start.RESTARTED, explanation: computer.replaced };
  if (!lastTurn) {
    if (!computer.hadTurn) return { start: Start.CLEAN };
    return { start: computer.boot === bootBefore ? Start.CONTINUED : Start.RESTARTED };
  }
  if (lastTurn.computerId !== computer.id) {
    const { cause = Cause.UNSPECIFIED, lostWork } = lastTurn;
    return { start: Start.CLEAN, explanation: explain(computer.locale, 'discarded', { cause, lostWork }) };
  }
  if (lastTurn.boot !== computer.boot) return { start: Start.RESTARTED, explanation: computer.stopExplanation };
  return { start: Start.CONTINUED };
}
