import { readFileSync } from 'node:fs';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { HOST_SETS } from './host-sets.js';
import { formatHost, isHostName } from './hosts.js';
import { parseHost, parseNetwork } from './network.js';

test.each([
  [' GitHub.COM. ', 'github.com'],
  ['*.npmjs.org:8443', '*.npmjs.org:8443'],
  ['Bücher.example', 'xn--bcher-kva.example'],
  ['my_db.internal:5432', 'my_db.internal:5432'],
  ['*.internal', '*.internal'],
])('%j is the name %s', (entry, name) => expect(parseNetwork([entry]).hosts.map(formatHost)).toEqual([name]));

test.each([
  ['npn', /not a name with a dot in it.* npm, pypi/],
  ['', /not a name with a dot in it/],
  ['*', /not a name with a dot in it/],
  ['https://github.com', /is a URL/],
  ['github.com/acme', /is not a host name/],
  ['a b.com', /is not a host name/],
  ['api.*.com', /not its first label/],
  ['github.com:0', /port that is not from 1/],
  ['github.com:65536', /port that is not from 1/],
  ['github.com:ssh', /is not a host name/],
  ['10.0.0.1:22', /A range takes no port/],
  ['[::1]:22', /A range takes no port/],
  ['10.0.0.0/33', /is not an address range/],
  ['0x7f.0x1', /is not a host name/],
])('%j is refused', (entry, message) => expect(() => parseNetwork([entry])).toThrow(message));

test('a password in a URL is not repeated', () => {
  expect(() => parseNetwork(['https://me:hunter2@github.com'])).toThrow('"https://…@github.com" in network is a URL');
});

test('entries that contradict each other are refused', () => {
  expect(() => parseNetwork(['none', 'github.com'])).toThrow('cannot go with other entries');
  expect(() => parseNetwork(['internet', 'ask'])).toThrow('allows every name without asking');
});

test('an entry is a range or a name, or is refused, so no text of its own goes further', () => {
  const start = fc.oneof(fc.constant(''), fc.ipV4(), fc.ipV6(), fc.domain());
  const entry = fc.tuple(start, fc.string({ unit: 'binary' })).map((parts) => parts.join(''));
  fc.assert(
    fc.property(entry, (text) => {
      try {
        const { ranges, hosts } = parseNetwork([text]);
        const isRange = ({ address, bits }) => /^[\da-f:.]+$/.test(address) && bits <= 128;
        return ranges.every(isRange) && hosts.every(({ name, below }) => isHostName(below ? `x.${name}` : name));
      } catch (error) {
        return error.reason === 'INVALID_ARGUMENT';
      }
    }),
  );
});

test('a host that is written out reads back the same', () => {
  const host = fc.record({
    name: fc.domain().filter((name) => !name.includes('--')),
    below: fc.boolean(),
    port: fc.nat(65_535),
  });
  fc.assert(fc.property(host, (each) => void expect(parseHost(formatHost(each), 'hosts')).toEqual(each)));
});

test('the docs list each set with its names', () => {
  const page = readFileSync('docs/network.md', 'utf8').replace(/ +/g, ' ');
  for (const [set, hosts] of HOST_SETS) {
    expect(parseNetwork([set]).hosts.map(formatHost)).toEqual(hosts);
    expect(page).toContain(`| \`${set}\` | ${hosts.map((host) => `\`${host}\``).join(', ')} |`);
  }
});
