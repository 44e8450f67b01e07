import { type Logger, pino } from 'pino';
import { CasuloError, errnoOf } from './errors.js';
import { MIB } from './units.js';

export type Log = Logger;

/** Libraries hang their input on an error, such as a URL with its password or a row with secrets. None of that is kept. */
function describeError(error: unknown): object {
  if (error instanceof CasuloError) return { reason: error.reason, message: error.message };
  if (!(error instanceof Error)) return { message: String(error) };
  return { code: errnoOf(error), message: error.message, stack: error.stack };
}

/** JSON lines on standard error, which leaves standard output to people. */
export function createLog(level: string): Log {
  const serializers = { err: describeError };
  // A log on a full disk loses lines, and ends no daemon.
  const output = pino.destination({ dest: 2, maxLength: MIB }).on('error', () => undefined);
  return pino({ level, serializers, base: undefined, timestamp: pino.stdTimeFunctions.isoTime }, output);
}
