import fc from 'fast-check';
import { expect, test } from 'vitest';
import { lineage } from './lineage.js';

test('after any turns, undos and restores, it lists the turns that made the present files', async () => {
  const step = fc.tuple(fc.constantFrom('turn', 'turn', 'beforeTurn', 'afterTurn', 'beforeRestore', 'name'), fc.nat());
  await fc.assert(
    fc.asyncProperty(fc.array(step, { maxLength: 25, size: 'max' }), async (steps) => {
      // Here the files are the list of what made them, and each checkpoint is a copy of that list.
      let files = [];
      const [turns, restores] = [[], []];
      const kept = { beforeTurn: [], afterTurn: [], beforeRestore: [], name: [['named']] };
      for (const [at, [kind, pick]] of steps.entries()) {
        const [id, time] = [`id${at}`, new Date(at)];
        if (kind === 'turn') {
          turns.unshift({ turn: { id, beginTime: time } });
          kept.beforeTurn.push([id, files]);
          kept.afterTurn.push([id, (files = [id, ...files])]);
        } else if (kept[kind].length > 0) {
          const [target, saved = [id]] = kept[kind][pick % kept[kind].length];
          restores.unshift({ id, time, checkpoint: { [kind]: target } });
          kept.beforeRestore.push([id, files]);
          files = saved;
        }
      }
      const found = [];
      for await (const each of lineage(turns, restores)) found.push(each.entry?.turn.id ?? each.restore.id);
      expect(found).toEqual(files);
    }),
    { numRuns: 500 },
  );
});
