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

/**
 * Those of the URL's addresses that the tenant may reach. Throws PERMISSION_DENIED if there is none, in the same words for
 * a name that does not exist, so that a tenant cannot find out which private names do.
 */
export async function allowedAddresses(url: URL, tenant: TenantRow): Promise<string[]> {
  const allowed = (await addressesOf(hostOf(url), tenant.webhookRanges.length > 0)).filter(checkFor(tenant));
  if (allowed.length > 0) return allowed;
  const what = isIP(hostOf(url)) ? 'is a private address' : 'does not resolve, or only to a private address';
  throw new CasuloError(
    'PERMISSION_DENIED',
    `${quoted(url.hostname)} ${what}. An admin can allow one with "casulo tenant put ${tenant.id} --webhook-ranges RANGE".`,
  );
}

/** For a new URL. Any other name is judged at each request. */
export async function refuseIfPrivate(url: URL, tenant: TenantRow): Promise<void> {
  if (isIP(hostOf(url)) || url.hostname === 'localhost') await allowedAddresses(url, tenant);
}

const checks = new WeakMap<TenantRow, { allows: (address: string) => boolean; until: number }>();

function checkFor(tenant: TenantRow): (address: string) => boolean {
  const known = checks.get(tenant);
  if (known && known.until > Date.now()) return known.allows;
  const isPublic = addressCheck({ internet: true, ranges: [] }, rangesOf(ownAddresses()));
  const isListed = checkBy(rulesInOrder({ internet: false, ranges: rangesOf(tenant.webhookRanges) }, []));
  const allows = (address: string): boolean => isPublic(address) || (isListed(address) && !/^::ffff:/i.test(address));
  checks.set(tenant, { allows, until: Date.now() + RULES_KEPT_MS });
  return allows;
}

/**
 * `lookup` has only a few threads, which names whose servers are silent would take from everyone. So it gets only the
 * names that DNS has said that it lacks, such as those in /etc/hosts, and only for a tenant that may reach private ones.
 */
async function addressesOf(host: string, local: boolean): Promise<string[]> {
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
  return (local ? await lookup(host, { all: true }).catch(() => []) : []).map(({ address }) => address);
}
