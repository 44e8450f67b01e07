import fc from 'fast-check';
import { expect, test } from 'vitest';
import { snapshotAt, whyGone, wrote } from '../../shared/history.js';
import { LIMITS } from '../../shared/limits.js';
import { History, Loss, Snapshot } from '../../shared/node-protocol.js';
import { byWorth, overCount, without } from './retention.js';

/** Turn n is `turns[n - 1]`. It finds the disk changed if `between`, and changes it if `writes`. */
function play(turns, keep) {
  let history = History.fromPartial({});
  const mark = (at, changed, group = '') => {
    const newest = history.snapshots.at(-1);
    if (newest && !changed) return void (newest.lastMark = at);
    history.snapshots.push(Snapshot.fromPartial({ id: at, firstMark: at, lastMark: at, group }));
    history = without(history, overCount(history, keep), Loss.COUNT, at * 1000);
  };
  for (const [index, { between, writes, group }] of turns.entries()) {
    mark(2 * index + 2, between);
    mark(2 * index + 3, writes, group);
  }
  return history;
}

const isKept = (history, number) => [0, 1].every((side) => snapshotAt(history, { mark: 2 * number + side }));
const turn = (group) => fc.record({ between: fc.boolean(), writes: fc.boolean(), group });
const keeps = fc.integer({ min: 1, max: 5 });

test('the last writing turns keep both checkpoints, whatever else happens, and the rest say when they went', () => {
  fc.assert(
    fc.property(fc.array(turn(fc.constant('')), { maxLength: 60, size: 'max' }), keeps, (turns, keep) => {
      const history = play(turns, keep);
      const writing = turns.flatMap(({ writes }, index) => (writes ? index + 1 : []));
      expect(writing.filter((number) => isKept(history, number))).toEqual(writing.slice(-keep));
      expect(history.snapshots.length).toBeLessThanOrEqual(3 * keep);
      for (const [index, { writes }] of turns.entries()) {
        const mark = 2 * index + 2;
        expect(wrote(history, mark, mark + 1)).toBe(writes);
        if (!snapshotAt(history, { mark })) expect(whyGone(history, { mark }).goneAt).toBeGreaterThan(mark * 1000);
      }
    }),
  );
});

test('a group of any length takes one place, and can be undone from its first turn and from its last', () => {
  fc.assert(
    fc.property(fc.array(turn(fc.constant('group')), { maxLength: 60, size: 'max' }), keeps, (calls, keep) => {
      const earlier = Array.from({ length: keep - 1 }, () => ({ writes: true }));
      const history = play([...earlier, ...calls], keep);
      const writing = calls.flatMap(({ writes }, index) => (writes ? keep + index : []));
      const wanted = [...earlier.map((_, index) => index + 1), ...writing.slice(0, 1), ...writing.slice(-1)];
      expect(wanted.filter((number) => !isKept(history, number))).toEqual([]);
      expect(history.snapshots.length).toBeLessThanOrEqual(5 * keep);
    }),
  );
});

test('a pinned snapshot outlasts its turn, and comes first when space is short, with the middle of a group last', () => {
  const history = play([{ writes: true }, ...Array(4).fill({ writes: true, group: 'g' })], 20);
  history.snapshots[0].pins = ['pin'];
  expect(byWorth(history).map(({ id }) => id)).toEqual([2, 11, 9, 5, 3, 7]);
  const dropped = without(history, history.snapshots, Loss.REQUESTED, 0);
  expect(dropped.snapshots).toMatchObject([{ id: 2, firstMark: 0, pins: ['pin'] }]);
  expect(whyGone(dropped, { mark: 2 }).message).toContain('history was dropped');
});

test('one that is older than every tombstone says what it went before', () => {
  const history = play(Array(LIMITS.rememberedTombstones + 10).fill({ writes: true }), 1);
  expect(history.tombstones).toHaveLength(LIMITS.rememberedTombstones);
  expect(whyGone(history, { mark: 2 }).message).toMatch(/^The checkpoint was deleted before 1970/);
});
