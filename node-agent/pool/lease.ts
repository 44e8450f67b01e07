// Until when a node's computers may run. The node agent writes it, and the pool's guard enforces it.
import { createHash } from 'node:crypto';
import { mkdirSync, realpathSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { read } from '../cgroups/files.js';
import { RUN_FOLDER } from '../system/files.js';

/** The monotonic clock starts again at each boot, and not every host empties /run. */
const bootId = (): string => read('/proc/sys/kernel/random/boot_id').trim();

/** Neither in the pool nor in the data folder, so that a full or slow disk cannot hold a renewal up. */
export function leaseFileOf(dataDir: string): string {
  return join(RUN_FOLDER, 'leases', createHash('sha256').update(realpathSync(dataDir)).digest('hex').slice(0, 32));
}

export function writeLease(file: string, untilMonotonicMs: number | undefined): void {
  if (untilMonotonicMs === undefined) return rmSync(file, { force: true });
  mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
  writeFileSync(`${file}.draft`, `${bootId()} ${untilMonotonicMs}`, { mode: 0o600 });
  renameSync(`${file}.draft`, file);
}

export function readLease(file: string): number | undefined {
  const [boot, until] = read(file).split(' ');
  return until && boot === bootId() ? Number(until) : undefined;
}
