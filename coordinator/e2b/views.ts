// Sandboxes as E2B's API shows them.
import { type Sandbox, SandboxEnd, type Usage } from '../../shared/api.js';
import { sizeNamed } from '../../shared/sizes.js';
import { MIB } from '../../shared/units.js';
import { isClosed } from './requests.js';

/** An SDK chooses what it may ask for by this version of the program that E2B runs in a sandbox. */
const ENVD_VERSION = '0.6.4';
const NEVER = new Date('9999-01-01');

export function identityOf({ id, computer }: Sandbox): Record<string, unknown> {
  return { sandboxID: id, templateID: computer?.sandbox?.template, clientID: 'casulo', envdVersion: ENVD_VERSION };
}

export function infoOf(sandbox: Sandbox): Record<string, unknown> {
  const { computer, metadata, network, autoResume, privatePorts, diskBytes } = sandbox;
  const { template, turnId, endTime, atTimeout } = computer?.sandbox ?? {};
  const { cpus, memoryBytes } = sizeNamed(computer?.size ?? '');
  return {
    ...identityOf(sandbox),
    alias: template,
    state: turnId ? 'running' : 'paused',
    startedAt: computer?.createTime,
    // A paused one lasts for as long as its files are kept.
    endAt: endTime ?? computer?.expireTime ?? NEVER,
    ...{ cpuCount: cpus, memoryMB: memoryBytes / MIB, diskSizeMB: Math.round(diskBytes / MIB) },
    ...{ metadata, volumeMounts: [] },
    allowInternetAccess: !isClosed(network),
    network: { allowOut: network?.allow ?? [], denyOut: network?.deny ?? [], allowPublicTraffic: !privatePorts },
    lifecycle: { onTimeout: atTimeout === SandboxEnd.DISCARD ? 'kill' : 'pause', autoResume },
  };
}

export function metricOf({ time = new Date(0), cpus, ...bytes }: Usage, size: string): Record<string, unknown> {
  const { cpus: cpuCount } = sizeNamed(size);
  return {
    ...{ timestamp: time, timestampUnix: Math.floor(time.getTime() / 1000) },
    ...{ cpuCount, cpuUsedPct: (100 * cpus) / cpuCount },
    ...{ memUsed: bytes.memoryBytes, memTotal: bytes.memoryLimitBytes, memCache: 0 },
    ...{ diskUsed: bytes.diskBytes, diskTotal: bytes.diskLimitBytes },
  };
}
