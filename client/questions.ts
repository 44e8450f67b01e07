// A turn's questions about hosts that its agent's network does not list.
import { Answer, type Explanation, type Question, RefusalReason, type Turn as TurnInfo } from '../shared/api.js';
import { hasReason, messageOf } from '../shared/errors.js';
import { type Link, present } from './api.js';
import { check, is } from './checks.js';

const ANSWERS = { turn: Answer.ALLOW_TURN, conversation: Answer.ALLOW_CONVERSATION, refuse: Answer.REFUSE };

/** Allow the host for the turn or for the conversation, or refuse it for the rest of the turn. */
export type Decision = keyof typeof ANSWERS;

export const isUnanswered = ({ answer }: Question): boolean => answer === Answer.UNSPECIFIED;

export async function answer(link: Link, turnId: string, host: string, decision: Decision): Promise<TurnInfo> {
  check('answer', decision, is.oneOf(...Object.keys(ANSWERS)));
  return present((await link.api.turns.answerQuestion({ turnId, host, answer: ANSWERS[decision] })).turn);
}

/** Questions do not change a turn's version, so that cannot tell a late reply. But none is ever dropped or unanswered. */
export function merged(known: Question[], heard: Question[]): Question[] {
  const byHost = new Map(known.map((question) => [question.host, question]));
  for (const question of heard)
    if (!byHost.has(question.host) || !isUnanswered(question)) byHost.set(question.host, question);
  return [...byHost.values()];
}

/** Whether the turn has a question for each host whose approval the explanation says is pending. */
export function showsPending({ questions }: TurnInfo, { refusals }: Explanation): boolean {
  return (refusals?.hosts ?? []).every(
    ({ host, port, reason }) =>
      reason !== RefusalReason.PENDING || questions.some((each) => [host, `${host}:${port}`].includes(each.host)),
  );
}

/** Puts each question to a callback once, and delivers what that returns, even after the turn has paused. */
export class Asker {
  private offered = new Set<string>();
  private readonly deciding = new Set<string>();

  constructor(
    private readonly link: Link,
    private readonly decide: (question: Question) => Promise<Decision | undefined | void>,
    private readonly deliver: (host: string, decision: Decision) => Promise<unknown>,
  ) {}

  offer(questions: Question[]): void {
    for (const question of questions.filter(isUnanswered))
      if (!this.offered.has(question.host)) void this.settle(question);
  }

  /** Those that it left unanswered will be offered once more. */
  startOver(): void {
    this.offered = new Set(this.deciding);
  }

  private async settle(question: Question): Promise<void> {
    const { host } = question;
    const warn = (what: string, error: unknown): void =>
      process.emitWarning(`${what}, so the question about ${host} stays unanswered: ${messageOf(error)}`);
    this.offered.add(host);
    this.deciding.add(host);
    try {
      const decision = await this.decide(question).catch((error: unknown) => warn('onQuestion threw', error));
      if (decision !== undefined && decision !== null) await this.deliver(host, decision);
    } catch (error) {
      if (!hasReason(error, 'TURN_ENDED') && !this.link.closed) warn("onQuestion's answer was not taken", error);
    } finally {
      this.deciding.delete(host);
    }
  }
}
