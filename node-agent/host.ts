import type { Clock } from '../shared/clock.js';
import type { Log } from '../shared/log.js';
import type { Cgroup } from './cgroups/cgroup.js';
import type { Disks } from './disks/disks.js';
import type { Transfers } from './disks/transfers.js';
import type { Engine } from './engine/engine.js';
import type { GuestLink } from './guest/link.js';
import type { OnNotice, Proxy } from './network/proxy.js';
import type { Saves } from './saves/saves.js';
import type { Snapshots } from './snapshots/snapshots.js';
import type { Identity, NodeStore } from './store.js';
import type { Unsent } from './unsent.js';
import type { View } from './view/views.js';

/** Everything outside the node agent's own logic. */
export interface Host {
  clock: Clock;
  log: Log;
  engine: Engine;
  disks: Disks;
  transfers: Transfers;
  snapshots: Snapshots;
  saves: Saves;
  /** What is to stay free of the host's own disk. */
  diskReserveBytes: number;
  /** How long a guest has to start, and to answer. */
  guestTimeoutMs: number;
  /** How many warm computers to keep. */
  warmCount: number;
  store: NodeStore;
  identity: Identity;
  unsent: Unsent;
  /** How many containers on the host no node agent knows. */
  orphans(): number;
  swapFreeBytes(): number;
  /** On the file system where the engine keeps containers. */
  engineFreeBytes(): number;
  viewOf(pid: number, cgroup: Cgroup): View;
  proxyOf(computerId: string, pid: number, onNotice: OnNotice): Proxy;
  cgroupOf(pid: number): Cgroup;
  /** Undefined while the container has no guest socket. */
  linkToGuest(pid: number): GuestLink | undefined;
  guestHasEnded(pid: number): boolean;
}
