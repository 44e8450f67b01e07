// What the kernel has let through and refused by address, which the proxy never sees.
import { RefusalReason } from '../../shared/api.js';
import type { Counts } from '../../shared/traffic.js';
import { read } from '../cgroups/files.js';
import { nftIn } from './nft.js';
import { COUNTED, FAMILIES, TABLE } from './rules.js';

interface Listing {
  nftables: { set?: { name: string; elem?: { elem: Element }[] } }[];
}

interface Element {
  val: { concat: [address: string, port: number] };
  counter: { packets: number; bytes: number };
}

const SETS = COUNTED.flatMap((what) => FAMILIES.map((family) => `${what}${family}`));
const TAKE = [`list table ${TABLE}`, ...SETS.map((name) => `flush set ${TABLE} ${name}`)].join('\n');

/** Reads the firewall's counters, and empties them. Each `host` is an address. */
export async function takeCounters(namespace: number): Promise<Counts[]> {
  const { nftables } = JSON.parse(await nftIn(namespace, `${TAKE}\n`)) as Listing;
  return nftables.flatMap(({ set }) =>
    (set?.elem ?? []).map(({ elem: { val, counter } }) => {
      const [host, port] = val.concat;
      const counts: Record<string, Partial<Counts>> = {
        opened: { connections: counter.packets },
        sent: { sentBytes: counter.bytes },
        received: { receivedBytes: counter.bytes },
        refused: { refusals: counter.packets, reason: RefusalReason.NOT_LISTED },
      };
      return { host, port, ...counts[set?.name.slice(0, -1) ?? ''] };
    }),
  );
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
