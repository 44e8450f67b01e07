import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseNetwork } from '../../shared/network.js';
import { contains, rangeOf, rangesOf } from '../../shared/ranges.js';
import { addressCheck } from '../../shared/reach.js';
import { networkWith } from './settings.js';

const address = fc.integer({ min: 0, max: 15 }).map((last) => `203.0.113.${last}`);
const range = fc.oneof(
  fc.constant('0.0.0.0/0'),
  fc.tuple(address, fc.integer({ min: 28, max: 32 })).map((parts) => parts.join('/')),
);
const ranges = fc.array(range, { maxLength: 3 });
const agents = fc.oneof(fc.constantFrom(['internet'], ['none'], ['ask']), ranges);
const reaches = (entries, to) => addressCheck(parseNetwork(entries), [])(to);
const covers = (entries, to) => rangesOf(entries).some((each) => contains(each, rangeOf(to)));

test("what is allowed is reached, else what is denied is not, and the rest is as the agent's", () => {
  fc.assert(
    fc.property(agents, ranges, ranges, address, (own, allow, deny, to) => {
      const expected = covers(allow, to) || (!covers(deny, to) && reaches(own, to));
      expect(reaches(networkWith(own, { allow, deny }), to)).toBe(expected);
    }),
    { numRuns: 1000 },
  );
});

test("denying everything takes away the agent's names and questions too", () => {
  expect(networkWith(['pypi', 'ask'], { allow: [], deny: ['0.0.0.0/0'] })).toEqual(['none']);
  expect(networkWith(['pypi', 'ask'], { allow: [' A.test'], deny: ['0.0.0.0/0'] })).toEqual(['a.test']);
});
