import fc from 'fast-check';
import { expect, test } from 'vitest';
import { busyLimit, busyLimitFor, planRenewals } from './plan.js';

const timers = { idleTimeoutMs: 600, renewalIntervalMs: 30 };
const computer = (computerId, deadline, rest) => ({ computerId, deadline, busy: false, touchedAt: -Infinity, ...rest });

test('busy computers come first, then touched ones, counted from the touch, and never idle ones', () => {
  const candidates = [
    computer('idle', 1001),
    computer('touched', 1002, { touchedAt: 900 }),
    computer('touched before its last renewal', 1100, { touchedAt: 500 }),
    computer('busy later', 1300, { busy: true }),
    computer('busy sooner', 1200, { busy: true }),
    computer('busy, not due', 1301, { busy: true }),
  ];
  expect(planRenewals(candidates, 10, 1000, timers)).toEqual([
    { computerId: 'busy sooner', hibernateInMs: 600 },
    { computerId: 'busy later', hibernateInMs: 600 },
    { computerId: 'touched', hibernateInMs: 500 },
  ]);
  expect(planRenewals(candidates, 1, 1000, timers).map(({ computerId }) => computerId)).toEqual(['busy sooner']);
});

test("one tenant's touched computers do not keep another's from a renewal", () => {
  const touched = (tenant, deadline) => computer(`${tenant}${deadline}`, deadline, { tenant, touchedAt: 900 });
  const candidates = [touched('a', 1001), touched('a', 1002), touched('a', 1003), touched('b', 1200)];
  expect(planRenewals(candidates, 2, 1000, timers).map(({ computerId }) => computerId)).toEqual(['a1001', 'b1200']);
});

test('a tenant that takes all the busy places that it may leaves about a fifth', () => {
  fc.assert(
    fc.property(fc.integer({ min: 2, max: 2000 }), (limit) => {
      let taken = 0;
      while (taken < busyLimitFor(limit, taken)) taken++;
      expect(limit - taken).toBeGreaterThanOrEqual(1);
      expect(Math.abs(limit - taken - limit / 5)).toBeLessThanOrEqual(1);
    }),
  );
});

test('the default settings admit 288 busy computers', () => {
  expect(busyLimit(32, { idleTimeoutMs: 600_000, renewalIntervalMs: 30_000 })).toBe(288);
});

test('no admitted busy computer misses its deadline, however turns come and go and however many are touched', () => {
  const INTERVAL = 100;
  const world = fc.record({
    capacity: fc.integer({ min: 1, max: 4 }),
    idleTimeoutMs: fc.integer({ min: 4 * INTERVAL, max: 14 * INTERVAL }),
    crowd: fc.integer({ min: 0, max: 60 }),
    rounds: fc.array(
      fc.record({
        // A round may be late, and its renewals slow to arrive, by nearly the interval that is kept spare.
        lateMs: fc.integer({ min: 0, max: INTERVAL - 1 }),
        begin: fc.oneof(fc.constant(0), fc.nat(30)),
        end: fc.array(fc.nat(), { maxLength: 2 }),
      }),
      { minLength: 40, maxLength: 80 },
    ),
  });
  fc.assert(
    fc.property(world, ({ capacity, idleTimeoutMs, crowd, rounds }) => {
      const settings = { idleTimeoutMs, renewalIntervalMs: INTERVAL };
      const all = Array.from({ length: crowd }, (_, at) => computer(`touched ${at}`, (at * 37) % idleTimeoutMs));
      for (const [round, { lateMs, begin, end }] of rounds.entries()) {
        const now = round * INTERVAL + lateMs;
        const busy = all.filter((each) => each.busy);
        expect(busy.filter((each) => each.deadline <= now)).toEqual([]);
        for (const each of all.filter(({ busy }) => !busy)) {
          each.touchedAt = now;
          if (each.deadline <= now) each.deadline = now + idleTimeoutMs;
        }
        const planned = planRenewals(all, capacity, now, settings);
        expect(planned.length).toBeLessThanOrEqual(capacity);
        for (const { computerId, hibernateInMs } of planned) {
          all.find((each) => each.computerId === computerId).deadline = now + hibernateInMs;
        }
        for (const pick of busy.length > 0 ? end : []) busy[pick % busy.length].busy = false;
        const admitted = Math.min(begin, busyLimit(capacity, settings) - all.filter((each) => each.busy).length);
        for (let at = 0; at < admitted; at++) all.push(computer(`${round}.${at}`, now + idleTimeoutMs, { busy: true }));
      }
    }),
    { numRuns: 300 },
  );
});
