import { expect, test } from 'vitest';
import { LIMITS } from '../../shared/limits.js';
import { NodeStore } from '../store.js';
import { ProcessTable } from './table.js';

function run(table, id, turnId, exit = { code: 0 }) {
  const record = { id, slot: id, command: 'true', turnId, signalsSent: {}, kills: 0 };
  table.add(record);
  table.update(record, { exit });
  table.cgroupRemoved(record);
}
const crowdOut = (table, round) => {
  for (let at = 0; at < LIMITS.rememberedCommands; at++) run(table, `${round}-${at}`, '');
};

test("a turn's commands are counted and kept across a restart, and go when it is released", () => {
  const store = new NodeStore(':memory:');
  const before = new ProcessTable(store, 'c');
  run(before, 'build', 'one', { code: 1 });
  crowdOut(before, 1);
  run(before, 'build', 'two', { code: 2 });

  const table = new ProcessTable(store, 'c');
  expect(['one', 'two'].map((turnId) => table.repeated('build', turnId).exit.code)).toEqual([1, 2]);
  expect(table.countIn('one')).toBe(1);
  for (const turnId of ['one', 'two']) table.releaseTurn(turnId);
  crowdOut(table, 2);
  expect([table.repeated('build', 'one'), table.repeated('build', 'two')]).toEqual([undefined, undefined]);
  expect([table.countIn('one'), table.all().length]).toEqual([0, LIMITS.rememberedCommands]);
});

test('a command that never ran may be started again, and does not count', () => {
  const table = new ProcessTable(new NodeStore(':memory:'), 'c');
  const record = { id: 'build', slot: 's', command: 'true', turnId: 'one' };
  table.add(record);
  table.forget(record);
  expect([table.repeated('build', 'one'), table.countIn('one')]).toEqual([undefined, 0]);
});
