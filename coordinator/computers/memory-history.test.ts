import fc from 'fast-check';
import { expect, test } from 'vitest';
import { MIB } from '../../shared/sizes.js';
import { MemoryHistory } from './memory-history.js';

test('however long it runs, it stays small, and keeps its peak and its latest point', () => {
  const property = fc.property(fc.array(fc.nat(8192), { minLength: 1, maxLength: 2000, size: 'max' }), (samples) => {
    const history = new MemoryHistory(0);
    samples.forEach((mib, at) => history.note(at * 1000, mib * MIB, 8192 * MIB));
    const points = history.points();
    expect(points.length).toBeLessThanOrEqual(128);
    expect(Math.max(...points.map(({ usedMib }) => usedMib))).toBe(Math.max(...samples));
    expect(points.at(-1)).toEqual({ timeMs: (samples.length - 1) * 1000, usedMib: samples.at(-1), limitMib: 8192 });
  });
  fc.assert(property, { numRuns: 30 });
});
