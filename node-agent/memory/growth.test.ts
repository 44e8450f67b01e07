import fc from 'fast-check';
import { expect, test } from 'vitest';
import { sizeNamed, SIZES } from '../../shared/sizes.js';
import { GIB } from '../../shared/units.js';
import { ceilingFor, grownSize, shrunkSize } from './growth.js';

const anySize = fc.constantFrom(...SIZES);
const bytes = fc.nat(10 * 1024).map((mib) => mib * 2 ** 20);

test('growth stays within max_size and the room, and never takes a CPU away', () => {
  fc.assert(
    fc.property(anySize, anySize, bytes, bytes, (size, max, room, used) => {
      const ceiling = ceilingFor(size, max.name, SIZES, room);
      for (const each of [ceiling, grownSize(size, ceiling, SIZES, used)].filter(Boolean)) {
        expect(each.memoryBytes).toBeGreaterThan(size.memoryBytes);
        expect(each.memoryBytes).toBeLessThanOrEqual(Math.min(max.memoryBytes, size.memoryBytes + room));
        expect([each.cpus >= size.cpus, each.cpus <= max.cpus]).toEqual([true, true]);
      }
    }),
  );
});

test('it skips the sizes that it has already passed', () => {
  const grown = (gib) => grownSize(SIZES[0], sizeNamed('4cpu-8gb'), SIZES, gib * GIB)?.name;
  expect([0.3, 0.45, 3, 7.9].map(grown)).toEqual([undefined, '1cpu-1gb', '2cpu-4gb', '4cpu-8gb']);
});

test('it gives back no more than it grew by, and never what it would take again at once', () => {
  fc.assert(
    fc.property(anySize, anySize, bytes, (base, size, used) => {
      const shrunk = shrunkSize(base, size, SIZES, used);
      fc.pre(!!shrunk);
      expect([shrunk.memoryBytes >= base.memoryBytes, shrunk.memoryBytes < size.memoryBytes]).toEqual([true, true]);
      expect(grownSize(shrunk, size, SIZES, used)).toBeUndefined();
    }),
  );
});
