// From what was typed to what the daemons run on.
import { X509Certificate } from 'node:crypto';
import { resolve } from 'node:path';
import type { BucketSettings } from '../../coordinator/bucket/open.js';
import type { Coordinator } from '../../coordinator/index.js';
import type { CoordinatorSettings } from '../../coordinator/settings.js';
import type { NodeAgentSettings } from '../../node-agent/index.js';
import type { Connection } from '../../shared/connection.js';
import { SetupError } from '../../shared/errors.js';
import { formatEndpoint, reachedLocally } from '../../shared/rpc/listen.js';
import type { CapacityFlags, CoordinatorFlags, StoreFlags } from '../flags.js';
import { natsAccessOf, natsAddressOf } from './nats-settings.js';
import { securityOf } from './security.js';

export function bucketSettings({ objectStore, objectStoreEndpoint }: StoreFlags): BucketSettings | undefined {
  if (objectStore) return { url: objectStore, endpoint: objectStoreEndpoint };
  if (objectStoreEndpoint)
    throw new SetupError('--object-store-endpoint needs --object-store, such as s3://my-bucket.');
  return undefined;
}

export function coordinatorSettings(flags: CoordinatorFlags): CoordinatorSettings {
  const nats = natsAddressOf(flags);
  if (!nats && (flags.natsReplicas ?? 1) > 1) throw new SetupError('--nats-replicas needs --nats-url, for a cluster.');
  return {
    dataDir: flags.dataDir,
    listen: flags.listen,
    httpListen: flags.httpListen,
    security: securityOf(flags),
    nodeListen: flags.nodeListen,
    advertise: flags.nodeAddress,
    postgres: flags.databaseUrl ? { url: flags.databaseUrl, takeoverMs: flags.takeoverAfter } : undefined,
    secretsKeyFile: flags.secretsKeyFile,
    nats: nats && { ...nats, replicas: flags.natsReplicas },
    objectStore: bucketSettings(flags),
    retention: { eventsMs: flags.eventRetention, historyMs: flags.historyRetention },
    links: { publicUrl: flags.publicUrl, previewDomain: flags.previewDomain, lifetimeMs: flags.linkLifetime },
    rateLimits: { callsPerSecond: flags.rateLimit, openCalls: flags.openCallLimit },
    timers: {
      idleTimeoutMs: flags.idleTimeout,
      stopAfterMs: flags.stopAfter,
      discardAfterMs: flags.discardAfter,
      signalTimeoutMs: flags.signalTimeout,
      renewalIntervalMs: flags.renewalInterval,
      waitTimeoutMs: flags.waitTimeout,
      askTimeoutMs: flags.askTimeout,
      nodeTimeoutMs: flags.nodeTimeout,
      restoreAfterMs: flags.restoreAfter,
      archiveAfterMs: flags.archiveAfter,
      saveIntervalMs: flags.saveInterval,
    },
  };
}

export function capacitySettings(flags: CapacityFlags): Omit<NodeAgentSettings, 'dataDir' | 'coordinators'> {
  return {
    renewalCapacity: flags.renewalCapacity,
    memoryBytes: flags.nodeMemory,
    warmCount: flags.warm,
    diskReserveBytes: flags.diskReserve,
    poolBytes: flags.poolSize,
    poolDir: flags.poolDir,
    imageDir: flags.imageDir,
    guestTimeoutMs: flags.guestTimeout,
    cgroupParent: flags.cgroupParent,
  };
}

export function connectionOf(
  coordinator: Coordinator,
  { nats, security }: CoordinatorSettings,
  { tlsCa }: CoordinatorFlags,
): Connection {
  return {
    address: formatEndpoint(reachedLocally(coordinator.endpoint)),
    token: coordinator.token,
    ...natsAccessOf(nats),
    httpUrl: coordinator.httpUrl,
    dockerHost: '',
    tls: security.tls && { caFile: tlsCa && resolve(tlsCa), serverName: nameIn(security.tls.cert) },
  };
}

/** A public certificate does not name loopback, so commands on this machine are told a name that it does have. */
export function nameIn(certificate: Buffer): string | undefined {
  return /(?:DNS|IP Address):([^,]+)/
    .exec(new X509Certificate(certificate).subjectAltName ?? '')?.[1]
    ?.replace('*', 'casulo');
}
