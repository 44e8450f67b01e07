import fc from 'fast-check';
import { expect, test } from 'vitest';
import { planRoom, Room } from './room.js';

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

test('past 1,000 booted computers the least recently used is stopped, or the start is refused', async () => {
  const evicted = [];
  const occupant = (id, state) => ({
    record: { id, state, usedAt: -id },
    reservedBytes: state.is === 'running' ? 1 : 0,
    evictable: state.is === 'hibernated',
    wantedBytes: () => 0,
    grant() {},
    evict: async () => void evicted.push(id),
  });
  const roomWith = (count, state) => {
    const all = Array.from({ length: count }, (_, id) => occupant(id, state));
    return { all, room: new Room(1e6, () => [...all, occupant(-1, { is: 'stopped' })]) };
  };
  const [swapped, fresh] = [{ is: 'hibernated', heldBytes: 0 }, occupant(-2, { is: 'new' })];
  await roomWith(999, swapped).room.reserve(fresh, 1, []);
  const { all, room } = roomWith(1000, swapped);
  await room.reserve(all[0], 1, []);
  expect([evicted, room.freePorts()]).toEqual([[], 2]);
  await room.reserve(fresh, 1, [999]);
  expect(evicted).toEqual([998]);
  await expect(roomWith(1000, { is: 'running' }).room.reserve(fresh, 1, [])).rejects.toThrow('1000 computers at work');
});
