import { isIP } from 'node:net';
import { CasuloError, quoted } from './errors.js';
import { LIMITS } from './limits.js';

export const INTERNET = 'internet';
const NONE = 'none';

export interface Range {
  address: string;
  bits: number;
  family: 4 | 6;
}

/** A bare address is a range of one. */
export function parseRange(text: string): Range {
  const [, address = '', prefix] = /^([\da-f:.]+)(?:\/(\d{1,3}))?$/i.exec(text) ?? [];
  const family = isIP(address);
  const most = family === 4 ? 32 : 128;
  const bits = Number(prefix ?? most);
  if (family && bits <= most) return { address, bits, family: family as 4 | 6 };
  throw new CasuloError(
    'INVALID_ARGUMENT',
    `${quoted(text)} in network is not "${INTERNET}", "${NONE}" or an address range such as 10.1.0.0/16. Each entry is one of these, and never a host name.`,
  );
}

/** The ranges that an agent's `network` allows. Throws unless it is a valid one. */
export function allowedRanges(network: readonly string[]): Range[] {
  if (network.length > LIMITS.networkRanges)
    throw new CasuloError(
      'INVALID_ARGUMENT',
      `network has ${network.length} entries, and the limit is ${LIMITS.networkRanges}.`,
    );
  const entries = network.map((entry) => entry.trim().toLowerCase());
  if (!entries.includes(NONE))
    return entries.flatMap((entry) => (entry === INTERNET ? ['0.0.0.0/0', '::/0'] : entry)).map(parseRange);
  if (entries.length === 1) return [];
  throw new CasuloError('INVALID_ARGUMENT', `"${NONE}" in network cannot go with other entries.`);
}
