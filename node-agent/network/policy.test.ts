import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseNetwork } from '../../shared/network.js';
import { Permits } from '../../shared/node-protocol.js';
import { Policy } from './policy.js';

const policyOf = (network, permits = {}) => new Policy(parseNetwork(network), Permits.fromPartial(permits));
const word = ({ is, reason, question }) =>
  reason?.replace('REFUSAL_REASON_', '') ?? (question ? `ask ${question}` : is);
const busy = { asking: [{ turnId: 't', busy: true, room: 1 }] };

test.each([
  [['a.com'], {}, 'a.com', 8443, true, 'allowed'],
  [['a.com'], {}, 'a.com', 22, false, 'NEEDS_PORT'],
  [['a.com'], {}, 'x.a.com', 443, true, 'NOT_LISTED'],
  [['a.com:22'], {}, 'a.com', 22, false, 'allowed'],
  [['a.com:22'], {}, 'a.com', 443, true, 'NOT_LISTED'],
  [['*.a.com'], {}, 'y.x.a.com', 443, true, 'allowed'],
  [['*.a.com'], {}, 'a.com', 443, true, 'NOT_LISTED'],
  [['*.a.com'], {}, 'xa.com', 443, true, 'NOT_LISTED'],
  [['*.a.com'], {}, 'evil.com/.a.com', 443, true, 'NOT_LISTED'],
  [['ask'], busy, 'a.com', 443, true, 'ask a.com'],
  [['ask', 'a.com'], busy, 'a.com', 22, false, 'ask a.com:22'],
  [['ask'], busy, '203.0.113.1', 443, true, 'NOT_LISTED'],
  [['ask'], {}, 'a.com', 443, true, 'NO_TURN'],
  [['ask'], { asking: [{ room: 1 }] }, 'a.com', 443, true, 'NO_TURN'],
  [['ask'], { asking: [{ hosts: ['a.com'] }] }, 'a.com', 443, true, 'ask a.com'],
  [['ask'], { asking: [{ busy: true, hosts: ['b.com'] }] }, 'a.com', 443, true, 'TOO_MANY_QUESTIONS'],
  [['ask'], { ...busy, declined: ['a.com'] }, 'a.com', 22, false, 'DECLINED'],
  [['ask'], { allowed: ['a.com'] }, 'a.com', 443, true, 'allowed'],
  [['none'], { allowed: ['a.com'] }, 'a.com', 443, true, 'NOT_LISTED'],
  [['none'], { credentials: [{ hosts: ['a.com'] }] }, 'a.com', 443, true, 'NOT_LISTED'],
])('under %j with %j, %s:%i (named: %s) is %s', (network, permits, name, port, named, expected) => {
  expect(word(policyOf(network, permits).connection({ name, port, named }))).toBe(expected);
});

test('a name may be looked up outside only if some connection to it is allowed', () => {
  const name = fc.array(fc.constantFrom('a', 'b'), { minLength: 2, maxLength: 4 }).map((labels) => labels.join('.'));
  const entry = fc.tuple(fc.constantFrom('', '*.'), name, fc.constantFrom('', ':22')).map((parts) => parts.join(''));
  fc.assert(
    fc.property(fc.array(entry), fc.array(name), name, (entries, allowed, each) => {
      const policy = policyOf([...entries, 'ask'], { ...busy, allowed });
      const reached = [22, 443].some((port) => policy.connection({ name: each, port, named: true }).is === 'allowed');
      return reached === (policy.lookup(each).is === 'allowed');
    }),
  );
});

test.each([
  ['api.a.com', 8443, ['exact']],
  ['x.b.com', 443, ['below']],
  ['x.b.com', 8443, []],
  ['y.x.b.com', 443, []],
  ['b.com', 443, []],
  ['x.api.a.com', 443, []],
])('%s:%i gets the credentials %j', (name, port, expected) => {
  const credentials = [
    { name: 'exact', hosts: ['api.a.com'] },
    { name: 'below', hosts: ['*.b.com:443'] },
  ];
  const matches = policyOf(['internet'], { credentials }).credentialsFor(name, port);
  expect(matches.map(({ credential }) => credential.name)).toEqual(expected);
});
