// A place in the stream of events. Pure.
import { CasuloError } from '../../shared/errors.js';

/** Every event up to this sequence number has been seen, and no later one was stored before this time. */
export interface Cursor {
  sequence: number;
  at: number;
}

export const formatCursor = ({ sequence, at }: Cursor): string => `${sequence}-${Math.floor(at)}`;

export function parseCursor(text: string): Cursor {
  const [, sequence, at] = /^(\d{1,15})-(\d{1,15})$/.exec(text) ?? [];
  if (at) return { sequence: Number(sequence), at: Number(at) };
  throw new CasuloError('INVALID_ARGUMENT', 'cursor is not one that WatchEvents gave out.');
}

/** The sequence number to go on after. A stream that was lost and made anew counts from 1 again. */
export function resumeAfter(
  { sequence, at }: Cursor,
  stream: { firstAt: number; lastSequence: number; keptSince: number },
): number {
  if (at < stream.keptSince)
    throw new CasuloError(
      'CURSOR_EXPIRED',
      'The cursor is older than --event-retention, so events after it may be gone. Give since_time instead, to get those that are left.',
    );
  return stream.firstAt > at ? 0 : Math.min(sequence, stream.lastSequence);
}
