import { Condition } from '../condition.js';
import type { Clock } from '../clock.js';
import type { CasuloError } from '../errors.js';
import type { Method } from './definition.js';

const GRACE_MS = 5000;
/** For the last answer to be read. A caller that is still sending loses what it has not read when the connection closes. */
const FLUSH_MS = { afterWaiting: 1000, otherwise: 20 };

/** The calls that a stopping daemon lets finish: those with one answer. A stream can be taken up again elsewhere. */
export class InFlight {
  private count = 0;
  private refusal?: CasuloError;
  private readonly changed = new Condition();

  /** Returns the function to call at its end. Throws once the daemon is stopping. */
  begin(method: Method): () => void {
    if (this.refusal) throw this.refusal;
    if (method.responseStream) return () => undefined;
    this.count++;
    return () => {
      this.count--;
      this.changed.notify();
    };
  }

  async finish(clock: Clock, refusal: CasuloError): Promise<void> {
    this.refusal = refusal;
    const flushMs = FLUSH_MS[this.count > 0 ? 'afterWaiting' : 'otherwise'];
    await this.changed.untilAtMost(clock, GRACE_MS, () => this.count === 0);
    await clock.sleep(flushMs);
  }
}
