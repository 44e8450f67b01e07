// Disks are sparse, and their sizes add up to more than the pool. A write that a disk has accepted is lost if the pool is
// full when the kernel writes it out. These rules keep the pool from ever being full.
//
// They count in margins. One margin is what the host's computers can write between two looks of the guard, and more.
import { GIB, MIB } from '../../shared/units.js';

const LOOK = { leastMs: 20, mostMs: 1000, msPerMargin: 50 };
const MOST_RATION_BYTES = 32 * MIB;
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
  /** Writers are held while the pool grows, or rationed if it cannot, from `tight` until `eased`. */
  eased: 3,
  tight: 2,
  /** Whoever still takes more is killed. */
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

export type Mode = 'open' | 'holding' | 'rationing';

export function modeFor({ spareBytes, growableBytes }: Space, marginBytes: number, before: Mode): Mode {
  const limit = (before === 'open' ? LEVELS.tight : LEVELS.eased) * marginBytes;
  if (spareBytes >= limit) return 'open';
  // Growth may fail, so only room that is really there ends rationing.
  if (before === 'rationing') return before;
  return spareBytes + growableBytes >= limit ? 'holding' : 'rationing';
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
 * What each of these disks may still write, given what others have been promised. A disk gets one ration for a whole
 * shortage, so a fast writer uses its own up at once, and leaves its neighbours theirs.
 */
export function rationFor(spareBytes: number, marginBytes: number, promisedBytes: number, disks: number): number {
  const leftBytes = Math.max(0, spareBytes - LEVELS.stop * marginBytes - promisedBytes);
  return Math.min(MOST_RATION_BYTES, leftBytes / (2 * disks));
}

/** Of one container, since the pool became tight. */
export interface Taking {
  rationBytes: number;
  takenBytes: number;
  /** By how much `takenBytes` may be too high. */
  doubtBytes: number;
}

/**
 * A ration does not stop a write into blocks that were allocated earlier, as by fallocate. So whoever takes more is
 * paused, and killed once the pool is nearly full. One that may only be flushing is paused until that is known.
 */
export function restraintFor(
  { rationBytes, takenBytes, doubtBytes }: Taking,
  { mode, spareBytes, freeBytes }: { mode: Mode; spareBytes: number; freeBytes: number },
  marginBytes: number,
): 'none' | 'pause' | 'kill' {
  // Many computers' noise adds up, so the less is really free, the less of it is let pass.
  const share = Math.min(1, Math.max(0, freeBytes / marginBytes - LEVELS.exhausted) / LEVELS.exhausted);
  const excessBytes = takenBytes - rationBytes - LEAST_NOISE_BYTES - NOISE_BYTES * share;
  if (excessBytes <= 0) return 'none';
  if (spareBytes >= LEVELS.stop * marginBytes) return mode === 'holding' ? 'pause' : 'none';
  return excessBytes > doubtBytes ? 'kill' : 'pause';
}
