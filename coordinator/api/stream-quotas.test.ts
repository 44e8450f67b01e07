import { setImmediate as settle } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { StreamQuotas } from './stream-quotas.js';

function setUp() {
  const clock = {
    at: 0,
    monotonic: () => clock.at,
    every: (_, tick) => ((clock.tick = tick), () => delete clock.tick),
  };
  const quotas = new StreamQuotas(clock);
  const enter = (token, computer) => {
    const stream = { token, computer, call: new AbortController() };
    const own = [
      { key: `token ${token}`, most: 2, what: 'reads of this token' },
      { key: `computer ${computer}`, most: 3, what: 'reads in this computer' },
    ];
    quotas.enter(own, stream.call.signal).then(
      (place) => (stream.place = place),
      (error) => (stream.error = error),
    );
    return stream;
  };
  return { clock, enter };
}

test('no quota is exceeded, and no stream waits while its quotas have room', () => {
  const step = fc.oneof(fc.tuple(fc.nat(2), fc.nat(1)), fc.nat());
  return fc.assert(
    fc.asyncProperty(fc.array(step, { maxLength: 40, size: 'max' }), async (steps) => {
      const { enter } = setUp();
      const streams = [];
      for (const each of steps) {
        if (Array.isArray(each)) streams.push(enter(...each));
        else
          for (const ended of streams.splice(each % streams.length, 1)) {
            ended.call.abort();
            ended.place?.leave();
          }
        await settle();
        for (const { token, computer, place } of streams) {
          const running = streams.filter((other) => other.place);
          const room = Math.min(
            2 - running.filter((other) => other.token === token).length,
            3 - running.filter((other) => other.computer === computer).length,
          );
          expect(place ? room >= 0 : room === 0).toBe(true);
        }
      }
    }),
  );
});

test('a stream waits while one in its way moves, and is refused once all have stalled', async () => {
  const { clock, enter } = setUp();
  const [one, other, waiting] = [enter(0, 0), enter(0, 0), enter(0, 0)];
  const after = (ms) => ((clock.at += ms), clock.tick(), settle());
  await settle();
  one.place.stalledAt = clock.at;
  await after(60_000);
  other.place.stalledAt = clock.at;
  await after(4000);
  expect([waiting.place, waiting.error]).toEqual([undefined, undefined]);
  await after(1000);
  expect(waiting.error).toMatchObject({
    reason: 'RATE_LIMITED',
    message: expect.stringContaining('2 reads of this token'),
  });
  expect(clock.tick).toBeUndefined();
});
