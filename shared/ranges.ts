import { BlockList, isIP } from 'node:net';

export interface Range {
  address: string;
  bits: number;
  family: 4 | 6;
  /** It wins against protected addresses only as a range with this many bits would. */
  rank?: number;
}

/** A bare address is a range of one. Undefined if the text is neither. */
export function rangeOf(text: string): Range | undefined {
  const [, address = '', prefix] = /^([\da-f:.]+)(?:\/(\d{1,3}))?$/i.exec(text) ?? [];
  const family = isIP(address);
  const most = family === 4 ? 32 : 128;
  const bits = Number(prefix ?? most);
  return family && bits <= most ? { address, bits, family: family as 4 | 6 } : undefined;
}

export function rangesOf(texts: readonly string[]): Range[] {
  return texts.flatMap((text) => rangeOf(text) ?? []);
}

/** Also reads "RANGE@RANK", which only the coordinator writes. */
export function rankedRangeOf(text: string): Range | undefined {
  const [written = '', rank] = text.split('@');
  const range = rangeOf(written);
  return range && rank ? { ...range, rank: Number(rank) } : range;
}

export function contains(outer: Range, inner: Range): boolean {
  if (outer.family !== inner.family || outer.bits > inner.bits) return false;
  const list = new BlockList();
  list.addSubnet(outer.address, outer.bits, `ipv${outer.family}`);
  return list.check(inner.address, `ipv${inner.family}`);
}
