import { randomUUID } from 'node:crypto';
import { hostname } from 'node:os';
import { COORDINATOR_NAME, type Credentials } from '../shared/certificates.js';
import { systemClock as clock } from '../shared/clock.js';
import { CasuloError, hasReason, SetupError } from '../shared/errors.js';
import { lockFolder } from '../shared/folder-lock.js';
import { steadyHeap } from '../shared/heap.js';
import type { Log } from '../shared/log.js';
import { PROTOCOL, UplinkServiceDefinition } from '../shared/node-protocol.js';
import { packageVersion } from '../shared/package-root.js';
import { Channel } from '../shared/rpc/channel.js';
import { Port } from '../shared/rpc/port.js';
import * as net from '../shared/rpc/listen.js';
import { Teardown } from '../shared/teardown.js';
import { cgroupOf, swapFreeBytes } from './cgroups/linux.js';
import { checkCgroups, checkFirewall, checkSameEngine, defaultNodeMemory } from './checks.js';
import { composeNode } from './compose.js';
import { ask } from './engine/calls.js';
import type { EngineConnection } from './engine/connect.js';
import { DockerEngine } from './engine/docker.js';
import { OrphanWatch } from './engine/orphans.js';
import { guestHasEnded, linkToGuest } from './guest/link.js';
import type { Host } from './host.js';
import { type Enrolment, ensureJoined } from './join.js';
import { defaultListenEndpoint, serveOn } from './listener.js';
import { Firewalls } from './network/firewalls.js';
import { claimPool, disksOn, identityFor, openPool, type StorageSettings } from './storage.js';
import { NodeStore, nodeStorePath } from './store.js';
import { freeBytesAt, installGuest } from './system/files.js';
import { Unsent } from './unsent.js';
import type { UplinkOptions } from './uplink.js';
import { Views } from './view/views.js';

const VERIFY_MS = 3000;

export interface NodeAgentSettings extends StorageSettings, Pick<Host, 'guestTimeoutMs' | 'warmCount'> {
  coordinators: Enrolment;
  /** Unset: the address from which this host reaches them. */
  listen?: net.Endpoint;
  /** The host name or address by which they reach that listener. */
  advertiseHost?: string;
  renewalCapacity: number;
  /** Unset: the host's, less a reserve. */
  memoryBytes?: number;
  cgroupParent?: string;
}

export interface NodeAgent {
  nodeId: string;
  memoryBytes: number;
  sizes: string[];
  /** Resolves once the coordinator has taken the node in. Rejects if it refuses the node. */
  joined: Promise<void>;
  /** Leaves the computers as they are. */
  stop(): Promise<void>;
}

/** Gets the node its certificate, and starts nothing. Returns its id. */
export async function enrolNode(dataDir: string, coordinators: Enrolment): Promise<string> {
  const unlock = lockFolder(dataDir, 'node-agent');
  const store = new NodeStore(nodeStorePath(dataDir));
  try {
    const identity = store.identity();
    const credentials = await ensureJoined(store, identity, coordinators);
    for (const address of coordinators.addresses) {
      const { uplink, close } = dial(address, credentials);
      // An upgrade goes ahead while the coordinators are away.
      await uplink
        .verify({}, { timeoutMs: VERIFY_MS })
        .catch((error: unknown) => {
          if (hasReason(error, 'NODE_REVOKED', 'PERMISSION_DENIED')) throw error;
        })
        .finally(close);
    }
    return identity.nodeId;
  } finally {
    store.close();
    unlock();
  }
}

export function startNodeAgent(
  settings: NodeAgentSettings,
  { docker, dockerHost }: EngineConnection,
  log: Log,
): Promise<NodeAgent> {
  return Teardown.guard(async (teardown) => {
    const { dataDir, coordinators, renewalCapacity, cgroupParent, diskReserveBytes, guestTimeoutMs, warmCount } =
      settings;
    const listen = settings.listen ?? (await defaultListenEndpoint(coordinators.addresses));
    if (!settings.advertiseHost && net.isWildcard(listen.host)) {
      throw new SetupError(`--listen ${listen.host} names no one address. Give --advertise, the name of this host.`);
    }
    steadyHeap();
    checkCgroups();
    await checkFirewall();
    teardown.add(lockFolder(dataDir, 'node-agent'));
    const port = await Port.open('--listen', listen);
    teardown.add(() => port.close());

    const store = new NodeStore(nodeStorePath(dataDir));
    teardown.add(() => store.close());
    const pool = await openPool(settings, store, log, teardown);
    const identity = identityFor(pool, store, log);
    const credentials = await ensureJoined(store, identity, coordinators);
    const firewalls = new Firewalls(dataDir, dockerHost.replace(/^unix:\/\//, ''), log);
    const site = { guestFolder: installGuest(dataDir), dataDir, cgroupParent };
    const engine = new DockerEngine(docker, identity, site, firewalls);
    await checkSameEngine(store, identity, engine, dockerHost);
    await claimPool(pool, store, identity);
    const { DockerRootDir: engineFolder } = (await ask(docker.info())) as { DockerRootDir: string };
    const { installationId } = identity;
    const orphans = new OrphanWatch(docker, { engine, clock, log, dataDir, installationId });
    teardown.add(() => orphans.stop());
    await orphans.start();
    const [stopping, views] = [new AbortController(), new Views()];
    const host: Host = {
      ...{ clock, log, engine, store, identity, diskReserveBytes, guestTimeoutMs, warmCount },
      ...{ cgroupOf, linkToGuest, guestHasEnded, swapFreeBytes },
      ...disksOn(pool, settings, { nodeId: identity.nodeId, docker, log, signal: stopping.signal }),
      engineFreeBytes: () => freeBytesAt(engineFolder),
      viewOf: (pid, cgroup) => views.open(pid, cgroup),
      proxyOf: (computerId, pid, onNotice) => firewalls.proxyOf(computerId, pid, onNotice),
      orphans: () => orphans.count,
      unsent: new Unsent(),
    };
    const address = net.formatEndpoint({ host: settings.advertiseHost ?? listen.host, port: port.endpoint.port });
    const { computers, uplink } = await composeNode(host, teardown, {
      stopping,
      memoryBytes: settings.memoryBytes ?? (await defaultNodeMemory()),
      listen: () => serveOn(port, credentials),
      addresses: coordinators.addresses,
      dial: (coordinator) => dial(coordinator, credentials),
      hello: { protocol: PROTOCOL, version: packageVersion(), hostname: hostname(), address, runId: randomUUID() },
      renewalCapacity,
    });
    teardown.add(() => log.info('stopping; computers run on'));

    return {
      nodeId: identity.nodeId,
      memoryBytes: computers.room.memoryBytes,
      sizes: computers.room.sizes.map((size) => size.name),
      joined: uplink.joined,
      stop: () => teardown.run(),
    };
  });
}

function dial(address: string, credentials: Credentials): ReturnType<UplinkOptions['dial']> {
  const channel = new Channel({
    address,
    tls: { ...credentials, serverName: COORDINATOR_NAME },
    unreachable: (details) =>
      new CasuloError('UNAVAILABLE', `No active coordinator of this node's installation answers (${details}).`),
  });
  return { uplink: channel.stub(UplinkServiceDefinition), close: () => channel.close() };
}
