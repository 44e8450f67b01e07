import { expect, test } from 'vitest';
import { scaleSeen, sharesFor, weightOf } from './cpu-shares.js';

test("the two scales meet runc's fixed points", () => {
  expect([2, 1024, 262_144].map((shares) => weightOf(shares, 'linear'))).toEqual([1, 39, 10_000]);
  expect([2, 256, 512, 1024, 262_144].map((shares) => weightOf(shares, 'curved'))).toEqual([1, 35, 59, 100, 10_000]);
});

test.each([
  ['linear', [10, 20, 39]],
  ['curved', [25, 50, 100]],
])('on a %s runtime, weights follow CPUs, whichever scale was assumed at first', (scale, weights) => {
  for (const assumed of ['linear', 'curved']) {
    const settled = [1, 2, 4].map((cpus) => {
      const first = sharesFor(cpus, assumed);
      return weightOf(sharesFor(cpus, scaleSeen(first, weightOf(first, scale))), scale);
    });
    expect(settled).toEqual(weights);
  }
});
