// Disks are sparse, and their sizes add up to more than the pool. A write that a disk has accepted is lost if the pool is
// full when the kernel writes it out. These rules keep the pool from ever being full.
//
// They count in margins. One margin is what the host's computers can write between two looks of the guard, and more.
import { GIB, MIB } from '../../shared/units.js';

const LOOK = { leastMs: 20, mostMs: 1000, msPerMargin: 50 };
const MOST_QUOTA_BYTES = 32 * MIB;
/** Journals and the kernel's rounding make a disk that writes nothing of its own seem to take this much. */
const NOISE_BYTES = 8 * MIB;
const LEAST_NOISE_BYTES = MIB / 4;

/** In margins of spare room. */
export const LEVELS = {
  /** A pool starts at this, and grows to it once it is under `grow`. */
  ample: 12,
  grow: 8,
  /** The smallest pool, and the least with which a node takes new computers. */
  least: 4,
  /** Disks that are saved are taken out of the pool. Under `least`, so that an empty pool is not short. */
  short: 3.5,
  /** Writers are held while the pool grows, or given quotas if it cannot, from `tight` until `eased`. */
  eased: 3,
  tight: 2,
  /** Whoever is known to write on is killed. */
  stop: 1,
  /** No command starts. */
  exhausted: 0.5,
} as const;

export const marginFor = (cpus: number): number => Math.min(GIB, 128 * MIB * Math.max(2, cpus));

export interface Space {
  /** Free in the pool, less what disks have accepted and not yet written out. */
  spareBytes: number;
  growableBytes: number;
}

export type Mode = 'open' | 'holding' | 'limiting';

export function modeFor({ spareBytes, growableBytes }: Space, marginBytes: number, before: Mode): Mode {
  const limit = (before === 'open' ? LEVELS.tight : LEVELS.eased) * marginBytes;
  if (spareBytes >= limit) return 'open';
  // Growth may fail, so only room that is really there lifts the quotas.
  if (before === 'limiting') return before;
  return spareBytes + growableBytes >= limit ? 'holding' : 'limiting';
}

/** In whole megabytes. */
export function growthFor({ spareBytes, growableBytes }: Space, marginBytes: number): number {
  if (spareBytes >= LEVELS.grow * marginBytes) return 0;
  return Math.floor(Math.min(growableBytes, LEVELS.ample * marginBytes - spareBytes) / MIB) * MIB;
}

export function nextLookInMs(spareBytes: number, marginBytes: number): number {
  const ms = (spareBytes / marginBytes - LEVELS.tight) * LOOK.msPerMargin;
  return Math.min(LOOK.mostMs, Math.max(LOOK.leastMs, ms));
}

/**
 * What each of these disks may still write, given what others have been promised. A disk gets one quota for a whole
 * shortage, so a fast writer uses its own up at once, and leaves its neighbours theirs.
 */
export function quotaFor(spareBytes: number, marginBytes: number, promisedBytes: number, disks: number): number {
  const leftBytes = Math.max(0, spareBytes - LEVELS.stop * marginBytes - promisedBytes);
  return Math.min(MOST_QUOTA_BYTES, leftBytes / (2 * disks));
}

/** A disk's counters at one look. Only the differences between two looks mean anything. */
export interface Use {
  heldBytes: number;
  writtenBytes: number;
  /** The whole pool's: how much its use has grown while no attached disk did. */
  unexplainedBytes: number;
}

/** What a pool uses, and what each attached disk has in it, by path. */
export interface Usage {
  usedBytes: number;
  disks: Map<string, number>;
}

export function unexplainedBetween(before: Usage, now: Usage): number {
  let bytes = now.usedBytes - before.usedBytes;
  for (const [path, storedBytes] of now.disks) bytes -= storedBytes - (before.disks.get(path) ?? storedBytes);
  return bytes;
}

/**
 * A disk that overwrites a block which it shares with a snapshot takes a new one, and grows no larger. The pool shows
 * that this has happened, but not to whom, since rewriting an unshared block looks the same. Counting a disk's shared
 * blocks tells the two apart. That is slow, so it is done only for a disk that is in doubt.
 */
