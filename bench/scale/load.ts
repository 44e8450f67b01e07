// What the coordinator is asked to carry.

export const FULL_NODES = 1000;
export const BUSY_PER_NODE = 20;
export const IDLE_PER_NODE = 80;
export const RENEWAL_CAPACITY = 4;
/** In each second, this share of the busy computers changes its use of memory. The others wait for their model. */
export const WORKING_SHARE = 0.25;

/** A tenth of the defaults: a node may have as many busy computers, and renewals come ten times as often. */
export const IDLE_TIMEOUT_MS = 60_000;
export const RENEWAL_INTERVAL_MS = 3000;

/** Each busy computer is renewed at least this often in a run. */
export const LEAST_RENEWALS = 2;
