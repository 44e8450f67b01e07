// Questions and refusals in words, and the commands that answer a question.
import { Answer, type Question, RefusalReason } from '../shared/api.js';
import { defaultDataDir } from '../shared/connection.js';
import type { ConversationFlags } from './connect.js';
import { printable } from './output.js';
import { typedConversation } from './shell-quote.js';

export const ANSWER_WORDS: Partial<Record<Answer, string>> = {
  [Answer.UNSPECIFIED]: 'unanswered',
  [Answer.ALLOW_TURN]: 'allowed for the turn',
  [Answer.ALLOW_CONVERSATION]: 'allowed for the conversation',
  [Answer.REFUSE]: 'refused for the turn',
};

export const REASON_WORDS: Partial<Record<RefusalReason, string>> = {
  [RefusalReason.NOT_LISTED]: "not in the agent's network",
  [RefusalReason.NEEDS_PORT]: "needs name:port in the agent's network",
  [RefusalReason.PROTECTED_ADDRESS]: "its address is private or the host's",
  [RefusalReason.PENDING]: 'no answer in time',
  [RefusalReason.DECLINED]: 'the person said no',
  [RefusalReason.NO_TURN]: 'no busy turn in which to ask',
  [RefusalReason.TOO_MANY_QUESTIONS]: 'too many questions',
  [RefusalReason.OTHER_HOST]: 'asked for over a connection to another name',
  [RefusalReason.BAD_CERTIFICATE]: 'its certificate is not trusted',
};

export function describeQuestion({ host, command }: Question): string {
  return printable(command ? `${host}, for: ${command.replace(/\s+/g, ' ')}` : host);
}

/** Another terminal may have other variables. The token is left to CASULO_TOKEN. */
function connectionWords({ dataDir, address, tls, tlsCa }: ConversationFlags): string[] {
  return [
    ...(dataDir === defaultDataDir() ? [] : ['--data-dir', dataDir]),
    ...(address ? ['--address', address.join(',')] : []),
    ...(tlsCa ? ['--tls-ca', tlsCa] : tls ? ['--tls'] : []),
  ];
}

/** Three indented lines, ready to be pasted. */
export function answerCommands(conversationId: string, flags: ConversationFlags, host: string): string {
  // The computer chose the name.
  const guard = host.startsWith('-') && !conversationId.startsWith('-') ? ['--'] : [];
  const line = (verb: string, ...own: string[]): string =>
    `  casulo ${verb} ${typedConversation({ agentId: flags.agent, conversationId }, ...connectionWords(flags), ...own, ...guard)} ${host}`;
  return [line('allow'), line('allow', '--for', 'conversation'), line('refuse')].join('\n');
}

export function heldNotice(conversationId: string, flags: ConversationFlags, { host }: Question): string {
  const commands = answerCommands(conversationId, flags, host);
  return `connections to ${host} are held until someone answers. In another terminal, run one of:\n${commands}`;
}
