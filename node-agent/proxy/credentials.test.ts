import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Mask, substitute, UNHELD_BYTES } from './credentials.js';

const VALUE = 'sk-$&/"0123456789';
const KEY = { standIn: 'stand-in', value: VALUE, header: 'authorization' };
const basic = (pair) => `Basic ${btoa(pair)}`;

function through(values, text, cuts) {
  const mask = new Mask(values);
  const ends = [0, ...cuts.map((cut) => cut % (text.length + 1)).sort((a, b) => a - b), text.length];
  const parts = ends.slice(1).map((end, at) => mask.push(Buffer.from(text.slice(ends[at], end), 'latin1')));
  return Buffer.concat([...parts, mask.end()]).toString('latin1');
}

test.each([
  ['authorization', 'Bearer stand-in', `Bearer ${VALUE}`],
  ['authorization', basic('me:stand-in'), basic(`me:${VALUE}`)],
  ['authorization', basic('stand-in:'), basic(`${VALUE}:`)],
  ['authorization', 'Basic stand-in', `Basic ${VALUE}`],
  ['authorization', basic('me:other'), basic('me:other')],
  ['user-agent', 'stand-in', 'stand-in'],
])('%s: %s becomes %s', (name, text, expected) => expect(substitute(name, text, [KEY])).toBe(expected));

test('a credential that names a header goes into no other', () => {
  const named = [{ ...KEY, header: 'x-api-key' }];
  expect(['x-api-key', 'authorization'].map((name) => substitute(name, 'stand-in', named))).toEqual([
    VALUE,
    'stand-in',
  ]);
});

test('however a stream is cut, it keeps its length and shows at most the first bytes of a value', () => {
  const text = fc
    .array(fc.constantFrom(VALUE, VALUE.slice(0, 9), 'abababab', 'ab', 's', ' ', '\xff'))
    .map((all) => all.join(''));
  const values = [VALUE, 'abababab'];
  fc.assert(
    fc.property(text, fc.array(fc.nat()), (whole, cuts) => {
      const [expected, seen] = [new Mask(values).text(whole), through(values, whole, cuts)];
      const mayShow = (at) =>
        values.some((value) =>
          Array.from({ length: UNHELD_BYTES }).some((_, back) => at >= back && whole.startsWith(value, at - back)),
        );
      expect(values.filter((value) => expected.includes(value) || seen.includes(value))).toEqual([]);
      expect(seen.length).toBe(whole.length);
      expect([...seen].filter((each, at) => each !== expected[at] && !(each === whole[at] && mayShow(at)))).toEqual([]);
    }),
  );
});

test('bytes without a value pass unchanged', () => {
  fc.assert(
    fc.property(
      fc.string({ unit: fc.constantFrom(...'sk-$&\xe9') }),
      fc.array(fc.nat()),
      (text, cuts) => through([VALUE], text, cuts) === text,
    ),
  );
});

test('it is masked in JSON, in a URL, and in Basic with any user name', () => {
  const mask = new Mask([VALUE]);
  for (const echo of [JSON.stringify(VALUE), encodeURIComponent(VALUE)]) expect(mask.text(echo)).toMatch(/^"?\*+"?$/);
  for (const user of ['', 'a', 'ab']) expect(mask.text(btoa(`${user}:${VALUE}`))).toMatch(/^.{2,4}\*{21,}.{0,3}$/);
});

test.each(['data: one\n\n', 'it ends in s', 'it ends in sk-'])('%j is not held back', (text) => {
  expect(String(new Mask([VALUE]).push(Buffer.from(text)))).toBe(text);
});
