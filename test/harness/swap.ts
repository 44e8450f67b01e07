import { mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { run } from './programs.js';

/** Adds a swap file, and returns the function that removes it. */
export async function addSwap(size) {
  mkdirSync('/var/cache/casulo', { recursive: true });
  const folder = mkdtempSync('/var/cache/casulo/swap-');
  const file = join(folder, 'swap');
  try {
    await run('sh', ['-ec', 'umask 077; fallocate -l "$1" "$0"; mkswap "$0"; swapon "$0"', file, size]);
  } catch (error) {
    rmSync(folder, { recursive: true });
    throw error;
  }
  return () => run('swapoff', [file]).then(() => rmSync(folder, { recursive: true }));
}
