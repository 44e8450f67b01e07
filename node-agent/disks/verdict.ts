// Did a command fail because its disk was full? The kernel counts no refused write, and installers delete what they
// wrote before they exit. So the verdict rests on samples of the disk, and what a command printed only adds to those.
import { Cause } from '../../shared/api.js';
import { MIB } from '../../shared/units.js';
import type { DiskUsage } from './disks.js';

/** ext4 refuses a write a little before its last block is gone. */
const FULL_BYTES = MIB;
const NEARLY_FULL_SHARE = 0.05;
/** More than a shell and a small tool hold, so the rest was files. */
const WROTE_BYTES = 8 * MIB;

/** Times are on the computer's own clock. */
export interface DiskHistory {
  /** When it last became full, and the last sample in which it was nearly so. */
  filledAt?: number;
  tight?: { at: number; underQuota: boolean };
  last?: DiskUsage;
}

export interface FailedCommand {
  beganAt: number;
  /** It printed that there was no space left. */
  complained: boolean;
  /** The most memory that it has lately held, which includes the files that it wrote. */
  peakBytes: number;
}

export const isNearlyFull = ({ freeBytes, sizeBytes }: DiskUsage): boolean => freeBytes < NEARLY_FULL_SHARE * sizeBytes;

export function noteUsage({ filledAt, tight, last }: DiskHistory, usage: DiskUsage, now: number): DiskHistory {
  const { freeBytes, underQuota } = usage;
  const filled = freeBytes < FULL_BYTES && (last?.freeBytes ?? Infinity) >= FULL_BYTES;
  return {
    filledAt: filled ? now : filledAt,
    tight: isNearlyFull(usage) ? { at: now, underQuota } : tight,
    last: usage,
  };
}

export function diskVerdict(
  { filledAt = -Infinity, tight, last }: DiskHistory,
  { beganAt, complained, peakBytes }: FailedCommand,
): Cause.DISK_FULL | Cause.HOST_DISK_FULL | undefined {
  if (!last) return undefined;
  const whose = (underQuota: boolean): Cause.DISK_FULL | Cause.HOST_DISK_FULL =>
    underQuota ? Cause.HOST_DISK_FULL : Cause.DISK_FULL;
  if (tight && tight.at >= beganAt && (complained || (filledAt >= beganAt && peakBytes >= WROTE_BYTES)))
    return whose(tight.underQuota);
  // It filled the disk and cleaned up between two samples.
  return complained && peakBytes >= (1 - NEARLY_FULL_SHARE) * last.freeBytes ? whose(last.underQuota) : undefined;
}
