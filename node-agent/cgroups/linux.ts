import { existsSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { CasuloError } from '../../shared/errors.js';
import type { Cgroup } from './cgroup.js';
import { read } from './files.js';
import { CgroupV1 } from './v1.js';
import { CgroupV2, GUEST_CHILD } from './v2.js';

export const CGROUP_ROOT = '/sys/fs/cgroup';

/** The cgroup of the container whose first process this is. Its path depends on Docker's driver, so the kernel is asked. */
export function cgroupOf(pid: number): Cgroup {
  const paths = parseMembership(read(`/proc/${pid}/cgroup`));
  const [memory, unified] = [paths.get('memory'), paths.get('')];
  if (memory) return new CgroupV1((controller) => join(CGROUP_ROOT, controller, paths.get(controller) ?? memory));
  if (unified) return new CgroupV2(containerFolder(unified));
  throw new CasuloError('COMPUTER_FAILED', "The node agent cannot see the computer's processes on its host.");
}

export function isCgroupV2(): boolean {
  return existsSync(join(CGROUP_ROOT, 'cgroup.controllers'));
}

/** On v2, of the container whose first process this is. 0 once that has ended. */
export function cpuWeightOf(pid: number): number {
  const unified = parseMembership(read(`/proc/${pid}/cgroup`)).get('');
  return unified ? Number(read(join(containerFolder(unified), 'cpu.weight'))) : 0;
}

function containerFolder(unified: string): string {
  return join(CGROUP_ROOT, basename(unified) === GUEST_CHILD ? dirname(unified) : unified);
}

/** Controller to path, from /proc/<pid>/cgroup. v2's controller is the empty one. */
export function parseMembership(text: string): Map<string, string> {
  const lines = [...text.matchAll(/^\d+:([^:\n]*):(.*)$/gm)];
  return new Map(lines.flatMap(([, names = '', path = '']) => names.split(',').map((name) => [name, path])));
}

export function swapFreeBytes(): number {
  return 1024 * Number(/^SwapFree:\s+(\d+)/m.exec(read('/proc/meminfo'))?.[1] ?? 0);
}
