import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Keys } from './keys.js';

const keys = new Keys('one master key');

test("a save's snapshots share a key, which no other save or installation has", () => {
  const keyOf = (name, from = keys) => from.saved(name).key.toString('hex');
  expect(keyOf('i/computers/c1/aa-1')).toBe(keyOf('i/computers/c1/aa'));
  const all = [
    'i/computers/c1/aa-1',
    'i/computers/c1/ab-1',
    'i/computers/c2/aa-1',
    'i/images/k-1/aa',
    'i/images/k-2/aa',
  ];
  expect(new Set([...all.map((name) => keyOf(name)), keyOf(all[0], new Keys('another'))]).size).toBe(6);
});

test('what is sealed opens only whole, under its name and with its key', () => {
  fc.assert(
    fc.property(fc.string(), fc.nat(), (text, at) => {
      const sealed = keys.seal('name', { text });
      expect(keys.open('name', sealed)).toEqual({ text });
      const flipped = Buffer.from(sealed);
      flipped[at % sealed.length] ^= 1;
      for (const damaged of [flipped, sealed.subarray(0, at % sealed.length)])
        expect(keys.open('name', damaged)).toBeUndefined();
      expect([keys.open('other', sealed), new Keys('another').open('name', sealed)]).toEqual([undefined, undefined]);
    }),
  );
});
