// What a computer may reach. The narrowest range that holds an address decides, and of two alike the allowed one.
import { parseRange, type Range } from '../../shared/network.js';

const PROTECTED = [
  ...['0.0.0.0/8', '10.0.0.0/8', '100.64.0.0/10', '127.0.0.0/8', '169.254.0.0/16', '172.16.0.0/12', '192.0.0.0/24'],
  ...['192.168.0.0/16', '198.18.0.0/15', '224.0.0.0/3', '::/96', '64:ff9b:1::/48', 'fc00::/7', 'fe80::/9', 'ff00::/8'],
  // Clouds' metadata services, by themselves, so that allowing a range around one does not open it.
  ...['169.254.169.254', '169.254.170.2', '169.254.170.23', '100.100.100.200', '168.63.129.16', '192.0.0.192'],
  ...['fd00:ec2::254', 'fd00:ec2::23', 'fd20:ce::254'],
].map(parseRange);

export interface Surroundings {
  /** The host's own addresses, and the bridge that its computers share. */
  local: Range[];
  resolvers: Range[];
}

const destination = ({ address, bits, family }: Range): string =>
  `${family === 4 ? 'ip' : 'ip6'} daddr ${address}/${bits}`;

/** For `nft -f`, in the computer's own network namespace. It replaces earlier rules in one step. */
export function rulesFor(allowed: Range[], { local, resolvers }: Surroundings): string {
  const verdicts = [
    ...allowed.map((range) => ({ range, verdict: 'accept' })),
    ...[...PROTECTED, ...local].map((range) => ({ range, verdict: 'goto refuse' })),
  ].sort((a, b) => b.range.bits - a.range.bits);
  const dns = allowed.length > 0 ? resolvers : [];
  const neighbourDiscovery = 'icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept';
  // Outgoing packets are judged one by one, so a change also cuts the connections that are open.
  return `table inet casulo
delete table inet casulo
table inet casulo {
  chain refuse {
    meta l4proto tcp reject with tcp reset
    reject
  }
  chain input {
    type filter hook input priority 0; policy drop;
    iifname "lo" accept
    ct state established,related accept
    ${neighbourDiscovery}
  }
  chain output {
    type filter hook output priority 0; policy drop;
    oifname "lo" accept
    ${neighbourDiscovery}
    ${dns.map((range) => `${destination(range)} meta l4proto { tcp, udp } th dport 53 accept`).join('\n    ')}
    ${verdicts.map(({ range, verdict }) => `${destination(range)} ${verdict}`).join('\n    ')}
    goto refuse
  }
}
`;
}