export interface Ledger {
  from: Use;
  /** Shared blocks that it is known to have overwritten or deleted since then. The pool still holds them. */
  unsharedBytes: number;
  /** The last count, and its use when that began. */
  counted?: { sharedBytes: number; at: Use };
}

/** The most that it can have unshared since the last count. */
export function doubtOf({ from, counted }: Ledger, now: Use): number {
  const since = counted?.at ?? from;
  const rewrittenBytes = now.writtenBytes - since.writtenBytes - (now.heldBytes - since.heldBytes);
  return Math.max(0, Math.min(rewrittenBytes, now.unexplainedBytes - since.unexplainedBytes));
}

/** A paused disk waits for the answer, however little is in doubt. */
export const needsCount = (doubtBytes: number, paused: boolean): boolean =>
  doubtBytes > (paused ? 0 : LEAST_NOISE_BYTES);

/** After a count that began `at` and ended `now`. If it failed and has no `sharedBytes`, all the doubt is charged. */
export function afterCount(ledger: Ledger, sharedBytes: number | undefined, at: Use, now: Use): Ledger {
  const { from, counted, unsharedBytes } = ledger;
  // The first count has nothing to compare with. It only takes back the credit for deleting what freed nothing.
  const lostBytes = counted ? counted.sharedBytes - (sharedBytes ?? 0) : from.heldBytes - now.heldBytes;
  const chargedBytes = Math.min(doubtOf(ledger, now), sharedBytes === undefined ? Infinity : Math.max(0, lostBytes));
  return {
    from,
    unsharedBytes: unsharedBytes + chargedBytes,
    counted: { sharedBytes: sharedBytes ?? counted?.sharedBytes ?? 0, at },
  };
}

/** The most that a disk can have taken of the pool, and the part of that which the next count may clear it of. */
export function takenBy(ledger: Ledger, now: Use): Pick<Writes, 'takenBytes' | 'doubtBytes'> {
  const { from, unsharedBytes } = ledger;
  // Each measure errs high in its own way.
  const taken = (moreBytes: number): number =>
    Math.min(now.heldBytes - from.heldBytes + unsharedBytes + moreBytes, now.writtenBytes - from.writtenBytes);
  const takenBytes = taken(doubtOf(ledger, now));
  return { takenBytes, doubtBytes: takenBytes - taken(0) };
}

/** One container's writes since the pool became tight. */
interface Writes {
  quotaBytes: number;
  takenBytes: number;
  /** The part of `takenBytes` that may be rewrites of its own blocks. */
  doubtBytes: number;
  /** What is being written out at this moment, which `takenBytes` may count twice. */
  writebackBytes: number;
  /** What it has written although it is paused, since a pause does not end a write that is under way. */
  whilePausedBytes: number;
}

/**
 * A quota does not stop a write into blocks that were allocated earlier, as by fallocate, or that a snapshot shares.
 * So whoever takes more is paused, and killed once the pool is nearly full. One that may only be flushing, or rewriting
 * its own blocks, is paused until that is known.
 */
export function restraintFor(
  { quotaBytes, takenBytes, doubtBytes, writebackBytes, whilePausedBytes }: Writes,
  { mode, spareBytes, freeBytes }: { mode: Mode; spareBytes: number; freeBytes: number },
  marginBytes: number,
): 'none' | 'pause' | 'kill' {
  // Many computers' noise adds up, so the less is really free, the less of it is let pass.
  const share = Math.min(1, Math.max(0, freeBytes / marginBytes - LEVELS.exhausted) / LEVELS.exhausted);
  const noiseBytes = LEAST_NOISE_BYTES + NOISE_BYTES * share;
  const excessBytes = takenBytes - quotaBytes - noiseBytes;
  if (excessBytes <= 0) return 'none';
  if (spareBytes >= LEVELS.stop * marginBytes) return mode === 'holding' ? 'pause' : 'none';
  return excessBytes > writebackBytes + doubtBytes || whilePausedBytes > noiseBytes ? 'kill' : 'pause';
}
