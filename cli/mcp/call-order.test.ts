import { expect, test } from 'vitest';
import { CallOrder } from './call-order.js';

test('a call that runs alone keeps its place, and one that is cancelled as it waits never runs', async () => {
  const [order, ran] = [new CallOrder(), []];
  const call = (name, alone, signal = new AbortController().signal) =>
    order.run(alone, signal, async () => ran.push(name));
  let release;
  const slow = new Promise((resolve) => (release = resolve));
  void order.run(false, new AbortController().signal, () => slow.then(() => ran.push('slow')));
  await call('beside', false);
  const cancelling = new AbortController();
  const [, cancelled] = [call('alone', true), call('cancelled', true, cancelling.signal), call('later', false)];
  cancelling.abort();
  await expect(cancelled).rejects.toThrow();
  await new Promise((resolve) => setImmediate(resolve));
  release();
  await order.settled();
  expect(ran).toEqual(['beside', 'slow', 'alone', 'later']);
});
