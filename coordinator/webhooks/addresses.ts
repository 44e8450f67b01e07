// Where a webhook's requests may go.
import { lookup, Resolver } from 'node:dns/promises';
import { isIP } from 'node:net';
import { CasuloError, errnoOf, quoted } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import { rangesOf } from '../../shared/ranges.js';
import { addressCheck, checkBy, ownAddresses, rulesInOrder } from '../../shared/reach.js';
import { checkText, invalid } from '../checks.js';
import type { TenantRow } from '../store/tenant-rows.js';

const RESOLVER = { timeout: 2000, tries: 2 };
const RULES_KEPT_MS = 60_000;

/** Returns it as it is sent. No message repeats it, since a URL may hold a secret. */
export function checkUrl(text: string): string {
  checkText('url', text, LIMITS.webhooks.urlBytes);
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !['http:', 'https:'].includes(url.protocol)) throw invalid('url must begin with https:// or http://.');
  if (url.username || url.password)
    throw invalid('url must hold no user or password. The receiver can check the signature instead.');
  return url.href;
}

export const hostOf = (url: URL): string => url.hostname.replace(/^\[|\]$/g, '');

/** Those of the URL's addresses that the tenant may reach. Throws PERMISSION_DENIED if there is none. */
export async function allowedAddresses(url: URL, tenant: TenantRow): Promise<string[]> {
  const allowed = (await addressesOf(hostOf(url))).filter(checkFor(tenant));
  if (allowed.length > 0) return allowed;
  throw new CasuloError(
    'PERMISSION_DENIED',
    `${quoted(url.hostname)} is a private address, or has only such. An admin can allow it with "casulo tenant put ${tenant.id} --webhook-ranges RANGE".`,
  );
}

const checks = new WeakMap<TenantRow, { allows: (address: string) => boolean; until: number }>();

function checkFor(tenant: TenantRow): (address: string) => boolean {
  const known = checks.get(tenant);
  if (known && known.until > Date.now()) return known.allows;
  const isPublic = addressCheck({ internet: true, ranges: [] }, rangesOf(ownAddresses()));
  const isListed = checkBy(rulesInOrder({ internet: false, ranges: rangesOf(tenant.webhookRanges) }, []));
  const allows = (address: string): boolean => isPublic(address) || isListed(address);
  checks.set(tenant, { allows, until: Date.now() + RULES_KEPT_MS });
  return allows;
}

/**
 * `lookup` has only a few threads, which names whose servers are silent would take from everyone. So it gets only the
 * names that DNS has said that it lacks, such as those in /etc/hosts.
 */
async function addressesOf(host: string): Promise<string[]> {
  if (isIP(host)) return [host];
  const resolver = new Resolver(RESOLVER);
  const answers =
    host === 'localhost' ? [] : await Promise.allSettled([resolver.resolve4(host), resolver.resolve6(host)]);
  const found = answers.flatMap((answer) => (answer.status === 'fulfilled' ? answer.value : []));
  if (found.length > 0) return found;
  for (const answer of answers)
    if (
      answer.status === 'rejected' &&
      !['ENOTFOUND', 'ENODATA', 'ECONNREFUSED'].includes(errnoOf(answer.reason) ?? '')
    )
      throw answer.reason;
  return (await lookup(host, { all: true })).map(({ address }) => address);
}
