import { expect, test } from 'vitest';
import { ComputerState } from '../../shared/api.js';
import { plan } from './plan.js';

const { RUNNING, HIBERNATED, STOPPED, DISCARDED } = ComputerState;

test.each([
  [{ state: HIBERNATED, unusedMs: 9 }, undefined],
  [{ state: HIBERNATED, unusedMs: 10 }, 'stop'],
  [{ state: HIBERNATED, unusedMs: 1000, held: true }, 'wake'],
  [{ state: HIBERNATED, unusedMs: 1000, hasOpenTurn: true }, 'stop'],
  [{ state: STOPPED, unusedMs: 1000, hasOpenTurn: true }, undefined],
  [{ state: STOPPED, unusedMs: 1000, held: true }, undefined],
  [{ state: STOPPED, unusedMs: 100 }, 'expire'],
  [{ state: RUNNING, unusedMs: 1000 }, undefined],
  [{ state: RUNNING, mustLeave: true }, 'move'],
  [{ state: RUNNING, mustLeave: true, held: true }, undefined],
  [{ state: RUNNING, mustLeave: true, hasStrayTurn: true }, 'move'],
  [{ state: RUNNING, mustLeave: true, hasStrayTurn: true, held: true }, 'release turns'],
  [{ state: RUNNING, appOutdated: true, hasStrayTurn: true }, 'set app'],
  [{ state: STOPPED, mustLeave: true, hasSpare: true }, 'drop spares'],
  [{ state: STOPPED, mustLeave: true, unusedMs: 100 }, 'expire'],
  [{ state: STOPPED, moving: true, hasSpare: true, hasUnreleasedTurn: true, unusedMs: 100 }, undefined],
  [{ state: DISCARDED, held: true }, 'erase'],
])('%j needs %s', (seen, step) => {
  expect(plan(seen, { stopAfterMs: 10, discardAfterMs: 100 })).toBe(step);
});
