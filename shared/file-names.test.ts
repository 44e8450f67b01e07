import { isUtf8 } from 'node:buffer';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { nameFromBytes, nameToBytes } from './file-names.js';

const EDGES = [
  0x2f, 0x65, 0x38, 0x80, 0x8f, 0x90, 0x9f, 0xa0, 0xbd, 0xbf, 0xc0, 0xc2, 0xe0, 0xed, 0xef, 0xf0, 0xf4, 0xf5,
];
const piece = fc.oneof(
  fc.array(fc.constantFrom(...EDGES), { maxLength: 4 }),
  fc.string({ unit: 'binary', maxLength: 2 }),
  fc.constantFrom('\ufeff', '\ufffd'),
);
const names = fc.array(piece).map((pieces) => Buffer.concat(pieces.map((each) => Buffer.from(each))).filter(Boolean));

test('any name comes back whole from a trip through UTF-8, and one that is UTF-8 is itself', () => {
  fc.assert(
    fc.property(names, (bytes) => {
      const name = Buffer.from(nameFromBytes(bytes)).toString();
      expect(nameToBytes(name).toString('hex')).toBe(bytes.toString('hex'));
      if (isUtf8(bytes)) expect(name).toBe(bytes.toString());
    }),
    { numRuns: 500 },
  );
});

test('only the stray bytes are escaped', () => {
  expect(nameFromBytes(Buffer.from('\xc3\xa9\xe9/\xed\xa0\x80', 'latin1'))).toBe('é\0e9/\0ed\0a0\x0080');
});
