import { TokenBucket } from 'limiter';
import { CasuloError } from '../../shared/errors.js';
import type { Method } from '../../shared/rpc/definition.js';

export interface RateLimitSettings {
  callsPerSecond: number;
  openCalls: number;
}

/** A turn must not die, or be left open, because its backend's other calls are over a limit. */
const COUNTED_APART = new Set(['SignalTurn', 'EndTurn']);

/** What each token may ask of the coordinator, so that one caller cannot take it from the others. */
export class RateLimits {
  private readonly byCaller = new Map<string, { bucket: TokenBucket; open: number }>();

  constructor(private readonly settings: RateLimitSettings) {}

  /** Throws if the caller is over a limit. Returns the function to call at the call's end. */
  take({ name }: Method, caller: string): () => void {
    const { callsPerSecond, openCalls } = this.settings;
    const key = COUNTED_APART.has(name) ? `${caller} turns` : caller;
    const budget = this.byCaller.get(key) ?? this.addBudget(key);
    if (budget.open >= openCalls) {
      throw new CasuloError(
        'LIMIT_EXCEEDED',
        `The token has ${openCalls} calls open. Close some, or raise --open-call-limit.`,
      );
    }
    if (!budget.bucket.tryRemoveTokens(1)) {
      throw new CasuloError(
        'RATE_LIMITED',
        `The token has made over ${callsPerSecond} calls a second. Try again in a moment, or raise --rate-limit.`,
      );
    }
    budget.open++;
    return () => budget.open--;
  }

  private addBudget(caller: string): { bucket: TokenBucket; open: number } {
    const { callsPerSecond } = this.settings;
    const bucket = new TokenBucket({
      bucketSize: callsPerSecond,
      tokensPerInterval: callsPerSecond,
      interval: 'second',
    });
    bucket.content = callsPerSecond;
    const budget = { bucket, open: 0 };
    this.byCaller.set(caller, budget);
    return budget;
  }
}
