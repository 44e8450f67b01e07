import { expect, test } from 'vitest';
import { plan } from './plan.js';

test.each([
  [{ state: 'hibernated', unusedMs: 9 }, undefined],
  [{ state: 'hibernated', unusedMs: 10 }, 'stop'],
  [{ state: 'hibernated', unusedMs: 1000, expiry: 'expire', held: true }, 'wake'],
  [{ state: 'hibernated', unusedMs: 1000, expiry: 'expire', hasOpenTurn: true }, 'stop'],
  [{ state: 'stopped', unusedMs: 1000, expiry: 'expire', hasOpenTurn: true }, undefined],
  [{ state: 'stopped', unusedMs: 1000, expiry: 'expire', held: true }, undefined],
  [{ state: 'stopped', expiry: 'expire' }, 'expire'],
  [{ state: 'running', unusedMs: 1000, expiry: 'expire' }, undefined],
  [{ state: 'archived', expiry: 'warn' }, 'warn'],
  [{ state: 'archived', expiry: 'expire', hidden: 'wanted' }, undefined],
  [{ state: 'running', mustLeave: true }, 'move'],
  [{ state: 'running', mustLeave: true, held: true }, undefined],
  [{ state: 'running', mustLeave: true, hasStrayTurn: true }, 'move'],
  [{ state: 'running', mustLeave: true, hasStrayTurn: true, held: true }, 'release turns'],
  [{ state: 'running', appOutdated: true, hasStrayTurn: true }, 'set app'],
  [{ state: 'stopped', mustLeave: true, hasSpare: true }, 'drop spares'],
  [{ state: 'stopped', mustLeave: true, expiry: 'expire' }, 'expire'],
  [{ state: 'moving', hasSpare: true, hasUnreleasedTurn: true, expiry: 'expire' }, undefined],
  [{ state: 'discarded', held: true }, 'erase'],
  [{ state: 'hibernated', permitsOutdated: true, hasUnreleasedTurn: true }, 'send permits'],
  [{ state: 'hibernated', permitsOutdated: true, held: true }, 'send permits'],
  [{ state: 'running', permitsOutdated: true, appOutdated: true }, 'send permits'],
  [{ state: 'discarded', permitsOutdated: true }, 'erase'],
])('%j needs %s', (seen, step) => {
  expect(plan(seen, { stopAfterMs: 10 })).toBe(step);
});
