import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseCpus } from '../cgroups/files.js';
import { spread } from './spread.js';

const host = (...busy) => new Map(busy.entries());
const on = (cpu, load) => ({ count: 1, cpus: [cpu], load });

test("each gets as many of the host's CPUs as its size has, or all", () => {
  const share = fc.double({ min: 0, max: 1, noNaN: true });
  fc.assert(
    fc.property(
      fc.array(share, { minLength: 1, maxLength: 8 }),
      fc.array(fc.tuple(fc.constantFrom(1, 2, 4), share)),
      (busy, wants) => {
        const runners = wants.map(([count, load]) => ({ count, load, cpus: [...busy.keys()] }));
        for (const [at, cpus] of spread(runners, host(...busy)).entries())
          expect(new Set(cpus.filter((cpu) => cpu in busy)).size).toBe(Math.min(wants[at][0], busy.length));
      },
    ),
  );
});

test('of two that share a CPU, one takes an idle one, and both then stay', () => {
  expect(spread([on(0, 0.5), on(0, 0.5)], host(1, 0))).toEqual([[1], [0]]);
  expect(spread([on(1, 1), on(0, 1)], host(1, 1))).toEqual([[1], [0]]);
});

test('on a saturated host they are evened out', () => {
  expect(
    spread([on(0, 0.33), on(0, 0.33), on(0, 0.33), on(1, 1)], host(1, 1))
      .flat()
      .sort(),
  ).toEqual([0, 0, 1, 1]);
});

test("one leaves a CPU that the host's own work crowds", () => {
  expect(spread([on(0, 0.5)], host(1, 0.1))).toEqual([[1]]);
});

test("the kernel's list of CPUs is read", () => {
  expect([parseCpus('0-2,8,10-11\n'), parseCpus('\n')]).toEqual([[0, 1, 2, 8, 10, 11], []]);
});
