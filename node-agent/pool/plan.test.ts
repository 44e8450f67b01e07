import fc from 'fast-check';
import { expect, test } from 'vitest';
import { MIB } from '../../shared/units.js';
import { checkKernel } from './checks.js';
import {
  afterCount,
  doubtOf,
  growthFor,
  LEVELS,
  marginFor,
  modeFor,
  needsCount,
  nextLookInMs,
  quotaFor,
  restraintFor,
  takenBy,
  unexplainedBetween,
} from './plan.js';

const MARGIN = marginFor(2);
const margins = (most) => fc.integer({ min: 0, max: most * 256 }).map((mib) => mib * MIB);
const nearlyFull = (freeBytes) => ({ mode: 'limiting', spareBytes: MARGIN / 2, freeBytes });

test('however many computers start during a shortage, their quotas leave the last margin alone', () => {
  fc.assert(
    fc.property(margins(3), fc.array(fc.integer({ min: 1, max: 300 }), { maxLength: 200 }), (spareBytes, arrivals) => {
      let promised = 0;
      for (const disks of arrivals) promised += disks * quotaFor(spareBytes, MARGIN, promised, disks);
      expect(promised).toBeLessThanOrEqual(Math.max(0, spareBytes - MARGIN) + 1);
    }),
  );
});

test('a pool grows no further than it may, and nobody gets a quota while growing would do', () => {
  fc.assert(
    fc.property(margins(20), margins(20), (spareBytes, growableBytes) => {
      const space = { spareBytes, growableBytes };
      const growth = growthFor(space, MARGIN);
      expect(growth).toBeLessThanOrEqual(growableBytes);
      expect(spareBytes + growth).toBeGreaterThanOrEqual(Math.min(LEVELS.grow * MARGIN, spareBytes + growableBytes));
      expect(modeFor(space, MARGIN, 'open') === 'limiting').toBe(spareBytes + growableBytes < 2 * MARGIN);
    }),
  );
});

test('a shortage ends only well above where it began', () => {
  const modes = (before) =>
    [1.9, 2.5, 3].map((spare) => modeFor({ spareBytes: spare * MARGIN, growableBytes: 0 }, MARGIN, before));
  expect([modes('open'), modes('limiting')]).toEqual([
    ['limiting', 'open', 'open'],
    ['limiting', 'limiting', 'open'],
  ]);
});

test('neither the hope of growth, nor noise, takes the last room', () => {
  expect(modeFor({ spareBytes: MARGIN, growableBytes: 100 * MARGIN }, MARGIN, 'limiting')).toBe('limiting');
  const noise = { quotaBytes: 0, takenBytes: MIB, doubtBytes: 0, writebackBytes: 0, whilePausedBytes: 0 };
  expect([1, 0.5].map((free) => restraintFor(noise, nearlyFull(free * MARGIN), MARGIN))).toEqual(['none', 'kill']);
});

test('a computer that may only be flushing is paused, and killed if it writes on all the same', () => {
  fc.assert(
    fc.property(margins(1), margins(1), margins(2), (quotaBytes, moreBytes, freeBytes) => {
      const writebackBytes = 9 * MIB + moreBytes;
      const restraintAt = (takenBytes, whilePausedBytes = 0) =>
        restraintFor(
          { quotaBytes, takenBytes, doubtBytes: 0, writebackBytes, whilePausedBytes },
          nearlyFull(freeBytes),
          MARGIN,
        );
      expect(restraintAt(quotaBytes)).toBe('none');
      expect(restraintAt(quotaBytes + writebackBytes)).toBe('pause');
      expect(restraintAt(quotaBytes + writebackBytes, 9 * MIB)).toBe('kill');
      expect(restraintAt(quotaBytes + writebackBytes + 9 * MIB)).toBe('kill');
    }),
  );
});

/** What each deed does to a disk's counters and to the pool, for each byte. */
const DEEDS = {
  append: { held: 1, written: 1, shared: 0, pool: 1 },
  rewriteOwn: { held: 0, written: 1, shared: 0, pool: 0 },
  overwriteShared: { held: 0, written: 1, shared: -1, pool: 1 },
  deleteOwn: { held: -1, written: 0, shared: 0, pool: -1 },
  deleteShared: { held: -1, written: 0, shared: -1, pool: 0 },
  dropSnapshots: { held: 0, written: 0, shared: -1, pool: 0 },
  takeSnapshot: { held: 0, written: 0, shared: 1, pool: 0 },
};

