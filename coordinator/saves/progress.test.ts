import { expect, test } from 'vitest';
import { Cause, ComputerState } from '../../shared/api.js';
import { Change } from '../computers/change.js';
import { coversOf, fateOf, hasUnsavedWork, NO_PROGRESS } from './progress.js';

/** Plays a computer's life, with a word for each thing that happens, and then loses its host. */
function lose(life, locale = 'en') {
  const row = { id: 'c', nodeId: 'n', state: ComputerState.RUNNING, factSequence: 1, eventSequence: 1, usedAt: 0 };
  const change = new Change({ ...row, locale, progress: NO_PROGRESS }, [], 0);
  const turns = [];
  const turn = (cause) =>
    turns.push(change.endTurn(change.beginTurn({ id: `t${turns.length + 1}`, began: {} }), { cause }));
  const shelf = { history: { snapshots: [{ id: 1, pins: [] }] }, names: { 1: 'name' } };
  const steps = {
    turn: () => turn(Cause.COMPLETED),
    failure: () => turn(Cause.FAILED),
    periodic: () =>
      change.saved({ shelf, covers: coversOf(change.computer), at: 0, record: 1, midTurn: true }, undefined, 0),
    heard: () => change.turnsFinished(),
    write: () => change.changedOutsideTurns(),
    sleep: () => change.update({ state: ComputerState.HIBERNATED, factSequence: 2 }),
    save: () => change.saved({ shelf, covers: coversOf(change.computer), at: 0, record: 1 }, undefined, 0),
  };
  for (const word of life.split(' ')) steps[word]();
  const asks = hasUnsavedWork(change.computer);
  change.recovered(change.computer.saved, { nodeId: 'other', copyId: 'x' });
  const { replaced, spares } = change.computer;
  expect(hasUnsavedWork(change.computer)).toBe(false);
  const fates = turns.map((each) => fateOf(change.computer, each));
  return {
    asks,
    told: replaced.message.split('programs. ')[1] ?? replaced.message,
    fates: fates.join(' '),
    rescued: !!spares[0].stranded,
  };
}

test.each([
  ['turn sleep save', false, 'No file was lost.', 'saved'],
  ['turn save', false, 'What was lost: anything that its programs wrote in the background since then.', 'saved'],
  ['turn save failure', false, 'What was lost: the changes of the turn that was running.', 'saved lost'],
  [
    'periodic failure',
    false,
    'What was lost: the changes of the turn that was running, except what was written before that time.',
    'lost',
  ],
  ['turn save failure heard', true, 'What was lost: the changes of the last finished turn.', 'saved lost'],
  ['turn save turn turn', true, 'What was lost: the changes of the last 2 finished turns.', 'saved lost lost'],
  [
    'save write failure',
    true,
    'What was lost: the changes made outside a turn since then and the changes of the turn that was running.',
    'lost',
  ],
  ['write save', false, 'What was lost: anything that its programs wrote in the background since then.', ''],
])('after "%s", the caller is asked: %s', (life, asks, told, fates) => {
  expect(lose(life)).toEqual({ asks, told, fates, rescued: told !== 'No file was lost.' });
});

test("the loss is told in the agent's language", () => {
  expect(lose('save turn turn failure', 'pt-BR').told).toContain(
    'as mudanças dos últimos 2 turnos concluídos e as mudanças do turno que estava em andamento.',
  );
});

test('a turn of version 0.1 counts as unsaved', () => {
  expect([true, false].map((hadTurn) => hasUnsavedWork({ hadTurn, factSequence: 1 }))).toEqual([true, false]);
});
