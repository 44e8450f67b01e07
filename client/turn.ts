import { randomUUID } from 'node:crypto';
import {
  type BeginTurnResponse,
  Cause,
  type Computer,
  type Explanation,
  ProcessRole,
  type Question,
  type ResumeTurnResponse,
  type Start,
  type Turn as TurnInfo,
  TurnState,
  WaitReason,
} from '../shared/api.js';
import { toMs } from '../shared/clock.js';
import { CasuloError, hasReason, messageOf } from '../shared/errors.js';
import { type Link, present } from './api.js';
import { check, checkOptions, is } from './checks.js';
import type { Command } from './command.js';
import { type Credentials, removeCredentials, setCredentials } from './network.js';
import { answer, Asker, type Decision, merged, showsPending } from './questions.js';
import { Patience } from './retry.js';
import { isWaitForSave, turnSaved, type WaitOptions } from './saving.js';
import { DRIVE_OPTIONS, type SpawnOptions, Workspace } from './workspace.js';

const SIGNALS_PER_TIMEOUT = 4;
/** For a question that is still on its way from the node when its command has ended. */
const QUESTION_WAIT_MS = 5000;

/** Undefined leaves the question unanswered. */
export type OnQuestion = (
  question: Question,
  turn: Turn,
) => Decision | undefined | void | Promise<Decision | undefined | void>;

export interface ResumeOptions {
  /** The decision or credential, for a driver's `casulo-turn pause` to print. */
  payload?: string | Uint8Array;
  /** The turn's version when it paused, so that one decision resumes one pause. */
  expectedVersion?: number;
  /** As when a turn begins. */
  waitForSave?: boolean | WaitOptions;
  /** As when a turn begins. It is also given the questions that are still unanswered. */
  onQuestion?: OnQuestion;
}

/** An open turn. It signals by itself for as long as it is busy and this process lives. */
export class Turn extends Workspace {
  /** What was left of the conversation's earlier work when the turn began or last resumed. */
  start: Start;
  /** Why something was lost, if it was. */
  explanation: Explanation | undefined;
  /** The computer as it was then. */
  computer: Computer;
  /** The turn as last heard of. */
  info: TurnInfo;
  /** @internal The cause that `end()` was first called with, even if that call is still on its way. */
  endAsked?: Cause;
  private driven: boolean;
  private timer?: NodeJS.Timeout;
  private onQuestion?: OnQuestion;
  private asker?: Asker;
  /** Set while it watches for questions. */
  private listening?: AbortController;

  /** @internal */
  constructor(
    link: Link,
    { turn, computer, start, explanation, hasDriver }: BeginTurnResponse & { hasDriver?: boolean },
    private waitForSave: boolean | WaitOptions = false,
    onQuestion?: OnQuestion,
  ) {
    super(link, present(turn).computerId, present(turn).id);
    this.info = present(turn);
    this.computer = present(computer);
    this.start = start;
    this.explanation = explanation;
    this.driven = hasDriver ?? false;
    this.keepSignalling();
    this.listen(onQuestion);
  }

  get id(): string {
    return this.info.id;
  }

  /** It is busy, and no driver has taken it over. */
  get ownsWork(): boolean {
    return this.info.state === TurnState.BUSY && !this.driven;
  }

  /** Hands the turn to a command inside the computer. From now on that signals, and its exit ends the turn. */
  async drive(commandLine: string, options: Omit<SpawnOptions, 'background'> = {}): Promise<Command> {
    checkOptions('drive', options, DRIVE_OPTIONS);
    const command = await this.startCommand(commandLine, ProcessRole.DRIVER, options);
    this.driven = true;
    this.keepSignalling();
    return command;
  }

  /** Stops signalling and calling `onQuestion`, and leaves the turn open for a driver or another process. */
  detach(): void {
    this.driven = true;
    this.keepSignalling();
    this.stopListening();
  }

  /** Answers one of `info.questions`, whether the turn is busy or waits. A later answer replaces an earlier one. */
  async answer(host: string, decision: Decision): Promise<TurnInfo> {
    return this.hear({ turn: await answer(this.link, this.id, host, decision) });
  }

  /** Adds or replaces these credentials for the turn's conversation, at once. They last as long as its computer. */
  setCredentials(credentials: Credentials): Promise<void> {
    const { agentId, conversationId } = this.info;
    return setCredentials(this.link, { agentId, conversationId }, credentials);
  }

  /** Returns those of the names that the conversation had. */
  removeCredentials(names: string[]): Promise<string[]> {
    const { agentId, conversationId } = this.info;
    return removeCredentials(this.link, { agentId, conversationId }, names);
  }

  /** The turn now waits for a person, and its computer may hibernate. Keep the id and the version to resume it. */
  async pause(reason: 'approval' | 'credential'): Promise<TurnInfo> {
    const reasons = { approval: WaitReason.APPROVAL, credential: WaitReason.CREDENTIAL };
    if (!Object.hasOwn(reasons, reason))
      throw new CasuloError('INVALID_ARGUMENT', "Pause for 'approval' or 'credential'.");
    return this.hear(await this.link.api.turns.pauseTurn({ turnId: this.id, reason: reasons[reason] }));
  }

  async resume(options: ResumeOptions = {}): Promise<void> {
    is.object(options, 'The options of resume');
    const expectedVersion = this.info.state === TurnState.WAITING ? this.info.version : undefined;
    const response = await resumeTurn(this.link, this.id, { expectedVersion, ...options });
    this.driven = response.hasDriver;
    this.waitForSave = options.waitForSave ?? this.waitForSave;
    this.start = response.start;
    this.explanation = response.explanation;
    this.computer = present(response.computer);
    this.stopListening();
    this.hear(response);
    this.listen(options.onQuestion ?? this.onQuestion);
  }

