// Who renews a computer. A running computer hibernates at its deadline, and `renew` is the only way to move that.
import type { Clock } from '../../shared/clock.js';

/** Every reason to renew. A running program is not a reason, unless it keeps a turn busy or serves a caller. */
export type Renewal =
  /**
   * The coordinator's round of renewals, for a computer with a busy turn or one that was used outside any turn.
   * coordinator/renewal/plan.ts chooses which computers, and for how long.
   */
  | { by: 'coordinator'; ms: number }
  /** The coordinator says that a turn begins or resumes on it, or that one has ended, from which its idle time counts. */
  | { by: 'start of turn' | 'end of turn' }
  /** It has booted or woken, for a call from the coordinator or after an operator's `docker unpause`. */
  | { by: 'boot or wake' }
  /** The node agent has restarted, and does not know the deadline that it had. */
  | { by: 'node agent restart' };

export class Deadline {
  private at = 0;

  constructor(
    private readonly clock: Clock,
    private readonly timers: { readonly idleTimeoutMs: number },
  ) {}

  get leftMs(): number {
    return Math.max(0, this.at - this.clock.monotonic());
  }

  /**
   * Gives it a full idle timeout, or the time that the coordinator sent, and never shortens the deadline. Returns the
   * time of day at which the computer was last used, or 0 for a restart, which does not count as a use.
   */
  renew(renewal: Renewal): number {
    const { clock, timers } = this;
    const ms = renewal.by === 'coordinator' ? renewal.ms : timers.idleTimeoutMs;
    this.at = Math.max(this.at, clock.monotonic() + ms);
    return renewal.by === 'node agent restart' ? 0 : clock.now() + ms - timers.idleTimeoutMs;
  }
}
