import type { Casulo, Decision, TurnInfo } from '../../client/index.js';
import { isUnanswered } from '../../client/questions.js';
import { HostTraffic, Question, TurnState } from '../../shared/api.js';
import { quoted, SetupError } from '../../shared/errors.js';
import { formatHost, plainName } from '../../shared/hosts.js';
import { word } from '../../shared/word.js';
import { computerOf, type Conversation, type ConversationFlags, latestTurn, withClient } from '../connect.js';
import { ownTurn } from '../history.js';
import { ago, amount, printable, say, sayJson, sayTable } from '../output.js';
import { ANSWER_WORDS, answerCommands, REASON_WORDS } from '../questions.js';

type Flags = ConversationFlags & { json?: boolean };

export function allow(id: string, hosts: string[], flags: Flags & { for: 'turn' | 'conversation' }): Promise<void> {
  return answer(id, hosts, flags.for, flags);
}

export function refuse(id: string, hosts: string[], flags: Flags): Promise<void> {
  return answer(id, hosts, 'refuse', flags);
}

function answer(conversationId: string, typed: string[], decision: Decision, flags: Flags): Promise<void> {
  const [conversation, hosts] = [{ agentId: flags.agent, conversationId }, typed.map(plainName)];
  return withClient(flags, async (casulo) => {
    await computerOf(casulo, conversation);
    let turn = await latestTurn(casulo, conversation);
    if (!turn || turn.state === TurnState.ENDED)
      throw new SetupError(
        "The conversation has no open turn, and a question ends with its turn. Answer while the command waits, or add the host to the agent's network.",
      );
    const asked = turn.questions.map(({ host }) => host);
    const missing = hosts.find((host) => !asked.includes(host));
    if (missing !== undefined)
      throw new SetupError(
        `The turn has no question about ${quoted(missing)}, so none was answered. It has asked about ${asked.join(', ') || 'nothing'}.`,
      );
    for (const host of hosts) turn = await casulo.answer(turn.id, host, decision);
    const answered = turn.questions.filter(({ host }) => hosts.includes(host));
    if (flags.json) sayJson(answered.map((question) => Question.toJSON(question)));
    else for (const { host, answer } of answered) say(`${host} is ${ANSWER_WORDS[answer]}.`);
  });
}

export function hosts(conversationId: string, flags: Flags & { turn?: string; revoke?: string[] }): Promise<void> {
  const conversation = { agentId: flags.agent, conversationId };
  return withClient(flags, async (casulo) => {
    const turn = flags.turn
      ? (await casulo.api.turns.getTurn({ turnId: await ownTurn(casulo, conversation, flags.turn) })).turn
      : await latestTurn(casulo, conversation);
    // A conversation's turns outlast its computer.
    if (!turn || flags.revoke) await computerOf(casulo, conversation);
    const allowed = await casulo.allowedHosts(conversation);
    if (flags.revoke) return revoke(casulo, conversation, flags.revoke.map(plainName), allowed, flags);
    if (flags.json)
      return sayJson({
        turnId: turn?.id,
        hosts: turn?.hosts.map((each) => HostTraffic.toJSON(each)) ?? [],
        questions: turn?.questions.map((each) => Question.toJSON(each)) ?? [],
        allowedHosts: allowed,
      });
    if (turn) sayTurn(turn, flags);
    else say('The conversation has had no turn.');
    if (allowed.length > 0) say(`\nAllowed for the conversation: ${allowed.join(' ')}`);
  });
}

async function revoke(
  casulo: Casulo,
  conversation: Conversation,
  hosts: string[],
  allowed: string[],
  { json }: Flags,
): Promise<void> {
  const missing = hosts.find((host) => !allowed.includes(host));
  if (missing !== undefined)
    throw new SetupError(
      `No answer allows ${quoted(missing)} for the conversation, so none was revoked. Answers allow ${allowed.join(', ') || 'nothing'}.`,
    );
  await casulo.revokeHosts(conversation, hosts);
  if (json) sayJson(hosts);
  else say(`Revoked ${hosts.join(', ')}. A later turn asks again.`);
}

function sayTurn({ id, conversationId, state, hosts, questions }: TurnInfo, flags: Flags): void {
  const open = state !== TurnState.ENDED;
  say(`Turn ${printable(id)} (${word(state)}${open ? '; its counts may be 15 s behind' : ''})\n`);
  sayTraffic(hosts);
  if (questions.length === 0) return;
  say();
  sayTable(
    ['QUESTION', 'ASKED', 'ANSWER', 'COMMAND'],
    questions.map(({ host, askTime, answer, command }) => [
      host,
      ago(askTime),
      ANSWER_WORDS[answer] ?? answer,
      command.replace(/\s+/g, ' '),
    ]),
  );
  const first = questions.find(isUnanswered);
  if (open && first) say(`\nTo answer, run one of:\n${answerCommands(conversationId, flags, first.host)}`);
}

export function sayTraffic(hosts: HostTraffic[]): void {
  if (hosts.length === 0) say('No host was reached or refused.');
  else sayTable(['HOST', 'CONNECTIONS', 'SENT', 'RECEIVED', 'REFUSED'], hosts.map(trafficRow));
}

function trafficRow({ host, port, connections, sentBytes, receivedBytes, refusals, reason }: HostTraffic): string[] {
  return [
    host === '*' ? '(all others)' : port ? formatHost({ name: host, port }) : `${host} (lookup)`,
    String(connections),
    amount(sentBytes),
    amount(receivedBytes),
    refusals ? [refusals, REASON_WORDS[reason]].filter(Boolean).join(': ') : '',
  ];
}
