export interface Timers {
  idleTimeoutMs: number;
  stopAfterMs: number;
  discardAfterMs: number;
  signalTimeoutMs: number;
  renewalIntervalMs: number;
  waitTimeoutMs: number;
  /** How long a connection is held for a question. */
  askTimeoutMs: number;
  nodeTimeoutMs: number;
  /** These three matter only with an object store. */
  restoreAfterMs: number;
  archiveAfterMs: number;
  saveIntervalMs: number;
}

const clamp = (value: number, least: number, most: number): number =>
  Math.round(Math.min(most, Math.max(least, value)));

/** How often the timers are checked. */
export function tickMs(timers: Timers): number {
  return clamp(Math.min(timers.renewalIntervalMs / 4, timers.signalTimeoutMs / 20, timers.nodeTimeoutMs / 10), 10, 500);
}

/** `idle` is for one that runs with no work, which its tenant's quota may send to sleep at any time. */
const MOST_RESTING_TICKS = { idle: 6, soon: 20, working: 60, asleep: 600 };

/**
 * How long a computer with nothing due is passed by. Rests have several lengths, so that they do not all end at one tick.
 */
export function restMs(timers: Timers, kind: keyof typeof MOST_RESTING_TICKS, position: number): number {
  const most = MOST_RESTING_TICKS[kind];
  return (most - (position % (most / 2))) * tickMs(timers);
}

/** How often an idle node sends a heartbeat. */
export function heartbeatMs(timers: Timers): number {
  return clamp(Math.min(timers.nodeTimeoutMs / 4, timers.signalTimeoutMs / 6), 50, 1000);
}

/** After this long with no message, a node gets no more calls, and looks for a coordinator again. */
export function silenceMs(timers: Timers): number {
  return clamp(timers.nodeTimeoutMs / 2, 1000, 5000);
}

/** A peer is pinged this often, and has as long again to answer. */
export function keepaliveMs(timers: Timers): number {
  return clamp(Math.min(timers.nodeTimeoutMs, timers.signalTimeoutMs) / 3, 2000, 10_000);
}

/**
 * A node that has heard nothing for this long freezes its computers. It may go on hearing the coordinator until it is
 * lost, so that time is taken off, and a quarter of the rest is the margin.
 */
export function fenceMs(timers: Timers): number {
  return Math.round((timers.restoreAfterMs - timers.nodeTimeoutMs) * 0.75);
}

/** How long work waits to be saved, so that more can go with it, and the least time between a computer's saves. */
export function savePace({ saveIntervalMs }: Timers): { delayMs: number; gapMs: number } {
  return { delayMs: Math.min(1000, saveIntervalMs / 10), gapMs: Math.min(10_000, saveIntervalMs / 4) };
}
