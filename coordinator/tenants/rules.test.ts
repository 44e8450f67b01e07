import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Tenant } from '../../shared/api.js';
import { parseNetwork, parseTermsNetwork } from '../../shared/network.js';
import { rangesOf } from '../../shared/ranges.js';
import { addressCheck } from '../../shared/reach.js';
import { GIB } from '../../shared/units.js';
import { checkPrivateRanges, editTenant, limitTerms, newTenant } from './rules.js';

const put = (row, given, mask) => editTenant(row, Tenant.fromPartial(given), mask);
const acme = (given = {}) => put(newTenant('acme', 0), given);
const TERMS = { network: [], diskBytes: 20 * GIB, maxSize: '' };
const LOCAL = rangesOf(['10.1.2.3', '203.0.113.5', '172.17.0.0/16']);
const opens = (tenant, network) =>
  addressCheck(parseTermsNetwork(limitTerms(tenant, { ...TERMS, network }).network), LOCAL);

test('a change leaves what it does not name, and a mask clears', () => {
  const row = acme({ quotas: { busyTurns: 2, maxSize: '1cpu-1gb' }, privateRanges: [' ANY'] });
  expect(put(row, { quotas: { busyTurns: 3 } })).toEqual({ ...row, quotas: { ...row.quotas, busyTurns: 3 } });
  expect(put(row, {}, ['quotas.maxSize']).quotas).toMatchObject({ busyTurns: 2, maxSize: '' });
  expect(put(row, {}, ['quotas'])).toMatchObject({ quotas: { busyTurns: 0 }, privateRanges: ['any'] });
  expect(() => put(row, {}, ['use'])).toThrow('update_mask names "use"');
  expect(() => put(row, { webhookRanges: ['any'] })).toThrow('"any" in webhook_ranges is not an address range');
});

test("whatever an agent lists, it opens nothing that the internet and the admin's ranges would not", () => {
  const address = fc.constantFrom(
    '10.1.2.3',
    '10.1.2.4',
    '10.9.9.9',
    '203.0.113.5',
    '203.0.113.6',
    '172.17.0.2',
    '169.254.169.254',
    '169.254.1.1',
  );
  const ranges = fc.array(
    fc.tuple(address, fc.constantFrom(0, 8, 16, 24, 32)).map((parts) => parts.join('/')),
    { maxLength: 3 },
  );
  fc.assert(
    fc.property(ranges, ranges, address, (privateRanges, network, each) => {
      const allowed = addressCheck(parseNetwork(['internet', ...privateRanges]), LOCAL)(each);
      return allowed || !opens(acme({ privateRanges }), network)(each);
    }),
    { numRuns: 500 },
  );
});

test('a range that is public or allowed is open, and one that would stay shut is refused', () => {
  const tenant = acme({ privateRanges: ['10.1.0.0/16'] });
  const listed = ['10.1.2.0/24', '203.0.113.0/24'];
  checkPrivateRanges(tenant, [...listed, 'example.com']);
  expect(['10.1.2.4', '203.0.113.6', '10.1.3.1', '10.1.2.3'].map(opens(tenant, listed))).toEqual([
    true,
    true,
    false,
    false,
  ]);
  for (const entry of ['10.0.0.0/8', '169.254.169.254', 'FD00::1'])
    expect(() => checkPrivateRanges(tenant, [entry])).toThrow('is private');
  expect(opens(newTenant('default', 0), ['10.1.2.3'])('10.1.2.3')).toBe(true);
  expect(() => parseNetwork(['10.1.2.3@32'])).toThrow('in network');
});

test('no disk is larger than the stored bytes, and nothing grows past the largest size', () => {
  const tenant = acme({ quotas: { storedBytes: GIB, maxSize: '1cpu-2gb' } });
  expect(limitTerms(tenant, { ...TERMS, maxSize: '4cpu-8gb' })).toMatchObject({ diskBytes: GIB, maxSize: '1cpu-2gb' });
});
