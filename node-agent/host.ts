import type { Clock } from '../shared/clock.js';
import type { Log } from '../shared/log.js';
import type { Cgroup } from './cgroups/cgroup.js';
import type { Disk } from './disk/disk.js';
import type { Cargo } from './engine/cargo.js';
import type { Engine } from './engine/engine.js';
import type { GuestLink } from './guest/link.js';
import type { Identity, NodeStore } from './store.js';
import type { Unsent } from './unsent.js';

/** Everything outside the node agent's own logic. */
export interface Host {
  clock: Clock;
  log: Log;
  engine: Engine;
  cargo: Cargo;
  disk: Disk;
  /** With less free, the node takes no new computers. */
  diskReserveBytes: number;
  /** How long a guest has to start, and to answer. */
  guestTimeoutMs: number;
  /** How many warm computers to keep. */
  warmCount: number;
  store: NodeStore;
  identity: Identity;
  unsent: Unsent;
  swapFreeBytes(): number;
  cgroupOf(pid: number): Cgroup;
  /** Undefined while the container has no guest socket. */
  linkToGuest(pid: number): GuestLink | undefined;
  guestHasEnded(pid: number): boolean;
}
