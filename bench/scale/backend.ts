import { ComputerState, TurnState } from '../../shared/api.js';
import { median, timed } from '../measure.js';

/** As often as the client library does. */
const SIGNALS_PER_TIMEOUT = 4;

/** A caller of the public API, which begins turns and keeps them busy. */
export class Backend {
  signals = 0;
  failedSignals = 0;
  #timers = [];

  constructor(api) {
    this.api = api;
  }

  async beginTurn(conversationId) {
    const { turn } = await this.api.turns.beginTurn({ conversationId, turnId: `turn-of-${conversationId}` });
    const signal = () =>
      this.api.turns.signalTurn({ turnId: turn.id }).then(
        () => this.signals++,
        () => this.failedSignals++,
      );
    this.#timers.push(setInterval(signal, (Number(turn.signalTimeout.seconds) * 1000) / SIGNALS_PER_TIMEOUT));
  }

  /** What the coordinator itself says that it carries. */
  async census() {
    const { computers, turns } = this.api;
    const alive = ({ state }) => state === ComputerState.RUNNING || state === ComputerState.HIBERNATED;
    return {
      computers: await count(computers.listComputers, (page) => page.computers.filter(alive)),
      busy: await count(turns.listTurns, (page) => page.turns.filter(({ state }) => state === TurnState.BUSY)),
    };
  }

  /** The calls behind the console's list. A search that finds nothing reads every row. */
  async timeLists() {
    const timeOf = async (search) => {
      const times = [];
      while (times.length < 9)
        times.push(
          await timed(() => this.api.computers.listComputers({ search, excludeDiscarded: true, pageSize: 50 })),
        );
      return median(times);
    };
    return { pageMs: await timeOf(''), searchMs: await timeOf('no such thing') };
  }

  stop() {
    this.#timers.forEach(clearInterval);
  }
}

async function count(list, pick) {
  let [total, pageToken] = [0, ''];
  do {
    const page = await list({ pageToken, pageSize: 500 });
    total += pick(page).length;
    pageToken = page.nextPageToken;
  } while (pageToken);
  return total;
}
