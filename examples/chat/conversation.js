// The agent's loop: one Casulo turn for each message, in which the model's tool calls run.
import { randomUUID } from 'node:crypto';
import { CasuloError, Cause, RetrievalStep, RefusalReason } from 'casulo';
import { AGENT_ID } from './agent.js';
import { nextStep } from './model.js';
import { Questions } from './questions.js';

/** @import { Casulo, Retrieval, Turn } from 'casulo' */
/** @import { Show } from './feed.js' */
/** @import { Entry, ToolCall } from './model.js' */

/**
 * A person's message. Once its turn has begun, `start` has the turn's id and the transcript's length before it.
 * @typedef {{ id: string, text: string, start?: { turnId: string, entries: number } }} Message
 */

/**
 * What a paused turn waits for before it makes its call: the approval with this `id`, or the answers about these `hosts`.
 * @typedef {{ id?: string, hosts?: string[], messageId: string, call: ToolCall }} Wait
 */

const MAX_STEPS = 20;
const COMMAND_TIMEOUT_MS = 600_000;
const SHOWN_CHARACTERS = 100_000;
const MODEL_CHARACTERS = 4000;

/** Your policy goes here. This one only shows the flow: a model has many other ways to delete a file. */
const NEEDS_APPROVAL = /\brm\b/;
/** The turn is past deciding. After any other failure, such as a full host, it still waits. */
const TOO_LATE = ['TURN_ENDED', 'TURN_NOT_FOUND', 'TURN_NOT_WAITING', 'TURN_VERSION_MISMATCH', 'COMPUTER_DISCARDED'];
/** The files from before the turn are no longer kept, so trying again does not help. */
const GONE = ['CHECKPOINT_GONE', 'TURN_NOT_FOUND', 'COMPUTER_DISCARDED'];
const UNSAVED =
  'The machine that has your files is not answering, and your latest changes were not saved elsewhere. ' +
  'You can wait for it and try again, or go on without those changes.';

export class Conversation {
  questions = new Questions();
  /** @type {Entry[]} */
  #transcript = [];
  /** @type {Message[]} */
  #messages = [];
  /** @type {(Wait & { turnId: string, version: number }) | undefined} */
  #waiting;
  /** @type {Message | undefined} It has no answer yet, since its computer's host is lost with work that was not saved. */
  #held;
  #casulo;
  #id;

  /**
   * @param {Casulo} casulo
   * @param {string} id
   */
  constructor(casulo, id) {
    this.#casulo = casulo;
    this.#id = id;
  }

  /**
   * @param {string} text
   * @param {Show} show
   */
  async answer(text, show) {
    /** @type {Message} */
    const message = { id: randomUUID(), text };
    this.#messages.push(message);
    this.#release(show);
    show({ kind: 'person', messageId: message.id, text });
    await this.#respond(message, false, show);
  }

  /**
   * Tries the held message again: in case the host is back, or else giving up the work that was not saved.
   * @param {string} messageId
   * @param {boolean} acceptLoss
   * @param {Show} show
   */
  async retry(messageId, acceptLoss, show) {
    if (this.#held?.id !== messageId) {
      show({ kind: 'settled', id: messageId });
      return show({ kind: 'notice', text: 'That question is no longer open.' });
    }
    await this.#respond(this.#held, acceptLoss, show);
  }

