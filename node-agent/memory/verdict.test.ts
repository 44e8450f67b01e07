import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Cause } from '../../shared/api.js';
import { SIZES } from '../../shared/sizes.js';
import { commandVerdict, computerVerdict, describeKill } from './verdict.js';

test.each([
  [{ code: 137, signaled: true, outlivedKillMs: 5 }, Cause.OUT_OF_MEMORY],
  [{ code: 2, outlivedKillMs: 60_000 }, Cause.OUT_OF_MEMORY],
  [{ code: 134, signaled: true, outlivedKillMs: 50 }, Cause.OUT_OF_MEMORY],
  [{ code: 137, signaled: true, outlivedKillMs: 60_000 }, Cause.SIGNALED],
  [{ code: 1, outlivedKillMs: 3_600_000 }, Cause.EXITED],
  [{ code: 0, outlivedKillMs: 5 }, Cause.EXITED],
  [{ code: 137, signaled: true, outlivedKillMs: 5, signalsSent: { 9: Cause.TIMED_OUT } }, Cause.TIMED_OUT],
  [{ code: 143, signalsSent: { 15: Cause.REQUESTED } }, Cause.REQUESTED],
  [{ code: 1, signalsSent: { 15: Cause.REQUESTED } }, Cause.EXITED],
])('the command %j ended as %s', (end, cause) => {
  expect(commandVerdict({ signaled: false, signalsSent: {}, ...end })).toBe(cause);
});

test('without a kill in its own cgroup, no exit is called memory', () => {
  fc.assert(
    fc.property(fc.nat(255), fc.boolean(), (code, signaled) => {
      expect(commandVerdict({ code, signaled, signalsSent: {} })).not.toBe(Cause.OUT_OF_MEMORY);
    }),
    { examples: [[137, true]] },
  );
});

test.each([
  [{}, Cause.CRASHED],
  [{ guestKillAt: 9990 }, Cause.OUT_OF_MEMORY],
  [{ guestKillAt: 1000 }, Cause.OUT_OF_MEMORY],
  [{ guestKillAt: -6000 }, Cause.CRASHED],
  [{ oomEventAt: 9990 }, Cause.OUT_OF_MEMORY],
  [{ oomEventAt: 9990, commandKillAt: 9980 }, Cause.CRASHED],
  [{ oomEventAt: 9990, killEventAt: 9995 }, Cause.CRASHED],
])('a computer that died at 10000 with %j died as %s', (evidence, cause) => {
  expect(computerVerdict(evidence, 10_000)).toBe(cause);
});

test('the suggested size is the smallest with more memory', () => {
  expect(SIZES.map((size) => describeKill(Cause.OUT_OF_MEMORY, size, 0, '').suggestedSize)).toEqual([
    ...['1cpu-1gb', '1cpu-2gb', '2cpu-4gb', '2cpu-4gb'],
    ...['4cpu-6gb', '4cpu-6gb', '4cpu-8gb', ''],
  ]);
});
