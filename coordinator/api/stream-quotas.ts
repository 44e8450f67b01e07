import type { Clock } from '../../shared/clock.js';
import { CasuloError } from '../../shared/errors.js';
import { cancelled } from '../../shared/rpc/status.js';

/** A waiting call is refused once every stream that blocks it has waited this long for its own caller. */
const STALLED_MS = 5000;
const CHECK_EVERY_MS = 1000;

/** A limit on the streams that have something in common. */
export interface Quota {
  key: string;
  most: number;
  /** Such as "transfers of this token". */
  what: string;
}

/** A stream that is under way. */
export interface Place {
  /** Since when it has waited for its caller, on the monotonic clock. */
  stalledAt?: number;
  leave(): void;
}

interface Waiter {
  admit(place: Place): void;
  refuse(error: CasuloError): void;
}

/** Holds each stream back until all its quotas have room. Until then it has nothing in flight. */
export class StreamQuotas {
  private readonly places = new Map<string, Set<Place>>();
  /** One queue for each set of quotas, so that a blocked caller holds up nobody behind it. */
  private readonly queues = new Map<string, { quotas: Quota[]; waiters: Set<Waiter> }>();
  private stopChecking?: () => void;

  constructor(private readonly clock: Clock) {}

  async enter(quotas: Quota[], signal: AbortSignal): Promise<Place> {
    if (signal.aborted) throw cancelled();
    if (this.full(quotas).length === 0) return this.take(quotas);
    const name = JSON.stringify(quotas.map(({ key }) => key));
    const queue = this.queues.get(name) ?? { quotas, waiters: new Set() };
    this.queues.set(name, queue);
    this.stopChecking ??= this.clock.every(CHECK_EVERY_MS, () => this.refuseStalled());
    return new Promise((admit, refuse) => {
      const waiter = { admit, refuse };
      queue.waiters.add(waiter);
      signal.addEventListener('abort', () => queue.waiters.delete(waiter) && refuse(cancelled()));
    });
  }

  private full(quotas: Quota[]): Quota[] {
    return quotas.filter(({ key, most }) => (this.places.get(key)?.size ?? 0) >= most);
  }

  private take(quotas: Quota[]): Place {
    const place: Place = {
      leave: () => {
        for (const { key } of quotas) {
          const places = this.places.get(key);
          if (places?.delete(place) && places.size === 0) this.places.delete(key);
        }
        this.admitWaiting();
      },
    };
    for (const { key } of quotas) this.places.set(key, (this.places.get(key) ?? new Set<Place>()).add(place));
    return place;
  }

  /** A queue that is served goes to the back, and so comes up again in this same loop. */
  private admitWaiting(): void {
    for (const [name, queue] of this.queues) {
      const [waiter] = queue.waiters;
      if (!waiter || this.full(queue.quotas).length > 0) continue;
      queue.waiters.delete(waiter);
      waiter.admit(this.take(queue.quotas));
      this.queues.delete(name);
      this.queues.set(name, queue);
    }
  }

  private refuseStalled(): void {
    const longAgo = this.clock.monotonic() - STALLED_MS;
    const stalled = ({ key }: Quota): boolean =>
      [...(this.places.get(key) ?? [])].every(({ stalledAt = Infinity }) => stalledAt <= longAgo);
    for (const [name, { quotas, waiters }] of this.queues) {
      const quota = this.full(quotas).find(stalled);
      if (quota) for (const waiter of waiters) waiter.refuse(stalledError(quota));
      if (quota || waiters.size === 0) this.queues.delete(name);
    }
    if (this.queues.size > 0) return;
    this.stopChecking?.();
    this.stopChecking = undefined;
  }
}

export function stalledError({ most, what }: Omit<Quota, 'key'>): CasuloError {
  return new CasuloError('RATE_LIMITED', `${most} ${what} are waiting for their caller. Finish or cancel some.`);
}
