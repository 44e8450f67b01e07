// Docker takes CPU shares, which on cgroup v2 its runtime turns into the kernel's weight. Up to runc 1.3.1 it does
// so along a line, and from 1.3.2 along a curve, on which twice the shares are well under twice the weight.

export type ShareScale = 'linear' | 'curved';

/** On cgroup v1 and on the curve, the largest size then weighs as much as one process of the host. */
const SHARES_PER_CPU = 256;
const WEIGHT_PER_CPU = 25;

export function weightOf(shares: number, scale: ShareScale): number {
  if (scale === 'linear') return 1 + Math.floor(((shares - 2) * 9999) / 262_142);
  const log = Math.log2(shares);
  return Math.ceil(10 ** (((log - 1) * (log + 126)) / 612));
}

/** Distributions patch their runtimes, so the kernel's figure is believed and no version number. */
export function scaleSeen(shares: number, weight: number): ShareScale {
  const miss = (scale: ShareScale): number => Math.abs(weightOf(shares, scale) - weight);
  return miss('curved') < miss('linear') ? 'curved' : 'linear';
}

/** The shares that give a weight in proportion to the CPUs. */
export function sharesFor(cpus: number, scale: ShareScale = 'linear'): number {
  if (scale === 'linear') return cpus * SHARES_PER_CPU;
  let shares = 2;
  while (weightOf(shares, scale) < cpus * WEIGHT_PER_CPU) shares++;
  return shares;
}
