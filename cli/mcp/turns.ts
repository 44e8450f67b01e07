// The turns of one connection's tool calls, and their questions about hosts.
import type { Server } from '@modelcontextprotocol/sdk/server/index.js';
import type { CallToolResult } from '@modelcontextprotocol/sdk/types.js';
import { randomUUID } from 'node:crypto';
import { type Casulo, type Decision, type Question, type Retrieval, type Workspace } from '../../client/index.js';
import { isUnanswered } from '../../client/questions.js';
import { Turn } from '../../client/turn.js';
import { Answer, TurnState } from '../../shared/api.js';
import { atMost, systemClock as clock } from '../../shared/clock.js';
import { hasReason, messageOf } from '../../shared/errors.js';
import { inConversation, type TurnFlags, visitOf } from '../connect.js';
import { note } from '../output.js';
import { ANSWER_WORDS, answerCommands, describeQuestion, heldNotice, REASON_WORDS } from '../questions.js';

/** How long a person has to fill in the client's form. */
const FORM_MS = 600_000;
/** For an answer that was just given to reach the coordinator. */
const DELIVERY_MS = 10_000;
const CHOICES = { 'Allow this time': 'turn', 'Allow for this conversation': 'conversation', Refuse: 'refuse' } as const;

export interface Call {
  signal: AbortSignal;
  /** Set while it waits for the computer to come from the object store. */
  retrieval?: Retrieval;
}

type Work = (computer: Workspace, lost?: string) => Promise<CallToolResult>;

export class Turns {
  /** However many calls there are, they count as one turn among those whose checkpoints are kept. */
  private readonly checkpointGroup = `mcp-${randomUUID()}`;
  /** A question ends with its turn, so a turn that has one waits, and goes on with the next call. */
  private waiting?: Turn;
  private busy?: Turn;
  /** The forms that the person has before them, each until its answer has been delivered. */
  private readonly forms = new Map<string, { over: Promise<unknown>; withdraw: AbortController }>();

  constructor(
    private readonly casulo: Casulo,
    private readonly server: Server,
    private readonly conversationId: string,
    private readonly flags: TurnFlags,
  ) {}

  /** The hosts whose connections the running call may be waiting for. */
  get held(): string[] {
    return this.busy?.info.questions.filter(isUnanswered).map(({ host }) => host) ?? [];
  }

  async run(call: Call, work: Work): Promise<CallToolResult> {
    let turn = await this.resume();
    let result: CallToolResult;
    if (turn) {
      result = await this.within(turn, call, work, turn.explanation?.message);
      if (turn.ownsWork) await turn.end();
    } else {
      const { conversationId, checkpointGroup, onQuestion } = this;
      const onRetrieval = (progress: Retrieval): void => void (call.retrieval = progress);
      const options = { ...visitOf(conversationId, this.flags), checkpointGroup, onRetrieval, onQuestion };
      result = await inConversation(this.casulo, options, (computer, lost) => {
        call.retrieval = undefined;
        return computer instanceof Turn ? this.within((turn = computer), call, work, lost) : work(computer, lost);
      });
    }
    return turn?.info.state === TurnState.ENDED ? withText(result, unexplained(turn, result)) : result;
  }

  async close(): Promise<void> {
    await this.waiting?.end().catch(() => undefined);
  }

  private async resume(): Promise<Turn | undefined> {
    const turn = this.waiting;
    this.waiting = undefined;
    try {
      await turn?.resume();
      return turn;
    } catch (error) {
      if (hasReason(error, 'TURN_ENDED', 'TURN_NOT_FOUND', 'TURN_NOT_WAITING', 'TURN_VERSION_MISMATCH'))
        return this.withdraw();
      this.waiting = turn;
      throw error;
    }
  }

  private async within(turn: Turn, call: Call, work: Work, lost?: string): Promise<CallToolResult> {
    const earlier = turn.info.questions.map(({ host }) => host);
    this.busy = turn;
    try {
      const result = await work(turn, lost);
      const late = this.held;
      if (late.length === 0 || !turn.ownsWork) return (this.withdraw(), result);
      const news = late.filter((host) => !earlier.includes(host) || result.isError);
      const forms = late.flatMap((host) => (earlier.includes(host) ? [] : (this.forms.get(host)?.over ?? [])));
      await atMost(clock, FORM_MS + DELIVERY_MS, Promise.all(forms), call.signal);
      await turn.pause('approval');
      this.waiting = turn;
      const told = turn.info.questions.filter(({ host }) => news.includes(host));
      return withText(
        result,
        told.map((question) => this.advice(question)),
      );
    } finally {
      this.busy = undefined;
    }
  }

  private advice(question: Question): string {
    const { host, answer } = question;
    if (answer === Answer.REFUSE) return `The person has refused ${host}.`;
    if (!isUnanswered(question)) return `${host} is now ${ANSWER_WORDS[answer]}. Try again if you need it.`;
    const commands = answerCommands(this.conversationId, this.flags, host);
    return `Approval to reach ${host} is pending. Ask the person to run one of these in their own terminal, and then try again:\n${commands}`;
  }

  private readonly onQuestion = (question: Question, turn?: Turn): void => {
    const { host } = question;
    if (!turn || this.forms.has(host)) return;
    if (!this.server.getClientCapabilities()?.elicitation?.form)
      return note(heldNotice(this.conversationId, this.flags, question));
    const withdraw = new AbortController();
    const over = this.ask(question, withdraw.signal)
      .then((decision) => turn.answer(host, decision))
      .catch((error: unknown) => withdraw.signal.aborted || note(`${host} stays unanswered: ${messageOf(error)}`))
      .finally(() => this.forms.get(host)?.withdraw === withdraw && this.forms.delete(host));
    this.forms.set(host, { over, withdraw });
  };

  /** A form that is declined or dismissed is a no. */
  private async ask(question: Question, signal: AbortSignal): Promise<Decision> {
    const answer = { type: 'string' as const, title: question.host, enum: Object.keys(CHOICES) };
    const { action, content } = await this.server.elicitInput(
      {
        message: `The computer wants to reach ${describeQuestion(question)}`,
        requestedSchema: { type: 'object', properties: { answer }, required: ['answer'] },
      },
      { signal, timeout: FORM_MS },
    );
    return (action === 'accept' && CHOICES[content?.answer as keyof typeof CHOICES]) || 'refuse';
  }

  private withdraw(): undefined {
    for (const { withdraw } of this.forms.values()) withdraw.abort();
    this.forms.clear();
  }
}

function withText(result: CallToolResult, texts: string[]): CallToolResult {
  return { ...result, content: [...result.content, ...texts.map((text) => ({ type: 'text' as const, text }))] };
}

/** Only a command that fails is explained. A page, or a pipeline that exits with 0, may have been refused too. */
function unexplained({ info }: Turn, { isError, content }: CallToolResult): string[] {
  const said = isError ? content.map((part) => (part.type === 'text' ? part.text : '')).join('\n') : '';
  const asked = info.questions.flatMap(({ host, answer }) => (answer === Answer.REFUSE ? [] : host));
  const refused = info.hosts
    .filter(({ host, refusals }) => refusals > 0 && host !== '*' && !said.includes(host) && !asked.includes(host))
    .map(({ host, reason }) => `${host} (${REASON_WORDS[reason] ?? 'refused'})`);
  return refused.length > 0 ? [`The computer was not allowed to reach: ${[...new Set(refused)].join(', ')}.`] : [];
}
