import { isIP } from 'node:net';

export interface Range {
  address: string;
  bits: number;
  family: 4 | 6;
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
