// What a conversation's page shows. It is kept, so that a page which was reloaded, or fell behind, can catch up.

/**
 * `cut` removes a person's message and all that follows it. Without an id, it removes everything. `progress` replaces the
 * one before, and is not kept.
 * @typedef {{ kind: 'progress' | 'command' | 'output' | 'notice', text: string }
 *   | { kind: 'person' | 'answer', messageId: string, text: string }
 *   | { kind: 'cut', messageId?: string }
 *   | { kind: 'approval' | 'loss', id: string, text: string, settled?: boolean }
 *   | { kind: 'question', id: string, text: string, command: string, settled?: boolean, outcome?: string }
 *   | { kind: 'settled', id: string, outcome?: string }
 *   | { kind: 'screen', url: string }} Update
 * @typedef {(update: Update) => void} Show
 */

const MAX_UPDATES = 2000;

export class Feed {
  /** Rises as each piece of work ends. A page that knows the latest has seen everything. */
  version = 0;
  /** @type {Update[]} */
  #updates = [];
  /** @type {Set<Show>} */
  #followers = new Set();
  /** @type {Promise<void> | undefined} */
  #work;

  get busy() {
    return this.#work !== undefined;
  }

  get full() {
    return this.#updates.length >= MAX_UPDATES;
  }

  /** @param {Show} show */
  replay(show) {
    show({ kind: 'cut' });
    for (const update of this.#updates) show(update);
  }

  /**
   * Shows the rest of the work that is under way.
   * @param {Show} show
   */
  async follow(show) {
    this.#followers.add(show);
    await this.#work;
    this.#followers.delete(show);
  }

  /**
   * The work goes on even if its page is closed.
   * @param {(show: Show) => Promise<void>} work
   * @param {Show} show
   */
  async run(work, show) {
    this.#followers.add(show);
    this.#work = work((update) => this.#add(update))
      // Casulo's errors are sentences for a person.
      .catch((error) => this.#add({ kind: 'notice', text: error instanceof Error ? error.message : String(error) }))
      .finally(() => {
        this.#work = undefined;
        this.version++;
      });
    await this.follow(show);
  }

  /** @param {Update} update */
  #add(update) {
    for (const show of this.#followers) show(update);
    if (update.kind === 'progress') return;
    const last = this.#updates.at(-1);
    if (update.kind === 'cut') {
      const at = this.#updates.findIndex((each) => each.kind === 'person' && each.messageId === update.messageId);
      // An undo stops the browser too.
      this.#updates = this.#updates.slice(0, at).filter((each) => each.kind !== 'screen');
    } else if (update.kind === 'settled') {
      for (const each of this.#updates)
        if ('id' in each && each.kind !== 'settled' && each.id === update.id)
          Object.assign(each, { settled: true, outcome: update.outcome });
    } else if (update.kind === 'output' && last?.kind === 'output') last.text += update.text;
    else this.#updates.push(update);
  }
}
