// What the kernel has let through and refused by address, which the proxy never sees.
import { RefusalReason } from '../../shared/api.js';
import type { Counts } from '../../shared/traffic.js';
import { read } from '../cgroups/files.js';
import { nftIn } from './nft.js';
import { COUNTED, COUNTED_ADDRESSES, FAMILIES, TABLE } from './rules.js';

interface Listing {
  nftables: { set?: { name: string; elem?: { elem: Element }[] } }[];
}

interface Element {
  val: { concat: [address: string, port: number] };
  counter: { packets: number; bytes: number };
}

/** The figure of each counter when it was last read, by set, address and port. */
export type Readings = Record<string, number>;

const SETS = COUNTED.flatMap((what) => FAMILIES.map((family) => `${what}${family}`));
const FIELDS = { opened: 'connections', sent: 'sentBytes', received: 'receivedBytes', refused: 'refusals' } as const;

/**
 * What the firewall has counted since the `earlier` readings. Each `host` is an address. nft cannot read and empty a set
 * in one step, so the sets are emptied only when they are half full, which loses the packets of that moment.
 */
export async function readCounters(
  namespace: number,
  earlier: Readings,
): Promise<{ counts: Counts[]; readings: Readings }> {
  const { nftables } = JSON.parse(await nftIn(namespace, `list table ${TABLE}\n`)) as Listing;
  const sets = nftables.flatMap(({ set }) => (set && SETS.includes(set.name) ? set : []));
  const readings: Readings = {};
  const counts = sets.flatMap(({ name, elem: elements = [] }) =>
    elements.flatMap(({ elem: { val, counter } }): Counts | [] => {
      const [[host, port], what] = [val.concat, name.slice(0, -1) as (typeof COUNTED)[number]];
      const key = `${name} ${host} ${port}`;
      readings[key] = what === 'sent' || what === 'received' ? counter.bytes : counter.packets;
      const more = readings[key] - (earlier[key] ?? 0);
      const reason = what === 'refused' ? RefusalReason.NOT_LISTED : RefusalReason.UNSPECIFIED;
      return more > 0 ? { host, port, reason, [FIELDS[what]]: more } : [];
    }),
  );
  if (sets.every(({ elem = [] }) => elem.length < COUNTED_ADDRESSES / 2)) return { counts, readings };
  await nftIn(namespace, SETS.map((name) => `flush set ${TABLE} ${name}\n`).join(''));
  return { counts, readings: {} };
}

export interface Activity {
  /** Of TCP and UDP. */
  packets: number;
  /** Connections that could not be made, and packets that could not be delivered. */
  failures: number;
}

/** Reading the counters takes a process, and this takes none. They have not changed unless this has. */
export function activityOf(pid: number): Activity {
  const table = read(`/proc/${pid}/net/snmp`)
    .split('\n')
    .map((line) => line.split(' '));
  const figure = (protocol: string, name: string): number => {
    const [names = [], figures = []] = table.filter(([first]) => first === `${protocol}:`);
    return Number(figures[names.indexOf(name)] ?? 0);
  };
  return {
    packets: figure('Tcp', 'OutSegs') + figure('Tcp', 'InSegs') + figure('Udp', 'OutDatagrams'),
    failures: figure('Tcp', 'AttemptFails') + figure('Icmp', 'OutDestUnreachs'),
  };
}
