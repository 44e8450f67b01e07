import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseTermsNetwork } from '../../shared/network.js';
import { contains, rangeOf, rangesOf } from '../../shared/ranges.js';
import { addressCheck } from '../../shared/reach.js';
import { limitTerms, newTenant } from '../tenants/rules.js';
import { networkWith } from './settings.js';

const address = fc.integer({ min: 0, max: 15 }).map((last) => `203.0.113.${last}`);
const range = fc.oneof(
  fc.constant('0.0.0.0/0'),
  fc.tuple(address, fc.integer({ min: 28, max: 32 })).map((parts) => parts.join('/')),
);
const ranges = fc.array(range, { maxLength: 3 });
const agents = fc.oneof(
  fc.constantFrom(['internet'], ['none'], ['ask']),
  fc.array(
    fc.oneof(
      range,
      range.map((each) => `except:${each}`),
      fc.constant('internet'),
    ),
    { maxLength: 4 },
  ),
);
const reaches = (entries, to, tenant = 'default') => {
  const { network } = limitTerms(newTenant(tenant, 0), { network: entries, diskBytes: 0, maxSize: '' });
  return addressCheck(parseTermsNetwork(network), [])(to);
};
const covers = (entries, to) => rangesOf(entries).some((each) => contains(each, rangeOf(to)));

test("what is allowed is reached, else what is denied is not, and the rest is as the agent's", () => {
  fc.assert(
    fc.property(agents, ranges, ranges, address, (own, allow, deny, to) => {
      const expected = covers(allow, to) || (!covers(deny, to) && reaches(own, to));
      for (const tenant of ['default', 'other'])
        expect(reaches(networkWith(own, { allow, deny }), to, tenant)).toBe(expected);
    }),
    { numRuns: 500 },
  );
});

test("denying everything takes away the agent's names and questions too", () => {
  expect(networkWith(['pypi', 'ask'], { allow: [], deny: ['0.0.0.0/0'] })).toEqual(['none']);
  expect(networkWith(['pypi', 'ask'], { allow: [' A.test'], deny: ['0.0.0.0/0'] })).toEqual(['a.test']);
});

test('to lift an exception opens no protected address, and one family can be denied alone', () => {
  expect(reaches(['internet', 'except:10.0.0.0/7', '10.1.0.0/16'], '10.1.0.1', 'other')).toBe(false);
  expect(reaches(['internet', 'except:10.0.0.0/7', '10.1.0.0/16'], '10.1.0.1')).toBe(true);
  const network = networkWith(['internet'], { allow: [], deny: ['::/0'] });
  expect(['203.0.113.1', '2001:db8::1'].map((to) => reaches(network, to))).toEqual([true, false]);
});
