import { BlockList } from 'node:net';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseNetwork } from '../../shared/network.js';
import { rangesOf } from '../../shared/ranges.js';
import { addressCheck } from '../../shared/reach.js';
import { rulesFor } from './rules.js';

const around = { local: rangesOf(['172.17.0.0/16', '203.0.113.9']), resolvers: rangesOf(['10.0.0.2']) };
const rulesOf = (network) => rulesFor(parseNetwork(network), around, { udpLookups: 1, tcpLookups: 2, connections: 3 });

/** Reads the rules as nftables would, for a port other than DNS's. */
function allows(network, address) {
  const family = address.includes(':') ? 'ipv6' : 'ipv4';
  for (const [, kind, base, bits, verdict] of rulesOf(network).matchAll(
    /(ip6?) daddr (\S+)\/(\d+) goto (allow|refuse)/g,
  )) {
    if ((kind === 'ip6') !== (family === 'ipv6')) continue;
    const range = new BlockList();
    range.addSubnet(base, Number(bits), family);
    if (range.check(address, family)) return verdict === 'allow';
  }
  return false;
}

/** Whether the proxy would connect there for an allowed name. */
const opens = (network, address) => addressCheck({ ...parseNetwork(network), internet: true }, around.local)(address);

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
])('neither the internet nor a name includes %s', (address) => {
  expect([allows(['internet'], address), allows([address], address)]).toEqual([false, true]);
  expect([opens(['example.com'], address), opens(['example.com', address], address)]).toEqual([false, true]);
});

test.each(['127.0.0.1', '127.9.9.9', '0.0.0.0', '::', '::1', '::ffff:169.254.169.254', '::ffff:a00:1'])(
  "no entry lets a name lead to %s, which is the host's own or hides another address",
  (address) => expect(opens(['0.0.0.0/0', '::/0', address], address)).toBe(false),
);

test('only naming it opens a metadata service or the host', () => {
  const guarded = fc.constantFrom('169.254.169.254', '168.63.129.16', '203.0.113.9');
  fc.assert(
    fc.property(guarded, fc.nat(31), (address, bits) => {
      const network = ['internet', `${address}/${bits}`];
      return !allows(network, address) && !opens(network, address);
    }),
  );
});

test('the proxy and the kernel agree on every address but loopback', () => {
  const range = fc.tuple(fc.ipV4(), fc.nat(12)).map((parts) => parts.join('/'));
  const address = fc.ipV4().filter((each) => !/^(0|127)\./.test(each));
  fc.assert(
    fc.property(
      fc.array(range),
      address,
      (ranges, each) => opens(ranges, each) === allows([...ranges, 'internet'], each),
    ),
  );
});

test('a name opens no address, and none of its text reaches nftables', () => {
  fc.assert(fc.property(fc.domain(), (name) => rulesOf([name, `*.${name}:22`, 'ask']) === rulesOf(['none'])));
});
