// What a tenant's row may hold, and what it lets its agents have. Pure.
import { Quotas, type Tenant } from '../../shared/api.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import { DISK_BYTES, LIMITS } from '../../shared/limits.js';
import type { Terms } from '../../shared/node-protocol.js';
import { contains, type Range, rangeOf, rangesOf } from '../../shared/ranges.js';
import { staysShut } from '../../shared/reach.js';
import { sizeNamed, SIZES } from '../../shared/sizes.js';
import { DEFAULT_TENANT, TENANT_ID, TENANT_ID_RULE } from '../../shared/tenants.js';
import { fieldsToChange, invalid } from '../checks.js';
import type { TenantRow } from '../store/tenant-rows.js';

const ANY = 'any';

export function checkTenantId(field: string, id: string): string {
  if (TENANT_ID.test(id)) return id;
  throw invalid(id ? `${quoted(id)} in ${field} is no tenant's id. ${TENANT_ID_RULE}` : `${field} is empty.`);
}

/** Before there were tenants, any caller could open a private range, so "default" still can. */
export function newTenant(id: string, createdAt: number): TenantRow {
  const privateRanges = id === DEFAULT_TENANT ? [ANY] : [];
  return { id, quotas: Quotas.fromPartial({}), privateRanges, webhookRanges: [], eventSequence: 0, createdAt };
}

/** Each field that a call can change, by its path. */
export function settingsOf({
  quotas = Quotas.fromPartial({}),
  ...tenant
}: Pick<Tenant, 'quotas' | 'privateRanges' | 'webhookRanges'>): Record<string, string | number> {
  return {
    'quotas.memory_bytes': quotas.memoryBytes,
    'quotas.busy_turns': quotas.busyTurns,
    'quotas.stored_bytes': quotas.storedBytes,
    'quotas.max_size': quotas.maxSize,
    private_ranges: tenant.privateRanges.join(),
    webhook_ranges: tenant.webhookRanges.join(),
  };
}

/** The tenant after a PutTenant. Throws if that would not be a valid one. */
export function editTenant(row: TenantRow, given: Tenant, mask?: string[]): TenantRow {
  const fields = fieldsToChange(mask, settingsOf(given));
  const wanted = { ...given, quotas: Quotas.fromPartial(given.quotas ?? {}) };
  const from = (path: string): typeof wanted | TenantRow => (fields.includes(path) ? wanted : row);
  const quotas = {
    memoryBytes: from('quotas.memory_bytes').quotas.memoryBytes,
    busyTurns: from('quotas.busy_turns').quotas.busyTurns,
    storedBytes: from('quotas.stored_bytes').quotas.storedBytes,
    maxSize: from('quotas.max_size').quotas.maxSize,
  };
  if (quotas.maxSize) sizeNamed(quotas.maxSize);
  const privateRanges = checkRanges('private_ranges', from('private_ranges').privateRanges, [ANY]);
  return {
    ...row,
    quotas,
    privateRanges,
    webhookRanges: checkRanges('webhook_ranges', from('webhook_ranges').webhookRanges),
  };
}

function checkRanges(field: string, given: string[], words: string[] = []): string[] {
  if (given.length > LIMITS.networkEntries)
    throw invalid(`${field} has ${given.length} entries, and the limit is ${LIMITS.networkEntries}.`);
  const entries = [...new Set(given.map((entry) => entry.trim().toLowerCase()))];
  const wrong = entries.find((entry) => !rangeOf(entry) && !words.includes(entry));
  if (wrong === undefined) return entries;
  throw invalid(
    `${quoted(wrong)} in ${field} is not an address range such as 10.1.0.0/16${words.map((word) => `, or "${word}"`).join('')}.`,
  );
}

/** `limit` may be empty. */
export function isAbove(size: string, limit: string): boolean {
  return !!limit && !!size && SIZES.indexOf(sizeNamed(size)) > SIZES.indexOf(sizeNamed(limit));
}

/** Throws if an agent's network lists a range that would stay shut. */
export function checkPrivateRanges({ id, privateRanges }: TenantRow, network: string[]): void {
  if (privateRanges.includes(ANY)) return;
  const allowed = rangesOf(privateRanges);
  const shut = network.find((entry) => {
    const range = rangeOf(entry.trim());
    return range && staysShut({ ...range, rank: rankIn(allowed, range) });
  });
  if (shut === undefined) return;
  throw new CasuloError(
    'PERMISSION_DENIED',
    `${quoted(shut)} in network is private, and the tenant ${quoted(id)} may not reach it. An admin can allow it with "casulo tenant put ${id} --private-ranges RANGE".`,
  );
}

/**
 * What a tenant's computer gets of its agent's terms. A range opens no more than the admin's range around it would, so
 * to list a narrower one opens neither a host's own address nor a metadata service.
 */
export function limitTerms({ quotas, privateRanges }: TenantRow, terms: Terms): Terms {
  const allowed = privateRanges.includes(ANY) ? undefined : rangesOf(privateRanges);
  const network = terms.network.map((entry) => {
    const range = allowed && rangeOf(entry.trim());
    return range ? `${entry.trim()}@${rankIn(allowed, range)}` : entry;
  });
  const diskBytes = Math.min(terms.diskBytes, Math.max(quotas.storedBytes || Infinity, DISK_BYTES.least));
  return { network, diskBytes, maxSize: isAbove(terms.maxSize, quotas.maxSize) ? quotas.maxSize : terms.maxSize };
}

function rankIn(allowed: Range[], range: Range): number {
  return Math.max(0, ...allowed.filter((each) => contains(each, range)).map(({ bits }) => bits));
}
