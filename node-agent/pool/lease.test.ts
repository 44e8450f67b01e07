import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { readLease, writeLease } from './lease.js';

test('a lease reads as it was last written, until it is removed or the host reboots', () => {
  const folder = mkdtempSync(join(tmpdir(), 'casulo-lease-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const file = join(folder, 'leases', 'node');
  expect(readLease(file)).toBeUndefined();
  for (const until of [undefined, 123456.789, 0, undefined, 5]) {
    writeLease(file, until);
    expect(readLease(file)).toBe(until);
  }
  writeFileSync(file, readFileSync(file, 'utf8').replace(/^\S+/, 'an-earlier-boot'));
  expect(readLease(file)).toBeUndefined();
});
