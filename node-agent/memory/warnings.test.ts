import fc from 'fast-check';
import { expect, test } from 'vitest';
import { climb } from './warnings.js';

function warningsOf(percents) {
  let warned = 0;
  return percents.flatMap((percent) => {
    const { warnedPercent, crossed } = climb(warned, percent, 100);
    warned = warnedPercent;
    return crossed;
  });
}

test.each([
  [[10, 79], []],
  [
    [50, 88, 99, 100],
    [80, 95],
  ],
  [
    [10, 99],
    [80, 95],
  ],
  [
    [96, 84, 96],
    [80, 95, 95],
  ],
  [
    [96, 69, 96],
    [80, 95, 80, 95],
  ],
])('%j warns of %j', (percents, warnings) => {
  expect(warningsOf(percents)).toEqual(warnings);
});

test('memory that hovers about a threshold warns once', () => {
  fc.assert(
    fc.property(fc.array(fc.integer({ min: 70, max: 94 })), (percents) => {
      expect(warningsOf([80, ...percents])).toEqual([80]);
    }),
  );
});
