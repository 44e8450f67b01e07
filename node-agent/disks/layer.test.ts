import {
  chmodSync,
  chownSync,
  lchownSync,
  lstatSync,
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
import { compare, mapOwners, pack, unpack } from './layer.js';

let folder, from, to;
const { signal } = new AbortController();
const archive = () => pack(from, signal);
const check = () => compare(from, to, signal);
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
  await expect(check()).rejects.toThrow('sparse file differs');
});

test('a file that is half preallocated, and so arrives as holes, agrees', async () => {
  await run('sh', ['-c', 'fallocate -l 50M "$0" && truncate -s 100M "$0"', join(from, 'half')]);
  await unpack(to, archive(), signal);
  await expect(check()).resolves.toBeUndefined();
});

test('half an archive is refused', async () => {
  const whole = Buffer.concat(await collect(archive()));
  await expect(unpack(to, [whole.subarray(0, 262_144)], signal)).rejects.toThrow('Unexpected EOF');
});

test("owners that a user namespace lacks become nobody, and a link's target is left alone", async () => {
  chownSync(join(to, 'file'), 70_000, 1234);
  chownSync(join(to, 'sparse'), 65_535, 65_536);
  lchownSync(join(to, 'link'), 70_000, 70_000);
  await mapOwners(to);
  const owners = ['file', 'sparse', 'link']
    .map((name) => lstatSync(join(to, name)))
    .map(({ uid, gid }) => `${uid}:${gid}`);
  expect([...owners, statSync('/etc').uid]).toEqual(['65534:1234', '65535:65534', '65534:65534', 0]);
});
