import fc from 'fast-check';
import { expect, test } from 'vitest';
import { MIB } from '../../shared/units.js';
import { MemoryHistory } from './memory-history.js';

test('however long it runs, it stays small, and keeps its peak and its latest point', () => {
  const property = fc.property(fc.array(fc.nat(8192), { minLength: 1, maxLength: 2000, size: 'max' }), (samples) => {
    const history = new MemoryHistory(0);
    samples.forEach((mib, at) => history.note(at * 1000, mib * MIB, 8192 * MIB));
    const points = history.points();
    expect(points.length).toBeLessThanOrEqual(128);
    expect(Math.max(...points.map(({ usedMib }) => usedMib))).toBe(Math.max(...samples));
    expect(points.at(-1)).toMatchObject({
      timeMs: (samples.length - 1) * 1000,
      usedMib: samples.at(-1),
      limitMib: 8192,
    });
  });
  fc.assert(property, { numRuns: 30 });
});

test.each([
  ['a flat line', () => 100],
  ['a wavering one', (at) => 100 + (at % 7)],
])('a climb is still seen where it was after an hour of %s', (_, later) => {
  const history = new MemoryHistory(0);
  const mibAt = (at) => (at < 1800 ? 50 : at < 1820 ? 50 + (at - 1800) * 20 : later(at));
  for (let at = 0; at < 5400; at++) history.note(at * 1000, mibAt(at) * MIB, 512 * MIB);
  const points = history.points();
  const peak = points.findIndex(({ usedMib }) => usedMib === 430);
  expect(points[peak].timeMs).toBe(1819_000);
  expect(points[peak - 1].timeMs).toBeGreaterThan(1600_000);
  expect(points[peak + 1].timeMs).toBeLessThan(2200_000);
});

test('two points are joined exactly when the computer ran and was heard all the time between them', () => {
  const run = fc.record({
    mibs: fc.array(fc.nat(3), { minLength: 1, maxLength: 200, size: 'max' }),
    silent: fc.boolean(),
  });
  const property = fc.property(fc.array(run, { maxLength: 30 }), (runs) => {
    const [history, runAt] = [new MemoryHistory(0), new Map()];
    let timeMs = 0;
    runs.forEach(({ mibs, silent }, index) => {
      for (const mib of mibs) {
        history.note((timeMs += 1000), mib * MIB, 512 * MIB);
        runAt.set(timeMs, index);
      }
      if (silent) timeMs += 60_000;
      else history.noteGap(timeMs + 500);
    });
    const points = history.points();
    const apart = points.map(({ timeMs }, at) => at > 0 && runAt.get(timeMs) !== runAt.get(points[at - 1].timeMs));
    expect(points.map(({ afterGap }) => afterGap)).toEqual(apart);
  });
  fc.assert(property, { numRuns: 30 });
});

test('news of a stop that comes after later samples still puts the gap in its place', () => {
  const history = new MemoryHistory(0);
  for (const at of [0, 1, 3, 4]) history.note(at * 1000, at * MIB, 512 * MIB);
  history.noteGap(2000);
  history.note(5000, 0, 512 * MIB);
  expect(history.points().map(({ afterGap }) => afterGap)).toEqual([false, false, true, false, false]);
});
