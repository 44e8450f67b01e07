import { closeSync, ftruncateSync, mkdtempSync, openSync, readFileSync, rmSync, writeSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { afterEach, beforeEach, expect, test } from 'vitest';
import { MIB } from '../../shared/units.js';
import { run } from '../../test/harness/programs.js';
import { collect } from '../../test/harness/wait.js';
import { digestOf, readBlocks, writeBlocks } from './blocks.js';
import { checkForeign, format } from './ext4.js';

let folder, from, to;
const { signal } = new AbortController();
beforeEach(() => {
  folder = mkdtempSync(join(tmpdir(), 'casulo-test-'));
  [from, to] = [join(folder, 'from'), join(folder, 'to')];
});
afterEach(() => rmSync(folder, { recursive: true }));

function make(size, writes) {
  const fd = openSync(from, 'w');
  for (const [position, length, byte] of writes) writeSync(fd, Buffer.alloc(length, byte), 0, length, position);
  ftruncateSync(fd, size);
  closeSync(fd);
}

test('any sparse file arrives as it is, with the same digest', async () => {
  const write = fc.tuple(fc.nat(2 * MIB), fc.nat(300_000), fc.constantFrom(0, 1, 255));
  const property = fc.asyncProperty(fc.nat(2 * MIB), fc.array(write, { maxLength: 5 }), async (size, writes) => {
    make(size, writes);
    rmSync(to, { force: true });
    await writeBlocks(to, readBlocks(from, signal), Infinity);
    expect(readFileSync(to).equals(readFileSync(from))).toBe(true);
    expect(await digestOf(to, signal)).toEqual(await digestOf(from, signal));
  });
  await fc.assert(property, { numRuns: 25 });
});

test('holes are not sent, and one changed or moved byte changes the digest', async () => {
  const digests = new Set();
  for (const write of [
    [2 ** 39, 1, 1],
    [2 ** 39, 1, 2],
    [2 ** 38, 1, 1],
  ]) {
    make(2 ** 40, [write]);
    digests.add((await digestOf(from, signal)).toString('hex'));
  }
  expect([digests.size, (await collect(readBlocks(from, signal))).length]).toEqual([3, 2]);
});

test('a disk that is too large, and a part that lies outside its disk, are refused', async () => {
  make(MIB, [[MIB - 1, 1, 1]]);
  const [, part] = await collect(readBlocks(from, signal));
  await expect(writeBlocks(to, readBlocks(from, signal), MIB - 1)).rejects.toThrow('outside');
  async function* tooSmall() {
    yield* [Buffer.alloc(8), part];
  }
  await expect(writeBlocks(`${to}2`, tooSmall(), MIB)).rejects.toThrow('outside');
});

test.each([
  ['whose top folder is damaged', 'clri <2>'],
  ['whose journal is still to be replayed', 'feature needs_recovery'],
])('a disk %s is refused', async (_, damage) => {
  await format(from, 64 * MIB);
  await checkForeign(from, signal);
  await run('/sbin/debugfs', ['-w', '-R', damage, from]);
  await expect(checkForeign(from, signal)).rejects.toThrow('not a sound file system');
});
