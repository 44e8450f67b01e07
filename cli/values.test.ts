import fc from 'fast-check';
import { expect, test } from 'vitest';
import { formatEndpoint } from '../shared/rpc/listen.js';
import { parseCopy } from './commands/cp.js';
import { duration, endpoint, memory } from './values.js';

test('a duration is its number times its unit, in any case and with stray spaces', () => {
  const units = Object.entries({ ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 });
  fc.assert(
    fc.property(
      fc.integer({ min: 1, max: 9999 }),
      fc.constantFrom(...units),
      fc.constantFrom('', ' ', '\r'),
      (count, [unit, ms], pad) => {
        expect([duration(`${count}${unit}${pad}`), duration(`${count} ${unit.toUpperCase()}`)]).toEqual([
          count * ms,
          count * ms,
        ]);
      },
    ),
  );
});

test.each(['', '10', '-5s', '0s', 'soon', '5 parsecs', '1e99d', '1,5s'])('%j is no duration', (text) => {
  expect(() => duration(text)).toThrow('with its unit');
});

test('memory is in binary units, however they are spelled', () => {
  expect(['2g', '2GB', '2 GiB', '2048mb', '2147483648'].map(memory)).toEqual(Array(5).fill(2 ** 31));
  for (const text of ['8', '100mb', 'lots', '1,5gb']) expect(() => memory(text)).toThrow('at least 512mb');
});

test('an endpoint reads back as it is written', () => {
  fc.assert(
    fc.property(fc.oneof(fc.ipV4(), fc.ipV6(), fc.domain()), fc.nat(65535), (host, port) => {
      expect(endpoint(formatEndpoint({ host, port }))).toEqual({ host, port });
    }),
  );
  for (const text of ['7411', 'localhost', ':7411', 'a:65536', 'http://a:1'])
    expect(() => endpoint(text)).toThrow('host:port');
});

test.each([
  ['a.txt', 'chat:', { direction: 'in', local: 'a.txt', conversationId: 'chat', path: '' }],
  ['slack:T1:notes.txt', '.', { direction: 'out', conversationId: 'slack:T1', path: 'notes.txt' }],
  ['slack:T1:/tmp/12:30.log', './12:30.log', { direction: 'out', conversationId: 'slack:T1', path: '/tmp/12:30.log' }],
  ['-', '../a b.*>ç🙂:x', { direction: 'in', conversationId: '../a b.*>ç🙂', path: 'x' }],
])('cp %j %j', (source, target, copy) => {
  expect(parseCopy(source, target)).toMatchObject(copy);
});
