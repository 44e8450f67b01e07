import { expect, test } from 'vitest';
import { plan } from './plan.js';

test.each([
  [{ state: 'hibernated', unusedMs: 9 }, undefined],
  [{ state: 'hibernated', unusedMs: 10 }, 'stop'],
  [{ state: 'hibernated', unusedMs: 1000, held: true }, 'wake'],
  [{ state: 'hibernated', unusedMs: 1000, hasOpenTurn: true }, 'stop'],
  [{ state: 'stopped', unusedMs: 1000, hasOpenTurn: true }, undefined],
  [{ state: 'stopped', unusedMs: 1000, held: true }, undefined],
  [{ state: 'stopped', unusedMs: 100 }, 'expire'],
  [{ state: 'running', unusedMs: 1000 }, undefined],
  [{ state: 'running', mustLeave: true }, 'move'],
  [{ state: 'running', mustLeave: true, held: true }, undefined],
  [{ state: 'running', mustLeave: true, hasStrayTurn: true }, 'move'],
  [{ state: 'running', mustLeave: true, hasStrayTurn: true, held: true }, 'release turns'],
  [{ state: 'running', appOutdated: true, hasStrayTurn: true }, 'set app'],
  [{ state: 'stopped', mustLeave: true, hasSpare: true }, 'drop spares'],
  [{ state: 'stopped', mustLeave: true, unusedMs: 100 }, 'expire'],
  [{ state: 'moving', hasSpare: true, hasUnreleasedTurn: true, unusedMs: 100 }, undefined],
  [{ state: 'discarded', held: true }, 'erase'],
])('%j needs %s', (seen, step) => {
  expect(plan(seen, { stopAfterMs: 10, discardAfterMs: 100 })).toBe(step);
});
