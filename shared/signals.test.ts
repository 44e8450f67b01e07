import { getEventListeners } from 'node:events';
import { setImmediate } from 'node:timers/promises';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { expect, test } from 'vitest';
import { onAbort } from './signals.js';

test('listeners go with their use, also after a garbage collection', async () => {
  const lasting = new AbortController();
  const uses = Array.from({ length: 5 }, () => new AbortController());
  const heard = [];
  for (const [at, use] of uses.entries()) onAbort(lasting.signal, () => heard.push(at), use.signal);
  await setImmediate();
  setFlagsFromString('--expose-gc');
  runInNewContext('gc')();
  for (const use of uses.slice(1)) use.abort();
  expect(getEventListeners(lasting.signal, 'abort')).toHaveLength(1);
  lasting.abort();
  expect(heard).toEqual([0]);
});
