import { expect, test } from 'vitest';
import { MIB } from '../../shared/units.js';
import { Stall } from './stall.js';

test.each([
  ['rereading its own pages at the limit', true, { mib: 490, cacheMib: 10, faults: 500, refaults: 500 }],
  ['past its limit, by way of swap', true, { mib: 600, cacheMib: 0, faults: 0, refaults: 0 }],
  ['coming back from swap', false, { mib: 490, cacheMib: 10, faults: 500, refaults: 0 }],
  ['reading a large file', false, { mib: 490, cacheMib: 10, faults: 0, refaults: 500 }],
  ['mapping a large file, with room for its cache', false, { mib: 300, cacheMib: 200, faults: 500, refaults: 500 }],
  ['full and quiet', false, { mib: 505, cacheMib: 2, faults: 0, refaults: 0 }],
])('a computer that is %s is ended: %s', (_, ended, { mib, cacheMib, faults, refaults }) => {
  const stall = new Stall();
  const sample = (second) => ({
    memoryBytes: mib * MIB,
    cacheBytes: cacheMib * MIB,
    majorFaults: faults * second,
    refaults: refaults * second,
  });
  expect(
    Array.from({ length: 20 }, (_, second) => stall.judge(sample(second), 512 * MIB, second * 1000)).includes(true),
  ).toBe(ended);
});
