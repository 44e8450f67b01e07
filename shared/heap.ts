import { setFlagsFromString } from 'node:v8';

/**
 * Left to itself, V8 lets a large heap grow fourfold between collections, and collects a small one after every few
 * megabytes of a transfer, which doubles the transfer's cost.
 */
export function steadyHeap(): void {
  setFlagsFromString('--heap-growing-percent=150');
}