  /** Kills its foreground commands. If it had already ended, this returns how. */
  async end(cause: Cause.COMPLETED | Cause.CANCELLED | Cause.FAILED = Cause.COMPLETED): Promise<TurnInfo> {
    check('cause', cause, is.oneOf(Cause.COMPLETED, Cause.CANCELLED, Cause.FAILED));
    this.endAsked ??= cause;
    // Should the call not get through, the silence ends the turn.
    this.detach();
    const info = this.hear(await this.link.api.turns.endTurn({ turnId: this.id, cause }));
    if (this.waitForSave && cause === Cause.COMPLETED)
      await this.saved(this.waitForSave === true ? {} : this.waitForSave);
    return info;
  }

  /**
   * For a turn that has ended: waits until its changes are in the object store, however long the store or the
   * coordinator is away. Throws WORK_LOST if they were lost with their host.
   */
  saved(options: WaitOptions = {}): Promise<Computer> {
    return turnSaved(this.link, this.computerId, this.id, options);
  }

  /** The turn now and at each change, until it has ended. */
  async *watch(signal?: AbortSignal): AsyncGenerator<TurnInfo> {
    for await (const turn of watchTurn(this.link, this.id, signal)) {
      this.hear({ turn });
      yield turn;
    }
  }

  /** Waits until it has ended, by whatever cause. */
  async ended(signal?: AbortSignal): Promise<TurnInfo> {
    for await (const change of this.watch(signal)) void change;
    return this.info;
  }

  private hear({ turn }: { turn: TurnInfo | undefined }): TurnInfo {
    if (turn && turn.version >= this.info.version)
      this.info = { ...turn, questions: merged(this.info.questions, turn.questions) };
    this.keepSignalling();
    if (this.listening && this.info.state !== TurnState.ENDED) this.asker?.offer(this.info.questions);
    if (this.info.state !== TurnState.BUSY) this.stopListening();
    return this.info;
  }

  private listen(onQuestion: OnQuestion | undefined): void {
    if (!onQuestion) return;
    if (onQuestion === this.onQuestion) this.asker?.startOver();
    else {
      // A turn's first questions come while it is being constructed.
      const decide = (question: Question): Promise<Decision | undefined | void> =>
        Promise.resolve().then(() => onQuestion(question, this));
      this.asker = new Asker(this.link, decide, (host, decision) => this.answer(host, decision));
    }
    this.onQuestion = onQuestion;
    const { signal } = (this.listening = new AbortController());
    const follow = async (): Promise<void> => {
      this.hear({ turn: this.info });
      // A turn outlasts any outage of its coordinator.
      for await (const turn of watchTurn({ ...this.link, retryForMs: Infinity }, this.id, signal)) this.hear({ turn });
    };
    follow().catch((error: unknown) => {
      if (!signal.aborted && !this.link.closed)
        process.emitWarning(`onQuestion will hear no more of the turn ${this.id}: ${messageOf(error)}`);
    });
  }

  private stopListening(): void {
    this.listening?.abort();
    this.listening = undefined;
  }

  /** So that whoever is told that approval is pending finds the question in `info`. */
  protected override readonly afterExit = async (explanation: Explanation): Promise<void> => {
    if (showsPending(this.info, explanation)) return;
    try {
      for await (const change of this.watch(AbortSignal.timeout(QUESTION_WAIT_MS)))
        if (showsPending(change, explanation)) return;
    } catch {
      // The command's outcome stands without it.
    }
  };

  private keepSignalling(): void {
    if (!this.ownsWork) {
      clearInterval(this.timer);
      this.timer = undefined;
      return;
    }
    const everyMs = Math.min(toMs(present(this.info.signalTimeout)) / SIGNALS_PER_TIMEOUT, 60_000);
    this.timer ??= setInterval(() => void this.signal(everyMs), everyMs).unref();
  }

  /** One that fails is made up for by the next. */
  private async signal(withinMs: number): Promise<void> {
    const { turns } = this.link.api;
    try {
      this.hear(await turns.signalTurn({ turnId: this.id }, { signal: AbortSignal.timeout(Math.ceil(2 * withinMs)) }));
    } catch (error) {
      if (hasReason(error, 'TURN_ENDED', 'TURN_NOT_FOUND') || this.link.closed) this.detach();
    }
  }
}

export function resumeTurn(link: Link, turnId: string, options: ResumeOptions): Promise<ResumeTurnResponse> {
  checkOptions('resume', options, {
    payload: is.stringOrBytes,
    expectedVersion: is.wholeNumber,
    waitForSave: isWaitForSave,
    onQuestion: is.callback,
  });
  const { payload, expectedVersion } = options;
  const bytes = typeof payload === 'string' ? Buffer.from(payload) : payload;
  return link.api.turns.resumeTurn({ turnId, expectedVersion, payload: bytes, resumeId: randomUUID() });
}

export async function* watchTurn(link: Link, turnId: string, signal?: AbortSignal): AsyncGenerator<TurnInfo> {
  const patience = new Patience(link.retryForMs, signal);
  let last = '';
  for (;;) {
    try {
      for await (const { turn } of link.api.turns.watchTurn({ turnId }, { signal })) {
        patience.reset();
        // A new stream starts by saying what the old one ended with.
        const text = JSON.stringify(turn);
        if (text !== last) yield present(turn);
        last = text;
      }
      return;
    } catch (error) {
      await patience.after(error);
    }
  }
}
