import fc from 'fast-check';
import { expect, test } from 'vitest';
import { MIB } from '../../shared/units.js';
import { checkKernel } from './checks.js';
import { growthFor, LEVELS, marginFor, modeFor, nextLookInMs, quotaFor, restraintFor } from './plan.js';

const MARGIN = marginFor(2);
const margins = (most) => fc.integer({ min: 0, max: most * 256 }).map((mib) => mib * MIB);
const nearlyFull = (freeBytes) => ({ mode: 'limiting', spareBytes: MARGIN / 2, freeBytes });

test('however many computers start during a shortage, their quotas leave the last margin alone', () => {
  fc.assert(
    fc.property(margins(3), fc.array(fc.integer({ min: 1, max: 300 }), { maxLength: 200 }), (spareBytes, arrivals) => {
      let promised = 0;
      for (const disks of arrivals) promised += disks * quotaFor(spareBytes, MARGIN, promised, disks);
      expect(promised).toBeLessThanOrEqual(Math.max(0, spareBytes - MARGIN) + 1);
    }),
  );
});

test('a pool grows no further than it may, and nobody gets a quota while growing would do', () => {
  fc.assert(
    fc.property(margins(20), margins(20), (spareBytes, growableBytes) => {
      const space = { spareBytes, growableBytes };
      const growth = growthFor(space, MARGIN);
      expect(growth).toBeLessThanOrEqual(growableBytes);
      expect(spareBytes + growth).toBeGreaterThanOrEqual(Math.min(LEVELS.grow * MARGIN, spareBytes + growableBytes));
      expect(modeFor(space, MARGIN, 'open') === 'limiting').toBe(spareBytes + growableBytes < 2 * MARGIN);
    }),
  );
});

test('a shortage ends only well above where it began', () => {
  const modes = (before) =>
    [1.9, 2.5, 3].map((spare) => modeFor({ spareBytes: spare * MARGIN, growableBytes: 0 }, MARGIN, before));
  expect([modes('open'), modes('limiting')]).toEqual([
    ['limiting', 'open', 'open'],
    ['limiting', 'limiting', 'open'],
  ]);
});

test('neither the hope of growth, nor noise, takes the last room', () => {
  expect(modeFor({ spareBytes: MARGIN, growableBytes: 100 * MARGIN }, MARGIN, 'limiting')).toBe('limiting');
  const noise = { quotaBytes: 0, takenBytes: MIB, writebackBytes: 0, whilePausedBytes: 0 };
  expect([1, 0.5].map((free) => restraintFor(noise, nearlyFull(free * MARGIN), MARGIN))).toEqual(['none', 'kill']);
});

test('a computer that may only be flushing is paused, and killed if it writes on all the same', () => {
  fc.assert(
    fc.property(margins(1), margins(1), margins(2), (quotaBytes, moreBytes, freeBytes) => {
      const writebackBytes = 9 * MIB + moreBytes;
      const restraintAt = (takenBytes, whilePausedBytes = 0) =>
        restraintFor({ quotaBytes, takenBytes, writebackBytes, whilePausedBytes }, nearlyFull(freeBytes), MARGIN);
      expect(restraintAt(quotaBytes)).toBe('none');
      expect(restraintAt(quotaBytes + writebackBytes)).toBe('pause');
      expect(restraintAt(quotaBytes + writebackBytes, 9 * MIB)).toBe('kill');
      expect(restraintAt(quotaBytes + writebackBytes + 9 * MIB)).toBe('kill');
    }),
  );
});

test('writers at a margin in 50 ms do not reach the last margin between two looks', () => {
  fc.assert(
    fc.property(margins(100), (extra) => {
      const spareBytes = LEVELS.tight * MARGIN + extra;
      expect(spareBytes - (nextLookInMs(spareBytes, MARGIN) / 50) * MARGIN).toBeGreaterThan(MARGIN);
    }),
  );
});

test('a kernel before 5.19 is named', () => {
  expect(() => checkKernel('5.15.0-91-generic')).toThrow('Linux 5.19 or later, and this host runs 5.15.0-91-generic');
  for (const version of ['5.19.0', '6.1.0-18-amd64', '10.0']) expect(checkKernel(version)).toBe(version);
});
