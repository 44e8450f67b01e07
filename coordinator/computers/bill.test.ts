import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Cause, ComputerState, Start, TurnState, WaitReason } from '../../shared/api.js';
import { FactKind, Report } from '../../shared/node-protocol.js';
import { NOT_METERED } from '../store/rows.js';
import { receiptOf } from './bill.js';
import { Change } from './change.js';
import { applyReport } from './facts.js';

const ROW = {
  ...{ id: 'c1', tenant: 'acme', size: '1cpu-1gb', state: ComputerState.RUNNING, boot: 1, locale: '', usedAt: 0 },
  ...{ factSequence: 0, eventSequence: 1, runningSeconds: 0, cpuSeconds: 0, metered: NOT_METERED },
};
const begin = (change, id) => change.beginTurn({ id, number: 1, conversationId: id, began: { start: Start.CLEAN } });
const end = (change, id) =>
  receiptOf(change.endTurn(change.openTurn(id), { cause: Cause.COMPLETED }), new URL('https://casulo.test/base/'));
const sum = (items, part) => items.reduce((total, each) => total + (part(each) ?? 0), 0);

function run(change, seconds, cpuSeconds) {
  const before = change.computer;
  change.at += seconds * 1000;
  change.update({ runningSeconds: before.runningSeconds + seconds, cpuSeconds: before.cpuSeconds + cpuSeconds });
}

test('turns that are busy together pay equal parts, and a wait is no part of a turn', () => {
  const change = new Change(ROW, [], 0);
  begin(change, 'a/b');
  run(change, 2, 2);
  begin(change, 'c');
  run(change, 4, 2);
  change.pauseTurn(change.openTurn('a/b'), WaitReason.APPROVAL);
  run(change, 3, 3);
  expect(end(change, 'c')).toMatchObject({ workSeconds: 7, waitSeconds: 0, cpuSeconds: 4, gbSeconds: 5 });
  run(change, 10, 1);
  expect(end(change, 'a/b')).toMatchObject({
    ...{ workSeconds: 6, waitSeconds: 13, cpuSeconds: 3, gbSeconds: 4 },
    changesUrl: 'https://casulo.test/base/console/#/turns/a%2Fb?tenant=acme',
  });
  expect(sum(change.bill.charges, ({ amounts }) => amounts.outside_seconds)).toBe(10);
});

test('a turn pays for no more seconds than it was busy', () => {
  const change = new Change(ROW, [], 0);
  begin(change, 't');
  run(change, 4, 1);
  change.at -= 1000;
  expect(end(change, 't')).toMatchObject({ workSeconds: 3, gbSeconds: 3, cpuSeconds: 1 });
  expect(sum(change.bill.charges, ({ amounts }) => amounts.outside_seconds)).toBe(1);
});

test('facts that come late are charged at the size and to the turn that they were in', () => {
  const change = new Change(ROW, [], 0);
  begin(change, 't');
  run(change, 60, 9);
  const fact = (sequence, kind, at, cpuSeconds) => ({
    ...{ sequence, kind, time: new Date(at * 1000), runningSeconds: at, cpuSeconds, size: '2cpu-4gb', turnId: 't' },
    explanation: { cause: Cause.EXITED },
  });
  const facts = [fact(1, FactKind.RESIZED, 5, 1), fact(2, FactKind.DRIVER_EXITED, 15, 8)];
  applyReport(change, Report.fromPartial({ ...ROW, size: '2cpu-4gb', sequence: 2, facts }), {});
  expect(receiptOf(change.turnStates.at(-1), new URL('http://h')).sizes).toEqual([
    { size: '1cpu-1gb', seconds: 5, cpuSeconds: 1, gbSeconds: 5 },
    { size: '2cpu-4gb', seconds: 10, cpuSeconds: 7, gbSeconds: 40 },
  ]);
});

test("whatever turns do, the charges add up to the computer's totals, and the turns' to their receipts", () => {
  const step = fc.tuple(
    fc.constantFrom('a', 'b', 'c'),
    fc.constantFrom('next', 'end', 'meter'),
    fc.nat(900),
    fc.nat(50),
  );
  fc.assert(
    fc.property(fc.array(step), (steps) => {
      const [change, receipts] = [new Change(ROW, [], 0), []];
      for (const [id, what, seconds, cpu] of steps) {
        run(change, seconds, cpu);
        const turn = change.openTurn(id);
        if (what === 'meter') change.meterTurns();
        else if (!turn) begin(change, id);
        else if (what === 'end') receipts.push(end(change, id));
        else if (turn.state === TurnState.BUSY) change.pauseTurn(turn, WaitReason.APPROVAL);
        else change.resumeTurn(turn, { resumeId: '' });
      }
      change.meter();
      receipts.push(...change.openTurns.map(({ id }) => end(change, id)));
      const charged = (name) => sum(change.bill.charges, ({ amounts }) => amounts[name]);
      expect(charged('turn_cpu') + charged('outside_cpu')).toBeCloseTo(change.computer.cpuSeconds, 6);
      expect(charged('turn_seconds') + charged('outside_seconds')).toBeCloseTo(change.computer.runningSeconds, 6);
      expect(charged('turn_cpu')).toBeCloseTo(
        sum(receipts, ({ cpuSeconds }) => cpuSeconds),
        6,
      );
      expect(charged('turns')).toBe(receipts.length);
    }),
  );
});
