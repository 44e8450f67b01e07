import { expect, test } from 'vitest';
import { EscapeWatcher } from './escape.js';

test.each([
  ['~.', '', true],
  ['ls\r~.', 'ls\r', true],
  ['cd ~.', 'cd ~.', false],
  ['~/bin\r~~.', '~/bin\r~.', false],
])('%j, typed key by key, sends %j', (typed, sent, leaves) => {
  const watcher = new EscapeWatcher();
  const results = [...typed].map((key) => watcher.push(Buffer.from(key)));
  expect([results.map(({ data }) => data).join(''), results.at(-1).leave]).toEqual([sent, leaves]);
});
