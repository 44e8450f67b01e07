// The entries of an agent's `network`, and the hosts of a credential.
import { isIP } from 'node:net';
import { domainToASCII } from 'node:url';
import { CasuloError, quoted } from './errors.js';
import { HOST_SETS } from './host-sets.js';
import type { HostPattern } from './hosts.js';
import { isHostName } from './hosts.js';
import { LIMITS } from './limits.js';
import { type Range, rangeOf, rankedRangeOf } from './ranges.js';

export const INTERNET = 'internet';
export const ASK = 'ask';
export const NONE = 'none';
/** In front of a range, it shuts that. */
export const EXCEPT = 'except:';
const MOST_PORT = 65_535;

export interface Network {
  internet: boolean;
  ask: boolean;
  /** Those that it lists, without the internet's. */
  ranges: Range[];
  excepted?: Range[];
  hosts: HostPattern[];
}

const invalid = (message: string): CasuloError => new CasuloError('INVALID_ARGUMENT', message);

export function checkEntryCount({ length }: readonly string[]): void {
  if (length > LIMITS.networkEntries)
    throw invalid(`network has ${length} entries, and the limit is ${LIMITS.networkEntries}.`);
}

/** Throws unless it is a valid one. */
export function parseNetwork(given: readonly string[], readRange = rangeOf): Network {
  checkEntryCount(given);
  const entries = new Set(given.map((entry) => entry.trim().toLowerCase()));
  if (entries.delete(NONE) && entries.size > 0) throw invalid(`"${NONE}" in network cannot go with other entries.`);
  const network: Network = { internet: entries.delete(INTERNET), ask: entries.delete(ASK), ranges: [], hosts: [] };
  if (network.internet && network.ask)
    throw invalid(`"${ASK}" in network cannot go with "${INTERNET}", which allows every name without asking.`);
  for (const entry of [...entries].flatMap((each) => HOST_SETS.get(each) ?? each)) {
    const range = readRange(entry);
    if (range) network.ranges.push(range);
    else if (entry.startsWith(EXCEPT)) (network.excepted ??= []).push(parseExcepted(entry));
    else if (/[.:]/.test(entry)) network.hosts.push(parseHost(entry, 'network'));
    else
      throw invalid(
        `${quoted(entry)} in network is not a name with a dot in it, an address range, or one of ${[INTERNET, NONE, ASK, ...HOST_SETS.keys()].join(', ')}.`,
      );
  }
  return network;
}

function parseExcepted(entry: string): Range {
  const range = rangeOf(entry.slice(EXCEPT.length).trim());
  if (range) return range;
  throw invalid(`${quoted(entry)} in network must have an address range after "${EXCEPT}", such as 8.8.8.0/24.`);
}

/** The network of a computer's terms. */
export const parseTermsNetwork = (entries: readonly string[]): Network => parseNetwork(entries, rankedRangeOf);

/** Reads "example.com", "*.example.com" or either with a port. `field` is for the error. */
export function parseHost(given: string, field: string): HostPattern {
  const text = given.trim();
  // A URL may hold a password.
  const shown = quoted(text.replace(/[^/]*@/, '…@'));
  const refusal = (why: string): CasuloError => invalid(`${shown} in ${field} ${why}`);
  if (text.includes('://')) throw refusal('is a URL. Give only its host, such as example.com.');
  const [, star, written = '', port] = /^(\*\.)?(.*?)\.?(?::(\d+))?$/s.exec(text) ?? [];
  if (/^[\d./]+$|^\[|:.*:/.test(written) || isIP(text))
    throw refusal(
      field === 'network'
        ? 'is not an address range such as 10.1.0.0/16 or 10.1.2.3. A range takes no port.'
        : 'is an address. Give the name that the certificate has.',
    );
  if (written.includes('*')) throw refusal('has a * that is not its first label. Write it like *.example.com.');
  // domainToASCII would drop or decode these.
  const name = /[\s/\\?#%@:]/.test(written) ? '' : domainToASCII(written);
  if (!isHostName(star ? `x.${name}` : name))
    throw refusal('is not a host name such as example.com, *.example.com or example.com:22.');
  if (port !== undefined && (Number(port) < 1 || Number(port) > MOST_PORT))
    throw refusal(`has a port that is not from 1 to ${MOST_PORT}.`);
  return { name, below: !!star, port: Number(port ?? 0) };
}
