import fc from 'fast-check';
import { expect, test } from 'vitest';
import { fileIn, subjectOf } from '../../gateway/grant.js';
import { readGrant, signGrant } from './grant.js';

const grants = fc.record({
  computerId: fc.uint8Array({ minLength: 8, maxLength: 8 }).map((bytes) => `c${Buffer.from(bytes).toString('hex')}`),
  purpose: fc.constantFrom('view', 'control', 'cdp', 'preview', 'download', 'upload'),
  ticket: fc.boolean(),
  port: fc.nat(65535),
  expiresAt: fc.integer({ min: 0, max: 2 ** 39 }),
});

test('a token reads back with its key and epoch, and with nothing else, nor with any letter changed', () => {
  fc.assert(
    fc.property(grants, fc.nat(55), fc.constantFrom(...'abcxyz27'), (grant, at, letter) => {
      const token = signGrant('key', grant, 3);
      expect(readGrant('key', token, 3)).toEqual(grant);
      expect(readGrant('other', token, 3)).toBeUndefined();
      expect(readGrant('key', token, 4)).toBeUndefined();
      fc.pre(token[at] !== letter);
      expect(readGrant('key', token.slice(0, at) + letter + token.slice(at + 1), 3)).toBeUndefined();
    }),
    { numRuns: 500 },
  );
});

test('a token for a file reads back only with that file and its limit', () => {
  const files = fc.record({ path: fc.string({ unit: 'grapheme' }), maxBytes: fc.maxSafeNat() });
  fc.assert(
    fc.property(grants, files, files, (grant, file, other) => {
      const subject = subjectOf(file);
      const token = signGrant('key', grant, 3, subject);
      expect(fileIn(subject)).toEqual(file);
      expect(readGrant('key', token, 3, subject)).toEqual(grant);
      expect(readGrant('key', token, 3)).toBeUndefined();
      expect(readGrant('key', signGrant('key', grant, 31, subject), 3, `1${subject}`)).toBeUndefined();
      fc.pre(subjectOf(other) !== subject);
      expect(readGrant('key', token, 3, subjectOf(other))).toBeUndefined();
    }),
  );
});

test('no other text is a token', () => {
  fc.assert(fc.property(fc.string({ maxLength: 70 }), (text) => readGrant('key', text, 0) === undefined));
});