  /**
   * @param {Message} message
   * @param {boolean} acceptLoss
   * @param {Show} show
   */
  async #respond(message, acceptLoss, show) {
    const onRetrieval = (/** @type {Retrieval} */ progress) => show({ kind: 'progress', text: describe(progress) });
    try {
      await this.#casulo.turn(
        {
          agentId: AGENT_ID,
          conversationId: this.#id,
          // The turn's receipt and events then say which message it answered.
          turnLabels: { message: message.id },
          acceptLoss,
          onRetrieval,
          onQuestion: this.questions.askIn(show),
        },
        async (turn) => {
          this.#release(show);
          // Casulo has ended the turn that was waiting, if there was one.
          this.#abandon(show);
          message.start = { turnId: turn.id, entries: this.#transcript.length };
          this.#transcript.push({ from: 'person', text: message.text });
          tellOfLoss(turn, show);
          await this.#work(turn, message.id, show);
        },
      );
    } catch (error) {
      if (!(error instanceof CasuloError && error.reason === 'UNSAVED_WORK')) throw error;
      // Only the person knows whether that work is worth waiting for.
      if (this.#held) return show({ kind: 'notice', text: 'The machine is not back yet.' });
      this.#held = message;
      show({ kind: 'loss', id: message.id, text: UNSAVED });
    } finally {
      if (!this.#waiting) this.questions.close();
    }
  }

  /** @param {Show} show */
  #release(show) {
    if (this.#held) show({ kind: 'settled', id: this.#held.id });
    this.#held = undefined;
  }

  /**
   * Goes back to just before a message, and answers it again: "edit" with a new text, and "regenerate" without.
   * @param {string} messageId
   * @param {string | undefined} text
   * @param {Show} show
   */
  async redo(messageId, text, show) {
    const at = this.#messages.findIndex(({ id }) => id === messageId);
    const message = this.#messages[at];
    if (!message) return show({ kind: 'notice', text: 'That message is no longer in the conversation.' });
    // A message whose turn never began, as on a full host, changed no files.
    const start = this.#messages.slice(at).find((each) => each.start)?.start;
    if (start) {
      // The files go back first, so that a refusal leaves the text as it was too.
      try {
        await this.#casulo.undo(start.turnId);
      } catch (error) {
        if (error instanceof CasuloError && error.reason === 'UNSAVED_WORK')
          return show({ kind: 'notice', text: `${UNSAVED} Nothing was changed. Send a new message to choose.` });
        if (!(error instanceof CasuloError && GONE.includes(error.reason))) throw error;
        const refusal = 'It is too late to go back to that message, so nothing was changed. You can add a new one.';
        return show({ kind: 'notice', text: `${refusal}\n${error.message}` });
      }
      // The undo has cancelled the turn that was waiting, if there was one.
      this.#waiting = undefined;
      this.#transcript.length = start.entries;
    }
    this.#messages.length = at;
    show({ kind: 'cut', messageId });
    await this.answer(text ?? message.text, show);
  }

  /**
   * @param {string} approvalId
   * @param {boolean} approved
   * @param {Show} show
   */
  async decide(approvalId, approved, show) {
    if (this.#waiting?.id !== approvalId) {
      show({ kind: 'settled', id: approvalId });
      return show({ kind: 'notice', text: 'That question is no longer open.' });
    }
    await this.#resume(approved, show);
  }

  /** The turn paused over a connection, and the person has answered since. */
  get canTryAgain() {
    return this.#waiting?.hosts?.every((host) => !this.questions.isOpen(host)) ?? false;
  }

  /**
   * After a refusal too, since the command then fails with a sentence that tells the model so.
   * @param {Show} show
   */
  tryAgain(show) {
    return this.#resume(true, show);
  }

  /**
   * @param {boolean} approved
   * @param {Show} show
   */
  async #resume(approved, show) {
    const waiting = this.#waiting;
    if (!waiting) return;
    const { id, messageId, turnId, version, call } = waiting;
    const options = { expectedVersion: version, onQuestion: this.questions.askIn(show) };
    try {
      await this.#casulo.resume(turnId, options, async (turn) => {
        this.#waiting = undefined;
        if (id) show({ kind: 'settled', id });
        tellOfLoss(turn, show);
        if (!approved) this.#transcript.push({ from: 'tool', text: 'The person refused.' });
        else if (!(await this.#call(turn, messageId, call, show))) return;
        await this.#work(turn, messageId, show);
      });
    } catch (error) {
      const tooLate = error instanceof CasuloError && TOO_LATE.includes(error.reason);
      if (tooLate && this.#waiting === waiting) this.#abandon(show);
      throw error;
    } finally {
      if (!this.#waiting) this.questions.close();
    }
  }

  /** @param {Show} show */
  #abandon(show) {
    this.questions.close();
    if (!this.#waiting) return;
    if (this.#waiting.id) show({ kind: 'settled', id: this.#waiting.id });
    this.#transcript.push({ from: 'tool', text: 'The person did not decide.' });
    this.#waiting = undefined;
  }

  /**
   * @param {Turn} turn
   * @param {string} messageId
   * @param {Show} show
   */
  async #work(turn, messageId, show) {
    for (let steps = 0; steps < MAX_STEPS; steps++) {
      const step = await nextStep(this.#transcript);
      this.#transcript.push({ from: 'model', step });
      if (step.tool === 'answer') return show({ kind: 'answer', messageId, text: step.text });
      if (step.tool === 'run' && NEEDS_APPROVAL.test(step.command)) {
        const id = randomUUID();
        await this.#pause(turn, { id, messageId, call: step });
        return show({ kind: 'approval', id, text: `May I run ${step.command}?` });
      }
      if (!(await this.#call(turn, messageId, step, show))) return;
    }
    show({ kind: 'notice', text: `The agent stopped after ${MAX_STEPS} steps.` });
  }

  /**
   * @param {Turn} turn
   * @param {string} messageId
   * @param {ToolCall} call
   * @param {Show} show
   * @returns {Promise<boolean>} False if the turn has paused, to make the call again once the person has answered.
   */
  async #call(turn, messageId, call, show) {
    const result = await useTool(turn, call, show);
    if (typeof result === 'string') this.#transcript.push({ from: 'tool', text: result });
    else await this.#pause(turn, { hosts: result.pending, messageId, call });
    return typeof result === 'string';
  }

  /**
   * A paused turn stays open, and its computer may hibernate for as long as the person takes.
   * @param {Turn} turn
   * @param {Wait} wait
   */
  async #pause(turn, wait) {
    const { version } = await turn.pause('approval');
    this.#waiting = { ...wait, turnId: turn.id, version };
  }
}

/** @param {Retrieval} progress */
function describe({ step, doneBytes, totalBytes }) {
  if (step === RetrievalStep.WAITING) return 'Waiting to bring your files back…';
  const doing = step === RetrievalStep.IMAGE ? 'Preparing a computer' : 'Bringing your files back';
  return totalBytes > 0 ? `${doing}: ${Math.floor((100 * doneBytes) / totalBytes)}%` : `${doing}…`;
}

/**
 * @param {Turn} turn
 * @param {Show} show
 */
function tellOfLoss({ explanation }, show) {
  if (explanation) show({ kind: 'notice', text: explanation.message });
}

/**
 * @param {Turn} turn
 * @param {ToolCall} call
 * @param {Show} show
 * @returns {Promise<string | { pending: string[] }>} What the model is told, or the hosts whose questions have no answer.
 */
async function useTool(turn, call, show) {
  try {
    switch (call.tool) {
      case 'write':
        await turn.writeFile(call.path, call.text);
        return 'Written.';
      case 'browse':
        show({ kind: 'screen', url: (await turn.browser.open(call.url)).screen.viewUrl });
        return 'Opened.';
      case 'run':
        return await runCommand(turn, call.command, show);
    }
  } catch (error) {
    if (!(error instanceof CasuloError)) throw error;
    // A model's API refuses a transcript in which a tool call has no result.
    show({ kind: 'notice', text: error.message });
    return error.message;
  }
}

/**
 * @param {Turn} turn
 * @param {string} command
 * @param {Show} show
 */
async function runCommand(turn, command, show) {
  show({ kind: 'command', text: command });
  let characters = 0;
  const onOutput = (/** @type {string} */ text) => {
    if (characters < SHOWN_CHARACTERS) show({ kind: 'output', text });
    characters += text.length;
  };
  const options = { onStdout: onOutput, onStderr: onOutput, timeoutMs: COMMAND_TIMEOUT_MS };
  const { stdout, stderr, exitCode, explanation } = await turn.exec(command, options);
  const output = (stdout + stderr).slice(-MODEL_CHARACTERS);
  const { cause, memoryKill, refusals } = explanation;
  if (cause === Cause.EXITED && !memoryKill && !refusals) return `${output}\nExit code ${exitCode}.`;
  const pending = refusals?.hosts.flatMap(({ host, reason }) => (reason === RefusalReason.PENDING ? host : []));
  if (pending?.length) {
    show({ kind: 'notice', text: 'Take your time. I will try again when you have answered.' });
    return { pending };
  }
  // Out of memory, for one. The person can act on it, and the model should not just try again.
  show({ kind: 'notice', text: explanation.message });
  return `${output}\n${explanation.message}`;
}
