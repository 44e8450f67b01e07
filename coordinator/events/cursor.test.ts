import fc from 'fast-check';
import { expect, test } from 'vitest';
import { formatCursor, parseCursor, resumeAfter } from './cursor.js';

test('a cursor reads as it was written, and other text is refused', () => {
  const cursor = fc.record({ sequence: fc.nat(), at: fc.integer({ min: 0, max: 4e12 }) });
  fc.assert(fc.property(cursor, (each) => void expect(parseCursor(formatCursor(each))).toEqual({ ...each })));
  for (const text of ['7', '-1-2', '1-2-3', '1e3-5']) expect(() => parseCursor(text)).toThrow('cursor is not one');
});

test('reading goes on after the cursor, from the start of a stream that is newer, and not after a gap', () => {
  const [cursor, stream] = [
    { sequence: 50, at: 1000 },
    { firstAt: 10, lastSequence: 90, keptSince: 5 },
  ];
  expect(resumeAfter(cursor, stream)).toBe(50);
  expect(resumeAfter(cursor, { ...stream, firstAt: 1001 })).toBe(0);
  expect(resumeAfter(cursor, { ...stream, firstAt: -Infinity, lastSequence: 0 })).toBe(0);
  expect(() => resumeAfter(cursor, { ...stream, keptSince: 1001 })).toThrow('older than --event-retention');
});
