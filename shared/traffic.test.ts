import fc from 'fast-check';
import { expect, test } from 'vitest';
import { LIMITS } from './limits.js';
import { Tally } from './traffic.js';

const COUNTS = ['connections', 'sentBytes', 'receivedBytes', 'refusals'];

test('however many hosts there are, the list is bounded and its totals are right', () => {
  const counts = fc.record({
    host: fc.nat(999).map(String),
    port: fc.nat(1),
    ...Object.fromEntries(COUNTS.map((name) => [name, fc.nat(2)])),
  });
  const totals = (all) => COUNTS.map((name) => all.reduce((sum, each) => sum + each[name], 0));
  fc.assert(
    fc.property(fc.array(counts, { maxLength: 500, size: 'max' }), fc.nat(500), (all, at) => {
      const taken = new Tally([...new Tally(all.slice(0, at)).take(), ...all.slice(at)]).take();
      expect(taken.length).toBeLessThanOrEqual(LIMITS.hostsPerTurn + 1);
      expect(totals(taken)).toEqual(totals(all));
    }),
    { numRuns: 30 },
  );
});

test('a flood of refusals does not hide a host that is reached after it', () => {
  const flood = Array.from({ length: 1000 }, (_, at) => ({ host: `${at}.test`, port: 0, refusals: 1 }));
  expect(new Tally([...flood, { host: 'real.test', port: 443, connections: 1 }]).take().at(-1).host).toBe('real.test');
});
