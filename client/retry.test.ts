import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { systemClock } from '../shared/clock.js';
import { CasuloError } from '../shared/errors.js';
import { retrying } from './retry.js';

let now;
beforeEach(() => {
  now = 0;
  vi.spyOn(systemClock, 'monotonic').mockImplementation(() => now);
  vi.spyOn(systemClock, 'sleep').mockImplementation(async (ms) => void (now += ms));
});
afterEach(() => vi.restoreAllMocks());

/** Each attempt takes its time and fails, and the one after the last works. */
function attempts(...failures) {
  return retrying(60_000, async () => {
    const [tookMs, reason] = failures.shift() ?? [];
    if (!reason) return 'worked';
    now += tookMs;
    throw new CasuloError(reason, reason);
  }).catch((error) => error.reason);
}

test.each(['UNSAVED_WORK', 'WORK_LOST', 'SAVE_DAMAGED'])('%s is not retried', async (reason) => {
  expect(await attempts([0, reason])).toBe(reason);
});

test('a call that waited long for a restore has its whole patience for the next outage', async () => {
  expect(await attempts([0, 'UNAVAILABLE'], [600_000, 'UNAVAILABLE'], [20_000, 'STANDBY'])).toBe('worked');
});

test('slow failures use the patience up', async () => {
  expect(await attempts(...Array(5).fill([20_000, 'UNAVAILABLE']))).toBe('UNAVAILABLE');
  expect(await attempts(...Array(2).fill([600_000, 'STORE_UNAVAILABLE']))).toBe('STORE_UNAVAILABLE');
});
