import { expect, test } from 'vitest';
import { MIB } from '../shared/units.js';
import { SampleFilter } from './samples.js';

const USAGE = {
  memoryBytes: 100 * MIB,
  memoryLimitBytes: 512 * MIB,
  diskBytes: 50 * MIB,
  diskLimitBytes: 1024 * MIB,
  cpus: 0,
};
const sample = ({ peakBytes, ...changes } = {}) => {
  const usage = { ...USAGE, ...changes };
  return { usage, peakBytes: peakBytes ?? usage.memoryBytes };
};

/** The seconds, of twelve, at which a sample is sent. */
function sentAt(sampleAt, before = () => {}) {
  const [filter, computer] = [new SampleFilter(), {}];
  return [...Array(12).keys()].filter((second) => {
    before(second, () => filter.watch(computer, second * 1000));
    return filter.passes(computer, sampleAt(second), second * 1000, false);
  });
}

test('a computer that does not change is heard of every five seconds', () => {
  expect(sentAt(() => sample())).toEqual([0, 5, 10]);
});

test.each([
  { memoryBytes: 99 * MIB },
  { memoryLimitBytes: 1024 * MIB },
  { diskBytes: 51 * MIB },
  { diskLimitBytes: 2048 * MIB },
  { cpus: 0.1 },
])('%o is sent at once', (change) => {
  expect(sentAt((second) => sample(second >= 2 ? change : {}))).toEqual([0, 2, 7]);
});

test('a spike between two samples is sent', () => {
  expect(sentAt((second) => sample(second === 2 ? { peakBytes: 300 * MIB } : {}))).toEqual([0, 2, 7]);
});

test('small changes add up', () => {
  expect(sentAt((second) => sample({ memoryBytes: (100 + second / 2) * MIB }))).toEqual([0, 2, 4, 6, 8, 10]);
});

test('a watched computer is heard of every second, until the watch lapses', () => {
  expect(
    sentAt(
      () => sample(),
      (second, watch) => second === 1 && watch(),
    ),
  ).toEqual([0, 1, 2, 3, 4, 5, 10]);
});
