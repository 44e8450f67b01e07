import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Agenda } from './agenda.js';

const SLOT_MS = 10;
const step = fc.record({
  does: fc.constantFrom('add', 'remove', 'rest', 'rest', 'stir', 'stir now', 'wait'),
  item: fc.nat(3),
  group: fc.nat(1),
  ms: fc.oneof({ arbitrary: fc.integer({ min: -10, max: 80 }), weight: 5 }, fc.constant(Infinity)),
});

test('an item is due in its own group alone, never late, and at most a slot early', () => {
  fc.assert(
    fc.property(fc.array(step, { minLength: 20, maxLength: 80 }), (steps) => {
      let now = 1005;
      const [agenda, model] = [new Agenda(SLOT_MS, now), new Map()];
      for (const { does, item, group, ms } of steps) {
        const known = model.get(item) ?? {};
        if (does === 'add') agenda.add(item, group);
        if (does === 'add') model.set(item, { group, at: now });
        if (does === 'remove') agenda.remove(item);
        if (does === 'remove') model.delete(item);
        if (does === 'rest') agenda.rest(item, (known.at = now + ms));
        if (does.startsWith('stir')) {
          const by = does === 'stir' ? now + ms : undefined;
          agenda.stir(item, by);
          known.at = Math.min(known.at, by ?? now);
        }
        if (does === 'wait') now += Math.min(Math.abs(ms), 200);
        const slotEnd = (Math.floor(now / SLOT_MS) + 1) * SLOT_MS;
        for (const each of [0, 1]) {
          const due = [...model].flatMap(([id, { group, at }]) => (group === each && at < slotEnd ? id : []));
          expect(agenda.dueIn(each, now).sort()).toEqual(due.sort());
        }
      }
    }),
  );
});