/** Two disks in a nearly full pool, and what the guard makes of them. */
function shortage() {
  const pool = { usedBytes: 0, unexplainedBytes: 0 };
  const disks = [0, 1].map(() => ({ heldBytes: 0, writtenBytes: 0, sharedBytes: 100 * MARGIN, tookBytes: 0 }));
  const usage = () => ({ ...pool, disks: new Map(disks.map(({ heldBytes }, at) => [`${at}`, heldBytes])) });
  return disks.map((disk) => {
    const use = () => ({ ...disk, ...pool });
    let ledger = { from: use(), unsharedBytes: 0 };
    const writes = () => ({ ...takenBy(ledger, use()), quotaBytes: 32 * MIB, writebackBytes: 0, whilePausedBytes: 0 });
    return {
      disk,
      writes,
      restraint: () => restraintFor(writes(), nearlyFull(MARGIN), MARGIN),
      needsCount: (paused) => needsCount(doubtOf(ledger, use()), paused),
      count: (failed) => (ledger = afterCount(ledger, failed ? undefined : disk.sharedBytes, use(), use())),
      does(name, bytes) {
        const [deed, before] = [DEEDS[name], usage()];
        disk.heldBytes += deed.held * bytes;
        disk.writtenBytes += deed.written * bytes;
        disk.sharedBytes += deed.shared * bytes;
        disk.tookBytes += deed.pool * bytes;
        pool.usedBytes += deed.pool * bytes;
        pool.unexplainedBytes += unexplainedBetween(before, usage());
      },
    };
  });
}

test('whatever two disks write and delete, neither is charged less than it took, nor killed for more', () => {
  const deed = fc.constantFrom('append', 'rewriteOwn', 'overwriteShared', 'deleteOwn', 'deleteShared');
  const steps = fc.array(fc.tuple(fc.nat(1), deed, margins(1), fc.boolean()), { maxLength: 30, size: 'max' });
  fc.assert(
    fc.property(steps, (steps) => {
      const both = shortage();
      for (const each of both) each.count();
      for (const [who, name, bytes, counted] of steps) {
        both[who].does(name, bytes);
        if (counted) both[who].count();
        for (const { disk, writes } of both) {
          const { takenBytes, doubtBytes } = writes();
          expect(takenBytes).toBeGreaterThanOrEqual(disk.tookBytes);
          expect(takenBytes - doubtBytes).toBeLessThanOrEqual(disk.tookBytes);
        }
      }
    }),
  );
});

test('of two that overwrite at once, the one with shared blocks is killed, and the other goes on', () => {
  const both = shortage();
  const round = () => {
    both[0].does('overwriteShared', 50 * MIB);
    both[1].does('rewriteOwn', 500 * MIB);
    const before = both.map((each) => each.restraint());
    for (const each of both) if (each.needsCount(true)) each.count();
    return both.map((each, at) => `${before[at]}, then ${each.restraint()}`);
  };
  expect(round()).toEqual(['pause, then none', 'pause, then none']);
  expect(round()).toEqual(['pause, then kill', 'pause, then none']);
});

test('one that rewrites its own blocks alone is neither paused nor counted, even as its snapshots go', () => {
  const [own] = shortage();
  own.count();
  own.does('dropSnapshots', MARGIN);
  own.does('rewriteOwn', 10 * MARGIN);
  expect([own.restraint(), own.needsCount(false)]).toEqual(['none', false]);
  own.count();
  expect(own.writes().takenBytes).toBe(0);
});

test('neither deleting shared blocks, nor a new snapshot, nor a count that fails earns room', () => {
  const [deleter] = shortage();
  deleter.does('deleteShared', MARGIN);
  deleter.count();
  deleter.does('append', 50 * MIB);

  const [saver] = shortage();
  saver.count();
  saver.does('takeSnapshot', MARGIN);
  saver.count();
  saver.does('overwriteShared', 50 * MIB);
  saver.count();

  const [uncounted] = shortage();
  uncounted.does('overwriteShared', 50 * MIB);
  uncounted.count('fails');
  expect([deleter, saver, uncounted].map((each) => each.restraint())).toEqual(['kill', 'kill', 'kill']);
});

test('writers at a margin in 50 ms do not reach the last margin between two looks', () => {
  fc.assert(
    fc.property(margins(100), (extra) => {
      const spareBytes = LEVELS.tight * MARGIN + extra;
      expect(spareBytes - (nextLookInMs(spareBytes, MARGIN) / 50) * MARGIN).toBeGreaterThan(MARGIN);
    }),
  );
});

test('a kernel before 5.19 is named', () => {
  expect(() => checkKernel('5.15.0-91-generic')).toThrow('Linux 5.19 or later, and this host runs 5.15.0-91-generic');
  for (const version of ['5.19.0', '6.1.0-18-amd64', '10.0']) expect(checkKernel(version)).toBe(version);
});
