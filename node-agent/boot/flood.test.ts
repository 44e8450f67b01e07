import { expect, test } from 'vitest';
import { FloodWatch } from './flood.js';

function watched() {
  const counts = { refusals: 0, tasks: {} };
  const watch = new FloodWatch({ refusedForks: () => counts.refusals, tasks: (slot) => counts.tasks[slot] ?? 1 });
  const refuse = (processes, now, tasks = {}) => {
    Object.assign(counts, { refusals: counts.refusals + 1, tasks });
    return watch.look(processes, now);
  };
  return { watch, refuse };
}
const commands = (...slots) => slots.map((slot) => ({ slot }));

test('a flood that follows another at once is blamed on its own command', () => {
  const { watch, refuse } = watched();
  const [bystander, first, second] = commands('bystander', 'first', 'second');
  expect(refuse([bystander, first], 0, { first: 4000 })).toBe(first);
  refuse([bystander, first], 100);
  expect([watch.blames(bystander, 150), watch.blames(first, 150)]).toEqual([false, true]);
  first.exit = { code: 137 };
  refuse([bystander, second], 500);
  expect(watch.blames(second, 500)).toBe(true);
});

test('a command that is slow to die of a refusal is blamed, and one that began later is not', () => {
  const { watch, refuse } = watched();
  const [dying, later] = commands('dying', 'later');
  expect(refuse([dying], 0, { dying: 900 })).toBeUndefined();
  expect([watch.blames(later, 2000), watch.blames(dying, 6000), watch.blames(dying, 2000)]).toEqual([
    false,
    false,
    true,
  ]);
});
