import { Condition } from '../shared/condition.js';
import type { Clock } from '../shared/clock.js';
import { messageOf } from '../shared/errors.js';
import type { Log } from '../shared/log.js';
import type { Campaign, Lease } from './store/lease.js';

const CAMPAIGN_MS = 500;

interface Stoppable {
  finishCalls(): Promise<void>;
  stop(): Promise<void>;
}

/** Stands by until the lease is won, serves a term until it is lost, and stands by again. */
export class Succession<Term extends Stoppable> {
  term?: Term;
  private readonly stopping = new AbortController();
  private running?: Promise<void>;

  constructor(
    private readonly clock: Clock,
    private readonly log: Log,
    private readonly campaign: Campaign,
    private readonly begin: (lease: Lease) => Promise<Term>,
    /** Makes the listeners serve this term, or answer as a standby if there is none. */
    private readonly show: (term: Term | undefined) => void,
  ) {}

  /** Throws if the first attempt fails, since a wrong setting is the likeliest cause. Later failures are retried. */
  async start(): Promise<void> {
    this.show(undefined);
    const lease = await this.attempt();
    if (!lease) this.log.info('another coordinator is active; standing by');
    this.running = this.run(lease);
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await this.running;
  }

  private async attempt(): Promise<Lease | undefined> {
    const lease = await this.campaign();
    if (!lease) return undefined;
    this.term = await this.begin(lease);
    this.show(this.term);
    this.log.info('this coordinator is active');
    return lease;
  }

  private async run(first: Lease | undefined): Promise<void> {
    const { signal } = this.stopping;
    let lastFailure = '';
    for (let lease = first; ;) {
      if (lease) await this.serve(lease);
      await this.clock.sleep(CAMPAIGN_MS, signal);
      if (signal.aborted) return;
      try {
        lease = await this.attempt();
        lastFailure = '';
      } catch (error) {
        lease = undefined;
        if (messageOf(error) !== lastFailure)
          this.log.warn({ reason: messageOf(error) }, 'cannot become active; trying again');
        lastFailure = messageOf(error);
      }
    }
  }

  private async serve({ lost }: Lease): Promise<void> {
    const ended = new Condition();
    lost.addEventListener('abort', () => ended.notify());
    if (await ended.until(() => lost.aborted, this.stopping.signal)) {
      this.log.warn({ reason: messageOf(lost.reason) }, 'lost the database, and with it the lead; standing by');
    } else {
      await this.term?.finishCalls();
    }
    const { term } = this;
    this.term = undefined;
    this.show(undefined);
    await term?.stop().catch((error: unknown) => this.log.warn({ err: error }, 'the term did not end cleanly'));
  }
}
