import { expect, test } from 'vitest';
import { SandboxEnd } from '../../shared/api.js';
import { computerView } from './views.js';

test('a sandbox expires at its timeout, or sooner if it never had a turn to keep its files', () => {
  const sandbox = { atTimeout: SandboxEnd.DISCARD, endAt: 9000 };
  const expiry = (hadTurn, expiresAt) => computerView({ sandbox, hadTurn }, { expiresAt }).expireTime.getTime();
  expect([expiry(true, 5000), expiry(false, 5000), expiry(false, Infinity)]).toEqual([9000, 5000, 9000]);
});
