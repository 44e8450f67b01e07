// The connections that Casulo holds, as questions in the chat.

/** @import { Question, Turn } from 'casulo' */
/** @import { Show } from './feed.js' */

/** @typedef {keyof typeof OUTCOMES} Answer */

const OUTCOMES = { turn: 'Allowed for this turn.', conversation: 'Allowed for this conversation.', refuse: 'Refused.' };

export class Questions {
  /** @type {Map<string, { turn: Turn, host: string, show: Show }>} */
  #open = new Map();

  /** @param {string} name */
  isOpen(name) {
    return [...this.#open.values()].some(({ host }) => host.split(':')[0] === name);
  }

  /**
   * Makes a turn's `onQuestion`. That could return the answer, but here it comes in a later request, maybe after a pause.
   * @param {Show} show
   * @returns {(question: Question, turn: Turn) => undefined}
   */
  askIn(show) {
    return ({ host, command }, turn) => {
      const id = `${turn.id} ${host}`;
      // A resumed turn tells of its unanswered questions again.
      if (!this.#open.has(id)) show({ kind: 'question', id, text: `May I connect to ${host}?`, command });
      this.#open.set(id, { turn, host, show });
    };
  }

  /**
   * @param {string} id
   * @param {Answer} answer
   */
  async answer(id, answer) {
    const question = this.#open.get(id);
    if (!question) throw new Error('That question is no longer open.');
    await question.turn.answer(question.host, answer);
    this.#open.delete(id);
    question.show({ kind: 'settled', id, outcome: OUTCOMES[answer] });
  }

  /** Questions end with their turn. */
  close() {
    for (const [id, { show }] of this.#open) show({ kind: 'settled', id, outcome: 'Not answered here.' });
    this.#open.clear();
  }
}
