// Times as people type them, and as they are printed. Both are in UTC, so a bill is the same on every machine.
import { InvalidArgumentError } from 'commander';
import { z } from 'zod';
import { duration } from './values.js';

const ISO = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(:\d\d(?:\.\d+)?)?(?:Z| UTC|([+-]\d\d):?(\d\d)?)?)?$/;

export interface Period {
  since?: Date;
  until?: Date;
}

/** An ISO date or time, or a duration ago. */
export function moment(text: string): Date {
  const [, day, time = '00:00', seconds = ':00', hours, minutes = '00'] = ISO.exec(text.trim().toUpperCase()) ?? [];
  const whole = `${day}T${time}${seconds}${hours ? `${hours}:${minutes}` : 'Z'}`;
  // Date alone would read February 30 as a day in March.
  const isIso = z.iso.datetime({ offset: true }).safeParse(whole).success;
  try {
    return new Date(Math.max(0, isIso ? Date.parse(whole) : Date.now() - duration(text)));
  } catch {
    throw new InvalidArgumentError(
      'Give a date or a time, such as 2027-01-31, 2027-01-31T14:00 (UTC) or 2027-01-31T14:00-03:00, or a duration ago with its unit, such as 7d.',
    );
  }
}

export function month(text: string): Period {
  if (!/^[2-9]\d{3}-(0[1-9]|1[0-2])$/.test(text.trim()))
    throw new InvalidArgumentError('Give a year and a month, such as 2027-01.');
  const since = new Date(`${text.trim()}-01T00:00Z`);
  return { since, until: new Date(Date.UTC(since.getUTCFullYear(), since.getUTCMonth() + 1)) };
}

/** To the second, such as "2027-01-31 14:00:00 UTC". */
export function utc(time: Date | undefined): string {
  return time ? `${time.toISOString().slice(0, 19).replace('T', ' ')} UTC` : '';
}
