import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Bursts } from './bursts.js';

test('the largest burst is the most in one second of the last ten minutes, from 6 to 32', () => {
  const gap = fc.oneof({ weight: 40, arbitrary: fc.nat(60) }, fc.nat(3000), fc.nat(700_000));
  fc.assert(
    fc.property(fc.array(gap, { size: 'large' }), gap, (gaps, last) => {
      let now = 0;
      const [bursts, times] = [new Bursts(), gaps.map((ms) => (now += ms))];
      for (const at of times) bursts.note(at);
      now += last;
      const sizes = times.map((end, index) =>
        now - end < 600_000 ? times.slice(0, index + 1).filter((at) => end - at < 1000).length : 0,
      );
      const largest = Math.max(0, ...sizes);
      expect(bursts.largest(now)).toBe(largest < 6 ? 0 : Math.min(largest, 32));
    }),
  );
});
