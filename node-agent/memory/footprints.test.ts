import fc from 'fast-check';
import { expect, test } from 'vitest';
import { MIB } from '../../shared/units.js';
import { Footprints, Peaks } from './footprints.js';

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

/** A command's peak after these readings of its slot. The computer's own counts never move, as when they are late. */
function commandPeak(readings, { host = 0, restarted = false } = {}) {
  const process = { slot: 'a' };
  const computer = { memoryBytes: 0, faultedBytes: host * MIB, hostFaultedBytes: host * MIB };
  const cgroup = { pidsOf: () => [], largestFirst: () => [] };
  const footprints = new Footprints(cgroup);
  if (!restarted) footprints.peakUpTo(computer);
  for (const { mark, held = 0, freeing = 0, cache = 0, kernel = 0, faulted } of readings) {
    cgroup.spike = () => ({ markBytes: mark * MIB, bytes: (mark - held - freeing - cache - kernel) * MIB });
    cgroup.slotSample = () => ({
      memoryBytes: held * MIB,
      cacheBytes: cache * MIB,
      kernelBytes: kernel * MIB,
      faultedBytes: (host + faulted) * MIB,
    });
    footprints.collect(process);
    footprints.peakUpTo(computer);
  }
  return process.peakBytes / MIB;
}

test("a command's peak is the same wherever samples fall in its climb and in the freeing of its memory", () => {
  const climb = fc.array(fc.nat(104), { maxLength: 4 });
  const fall = fc.array(fc.tuple(fc.nat(104), fc.nat(104)), { minLength: 1, maxLength: 4 });
  fc.assert(
    fc.property(climb, fall, fc.nat(300), fc.nat(9000), (rising, falling, cache, host) => {
      const readings = [
        ...rising.toSorted((a, b) => a - b).map((held) => ({ mark: held + cache + 2, held, faulted: held })),
        ...falling
          .map(([a, b]) => ({ mark: 104 + cache + 2, held: Math.min(a, b), freeing: Math.abs(a - b), faulted: 104 }))
          .sort((a, b) => b.held - a.held),
      ].map((reading) => ({ ...reading, cache, kernel: 2 }));
      expect(commandPeak(readings, { host })).toBe(104);
    }),
  );
});

test.each([
  ['files that it keeps', { mark: 320, cache: 300, faulted: 900 }, {}],
  ['the inodes of files that it listed', { mark: 320, kernel: 300, faulted: 900 }, {}],
  ['a file that it deleted', { mark: 320, faulted: 20 }, {}],
  ["a file that it deleted, whatever the host's huge pages", { mark: 320, faulted: 20 }, { host: 9000 }],
  ['a mark from before the node agent started', { mark: 320, held: 20, faulted: 900 }, { restarted: true }],
])("a command's peak leaves out %s", (_, reading, options) => {
  expect(commandPeak([reading], options)).toBe(20);
});
