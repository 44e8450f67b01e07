// How a computer with a max_size grows. No sample is quick enough for an allocation, so the kernel's limit is set in
// advance at the most that the node could grant, and the size, with its reservation, follows the samples.
import type { Size } from '../../shared/api.js';
import { SIZES } from '../../shared/sizes.js';

const GROW_AT = 0.8;

const rank = (name: string): number => SIZES.findIndex((size) => size.name === name);

/** The sizes that it could grow to, smallest first. `sizes` is in that order too. */
function above(size: Size, maxSize: string, sizes: readonly Size[]): Size[] {
  const allowed = sizes.filter(({ name }) => rank(name) <= rank(maxSize));
  return allowed.filter((each) => each.memoryBytes > size.memoryBytes && each.cpus >= size.cpus);
}

/** Where the kernel's limit belongs, if above the size. */
export function ceilingFor(
  size: Size,
  maxSize: string,
  sizes: readonly Size[],
  grantableBytes: number,
): Size | undefined {
  const within = above(size, maxSize, sizes).filter((each) => each.memoryBytes - size.memoryBytes <= grantableBytes);
  return within.find((each) => each.memoryBytes === within.at(-1)?.memoryBytes);
}

/** The largest size that the computer may reach, on a node with room. */
export function largestFor(size: Size, maxSize: string): Size {
  return ceilingFor(size, maxSize, SIZES, Infinity) ?? size;
}

/** The size to go back to, if what it uses fits a smaller one than it has grown to. */
export function shrunkSize(baseSize: Size, size: Size, sizes: readonly Size[], usedBytes: number): Size | undefined {
  return [baseSize, ...above(baseSize, size.name, sizes)].find(
    ({ memoryBytes }) => memoryBytes < size.memoryBytes && usedBytes <= GROW_AT * memoryBytes,
  );
}

/** The size to grow to now, if any. */
export function grownSize(
  size: Size,
  ceiling: Size | undefined,
  sizes: readonly Size[],
  usedBytes: number,
): Size | undefined {
  if (!ceiling || usedBytes <= GROW_AT * size.memoryBytes) return undefined;
  return above(size, ceiling.name, sizes).find((each) => usedBytes <= GROW_AT * each.memoryBytes) ?? ceiling;
}
