import fc from 'fast-check';
import { expect, test } from 'vitest';
import { fold } from './search.js';

test.each([
  ['ação', 'AÇÃO'],
  ['Straße', 'STRASSE'],
  ['STRAẞE', 'strasse'],
  ['οδός', 'ΟΔΌΣ'],
  ['привет', 'ПРИВЕТ'],
  ['ａｂｃ１', 'abc1'],
])('%s and %s are one text', (a, b) => expect(fold(a)).toBe(fold(b)));

test('a piece of a word is found in it, and an accent still tells words apart', () => {
  expect(fold('οδοσημανση')).toContain(fold('ΟΔΟΣ'));
  expect(fold('avó')).not.toBe(fold('avô'));
});

test('neither case nor normal form changes what a text folds to', () => {
  fc.assert(
    fc.property(fc.string({ unit: 'grapheme' }), (text) => {
      const spellings = [text.toUpperCase(), text.toLowerCase(), text.normalize('NFD'), text.normalize('NFC')];
      expect(spellings.map(fold)).toEqual(spellings.map(() => fold(text)));
    }),
    { seed: 1, numRuns: 2000 },
  );
});
