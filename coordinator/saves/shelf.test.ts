import { expect, test } from 'vitest';
import { markAfter } from '../../shared/history.js';
import { Shelf } from '../../shared/node-protocol.js';
import { retrievedShelf } from './shelf.js';

test.each([
  [undefined, 0, 0],
  [3, markAfter(1), markAfter(3)],
  [1, markAfter(2), markAfter(2)],
])('with its last turn at %s and its saves at mark %i, it comes back at mark %i', (lastTurn, mark, expected) => {
  const saved = { shelf: Shelf.fromPartial({ mark, history: {} }), at: 0 };
  expect(retrievedShelf({ lastTurn }, saved, [], true).mark).toBe(expected);
});
