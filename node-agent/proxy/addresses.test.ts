import { closeSync, fstatSync, mkdtempSync, openSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { LIMITS } from '../../shared/limits.js';
import { Addresses } from './addresses.js';

test('a name in use keeps its address through a flood of others, and the next proxy knows the latest', () => {
  const folder = mkdtempSync(join(tmpdir(), 'casulo-'));
  const file = openSync(join(folder, 'addresses'), 'a+');
  onTestFinished(() => (closeSync(file), rmSync(folder, { recursive: true })));
  const addresses = new Addresses(file);
  const kept = addresses.of('kept.test');
  const given = new Set();
  // More than the range has, so that its addresses are given out again.
  for (let at = 0; at < 70_000; at++) {
    given.add(addresses.of(`n${at}.test`));
    if (at % 1000 === 0) expect(addresses.nameAt(kept)).toBe('kept.test');
  }
  expect([given.has(kept), [...given].every((address) => /^240\.67\.[1-9]\d*\.\d+$/.test(address))]).toEqual([
    false,
    true,
  ]);
  expect(fstatSync(file).size).toBeLessThan(LIMITS.proxy.names * 2 * 20);
  expect(new Addresses(file).nameAt(addresses.of('n69999.test'))).toBe('n69999.test');
});
