import {
  chmodSync,
  chownSync,
  mkdirSync,
  mkdtempSync,
  rmSync,
  statSync,
  symlinkSync,
  truncateSync,
  utimesSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterEach, beforeEach, expect, test } from 'vitest';
import { run } from '../../test/harness/programs.js';
import { collect } from '../../test/harness/wait.js';
import { compare, pack, packForCheck, unpack, upperFolderIn } from './layer.js';

let folder, from, to;
const { signal } = new AbortController();
const archive = () => pack(from, signal);
const check = () => compare(to, packForCheck(from, signal), signal);
beforeEach(async () => {
  folder = mkdtempSync(join(tmpdir(), 'casulo-test-'));
  [from, to] = [join(folder, 'from'), join(folder, 'to')];
  for (const each of [from, to]) mkdirSync(each);
  writeFileSync(join(from, 'file'), 'a'.repeat(500_000));
  utimesSync(join(from, 'file'), 1, 1);
  writeFileSync(join(from, 'sparse'), 'a');
  truncateSync(join(from, 'sparse'), 2 ** 40);
  utimesSync(join(from, 'sparse'), 1, 1);
  symlinkSync('/etc', join(from, 'link'));
  await unpack(to, archive(), signal);
});
afterEach(() => rmSync(folder, { recursive: true }));

test('a copy agrees with its source', async () => {
  await check();
  expect(statSync(join(to, 'file')).size).toBe(500_000);
});

test.each([
  ['Contents differ', (path) => (writeFileSync(path, `${'a'.repeat(499_999)}b`), utimesSync(path, 1, 1))],
  ['Mode differs', (path) => chmodSync(path, 0o600)],
  ['Uid differs', (path) => chownSync(path, 7, 0)],
  ['No such file', (path) => rmSync(path)],
])('the check says "%s"', async (words, spoil) => {
  spoil(join(to, 'file'));
  await expect(check()).rejects.toThrow(words);
});

test('the check finds a changed byte in a terabyte of holes', async () => {
  writeFileSync(join(to, 'sparse'), 'b', { flag: 'r+' });
  utimesSync(join(to, 'sparse'), 1, 1);
  await expect(check()).rejects.toThrow('a sparse file differs');
});

test('a file that is half preallocated, and so arrives as holes, agrees', async () => {
  await run('sh', ['-c', 'fallocate -l 50M "$0" && truncate -s 100M "$0"', join(from, 'half')]);
  await unpack(to, archive(), signal);
  await expect(check()).resolves.toBeUndefined();
});

test('half an archive is refused', async () => {
  const whole = Buffer.concat(await collect(archive()));
  await expect(unpack(to, [whole.subarray(0, 262_144)], signal)).rejects.toThrow('could not be copied');
});

test("the layer is that of the container's root, not of a mount inside it", () => {
  const mounts = [
    '9 8 0:5 / /inner rw - overlay overlay rw,lowerdir=/l,upperdir=/wrong,workdir=/w',
    '8 1 0:4 / / rw,relatime master:1 - overlay overlay rw,lowerdir=/a:/b,upperdir=/var/my\\040disk/7/fs,workdir=/w',
  ];
  expect(upperFolderIn(mounts.join('\n'))).toBe('/var/my disk/7/fs');
  expect(upperFolderIn('8 1 0:4 / / rw - btrfs /dev/sda rw')).toBeUndefined();
});
