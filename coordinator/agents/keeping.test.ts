import fc from 'fast-check';
import { expect, test } from 'vitest';
import { expiryOf, parseKeepFiles } from './keeping.js';

const DAY = 24 * 3_600_000;

test.each([
  ['', undefined],
  [' Forever ', Infinity],
  ['90d', 90 * DAY],
  ['36 H', 1.5 * DAY],
  ['2 weeks', 14 * DAY],
])('%j is kept for %s ms', (text, ms) => expect(parseKeepFiles(text)).toBe(ms));

test.each(['7', '0d', '-1d', '5ms', '101y', 'never', `${'9'.repeat(200)}d`])('%j is refused', (text) => {
  expect(() => parseKeepFiles(text)).toThrow(/keep_files is/);
});

test('seven days end with a warning on the sixth, and for ever with none', () => {
  expect(expiryOf(undefined, 0, 7 * DAY, 0)).toEqual({ at: 7 * DAY, next: { step: 'warn', at: 6 * DAY } });
  expect(expiryOf(undefined, 0, Infinity, 99 * DAY).next.at).toBe(Infinity);
});

test('files go only after their keeping time, and after a full warning that still stands', () => {
  const keeps = fc.constantFrom(DAY, 3 * DAY, 7 * DAY, Infinity);
  const step = fc.record({ hours: fc.nat(100), used: fc.nat(9), keepMs: fc.option(keeps, { freq: 2 }) });
  let expired = 0;
  fc.assert(
    fc.property(fc.array(step, { minLength: 10 }), (steps) => {
      let [now, usedAt, keepMs, warned, warnedAt] = [0, 0, DAY];
      for (const each of steps) {
        now += each.hours * 3_600_000;
        keepMs = each.keepMs && each.used === 1 ? each.keepMs : keepMs;
        if (each.used === 0) usedAt = now;
        const { at, next } = expiryOf(warned, usedAt, keepMs, now);
        if (now < next.at) continue;
        if (next.step === 'unwarn') warned = undefined;
        if (next.step === 'warn') [warned, warnedAt] = [{ usedAt, keepMs, expiresAt: at }, now];
        if (next.step !== 'expire') continue;
        expect(now - usedAt).toBeGreaterThanOrEqual(keepMs);
        expect(warnedAt).toBeGreaterThan(usedAt);
        expect(now - warnedAt).toBeGreaterThanOrEqual(Math.min(DAY, keepMs / 2));
        return void expired++;
      }
    }),
  );
  expect(expired).toBeGreaterThan(0);
});
