import fc from 'fast-check';
import { expect, test } from 'vitest';
import { planRoom } from './room.js';

const total = (occupants) => occupants.reduce((sum, { reservedBytes }) => sum + reservedBytes, 0);

test('room is made from the least recently used, no more than needed, and never past the ledger', () => {
  const occupant = fc.record({
    reservedBytes: fc.integer({ min: 1, max: 8 }),
    evictable: fc.boolean(),
    usedAt: fc.nat(),
  });
  fc.assert(
    fc.property(fc.array(occupant, { maxLength: 8 }), fc.integer({ min: 1, max: 8 }), (rest, needed) => {
      const occupants = rest.map((each, at) => ({ ...each, id: `c${at}` }));
      const plan = planRoom(20, occupants, needed);
      const short = total(occupants.filter(({ evictable }) => !evictable)) + needed - 20;
      if (short > 0) return void expect(plan).toEqual({ shortBytes: short });
      const evicted = plan.evict.map((id) => occupants.find((each) => each.id === id));
      const kept = occupants.filter((each) => !evicted.includes(each));
      expect(total(kept) + needed).toBeLessThanOrEqual(20);
      for (const victim of evicted) {
        expect(victim.evictable).toBe(true);
        expect(kept.filter(({ evictable, usedAt }) => evictable && usedAt < victim.usedAt)).toEqual([]);
      }
      if (evicted.length > 0) expect(total([...kept, evicted.at(-1)]) + needed).toBeGreaterThan(20);
    }),
  );
});
