export interface Timers {
  idleTimeoutMs: number;
  stopAfterMs: number;
  discardAfterMs: number;
  signalTimeoutMs: number;
  renewalIntervalMs: number;
  waitTimeoutMs: number;
  nodeTimeoutMs: number;
}

const clamp = (value: number, least: number, most: number): number =>
  Math.round(Math.min(most, Math.max(least, value)));

/** How often the timers are checked. */
export function tickMs(timers: Timers): number {
  return clamp(Math.min(timers.renewalIntervalMs / 4, timers.signalTimeoutMs / 20, timers.nodeTimeoutMs / 10), 10, 500);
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
