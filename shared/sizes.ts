import type { Size } from './api.js';
import { CasuloError, quoted } from './errors.js';
import { GIB, MIB } from './units.js';

/** Smallest first. */
export const SIZES: readonly Size[] = [
  { name: '1cpu-512mb', cpus: 1, memoryBytes: 512 * MIB },
  { name: '1cpu-1gb', cpus: 1, memoryBytes: GIB },
  { name: '1cpu-2gb', cpus: 1, memoryBytes: 2 * GIB },
  { name: '2cpu-2gb', cpus: 2, memoryBytes: 2 * GIB },
  { name: '2cpu-4gb', cpus: 2, memoryBytes: 4 * GIB },
  { name: '4cpu-4gb', cpus: 4, memoryBytes: 4 * GIB },
  { name: '4cpu-6gb', cpus: 4, memoryBytes: 6 * GIB },
  { name: '4cpu-8gb', cpus: 4, memoryBytes: 8 * GIB },
];

export const DEFAULT_SIZE = '2cpu-2gb';
export const LARGEST_SIZE = '4cpu-8gb';

export function sizeNamed(name: string): Size {
  const size = SIZES.find((candidate) => candidate.name === name);
  if (size) return size;
  const names = SIZES.map((candidate) => candidate.name).join(', ');
  throw new CasuloError('UNKNOWN_SIZE', `There is no size ${quoted(name)}. Choose one of ${names}.`);
}

export function nextSizeAbove(memoryBytes: number): Size | undefined {
  return SIZES.find((size) => size.memoryBytes > memoryBytes);
}
