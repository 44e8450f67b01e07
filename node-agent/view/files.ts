// The files from which programs learn a machine's size. A computer's show its own, in place of its host's.
import { closeSync, constants, ftruncateSync, writeSync } from 'node:fs';
import { uptime } from 'node:os';
import type { Size } from '../../shared/api.js';
import { errnoOf } from '../../shared/errors.js';
import { SOCKET_FOLDER } from '../../shared/guest-protocol.js';
import { read } from '../cgroups/files.js';
import { openInside } from '../system/inside.js';

/** Both are mount points, which a computer can neither rename nor replace. */
export const VIEW_FOLDER = [SOCKET_FOLDER, 'view'];
const TICKS_A_SECOND = 100;

export interface Figures {
  size: Size;
  usedBytes: number;
  cpuSeconds: number;
}

export interface ViewFile {
  name: string;
  at: string;
  text: string;
}

let host: { processor: string; bootTime: string } | undefined;

/** Those that change as it works. */
export function usageFiles({ size, usedBytes, cpuSeconds }: Figures): ViewFile[] {
  host ??= describeHost();
  const [total, used] = [size.memoryBytes / 1024, Math.ceil(Math.min(usedBytes, size.memoryBytes) / 1024)];
  const none = [
    'Buffers',
    'Cached',
    'SwapCached',
    'Inactive',
    'SwapTotal',
    'SwapFree',
    'Shmem',
    'Slab',
    'SReclaimable',
  ];
  const memory = { MemTotal: total, MemFree: total - used, MemAvailable: total - used, Active: used, AnonPages: used };
  const lines = [...Object.entries(memory), ...none.map((name) => [name, 0] as const)];

  const busy = Math.floor((cpuSeconds * TICKS_A_SECOND) / size.cpus);
  const idle = Math.max(0, Math.floor(uptime() * TICKS_A_SECOND) - busy);
  const times = (name: string, cpus: number): string => `${name} ${busy * cpus} 0 0 ${idle * cpus} 0 0 0 0 0 0\n`;
  const rest = `intr 0\nctxt 0\n${host.bootTime}\nprocesses 0\nprocs_running 1\nprocs_blocked 0\n`;
  return [
    {
      name: 'meminfo',
      at: '/proc/meminfo',
      text: lines.map(([name, kib]) => `${`${name}:`.padEnd(16)}${`${kib}`.padStart(8)} kB\n`).join(''),
    },
    {
      name: 'stat',
      at: '/proc/stat',
      text: times('cpu ', size.cpus) + each(size, (cpu) => times(`cpu${cpu}`, 1)) + rest,
    },
  ];
}

/** Those that change with its size. */
export function sizeFiles(size: Size): ViewFile[] {
  const { processor } = (host ??= describeHost());
  const describe = (cpu: number): string =>
    `${processor.replace(/^((?:processor|core id)\s*: )\d+/gm, `$1${cpu}`).replace(/^((?:siblings|cpu cores)\s*: )\d+/gm, `$1${size.cpus}`)}\n\n`;
  return [
    { name: 'cpuinfo', at: '/proc/cpuinfo', text: each(size, describe) },
    { name: 'online', at: '/sys/devices/system/cpu/online', text: size.cpus > 1 ? `0-${size.cpus - 1}\n` : '0\n' },
  ];
}

/** In place, since each is mounted by itself. It does nothing to a container that has no such files. */
export function rewrite(pid: number, files: Pick<ViewFile, 'name' | 'text'>[]): void {
  for (const { name, text } of files) {
    const fd = openInside(pid, [...VIEW_FOLDER, name], constants.O_WRONLY | constants.O_NONBLOCK);
    if (fd === undefined) return;
    try {
      ftruncateSync(fd, writeSync(fd, text, 0));
    } catch (error) {
      // The computer has filled their folder through its resolv.conf, which harms only itself.
      if (errnoOf(error) !== 'ENOSPC') throw error;
    } finally {
      closeSync(fd);
    }
  }
}

const each = ({ cpus }: Size, line: (cpu: number) => string): string =>
  Array.from({ length: cpus }, (_, cpu) => line(cpu)).join('');

function describeHost(): NonNullable<typeof host> {
  return {
    processor: read('/proc/cpuinfo').split('\n\n')[0] ?? '',
    bootTime: /^btime .*/m.exec(read('/proc/stat'))?.[0] ?? '',
  };
}
