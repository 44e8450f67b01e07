import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Shortage } from '../../shared/guest-protocol.js';
import { SIZES } from '../../shared/sizes.js';
import { GIB, MIB } from '../../shared/units.js';
import { heapVerdict } from './heap-verdict.js';
import { heapOptions, limitsIn, ownLimits } from './runtimes.js';

const node = (mib) => ({ shortage: Shortage.NODE_HEAP, heapBytes: mib * MIB });
const java = { shortage: Shortage.JAVA_HEAP, heapBytes: 0 };
const refused = { shortage: Shortage.ALLOCATION, heapBytes: 0 };
const own = (mib, setting) => ({ bytes: mib * MIB, setting });

test.each([
  ['java -Xmx64m App', 1, java, 90, own(64, '-Xmx')],
  ['java -Xmx1G App', 1, java, 1100, own(1024, '-Xmx')],
  ['java App', 1, java, 3400, 'size'],
  ['java -Xmx8g App', 1, java, 3400, 'size'],
  ['java App', 1, java, 90, undefined],
  ['java -Xmx64m App | cat', 0, java, 90, undefined],
  ['node --max_old_space_size=64 a; node b', 134, node(1500), 1550, 'size'],
  ['npm test', 1, node(32), 60, own(32, '--max-old-space-size')],
  ['env -i node a', 134, node(2040), 2100, own(2040, '--max-old-space-size')],
  ['node a 2>/dev/null', 134, undefined, 4090, 'size'],
  ['cd a && ulimit -v 1024; python3 b', 1, refused, 10, own(1, 'ulimit -v')],
  ["grep 'ulimit -v 1024' a; echo out of memory; false", 1, refused, 10, undefined],
  ['node a', 134, undefined, 2000, undefined],
  ['node --max-old-space-size=64 a', 134, undefined, 2000, undefined],
])('on 4 GB, %s with code %d, %j and a peak of %d MB', (line, code, complaint, mib, verdict) => {
  const evidence = { code, complaint, ownLimits: limitsIn(line), peakBytes: mib * MIB, sizeBytes: 4 * GIB };
  expect(heapVerdict(evidence)).toEqual(verdict);
});

test('whatever it prints, a command with no limit of its own that held little did not die for memory', () => {
  const complaint = fc.record({ shortage: fc.constantFrom(...Object.values(Shortage)), heapBytes: fc.nat() });
  fc.assert(
    fc.property(fc.nat(255), complaint, fc.nat(20 * MIB), fc.constantFrom(...SIZES), (code, said, peakBytes, size) => {
      expect(heapVerdict({ code, complaint: said, peakBytes, sizeBytes: size.memoryBytes })).toBeUndefined();
    }),
  );
});

test("Casulo's own option is no limit of the program's, and one that follows it is", () => {
  fc.assert(
    fc.property(fc.constantFrom(...SIZES), fc.integer({ min: 1, max: 400 }), ({ memoryBytes }, mib) => {
      const found = limitsIn(`${heapOptions(memoryBytes).NODE_OPTIONS} --max-old-space-size=${mib}`);
      expect(found).toHaveLength(2);
      expect(ownLimits(found, memoryBytes).map(({ bytes }) => bytes)).toEqual([mib * MIB]);
    }),
  );
});
