// How long an unused computer's files are kept, and when that is announced. Pure.
import ms, { type StringValue } from 'ms';
import { quoted } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import { invalid } from '../checks.js';
import type { ComputerRow } from '../store/rows.js';

const DAY_MS = 24 * 3_600_000;
const LEAST_MS = 1000;

/** An agent's `keep_files`. Undefined if it is empty. */
export function parseKeepFiles(text: string): number | undefined {
  const word = text.trim().toLowerCase();
  if (word === '') return undefined;
  if (word === 'forever') return Infinity;
  // The library would read a bare number as milliseconds.
  const value = /^.{1,50}[a-z]$/.test(word) ? ms(word as StringValue) : NaN;
  if (value >= LEAST_MS && value <= ms(`${LIMITS.keepFilesYears}y`)) return Math.round(value);
  throw invalid(
    `keep_files is ${quoted(text)}. Give "forever", or a duration with its unit, such as 36h or 90d, from a second to ${LIMITS.keepFilesYears} years.`,
  );
}

export interface Expiry {
  /** When its files are discarded, if it is not used. */
  at: number;
  /** `unwarn`: its warning was for a keeping time that has since changed. */
  next: { step: 'warn' | 'unwarn' | 'expire'; at: number };
}

/** Files go no sooner than a day after their warning, or half their keeping time if that is shorter. */
export function expiryOf(warned: ComputerRow['warned'], usedAt: number, keepMs: number, now: number): Expiry {
  const standing = warned?.usedAt === usedAt ? warned : undefined;
  if (standing?.keepMs === keepMs) return { at: standing.expiresAt, next: { step: 'expire', at: standing.expiresAt } };
  const aheadMs = Math.min(DAY_MS, keepMs / 2);
  const warnAt = usedAt + keepMs - aheadMs;
  const at = Math.ceil(Math.max(warnAt, now) + aheadMs);
  return { at, next: standing && now < warnAt ? { step: 'unwarn', at: now } : { step: 'warn', at: warnAt } };
}
