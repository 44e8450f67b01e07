// A conversation that knows every version that its files have had, and so which of them it may find.
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Cause, ComputerState, Start } from 'casulo';
import { expect } from 'vitest';

/** Each turn writes a file named after itself, and lists its hash in `turns`. So a lost, repeated or damaged one shows. */
const writeLine = (id) => `head -c 64K /dev/urandom >${id} && sha256sum ${id} >>turns`;
const READ_LINE = '[ ! -s turns ] || { sha256sum --quiet -c turns; cut -c67- turns; } 2>&1';
/** No outage of the store lasts this long, nor does the wait for a lost host. */
const PATIENCE_MS = 300_000;

/** What all the conversations did and were told. The sets hold turns' ids, except `stranded`. */
export class Ledger {
  /** Those that began. */
  turns = [];
  /** Under way, or being begun, when their host was destroyed. */
  interrupted = new Set();
  /** SaveComputer returned for them. */
  saved = new Set();
  /** Their changes were missing after a restore. */
  lost = new Set();
  /** The conversations whose host was destroyed, and which have not gone on yet. */
  stranded = new Set();
  restores = 0;
}

export class Conversation {
  /** Each has what READ_LINE prints, and the turn that made it, if one did. */
  #versions = [{ text: '' }];
  /** The latest version that a caller was told was done. */
  #acknowledged = 0;
  /** The turn that is beginning or open. */
  #openId;

  constructor(fleet, ledger) {
    Object.assign(this, { fleet, ledger, name: fleet.conversation('small') });
  }

  /** Begins a turn, and checks the files that it finds. */
  async begin() {
    const { turn, acceptLoss } = await this.#patiently(() => this.#tryToBegin());
    const previousId = this.computerId;
    this.computerId = turn.computerId;
    this.ledger.turns.push(turn.id);
    const { stdout: text, exitCode } = await turn.exec(READ_LINE);
    expect(exitCode).toBe(0);
    const lostWork = turn.explanation?.lostWork;
    if (lostWork) this.#checkRestore(text, lostWork, acceptLoss);
    else expect([turn.start === Start.CLEAN, text]).toEqual([!previousId, this.#versions.at(-1).text]);
    this.ledger.stranded.delete(this);
    return turn;
  }

  async write(turn) {
    this.#versions.push({ turnId: turn.id, text: `${this.#versions.at(-1).text}${turn.id}\n` });
    expect((await turn.exec(writeLine(turn.id))).exitCode).toBe(0);
  }

  async end(turn) {
    expect((await turn.end()).explanation.cause).toBe(Cause.COMPLETED);
    this.#openId = undefined;
    this.#acknowledged = this.#versions.length - 1;
  }

  async shortTurn() {
    const turn = await this.begin();
    await this.write(turn);
    await this.end(turn);
    return turn;
  }

  /** An undo of the last turn but one, or one that happened twice, would show at the next turn. */
  async undoMistake() {
    const turn = await this.begin();
    const { text } = this.#versions.at(-1);
    this.#versions.push({ turnId: turn.id, text: '' });
    await turn.exec('rm turns');
    await this.end(turn);
    this.#versions.push({ text });
    await this.fleet.casulo.undo(turn.id);
    this.#acknowledged = this.#versions.length - 1;
  }

  async saved(turn) {
    await turn.saved({ timeoutMs: PATIENCE_MS });
    this.ledger.saved.add(turn.id);
  }

  async archive(turn) {
    // It leaves the computer where it is while the store is away.
    const computer = await turn.archive().catch((error) => {
      if (error.reason !== 'STORE_UNAVAILABLE') throw error;
    });
    if (computer) this.ledger.saved.add(turn.id);
  }

  /** Throws the error again, unless the computer's host has been destroyed. */
  async excuse(error) {
    if (!this.fleet.wasDestroyed((await this.#computer())?.nodeId)) throw error;
    this.ledger.stranded.add(this);
    if (!this.#openId) return;
    this.ledger.interrupted.add(this.#openId);
    await this.fleet.event('turn.ended', undefined, ({ data }) => data.turn.id === this.#openId);
    this.#openId = undefined;
  }

  async #computer() {
    return (await this.fleet.api.computers.listComputers({ ...this.name, pageSize: 1 })).computers[0];
  }

  async #tryToBegin() {
    const turnId = randomUUID();
    const begin = async (acceptLoss) => {
      const turn = await this.fleet.casulo.beginTurn({ ...this.name, turnId, acceptLoss });
      this.#openId = turnId;
      return { turn, acceptLoss };
    };
    return begin(false)
      .catch((error) => (error.reason === 'UNSAVED_WORK' ? begin(true) : Promise.reject(error)))
      .catch((error) => {
        this.ledger.interrupted.add(turnId);
        throw error;
      });
  }

  /** Only a computer that is on no living host may be kept waiting. */
  async #patiently(attempt) {
    for (const giveUpAt = performance.now() + PATIENCE_MS; ; await sleep(1000)) {
      try {
        return await attempt();
      } catch (error) {
        const computer = await this.#computer();
        const lost = this.fleet.wasDestroyed(computer?.nodeId);
        const waits = ['NODE_UNAVAILABLE', 'STORE_UNAVAILABLE'].includes(error.reason);
        if (!waits || !(lost || computer?.state === ComputerState.ARCHIVED) || performance.now() > giveUpAt)
          throw error;
        if (lost) this.ledger.stranded.add(this);
      }
    }
  }

  #checkRestore(text, { savedTurnId, saveTime }, acceptLoss) {
    const found = this.#versions.findLastIndex((version) => version.text === text);
    const told = this.#versions.findLastIndex(({ turnId }) => turnId === savedTurnId);
    const details = JSON.stringify({ ...this.name, text, savedTurnId, acceptLoss, versions: this.#versions });
    expect(this.fleet.destroyed, details).not.toEqual([]);
    // Nothing that was acknowledged is lost behind the caller's back.
    expect(found, details).toBeGreaterThanOrEqual(Math.max(told, acceptLoss ? 0 : this.#acknowledged));
    for (const { turnId } of this.#versions.splice(found + 1)) if (turnId) this.ledger.lost.add(turnId);
    this.#acknowledged = found;
    if (saveTime) this.ledger.restores++;
  }
}
