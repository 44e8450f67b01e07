import { mkdirSync, mkdtempSync, readdirSync, readFileSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { realpath, stat } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { Header } from 'tar';
import { afterAll, expect, test } from 'vitest';
import { unpack } from './unpack.js';

const scratch = realpathSync(mkdtempSync(join(tmpdir(), 'casulo-test-')));
afterAll(() => rmSync(scratch, { recursive: true }));

function archiveOf(entries) {
  const blocks = [{ type: 'Directory', path: './' }, ...entries].map((fields) => {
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
