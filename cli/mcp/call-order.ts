import { aborted } from '../signals.js';

/** A connection's calls run side by side, except that some must have the computer to themselves. */
export class CallOrder {
  private readonly underWay = new Set<Promise<unknown>>();
  private lastAlone: Promise<unknown> = Promise.resolve();

  /** One that runs alone waits for all the calls that came before it, and those that come after wait for it. */
  run<T>(alone: boolean, signal: AbortSignal, work: () => Promise<T>): Promise<T> {
    const call = Promise.race([alone ? this.settled() : this.lastAlone, aborted(signal)]).then(() => {
      signal.throwIfAborted();
      return work();
    });
    // A call that is cancelled as it waits must not let later ones past an earlier one that runs alone.
    if (alone) this.lastAlone = Promise.allSettled([this.lastAlone, call]).then(() => undefined);
    this.underWay.add(call);
    return call.finally(() => this.underWay.delete(call));
  }

  /** Resolves when the calls so far are over. */
  settled(): Promise<unknown> {
    return Promise.allSettled(this.underWay);
  }
}
