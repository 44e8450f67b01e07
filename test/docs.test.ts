import { readFileSync } from 'node:fs';
import { status } from '@grpc/grpc-js';
import { expect, test } from 'vitest';
import { REASONS } from '../shared/errors.js';
import { EVENT_TYPES } from '../shared/events.js';
import { Program, runCasulo } from './harness/programs.js';
import { useCluster } from './harness/use-cluster.js';

let cluster;
useCluster({}, (started) => (cluster = started));
const page = (path) => readFileSync(path, 'utf8');

test("the README's example runs", async () => {
  const [, script] = /```js\n(.*?)```/s.exec(page('README.md'));
  const example = new Program(process.execPath, ['--input-type=module', '-e', script], {
    env: { CASULO_DATA_DIR: cluster.dataDir },
  });
  expect(await example.finish()).toMatchObject({ code: 0, stdout: 'olá\n', stderr: '' });
});

test('every error reason is listed with its status', () => {
  const listed = [...page('docs/api.md').matchAll(/^\| `([A-Z_]+)` +\| `([A-Z_]+)`/gm)].map(([, reason, code]) => [
    reason,
    status[code],
  ]);
  expect(Object.fromEntries(listed)).toEqual(REASONS);
});

test('every event type is listed', () => {
  expect(EVENT_TYPES.filter((type) => !page('docs/events.md').includes(`\`${type}\``))).toEqual([]);
});

test.each(['up', 'coordinator', 'node-agent', 'gateway'])('every flag of %s is listed', async (command) => {
  const flags = (await runCasulo([command, '--help'])).stdout.match(/^ {2}--[\w-]+/gm).map((flag) => flag.trim());
  expect(flags.filter((flag) => !page('docs/settings.md').includes(`\`${flag}\``))).toEqual([]);
});
