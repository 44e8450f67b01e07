// A computer's firewall. It lets addresses through in the kernel, and hands lookups and names to the computer's proxy.
import { LIMITS } from '../../shared/limits.js';
import type { Network } from '../../shared/network.js';
import type { Range } from '../../shared/ranges.js';
import { rulesInOrder } from '../../shared/reach.js';
import { PROXY_ADDRESS, PROXY_RANGE, type ProxyPorts } from './proxy-protocol.js';

export interface Surroundings {
  /** The host's own addresses, and the bridge that its computers share. */
  local: Range[];
  /** Those that Docker gives to containers. */
  resolvers: Range[];
}

export const TABLE = 'inet casulo';
/** Each has a set of addresses and ports for each family, whose elements count packets and bytes. */
export const COUNTED = ['opened', 'sent', 'received', 'refused'] as const;
export const FAMILIES = [4, 6] as const;
export const COUNTED_ADDRESSES = 1024;

const ip = (family: 4 | 6): string => (family === 4 ? 'ip' : 'ip6');
const destination = ({ address, bits, family }: Range): string => `${ip(family)} daddr ${address}/${bits}`;
const lines = (all: string[]): string => all.join('\n    ');

/** These rules have no verdict, so a full set changes nothing but the counts. */
function count(what: (typeof COUNTED)[number], when = ''): string {
  const end = what === 'received' ? 's' : 'd';
  const key = (family: 4 | 6): string => `${ip(family)} ${end}addr . th ${end}port`;
  return lines(
    FAMILIES.map((family) => `${when}meta l4proto { tcp, udp } add @${what}${family} { ${key(family)} counter }`),
  );
}

/** For `nft -f`, in the computer's own network namespace. It replaces earlier rules in one step. */
export function rulesFor(network: Network, { local, resolvers }: Surroundings, ports: ProxyPorts): string {
  const sets = COUNTED.flatMap((what) =>
    FAMILIES.map(
      (family) =>
        `set ${what}${family} { type ipv${family}_addr . inet_service; size ${COUNTED_ADDRESSES}; flags dynamic; }`,
    ),
  );
  const verdicts = rulesInOrder(network, local).map(
    ({ range, allowed }) => `${destination(range)} goto ${allowed ? 'allow' : 'refuse'}`,
  );
  // Without the internet, not even a resolver in an allowed range may be asked for any name.
  const lookups = network.internet
    ? [`ip daddr ${PROXY_ADDRESS}`, ...resolvers.filter(({ family }) => family === 4).map(destination)]
    : ['ip daddr != 127.0.0.0/8'];
  const redirects = lookups.flatMap((to) => [
    `${to} udp dport 53 dnat ip to ${PROXY_ADDRESS}:${ports.udpLookups}`,
    `${to} tcp dport 53 dnat ip to ${PROXY_ADDRESS}:${ports.tcpLookups}`,
  ]);
  const tooFast = `limit rate over ${LIMITS.proxy.perSecond}/second burst ${LIMITS.proxy.burst} packets drop`;
  const neighbourDiscovery = 'icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept';
  // Outgoing packets are judged one by one, so a change also cuts the connections that are open. `stay` is for a socket
  // that is bound to eth0, which ignores the proxy's route. Only that late is a redirected lookup seen to be local.
  return `table ${TABLE}
delete table ${TABLE}
table ${TABLE} {
  ${sets.join('\n  ')}
  chain fail {
    meta l4proto tcp reject with tcp reset
    reject
  }
  chain refuse {
    ${count('refused')}
    goto fail
  }
  chain allow {
    ${count('opened', 'ct status & confirmed == 0 ')}
    ${count('sent')}
    accept
  }
  chain proxy {
    ct direction reply accept
    ip daddr ${PROXY_ADDRESS} udp dport ${ports.udpLookups} ${tooFast}
    ip daddr ${PROXY_ADDRESS} udp dport ${ports.udpLookups} accept
    ct state new ${tooFast}
    meta l4proto tcp accept
    goto fail
  }
  chain lookups {
    type nat hook output priority -100;
    ${lines(redirects)}
  }
  chain names {
    type filter hook prerouting priority -150;
    iifname "lo" ip daddr ${PROXY_RANGE} ip daddr != ${PROXY_ADDRESS} ct direction original meta l4proto tcp tproxy ip to ${PROXY_ADDRESS}:${ports.connections}
  }
  chain stay {
    type filter hook postrouting priority 0;
    oifname != "lo" ip daddr ${PROXY_RANGE} drop
  }
  chain input {
    type filter hook input priority 0; policy drop;
    iifname "lo" accept
    ${count('received', 'ct state established ')}
    ct state established,related accept
    ${neighbourDiscovery}
  }
  chain output {
    type filter hook output priority 0; policy drop;
    ip daddr ${PROXY_RANGE} goto proxy
    oifname "lo" accept
    ${neighbourDiscovery}
    ${network.internet ? '' : 'meta l4proto { tcp, udp } th dport 53 goto fail'}
    ${lines(verdicts)}
    goto refuse
  }
}
`;
}
