import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { Pace, PATIENCE_MS } from './pace.js';

let output, pace, owner;
beforeEach(() => {
  vi.useFakeTimers();
  output = { end: 10_000_000 };
  pace = new Pace(output, true, () => {});
  pace.join((owner = { offset: 0 }), true);
});
afterEach(() => vi.useRealTimers());

test('the owner is waited for without limit, and for a short while once it has left', () => {
  vi.advanceTimersByTime(100 * PATIENCE_MS);
  pace.leave(owner);
  vi.advanceTimersByTime(PATIENCE_MS - 1);
  expect(pace.held).toBe(true);
  vi.advanceTimersByTime(1);
  expect(pace.held).toBe(false);
});

test('a reattachment that overtakes the break stands in for as long as it reads', () => {
  const back = { offset: 5 };
  pace.join(back, false);
  pace.leave(owner);
  for (let step = 0; step < 5; step++) {
    vi.advanceTimersByTime(PATIENCE_MS - 1);
    back.offset++;
    pace.advanced(back);
  }
  expect([pace.held, pace.offset]).toEqual([true, 10]);
  vi.advanceTimersByTime(PATIENCE_MS);
  expect(pace.held).toBe(false);
});

test('a watcher that was there all along never stands in', () => {
  pace.join({ offset: 5 }, false);
  vi.advanceTimersByTime(5000);
  pace.leave(owner);
  expect(pace.offset).toBe(0);
});

test('a followed background command runs on as soon as its reader leaves, until another takes over', () => {
  const followed = new Pace(output, true, () => {}, false);
  followed.join(owner, true);
  expect(followed.held).toBe(true);
  followed.leave(owner);
  followed.join({ offset: 0 }, false);
  expect(followed.held).toBe(false);
  followed.join({ offset: 0 }, true);
  expect(followed.held).toBe(true);
});

test('nobody holds back a background command', () => {
  const background = new Pace(output, false, () => {});
  background.join({ offset: 0 }, true);
  expect(background.held).toBe(false);
});
