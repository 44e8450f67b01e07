// Who renews a computer. A running computer hibernates at its deadline, and `renew` is the only way to move that.
import type { Clock } from '../../shared/clock.js';

/** Every reason to renew. Nothing that happens inside a computer is one, so no program can keep its computer awake. */
export type Renewal =
  /**
   * The coordinator's round of renewals, for a computer with a busy turn or one that was used outside any turn.
   * coordinator/renewal/plan.ts picks those, and the time.
   */
  | { by: 'coordinator'; ms: number }
  /** The coordinator says that a turn begins or resumes on it, or that one has ended. */
  | { by: 'start of turn' | 'end of turn' }
  /** It has booted or woken, for a call from the coordinator or after an operator's `docker unpause`. */
  | { by: 'waking' }
  /** The node agent has restarted, and does not know the deadline that it had. */
  | { by: 'restart' };

export class Deadline {
  private at = 0;

  constructor(
    private readonly clock: Clock,
    private readonly timers: { readonly idleTimeoutMs: number },
  ) {}

  get leftMs(): number {
    return Math.max(0, this.at - this.clock.monotonic());
  }

  /** Gives a full idle timeout, or the coordinator's time, and never shortens. Returns the time of the use that earned it. */
  renew(renewal: Renewal): number {
    const { clock, timers } = this;
    const ms = renewal.by === 'coordinator' ? renewal.ms : timers.idleTimeoutMs;
    this.at = Math.max(this.at, clock.monotonic() + ms);
    return renewal.by === 'restart' ? 0 : clock.now() + ms - timers.idleTimeoutMs;
  }
}
