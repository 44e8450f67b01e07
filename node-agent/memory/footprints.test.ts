import { expect, test } from 'vitest';
import { Peaks } from './footprints.js';

// Each step is a sample, the spike before it, and what page faults brought in.
test.each([
  ['a spike between two samples', [[20, 300, 300]], 320],
  [
    'a spike that was being freed as it was sampled',
    [
      [20, 0, 300],
      [20, 300, 0],
    ],
    320,
  ],
  ['a file that was written and deleted', [[20, 300, 2]], 22],
  ['many small programs, one after the other', [[20, 10, 900]], 30],
  [
    'a deleted file, long after a spike',
    [
      [20, 300, 300],
      [20, 0, 0],
      [20, 300, 0],
    ],
    20,
  ],
])('%s', (_, steps, peak) => {
  const peaks = new Peaks();
  peaks.next(20, 0, 0);
  expect(steps.map((step) => peaks.next(...step)).at(-1)).toBe(peak);
});
