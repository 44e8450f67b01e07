import { mkdirSync, mkdtempSync, readdirSync, readFileSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { realpath, stat } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { Header, Pax } from 'tar';
import { afterAll, expect, onTestFinished, test, vi } from 'vitest';
import { LIMITS } from '../shared/limits.js';
import { unpack } from './unpack.js';

const scratch = realpathSync(mkdtempSync(join(tmpdir(), 'casulo-test-')));
afterAll(() => rmSync(scratch, { recursive: true }));

function archiveOf(entries) {
  const blocks = [{ type: 'Directory', path: './' }, ...entries].map((fields) => {
    if (fields instanceof Pax) return fields.encode();
    const block = Buffer.alloc(512);
    new Header({ mode: 0o755, size: 0, ...fields }).encode(block);
    return block;
  });
  return [Buffer.concat([...blocks, Buffer.alloc(1024)])];
}

/** Deep enough that no path of these tests could leave the scratch folder. */
function freshFolders() {
  const outer = join(mkdtempSync(join(scratch, 'case-')), ...'12345678');
  mkdirSync(join(outer, 'root'), { recursive: true });
  writeFileSync(join(outer, 'a'), 'outside');
  return { outer, root: join(outer, 'root') };
}

test('a link that leaves by way of another is left out', async () => {
  const entries = [
    { type: 'Directory', path: './d/' },
    { type: 'SymbolicLink', path: './sly', linkpath: 'd/up/..' },
    { type: 'SymbolicLink', path: './d/up', linkpath: '..' },
    { type: 'SymbolicLink', path: './fine', linkpath: 'd/../d' },
    { type: 'File', path: './d/up/through' },
  ];
  expect(await unpack(archiveOf(entries), freshFolders().root)).toEqual(['./d/up/through', './sly']);
});

test('an archive that stops early is a failure', async () => {
  const [whole] = archiveOf([{ type: 'File', path: './a', size: 4096 }]);
  await expect(unpack([whole], freshFolders().root)).rejects.toThrow('ended early');
});

const LINK = { type: 'SymbolicLink', path: './a', linkpath: 'b' };

test.each([
  ['one target for every link', new Pax({ linkpath: '/b' }, true), 'one target for all'],
  ['a target of 1 MB', new Pax({ linkpath: '/'.repeat(1e6) }), 'limit of 4095 bytes'],
  ['a target of 4,096 bytes', new Pax({ linkpath: '/'.repeat(4096) }), 'limit of 4095 bytes'],
  ['a long path that would be left out', new Pax({ path: `./none/${'%ff'.repeat(4096)}` }), 'limit of 4095 bytes'],
  ['a header too large to parse', new Pax({ path: `./${'a'.repeat(2 ** 21)}` }), 'limit of 4095 bytes'],
])('%s is refused', async (_, header, words) => {
  await expect(unpack(archiveOf([header, LINK]), freshFolders().root)).rejects.toThrow(words);
});

test('the longest target that Linux takes is no fault', async () => {
  const entries = [new Pax({ linkpath: '%ff'.repeat(4095) }), LINK];
  expect(await unpack(archiveOf(entries), freshFolders().root)).toEqual([]);
});

test.each([
  ['links', [new Pax({ linkpath: '/'.repeat(4095) }), LINK]],
  ['short links', Array(3).fill(LINK)],
  ['entries that are left out', [new Pax({ path: `./${'a'.repeat(4090)}` }), { type: 'FIFO', path: './a' }]],
])('%s are kept only up to a limit', async (_, entries) => {
  const limit = vi.spyOn(LIMITS, 'copiedOut', 'get').mockReturnValue({ entries: 100, nameBytes: 100_000 });
  onTestFinished(() => limit.mockRestore());
  const repeated = archiveOf(entries)[0].subarray(0, -1024);
  await expect(unpack(Array(40).fill(repeated), freshFolders().root)).rejects.toThrow('Copy it in parts');
});

test('no archive changes anything outside the folder, or leaves a link that leads there', async () => {
  const parts = fc.array(fc.constantFrom('a', 'a', 'b', '..', '.', '%2e%2e'), { minLength: 1, maxLength: 2 });
  const entry = fc
    .tuple(fc.constantFrom('Directory', 'File', 'SymbolicLink', 'Link'), parts, parts)
    .map(([type, path, target]) => ({
      type,
      path: `./${path.join('/')}`,
      linkpath: type.endsWith('Link') ? `./${target.join('/')}` : undefined,
    }));
  await fc.assert(
    fc.asyncProperty(fc.array(entry, { maxLength: 8 }), async (entries) => {
      const { outer, root } = freshFolders();
      await unpack(archiveOf(entries), root).catch((error) => expect(error.code).toMatch(/EISDIR|ENOENT/));
      expect([readdirSync(outer), readFileSync(join(outer, 'a'), 'utf8')]).toEqual([['a', 'root'], 'outside']);
      for (const path of ['a', 'b', 'a/a', 'a/b', 'b/a', 'b/b']) {
        const real = await realpath(join(root, path)).catch(() => root);
        expect([real.startsWith(root), (await stat(real)).ino === (await stat(join(outer, 'a'))).ino]).toEqual([
          true,
          false,
        ]);
      }
    }),
  );
});
