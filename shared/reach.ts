// Which addresses a computer may reach. The narrowest range that holds an address decides, and of two alike the allowed one.
import { BlockList, isIP } from 'node:net';
import { networkInterfaces } from 'node:os';
import type { Network } from './network.js';
import { contains, type Range, rangesOf } from './ranges.js';

const EVERYWHERE = rangesOf(['0.0.0.0/0', '::/0']);

const PROTECTED = rangesOf([
  ...['0.0.0.0/8', '10.0.0.0/8', '100.64.0.0/10', '127.0.0.0/8', '169.254.0.0/16', '172.16.0.0/12', '192.0.0.0/24'],
  ...['192.168.0.0/16', '198.18.0.0/15', '224.0.0.0/3', '::/96', '64:ff9b:1::/48', 'fc00::/7', 'fe80::/9', 'ff00::/8'],
  // Clouds' metadata services, by themselves, so that allowing a range around one does not open it.
  ...['169.254.169.254', '169.254.170.2', '169.254.170.23', '100.100.100.200', '168.63.129.16', '192.0.0.192'],
  ...['fd00:ec2::254', 'fd00:ec2::23', 'fd20:ce::254'],
]);

/** From the proxy these lead to the host's own loopback, or round the rules for IPv4. No entry opens them. */
const NEVER = rangesOf(['0.0.0.0/8', '127.0.0.0/8', '::/96', '::ffff:0:0/96']).map((range) => rule(range, false));

export interface Rule {
  range: Range;
  allowed: boolean;
}

function rule(range: Range, allowed: boolean): Rule {
  return { range, allowed };
}

const rankOf = ({ bits, rank = bits }: Range): number => rank;

/** The first that holds an address decides. `local`: the host's own addresses, and the bridge that its computers share. */
export function rulesInOrder(
  { internet, ranges, excepted = [] }: Pick<Network, 'internet' | 'ranges' | 'excepted'>,
  local: Range[],
): Rule[] {
  const usual = [
    ...[...ranges, ...(internet ? EVERYWHERE : [])].map((range) => rule(range, true)),
    ...[...PROTECTED, ...local].map((range) => rule(range, false)),
  ].sort((a, b) => rankOf(b.range) - rankOf(a.range));
  // A range inside an exception lifts only that, whatever its rank. The usual rules then decide its addresses.
  const lifting = ranges.filter((range) => excepted.some((each) => contains(each, range)));
  const exceptions = [...lifting.map((range) => rule(range, true)), ...excepted.map((range) => rule(range, false))]
    .sort((a, b) => b.range.bits - a.range.bits)
    .flatMap((each) => (each.allowed ? within(each.range, usual) : each));
  return [...exceptions, ...usual];
}

function within(outer: Range, rules: Rule[]): Rule[] {
  const last = rules.findIndex(({ range }) => contains(range, outer));
  const narrower = rules.slice(0, last).filter(({ range }) => contains(outer, range));
  return [...narrower, rule(outer, !!rules[last]?.allowed)];
}

/** The same rules, for the addresses that the proxy finds for a name. */
export function addressCheck(...given: Parameters<typeof rulesInOrder>): (address: string) => boolean {
  return checkBy([...NEVER, ...rulesInOrder(...given)]);
}

export function checkBy(inOrder: Rule[]): (address: string) => boolean {
  const rules = inOrder.map(({ range, allowed }) => {
    const list = new BlockList();
    list.addSubnet(range.address, range.bits, `ipv${range.family}`);
    return { list, family: range.family, allowed };
  });
  return (address) =>
    !!rules.find(({ list, family }) => family === isIP(address) && list.check(address, `ipv${family}`))?.allowed;
}

/** Whether all of it is protected, even if it is allowed. */
export function staysShut(range: Range): boolean {
  return PROTECTED.some((each) => each.bits > rankOf(range) && contains(each, range));
}

/** Those of this process's network namespace. */
export function ownAddresses(): string[] {
  return Object.values(networkInterfaces()).flatMap((each) => each?.map(({ address }) => address) ?? []);
}
