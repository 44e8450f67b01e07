import { BlockList } from 'node:net';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { allowedRanges, parseRange } from '../../shared/network.js';
import { rulesFor } from './rules.js';

const around = { local: ['172.17.0.0/16', '203.0.113.9'].map(parseRange), resolvers: [parseRange('10.0.0.2')] };

/** Reads the rules as nftables would, for a port other than DNS's. */
function allows(network, address) {
  const family = address.includes(':') ? 'ipv6' : 'ipv4';
  for (const [, kind, base, bits, verdict] of rulesFor(allowedRanges(network), around).matchAll(
    /(ip6?) daddr (\S+)\/(\d+) (accept|goto)/g,
  )) {
    if ((kind === 'ip6') !== (family === 'ipv6')) continue;
    const range = new BlockList();
    range.addSubnet(base, Number(bits), family);
    if (range.check(address, family)) return verdict === 'accept';
  }
  return false;
}

test.each([
  '169.254.169.254',
  '169.254.1.1',
  '100.100.100.200',
  '168.63.129.16',
  '10.1.2.3',
  '192.168.0.1',
  '203.0.113.9',
  'fd00:ec2::254',
  'fe80::1',
])('the internet does not include %s', (address) =>
  expect([allows(['internet'], address), allows([address], address)]).toEqual([false, true]),
);

test('only naming it opens a metadata service or the host', () => {
  const guarded = fc.constantFrom('169.254.169.254', '168.63.129.16', '203.0.113.9');
  fc.assert(fc.property(guarded, fc.nat(31), (address, bits) => !allows(['internet', `${address}/${bits}`], address)));
});

test('an entry is a range or is refused, so no text of its own reaches nftables', () => {
  const entry = fc.oneof(
    fc.string(),
    fc.tuple(fc.oneof(fc.ipV4(), fc.ipV6()), fc.string()).map((parts) => parts.join('')),
  );
  fc.assert(
    fc.property(entry, (text) => {
      try {
        return allowedRanges([text]).every(({ address, bits }) => /^[\da-f:.]+$/.test(address) && bits <= 128);
      } catch (error) {
        return error.reason === 'INVALID_ARGUMENT';
      }
    }),
  );
});
