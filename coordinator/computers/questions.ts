// A turn's questions about hosts, as steps on a draft.
import { Answer, type Question } from '../../shared/api.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import type { AllowedHost, QuestionRow, TurnRow } from '../store/rows.js';
import type { Change } from './change.js';

export function unanswered({ questions = [] }: TurnRow): QuestionRow[] {
  return questions.filter(({ answer }) => answer === Answer.UNSPECIFIED);
}

export function roomForQuestions(turn: TurnRow): number {
  const { unanswered: atOnce, turn: inAll } = LIMITS.questions;
  return Math.min(atOnce - unanswered(turn).length, inAll - (turn.questions?.length ?? 0));
}

/** A turn that waits takes it too: a pause may overtake a question, and its node raises each only once. */
export function ask(
  change: Change,
  before: TurnRow,
  { host, port, processId, command }: Question,
  holdMs: number,
): void {
  const { questions = [] } = before;
  const known = questions.some((each) => each.host === host);
  if (known || roomForQuestions(before) === 0) return;
  const times = { askedAt: change.at, heldUntil: change.at + holdMs };
  const question = { host, port, processId, command, answer: Answer.UNSPECIFIED, ...times };
  change.emit('turn.asked', { turn: change.updateTurn(before, { questions: [...questions, question] }), question });
}

export function answer(change: Change, before: TurnRow, host: string, given: Answer): TurnRow {
  const { questions = [], conversationId } = before;
  const asked = questions.find((each) => each.host === host);
  if (!asked)
    throw new CasuloError(
      'QUESTION_NOT_FOUND',
      `The turn has no question about ${quoted(host)}. Give the host of one of its questions.`,
    );
  if (asked.answer === given) return before;
  const others = without(change, conversationId, [host]);
  const own = given === Answer.ALLOW_CONVERSATION ? [{ host, conversationId }] : [];
  // The oldest are asked about again.
  change.update({ allowedHosts: [...others, ...own].slice(-LIMITS.allowedHostsPerComputer) });
  const question = { ...asked, answer: given };
  const turn = change.updateTurn(before, { questions: questions.map((each) => (each === asked ? question : each)) });
  change.emit('turn.answered', { turn, question });
  return turn;
}

/** Returns those of the hosts that the conversation was allowed. */
export function revoke(change: Change, conversationId: string, hosts: string[]): string[] {
  const { allowedHosts = [] } = change.computer;
  const kept = without(change, conversationId, hosts);
  const revoked = allowedHosts.flatMap((each) => (kept.includes(each) ? [] : each.host));
  if (revoked.length > 0) change.update({ allowedHosts: kept });
  for (const host of revoked) {
    const turn = change.openTurns.find((each) => each.conversationId === conversationId);
    if (turn?.questions?.some((each) => each.host === host)) answer(change, turn, host, Answer.REFUSE);
  }
  return revoked;
}

function without({ computer }: Change, conversationId: string, hosts: string[]): AllowedHost[] {
  return (computer.allowedHosts ?? []).filter(
    (each) => each.conversationId !== conversationId || !hosts.includes(each.host),
  );
}
