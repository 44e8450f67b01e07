import { existsSync, mkdtempSync, readlinkSync, realpathSync, rmSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, relative } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { replaceFile } from './write.js';

test('the data is flushed before the rename, and each changed folder after it', async () => {
  const root = realpathSync(mkdtempSync(join(tmpdir(), 'casulo-test-')));
  onTestFinished(() => rmSync(root, { recursive: true }));
  const path = join(root, 'new/er/file');
  const handle = await open(root);
  await handle.close();
  const { sync } = Object.getPrototypeOf(handle);
  const flushed = [];
  vi.spyOn(Object.getPrototypeOf(handle), 'sync').mockImplementation(async function () {
    const seen = [relative(root, readlinkSync(`/proc/self/fd/${this.fd}`)), existsSync(path)];
    await sync.call(this);
    flushed.push(seen);
  });
  await replaceFile(path, [{ data: Buffer.from('x'), more: false }], {}, new AbortController().signal);
  expect(flushed).toEqual([
    [expect.stringMatching(/^\.casulo-/), false],
    ['', false],
    ['new', false],
    ['new/er', true],
  ]);
});
