// What a computer's container is given, and what it is denied. Docker's default seccomp profile applies.
import { existsSync } from 'node:fs';
import type Docker from 'dockerode';
import type { Size } from '../../shared/api.js';
import { GUEST_ENDED, GUEST_MOUNT, GUEST_RUNTIME, SOCKET_FOLDER } from '../../shared/guest-protocol.js';
import { LIMITS } from '../../shared/limits.js';
import { MIB } from '../../shared/units.js';
import { RUNTIME_NAME, type StartRecord } from '../runtime/starts.js';
import { sizeFiles, usageFiles, VIEW_FOLDER } from '../view/files.js';
import { type ShareScale, sharesFor } from './cpu-shares.js';
import type { Root } from './engine.js';

export const HOSTNAME = 'casulo';
export const RESOLV_CONF = 'resolv.conf';
/** The label of a container that holds no files. Its value is its node's data folder. */
export const DATA_DIR_LABEL = 'casulo.data-dir';
export const CPU_PERIOD_US = 100_000;
/** What sudo, apt and dpkg use. Without NET_ADMIN and NET_RAW, root can neither change its rules nor go round them. */
const CAPABILITIES = ['AUDIT_WRITE', 'CHOWN', 'DAC_OVERRIDE', 'FOWNER', 'FSETID', 'KILL', 'SETGID', 'SETUID'];

// The container outlives a dead guest, because its cgroup, which says whether memory was the cause, would go with it.
const RUN_GUEST = `${GUEST_RUNTIME} ${GUEST_MOUNT}/guest.cjs; : >/${SOCKET_FOLDER}/${GUEST_ENDED}; exec sleep infinity`;

export interface Site {
  guestFolder: string;
  dataDir: string;
  cgroupParent?: string;
}

export function nameOf(computerId: string): string {
  return `casulo-${computerId}`;
}

/** What the runtime adds. */
export function startRecord({ disk, image, pidLink }: Root, size: Size, { guestFolder }: Site): StartRecord {
  const resolvers = { name: RESOLV_CONF, at: `/etc/${RESOLV_CONF}`, text: '', writable: true };
  const files = [...usageFiles({ size, usedBytes: 0, cpuSeconds: 0 }), ...sizeFiles(size), resolvers];
  return {
    disk,
    image,
    pidLink,
    guest: guestFolder,
    guestAt: GUEST_MOUNT,
    files,
    filesAt: `/${VIEW_FOLDER.join('/')}`,
  };
}

export function containerSettings(
  { env }: Root,
  limits: Docker.HostConfig,
  { cgroupParent }: Site,
): Docker.ContainerCreateOptions {
  return {
    Hostname: HOSTNAME,
    User: '0:0',
    Env: env,
    // The image's is the workspace, and a computer must start whatever its commands did to that.
    WorkingDir: '/',
    Entrypoint: ['/usr/bin/tini', '--'],
    Cmd: ['/bin/sh', '-c', RUN_GUEST],
    Healthcheck: { Test: ['NONE'] },
    HostConfig: {
      ...limits,
      Runtime: RUNTIME_NAME,
      // The runtime gives it a user namespace of its own, whether or not the engine has one for all.
      UsernsMode: 'host',
      // An engine may be set to give these otherwise, through mounts that the runtime leaves out.
      Init: false,
      IpcMode: 'private',
      CgroupParent: cgroupParent,
      CapDrop: ['ALL'],
      CapAdd: CAPABILITIES,
      PidsLimit: LIMITS.tasksPerComputer,
      Ulimits: [
        { Name: 'nofile', Soft: LIMITS.openFiles, Hard: LIMITS.openFiles },
        // The host may collect core dumps, on its own disk.
        { Name: 'core', Soft: 0, Hard: 0 },
      ],
      // Well below the smallest size: a full /dev/shm must leave room for the command that empties it.
      ShmSize: 128 * MIB,
      // /etc/hosts gives ::1 for localhost, and before version 26 Docker turns that off. A kernel may have no IPv6.
      Sysctls: existsSync('/proc/sys/net/ipv6') ? { 'net.ipv6.conf.lo.disable_ipv6': '0' } : {},
      Tmpfs: { [`/${SOCKET_FOLDER}`]: 'size=64k,nr_inodes=16,mode=755' },
      LogConfig: { Type: 'json-file', Config: { 'max-size': '1m' } },
    },
  };
}

export function limitsOf(size: Size, scale?: ShareScale): Docker.HostConfig {
  return {
    Memory: size.memoryBytes,
    // Memory and swap together, so no swap: a running computer must not grow past its size. The kernel rounds the
    // extra byte away. Without it runc tells systemd of no limit on swap, and `systemctl daemon-reload` lifts it.
    MemorySwap: size.memoryBytes + 1,
    // NanoCpus would be refused on a host with fewer CPUs than the size.
    CpuPeriod: CPU_PERIOD_US,
    CpuQuota: size.cpus * CPU_PERIOD_US,
    CpuShares: sharesFor(size.cpus, scale),
  };
}
