// Questions and traffic, put into words.
import { Answer, type HostTraffic, RefusalReason, type Turn } from '../../shared/api.js';
import { counted } from '../text.js';

export const ANSWERS: Partial<Record<Answer, string>> = {
  [Answer.ALLOW_TURN]: 'allowed for the turn',
  [Answer.ALLOW_CONVERSATION]: 'allowed for the conversation',
  [Answer.REFUSE]: 'refused',
};

export const REASONS: Record<RefusalReason, string> = {
  [RefusalReason.NOT_LISTED]: "It is not in the agent's network.",
  [RefusalReason.NEEDS_PORT]: "Its protocol carries no name, so the agent's network needs name:port.",
  [RefusalReason.PROTECTED_ADDRESS]: "Its address is private or the host's own, and in no allowed range.",
  [RefusalReason.PENDING]: 'The question had no answer in time.',
  [RefusalReason.DECLINED]: 'The answer was no.',
  [RefusalReason.NO_TURN]: 'No turn was busy in which to ask.',
  [RefusalReason.TOO_MANY_QUESTIONS]: 'The turn had as many questions as it may.',
  [RefusalReason.OTHER_HOST]: 'The request came on a connection that was made for another name.',
  [RefusalReason.BAD_CERTIFICATE]: 'The node does not trust its certificate, so it got no credential.',
  [RefusalReason.UNSPECIFIED]: '',
  [RefusalReason.UNRECOGNIZED]: '',
};

/** Empty if the turn has no record of the network. */
export function trafficSummary({ hosts, questions }: Turn): string {
  const count = (what: string, has: (each: HostTraffic) => number): string[] => {
    const { size } = new Set(hosts.filter(has).map(({ host }) => host));
    return size > 0 ? [`${size} ${what}`] : [];
  };
  return [
    ...count('reached', (each) => each.connections),
    ...count('refused', (each) => each.refusals),
    ...(questions.length > 0 ? [counted(questions.length, 'question')] : []),
  ].join(', ');
}

/** The entries of a list that was typed with commas or spaces. */
export const entriesOf = (text: string): string[] => text.split(/[\s,]+/).filter(Boolean);
