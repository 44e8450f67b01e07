import type { Cause } from '../shared/api.js';
import type { Clock } from '../shared/clock.js';
import type { EventType } from '../shared/events.js';
import type { Log } from '../shared/log.js';
import type { Store } from './store/store.js';
import type { Timers } from './timers.js';

/** What every piece of the coordinator is given. */
export interface Context {
  clock: Clock;
  log: Log;
  store: Store;
  timers: Timers;
  /** Where people reach the HTTP listener. */
  publicUrl: URL;
  /** Told of each event once it is committed, for the metrics. */
  tally?: (type: EventType, details: { cause?: Cause; underBusyTurn?: boolean }) => void;
  /** Likewise of each try to save a computer. */
  tallySave?: (outcome: 'saved' | 'failed', sentBytes: number) => void;
  /** And of each request to a webhook. */
  tallyDelivery?: (outcome: 'delivered' | 'failed') => void;
}
