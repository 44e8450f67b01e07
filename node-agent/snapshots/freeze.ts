// Copies a disk that is in use, and tells whether it has been written to since.
import { closeSync, fsync, openSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { Readable } from 'node:stream';
import { promisify } from 'node:util';
import { CasuloError } from '../../shared/errors.js';
import { packagePath } from '../../shared/package-root.js';
import { read } from '../cgroups/files.js';
import { readFrom } from '../system/tools.js';

const FREEZE = packagePath('dist/node-agent/snapshots/freeze.pl');
/** As in the runtime, which gives each loop device its own range of user ids. */
const IDS = { first: 0x70000000, each: 65536 };
/** Thawing writes the superblock. Any change writes at least three blocks to the journal. */
const THAW_SECTORS = 8;

const sync = promisify(fsync);

/** The loop device under the computer with this first process. Undefined once that has ended. */
export function deviceOf(pid: number): string | undefined {
  const first = Number(/^\s*0\s+(\d+)/.exec(read(`/proc/${pid}/uid_map`))?.[1] ?? 0);
  return first >= IDS.first ? `loop${(first - IDS.first) / IDS.each}` : undefined;
}

/** Returns a stamp for `changedSince`. */
export async function freezeAndCopy(device: string, folder: string, id: number, onHeld?: () => void): Promise<string> {
  const input = Readable.from(readFrom(['perl', FREEZE, device, folder, `${id}`], {}));
  for await (const line of createInterface({ input })) {
    const [word, sectors] = line.split(' ');
    if (word === 'held') onHeld?.();
    if (word === 'taken') return `${device} ${sectors}`;
  }
  throw new CasuloError('COMPUTER_FAILED', "The computer's disk could not be copied.");
}

/**
 * Every write changes a file's times, even one through a mapping. Syncing a folder commits all such changes to the
 * journal, and the device counts that. With nothing to commit, it does no I/O.
 */
export async function changedSince(pid: number, stamp: string): Promise<boolean> {
  const [device, sectors] = stamp.split(' ');
  const moved = (): boolean => {
    const written = Number(read(`/sys/block/${device}/stat`).trim().split(/\s+/)[6]) - Number(sectors);
    // A device that has not counted the thaw has its statistics turned off.
    return written !== THAW_SECTORS;
  };
  try {
    if (moved()) return true;
    // Only the sync can block, and each trip to the thread pool costs a turn a little time.
    const fd = openSync(`/proc/${pid}/root`, 'r');
    await sync(fd).finally(() => closeSync(fd));
    return moved() || deviceOf(pid) !== device;
  } catch {
    return true;
  }
}
