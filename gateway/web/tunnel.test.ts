import { getEventListeners } from 'node:events';
import { text } from 'node:stream/consumers';
import { expect, test, vi } from 'vitest';
import { openTunnel } from './tunnel.js';

async function openEcho() {
  const visitor = new AbortController();
  let call;
  async function* tunnel(messages, { signal }) {
    call = signal;
    yield* messages;
  }
  const socket = await openTunnel({ inside: { tunnel } }, 'c1', 80, visitor.signal);
  return { visitor, call, socket };
}

test('a tunnel and its call end when the signal aborts', async () => {
  const { visitor, call, socket } = await openEcho();
  visitor.abort();
  expect(socket.destroyed).toBe(true);
  await vi.waitFor(() => expect(call.aborted).toBe(true));
});

test('a tunnel that has closed leaves no listener on the signal', async () => {
  const { visitor, socket } = await openEcho();
  expect(await text(socket.end('hello'))).toBe('hello');
  await vi.waitFor(() => expect(getEventListeners(visitor.signal, 'abort')).toEqual([]));
});
