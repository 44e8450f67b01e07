import { Header } from 'tar';
import { expect, test } from 'vitest';
import { collect } from '../../test/harness/wait.js';
import { untagged } from './untagged.js';

function archiveOf(path, value) {
  const [text, header] = [JSON.stringify(value), Buffer.alloc(512)];
  new Header({ path, type: 'File', size: text.length }).encode(header);
  return [header, Buffer.from(text.padEnd(512, '\0')), Buffer.alloc(1024)];
}

test('an image without a name passes whole', async () => {
  const archive = archiveOf('manifest.json', [{ Config: 'a.json', RepoTags: null, Layers: [] }]);
  expect(await collect(untagged(archive))).toEqual(archive);
});

test.each([
  ['manifest.json', [{ RepoTags: ['casulo/computer:2cpu-2gb'] }]],
  ['./manifest.json', [{ repotags: ['casulo/computer:2cpu-2gb'] }]],
  ['repositories', { 'casulo/computer': { '2cpu-2gb': 'abc' } }],
  ['index.json', { manifests: [{ annotations: { 'io.containerd.image.name': 'casulo/computer:2cpu-2gb' } }] }],
])('a tag in %s is refused before the engine has it', async (path, value) => {
  const passed = untagged(archiveOf(path, value));
  await passed.next();
  await expect(passed.next()).rejects.toThrow('carries a tag');
});
