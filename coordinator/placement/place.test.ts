import fc from 'fast-check';
import { expect, test } from 'vitest';
import { SIZES, sizeNamed } from '../../shared/sizes.js';
import { GIB } from '../../shared/units.js';
import { place, placeStopped } from './place.js';

const names = SIZES.map(({ name }) => name);
const offer = (nodeId, rest) => ({
  nodeId,
  open: true,
  computers: 0,
  sizes: names,
  memoryBytes: 8 * GIB,
  runningBytes: 0,
  evictableBytes: 0,
  busy: 0,
  busyLimit: 1,
  ...rest,
});
const size = sizeNamed('2cpu-4gb');

test('a node with free memory is preferred to one that would have to stop a computer', () => {
  const offers = [offer('sleepy', { evictableBytes: 6 * GIB }), offer('free', { runningBytes: 4 * GIB })];
  expect(place(size, offers)).toEqual({ nodeId: 'free' });
  expect(place(size, offers.slice(0, 1))).toEqual({ nodeId: 'sleepy' });
});

test.each([
  [[], 'No node is there'],
  [[offer('a', { open: false })], 'cordoned'],
  [[offer('a', { sizes: [] })], 'image'],
  [[offer('a', { runningBytes: 5 * GIB })], 'no node has more than 3 GB'],
  [[offer('a', { busy: 1 })], 'Renewal capacity'],
])('a refusal says what is short: %#', (offers, words) => {
  expect(place(size, offers).shortage).toContain(words);
});

test('a computer is placed exactly when some node can take it, and on such a node', () => {
  const gibs = fc.nat(8).map((count) => count * GIB);
  const node = fc.record({ sizes: fc.subarray(names), runningBytes: gibs, evictableBytes: gibs, busy: fc.nat(1) });
  fc.assert(
    fc.property(fc.constantFrom(...SIZES), fc.array(node, { maxLength: 5 }), (wanted, nodes) => {
      const offers = nodes.map((rest, at) => offer(`n${at}`, rest));
      const able = offers.filter(
        (each) => each.sizes.includes(wanted.name) && each.runningBytes + wanted.memoryBytes <= 8 * GIB && !each.busy,
      );
      expect(able.length > 0 ? able.map(({ nodeId }) => nodeId) : [undefined]).toContain(place(wanted, offers).nodeId);
    }),
  );
});

test('stopped computers spread over the nodes that could ever run them, in proportion to their memory', () => {
  const offers = [
    offer('large', { memoryBytes: 24 * GIB, runningBytes: 24 * GIB }),
    offer('usual'),
    offer('small', { memoryBytes: 2 * GIB }),
    offer('cordoned', { open: false }),
  ];
  for (let count = 0; count < 40; count++) {
    const { nodeId } = placeStopped(size, offers);
    offers.find((each) => each.nodeId === nodeId).computers++;
  }
  expect(offers.map(({ computers }) => computers)).toEqual([30, 10, 0, 0]);
  expect(placeStopped(size, offers.slice(2)).shortage).toContain('large enough');
});
