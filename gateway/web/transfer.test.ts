import { expect, test } from 'vitest';
import { Pace } from './transfer.js';

/** How many of the steps pass. In each the visitor takes so many milliseconds to move so many bytes. */
async function passed(leastBytesPerSecond, steps) {
  let now = 0;
  let taking;
  const clock = {
    monotonic: () => now,
    sleep(ms) {
      now += Math.min(ms, taking.ms);
      if (taking.ms > ms) return Promise.resolve();
      taking.done();
      return new Promise(() => undefined);
    },
  };
  const pace = new Pace(clock, 60_000, leastBytesPerSecond);
  for (const [at, [ms, bytes]] of steps.entries()) {
    const error = await pace.wait(new Promise((done) => (taking = { ms, done }))).catch((thrown) => thrown);
    if (error) return (expect(error.status).toBe(408), at);
    pace.moved(bytes);
  }
  return steps.length;
}

const times = (count, step) => Array.from({ length: count }, () => step);

test('a visitor may go on at the least speed, but may neither trickle nor save up for a stall', async () => {
  expect(await passed(1000, times(100, [10_000, 10_000]))).toBe(100);
  expect(await passed(1000, times(100, [10_000, 1]))).toBe(6);
  expect(
    await passed(1000, [
      [1, 1e9],
      [61_000, 1e9],
    ]),
  ).toBe(1);
});

test('with no least speed, only silence ends a transfer', async () => {
  expect(await passed(0, [...times(100, [59_000, 1]), [61_000, 1]])).toBe(100);
});
